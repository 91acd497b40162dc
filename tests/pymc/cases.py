"""Small problems, and cheap ways of evaluating a PyMC model."""

import numpy as np
import pandas as pd
import pytensor
from pytensor.compile.mode import Mode
from scipy import sparse

import imc_prob as ip

# No compiler, and only the rewrites that keep the tails of distributions accurate.
PYTHON = Mode(linker="py", optimizer=None)
QUIET = {"progressbar": False, "compute_convergence_checks": False, "quiet": True}


def values_for(name, rng, size):
    if name in ("poisson", "negative_binomial"):
        return rng.poisson(2.0, size).astype(float)
    if name in ("bernoulli", "ordinal"):
        return rng.permutation(np.arange(size) % (2 if name == "bernoulli" else 4)).astype(float)
    if name == "hurdle":
        return rng.lognormal(1.0, 1.5, size) * (rng.random(size) < 0.6)
    if name == "lognormal":
        return rng.lognormal(1.0, 1.5, size)
    return 1.0 + 1.5 * rng.standard_normal(size)


def small_problem(name="gaussian", *, features="dense", offset=False):
    """Give 6 x 5 data in shuffled order with repeated cells, and the raw A and B'."""
    rng = np.random.default_rng(1)
    cells = rng.permutation(np.r_[np.arange(30), 3, 17])
    table = pd.DataFrame({"row": cells // 5, "col": cells % 5, "value": values_for(name, rng, 32)})
    table["exposure"] = 0.3 * rng.standard_normal(32)
    a, b = rng.normal(0.5, [1.0, 2.0, 0.5], (6, 3)), rng.normal(0, 1, (5, 4))
    if features == "sparse":
        a = a * (np.arange(18).reshape(6, 3) % 4 == 0)
    data = ip.Data(
        table,
        row_features=sparse.csr_array(a) if features == "sparse" else a,
        col_features=None if features == "rows only" else b,
        offset="exposure" if offset else None,
    )
    return data, a, b


def evaluate(model, outputs, point):
    outputs = model.replace_rvs_by_values(outputs)
    function = pytensor.function(model.value_vars, outputs, mode=PYTHON, on_unused_input="ignore")
    return function(*(point[each.name] for each in model.value_vars))


def random_point(model, seed=0):
    rng, point = np.random.default_rng(seed), {}
    for rv in model.free_RVs:
        value, shape = model.rvs_to_values[rv], rv.type.shape
        draw = rng.integers(0, 2, shape) if value.dtype == "int64" else rng.normal(0, 0.4, shape)
        point[value.name] = np.asarray(draw)
    return point


def log_density(model, point, *, jacobian=True):
    # Without a compiler, PyTensor cannot add 32 terms.
    return sum(map(np.sum, evaluate(model, model.logp(jacobian=jacobian, sum=False), point)))


def named_values(model, point):
    """Give every free and deterministic variable at a point."""
    variables = model.free_RVs + model.deterministics
    return dict(
        zip([each.name for each in variables], evaluate(model, variables, point), strict=True)
    )
