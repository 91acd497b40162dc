"""The learned sds of a side's kernels, smooths, tags and patterns.

An sd is drawn given its coefficients, which mixes well where the data pin those down. It is also
stretched together with them, with the own effects integrated out, which helps where they do not.
"""

import math

import numpy as np
from numpy.random import Generator

from imc_prob._compiled.jit import kernel
from imc_prob._compiled.scales import HALF_T, HALF_T_DF, draw_scale
from imc_prob._gibbs.cells import accumulate
from imc_prob._gibbs.own_effects import convert, marginalise
from imc_prob._gibbs.workspace import Halves, SideWorkspace, to_tiles
from imc_prob._model.sides import Side
from imc_prob._support.types import Array


@kernel
def draw_half_t_sds(rng: Generator, sds: Array, count: int, squares: Array, scales: Array) -> None:
    """Update sds in place, each given the sum of squares of ``count`` normal values."""
    for k in range(sds.size):
        sds[k] = draw_scale(rng, sds[k], (float(count), 0.5 * squares[k], 2.0), HALF_T, scales[k])


@kernel
def _whiten(
    half: SideWorkspace, other: SideWorkspace, z: Array, w: Array, base: Array, to_white: bool
) -> None:
    """Gather the rows' statistics and standardise the own effects, or else restore those."""
    if to_white:
        accumulate(half, other.factors, z, w, base)
        marginalise(half.rows)
    convert(half.rows, to_white)


def update_group_sds(rng: Generator, side: Side, half: SideWorkspace, learn: bool) -> None:
    """Draw the sds given the coefficients (if ``learn``), and hand them to the kernels."""
    state = half.coefficients
    for group, sds, scales in zip(side.groups, state.group_sd, state.group_scale, strict=True):
        if learn:
            coef = state.coef[group.lines]
            draw_half_t_sds(rng, sds, len(coef), np.einsum("fk,fk->k", coef, coef), scales)
        state.variance[:, group.lines] = sds[:, None] ** 2


def stretch(
    rng: Generator, sides: tuple[Side, Side], halves: Halves, z: Array, w: Array, base: Array
) -> None:
    """Multiply each component of one random group, and its sd, by a factor.

    The move is reversible for Gaussian observations z of precision w. The caller refreshes x.
    """
    grouped = [k for k in (0, 1) if sides[k].groups]
    which = grouped[rng.integers(len(grouped))]
    side, half, other = sides[which], halves[which], halves[1 - which]
    state, rows, g = half.coefficients, half.rows, rng.integers(len(side.groups))
    group, sds, scales = side.groups[g], state.group_sd[g], state.group_scale[g]
    _whiten(half, other, z, w, base, True)
    direction = np.zeros_like(rows.mean)
    to_tiles(group.design @ (state.coef[group.lines] / sds), direction)
    lower = rows.marginal_gram  # its upper triangle is zero
    precision = np.einsum("tal,tabl,tbl->ab", direction, lower, direction)
    precision += np.tril(precision, -1).T
    fitted = np.einsum("tabl,tbl->tal", lower, rows.mean)
    fitted += np.einsum("tbal,tbl->tal", lower, rows.mean)
    fitted -= np.einsum("taal->tal", lower) * rows.mean
    score = np.einsum("tal,tal->a", direction, rows.marginal_linear - fitted)

    signed = sds.copy()  # a negative sd stands for coefficients of the opposite sign
    for k in range(side.width)[:: rng.choice([-1, 1])]:
        # A normal prior proposes, and the half-t corrects.
        own = max(precision[k, k], 0.0)
        total = own + scales[k] ** -2
        new = rng.normal((score[k] + own * signed[k]) / total, total**-0.5)
        gain = _t_over_normal(new / scales[k]) - _t_over_normal(signed[k] / scales[k])
        if gain > -rng.standard_exponential():
            score -= precision[:, k] * (new - signed[k])
            signed[k] = new
    rows.mean[:] += direction * (signed - sds)[:, None]
    state.coef[group.lines] *= signed / sds
    sds[:] = np.abs(signed)
    _whiten(half, other, z, w, base, False)


def _t_over_normal(value: float) -> float:
    return 0.5 * value**2 - 0.5 * (HALF_T_DF + 1) * math.log1p(value**2 / HALF_T_DF)
