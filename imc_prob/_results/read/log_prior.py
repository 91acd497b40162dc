"""The log densities of the model's top-level priors, for power-scaling sensitivity checks."""

from collections.abc import Callable

import numpy as np

from imc_prob._compiled.scales import HALF_T_DF
from imc_prob._model.parameters import State, to_named
from imc_prob._model.problem import Problem
from imc_prob._model.sides import Side
from imc_prob._support.types import Array


def log_priors(problem: Problem, draws: State) -> dict[str, Array]:
    """Give (chain, draw) for each variable whose prior has a fixed size, summed over its entries.

    A prior whose scale is learned is left out: scaling it along with its scale's prior would
    count one choice twice, and the many entries would drown the one number that was chosen.
    """
    needed = [each.name for each in problem.response.noise]
    needed += ["intercept", *(f"{side.matrix_name}_constant" for side in problem.sides)]
    values = {name: each for name, (_, each) in to_named(problem.parameters, draws, needed).items()}
    found = {
        each.name: _log_density(each.family, values[each.name], each.arguments)
        for each in problem.response.noise
        if not any(isinstance(argument, str) for argument in each.arguments.values())
    }
    # These are half-t, and start at the scale of that prior.
    scales = [
        f"{s.name}_{key}" for s in problem.sides for key in ("scale", "residual_sd", "group_sd")
    ]
    for each in problem.parameters:
        if each.key in (*scales, "cell_weights_sd"):
            arguments = {"nu": HALF_T_DF, "sigma": each.start}
            density = _log_density("HalfStudentT", draws[each.key], arguments)
            found |= {variable.name: variable.read(density) for variable in each.variables}
    for side in problem.sides:
        matrix, rank = side.matrix_name, side.rank
        normal = {f"{matrix}_constant": (0.0, side.constant_sd[:rank])}
        if side is problem.rows:
            normal["intercept"] = problem.response.centre, side.constant_sd[-1]
        for name, (mu, sigma) in normal.items():
            if name in values:
                found[name] = _log_density("Normal", values[name], {"mu": mu, "sigma": sigma})
        found |= _of_matrix(side, draws)
    return {name: each.reshape(*each.shape[:2], -1).sum(axis=2) for name, each in found.items()}


def _of_matrix(side: Side, draws: State) -> dict[str, Array]:
    if not side.n_features:
        return {}
    hyper, matrix = side.hyper(draws), side.matrix_name
    own = side.prior.log_hyperpriors(side.entries, hyper)
    found = {f"{matrix}_{name}": each for name, each in own.items()}
    if not side.learns_scale[0]:
        entries = draws[f"{side.name}_coef"][..., : side.n_features, : side.rank]
        by_entry = {name: each[:, :, None] for name, each in hyper.items()}
        found[matrix] = side.prior.log_density(entries / side.entry_sd(draws), by_entry)
    return found


def _log_density(family: str, values: Array, arguments: dict) -> Array:
    from scipy import stats

    # Keyed by the name of the PyMC distribution, and taking its arguments.
    laws: dict[str, Callable[..., Array]] = {
        "Normal": lambda mu, sigma: stats.norm.logpdf(values, mu, sigma),
        "LogNormal": lambda mu, sigma: stats.lognorm.logpdf(values, sigma, scale=np.exp(mu)),
        "InverseGamma": lambda alpha, beta: stats.invgamma.logpdf(values, alpha, scale=beta),
        "HalfStudentT": lambda nu, sigma: stats.t.logpdf(values, nu, scale=sigma) + np.log(2),
        "Pareto": lambda alpha, m: stats.pareto.logpdf(values, alpha, scale=m),
    }
    return laws[family](**arguments)
