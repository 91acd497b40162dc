"""Independent draws from the prior."""

import numpy as np
from numpy.random import Generator

from imc_prob import priors
from imc_prob._compiled.scales import HALF_T_DF
from imc_prob._design import INCLUSION_PRIOR, Side
from imc_prob._problem import Problem, State
from imc_prob._types import Array


def draw_state(rng: Generator, problem: Problem) -> State:
    """Draw everything unknown from the prior."""
    state = problem.likelihood.fixed_parameters(problem.response)
    for parameter in problem.likelihood.learned_parameters(problem.response):
        state[parameter.name] = parameter.draw_prior(rng, state)
    for side in problem.sides:
        state |= {f"{side.name}_{name}": value for name, value in _draw_side(rng, side).items()}
    return state


def _draw_side(rng: Generator, side: Side) -> State:
    scale = side.scale * np.where(side.learns_scale, _half_t(rng, side.width), 1)
    inclusion = np.ones(side.rank)
    if side.spike_slab:
        scale[: side.rank] = scale[0]
        inclusion *= side.spike_slab.inclusion or rng.beta(*INCLUSION_PRIOR, side.rank)
    coef = draw_coefficients(rng, side, np.tile(scale, (side.n_features, 1)), inclusion)
    coef[:, : side.rank] *= side.unit[:, None]
    coef[:, side.rank :] /= side.features.size[:, None]
    if side.features.has_constant:
        coef = np.vstack([coef, rng.normal(0, side.constant_sd)])
    residual_sd = (side.residual_scale * _half_t(rng, side.width))[side.first_residual :]
    return {
        "coef": coef,
        "scale": scale,
        "inclusion": inclusion,
        "residual": residual_sd * rng.standard_normal((side.size, residual_sd.size)),
        "residual_sd": residual_sd,
    }


def draw_coefficients(rng: Generator, side: Side, scale: Array, inclusion: Array) -> Array:
    """Draw coefficients (k, width) of features of size 1, given scales (k, width)."""
    standard = rng.standard_normal(scale.shape)
    components = standard[:, : side.rank]
    if isinstance(side.prior, priors.Laplace):
        components[:] = rng.laplace(size=components.shape)
    elif side.spike_slab:
        in_slab = rng.random(components.shape) < inclusion
        components *= np.where(in_slab, 1, side.spike_slab.spike_ratio)
    return scale * standard


def _half_t(rng: Generator, size: int) -> Array:
    return np.abs(rng.standard_t(HALF_T_DF, size))
