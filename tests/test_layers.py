import re
from pathlib import Path

import imc_prob

LAYERS = [
    "plots datasets",
    "_comparison _theory",
    "_model _fit_map _plugin _checkpoint",
    "_results",
    "_gibbs _sampling _map _pymc",
    "_problem _design _spec _variables _prior_draws _memory _grid _sparse_basis",
    "likelihoods priors _data _compiled _checks _display _seeds _threads _types _warnings",
]
DEPTH = {name: depth for depth, names in enumerate(LAYERS) for name in names.split()}


def test_imports_point_down():
    package, upward = Path(imc_prob.__file__).parent, []
    for path in set(package.rglob("*.py")) - {package / "__init__.py"}:
        own = path.relative_to(package).parts[0].removesuffix(".py")
        imported = re.findall(
            r"^ *from imc_prob(?:\.| import )(\w+)", path.read_text("utf-8"), re.M
        )
        upward += [(path.name, name) for name in imported if DEPTH[name] < DEPTH[own]]
    assert not upward
