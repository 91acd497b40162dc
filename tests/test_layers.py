"""The package's structure: imports point down, and engines ask for properties, not for types."""

import ast
import re
from collections import Counter
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest

import imc_prob as ip

PACKAGE = Path(ip.__file__).parent
LAYERS = [
    "plots",
    "datasets",
    "_studies",
    "_theory",
    "_imc",
    "_results",
    "_storage",
    "_map",
    "_pymc",
    "_runs",
    "_gibbs",
    "_model",
    "likelihoods",
    "priors",
    "_data",
    "features",
    "_tables",
    "_compiled",
    "_support",
]
TREES = {
    ".".join(path.relative_to(PACKAGE).with_suffix("").parts).removesuffix(".__init__"): ast.parse(
        path.read_text("utf-8")
    )
    for path in PACKAGE.rglob("*.py")
    if path != PACKAGE / "__init__.py"
}
FAMILIES = [getattr(ip.likelihoods, name) for name in ip.likelihoods.__all__]
CLASSES = {each.__name__ for family in FAMILIES for each in family.__mro__[:-3]}
NAMES = {family.name for family in FAMILIES}


def imports(tree):
    """Name the package's modules that a module imports, at its top or in a function."""
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("imc_prob"):
            for alias in node.names:
                whole = f"{node.module}.{alias.name}".removeprefix("imc_prob.")
                yield whole if whole in TREES else whole.rpartition(".")[0]
        elif isinstance(node, ast.Import):
            yield from (a.name[9:] for a in node.names if a.name.startswith("imc_prob."))


def cycle(trees, node_of=lambda module: module):
    graph = {}
    for module, tree in trees.items():
        graph.setdefault(node_of(module), set()).update({*map(node_of, imports(tree))})
    try:
        TopologicalSorter({node: needs - {node} for node, needs in graph.items()}).prepare()
    except CycleError as error:
        return error.args[1]
    return None


def asks_which_likelihood(tree):
    """Give the code that tests a likelihood's class, its name, or whether it has an attribute."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.args:
            function, first = node.func.id, ast.unparse(node.args[0])
            named = set(re.findall(r"\w+", ast.unparse(node.args[-1])))
            if (function in ("isinstance", "issubclass") and named & CLASSES) or (
                function in ("getattr", "hasattr", "type") and first.endswith("likelihood")
            ):
                yield ast.unparse(node)
        elif isinstance(node, ast.Compare | ast.Match):
            words = {each.value for each in ast.walk(node) if isinstance(each, ast.Constant)}
            if words & NAMES or re.search(r"likelihood\.(name|__class__)\b", ast.unparse(node)):
                yield ast.unparse(node)


def test_imports_point_down():
    def depth(module):
        return LAYERS.index(module.split(".")[0])

    pairs = [(module, other) for module, tree in TREES.items() for other in imports(tree)]
    assert not [(module, other) for module, other in pairs if depth(other) < depth(module)]


@pytest.mark.parametrize("levels", [2, 3])
def test_no_modules_or_folders_import_each_other(levels):
    assert cycle(TREES, lambda module: ".".join(module.split(".")[:levels])) is None


def test_a_cycle_through_a_function_is_found():
    late = ast.parse("def f():\n    from imc_prob._results.fit import Fit")
    assert "_results.fit" in cycle(TREES | {"_results.check.loo": late})


def test_nothing_outside_asks_which_likelihood_it_holds():
    # A migration reads the names in an old file, and holds no likelihood.
    outside = [m for m in TREES if not m.startswith(("likelihoods", "_storage.format_"))]
    assert not [
        (module, code) for module in outside for code in asks_which_likelihood(TREES[module])
    ]


@pytest.mark.parametrize(
    "code",
    [
        "isinstance(x, LocationScale)",
        "isinstance(x, likelihoods.Poisson | Ordinal)",
        "self.likelihood.name == other",
        "name in ('poisson', 'other')",
        "getattr(problem.likelihood, 'x_min', None)",
        "type(likelihood).__name__",
    ],
)
def test_each_way_of_asking_is_found(code):
    assert list(asks_which_likelihood(ast.parse(code)))


def test_no_engine_names_a_prior():
    named = re.compile(rf"priors\.({'|'.join(ip.priors.__all__)})\b|prior\.name\b")
    outside = [module for module in TREES if not module.startswith("priors")]
    assert not [module for module in outside if named.search(ast.unparse(TREES[module]))]


def test_a_class_s_name_has_one_meaning():
    nodes = [node for tree in TREES.values() for node in tree.body]
    names = Counter(node.name.lstrip("_") for node in nodes if isinstance(node, ast.ClassDef))
    # Users know both ip.priors.Laplace and ip.likelihoods.Laplace.
    assert [name for name, count in names.items() if count > 1] == ["Laplace"]
