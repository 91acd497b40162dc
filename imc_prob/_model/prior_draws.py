"""Independent draws from the prior."""

import numpy as np
from numpy.random import Generator

from imc_prob._compiled.scales import HALF_T_DF
from imc_prob._model.parameters import State
from imc_prob._model.problem import Problem
from imc_prob._model.sides import Side
from imc_prob._support.types import Array, Params


def draw_state(rng: Generator, problem: Problem) -> State:
    """Draw everything unknown from the prior."""
    state = problem.likelihood.fixed_parameters(problem.response)
    for parameter in problem.response.noise:
        state[parameter.name] = parameter.draw_prior(rng, state)
    for side in problem.sides:
        state |= {f"{side.name}_{name}": value for name, value in _draw_side(rng, side).items()}
    for term in problem.terms:
        state |= term.draw_prior(rng)
    return state


def _draw_side(rng: Generator, side: Side) -> State:
    scale = side.scale * np.where(side.learns_scale, _half_t(rng, side.width), 1)
    if side.prior.shares_scale:
        scale[: side.rank] = scale[0]
    hyper = side.prior.draw_hyperparameters(rng, side.entries)
    coef = draw_coefficients(rng, side, np.tile(scale, (side.n_features, 1)), hyper)
    coef[:, : side.rank] *= side.unit[:, None]
    coef[:, side.rank :] /= side.features.size[:, None]
    if side.has_constant:
        coef = np.vstack([coef, rng.normal(0, side.constant_sd)])
    if side.groups:
        hyper["group_sd"] = side.group_scale * _half_t(rng, side.group_scale.shape)
        sizes = [group.basis.values.shape[1] for group in side.groups]
        coef = np.vstack([coef, rng.normal(0, np.repeat(hyper["group_sd"], sizes, axis=0))])
    residual_sd = (side.residual_scale * _half_t(rng, side.width))[side.first_own :]
    residual = residual_sd * rng.standard_normal((side.size, residual_sd.size))
    return hyper | {"coef": coef, "scale": scale, "residual": residual, "residual_sd": residual_sd}


def draw_coefficients(rng: Generator, side: Side, scale: Array, hyper: Params) -> Array:
    """Draw coefficients (k, width) of features of size 1, given scales (k, width)."""
    standard = rng.standard_normal(scale.shape)
    standard[:, : side.rank] = side.prior.draw(rng, standard[:, : side.rank], hyper)
    return scale * standard


def _half_t(rng: Generator, size: int | tuple[int, ...]) -> Array:
    return np.abs(rng.standard_t(HALF_T_DF, size))
