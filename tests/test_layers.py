import re
from pathlib import Path

import imc_prob

PACKAGE = Path(imc_prob.__file__).parent
LAYERS = [
    "plots datasets",
    "_studies _theory",
    "_imc _frontends",
    "_results _storage",
    "_updates",
    "_runs _map _pymc",
    "_gibbs",
    "_model",
    "likelihoods priors",
    "_data",
    "features",
    "_tables",
    "_support _compiled",
]
DEPTH = {name: depth for depth, names in enumerate(LAYERS) for name in names.split()}


def test_imports_point_down():
    upward = []
    for path in set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"}:
        own = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        imported = re.findall(
            r"^ *from imc_prob(?:\.| import )(\w+)", path.read_text("utf-8"), re.M
        )
        upward += [(path.name, name) for name in imported if DEPTH[name] < DEPTH[own]]
    assert not upward


def test_no_engine_names_a_prior():
    named = re.compile(rf"priors\.({'|'.join(imc_prob.priors.__all__)})\b|prior\.name\b")
    sources = [path for path in PACKAGE.rglob("*.py") if path.parent.name != "priors"]
    assert not [path.name for path in sources if named.search(path.read_text("utf-8"))]
