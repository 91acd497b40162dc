"""The manual's example prior keeps up with `Prior`, even in methods that its page never runs."""

import ast
import inspect
import re

from imc_prob.priors._base import Prior
from scripts.manual import ROOT


def test_its_methods_take_the_arguments_that_the_engines_pass():
    page = (ROOT / "docs" / "contributing.md").read_text(encoding="utf-8")
    code = re.search(r"## Add a prior.*?```python\n(.*?)```", page, re.DOTALL)[1]
    (example,) = (node for node in ast.parse(code).body if isinstance(node, ast.ClassDef))
    methods = {node.name: node.args for node in example.body if isinstance(node, ast.FunctionDef)}
    assert Prior.__abstractmethods__ <= methods.keys()
    for name, given in methods.items():
        expected = list(inspect.signature(getattr(Prior, name)).parameters)
        assert [each.arg for each in given.args] == expected, name
