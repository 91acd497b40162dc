"""A sweep for Gaussian pseudo-observations, composed so that one call crosses from Python."""

from numpy.random import Generator

from imc_prob._compiled.jit import kernel, subroutine
from imc_prob._gibbs.cells import accumulate, predict, publish
from imc_prob._gibbs.coefficients import recompute_mean, update_coefficients
from imc_prob._gibbs.gauge import rescale, shift_constant, translate
from imc_prob._gibbs.hyper import update_prior
from imc_prob._gibbs.own_effects import convert, draw_own_sds, marginalise, refresh_white
from imc_prob._gibbs.workspace import Halves, SideWorkspace
from imc_prob._support.types import Array

# A chain starts with dense priors, then turns sparsity on, then learns its hyperparameters.
DENSE, SPARSE, EXACT = range(3)


@subroutine
def pass_intercept(giver: SideWorkspace, taker: SideWorkspace) -> None:
    """Hand the intercept to the other side, so that it is drawn with that side's biases too."""
    state = giver.coefficients
    if state.scale.size > state.rank:
        intercept = state.coef[state.n_features, state.rank]
        shift_constant(state, giver.rows, state.rank, -intercept)
        shift_constant(taker.coefficients, taker.rows, state.rank, intercept)


@subroutine
def move_gauge(rng: Generator, rows: SideWorkspace, cols: SideWorkspace) -> float:
    """Make the moves that change no cell. The rows hold the intercept, before and after.

    Gives the acceptance rate of `rescale`.
    """
    if rows.coefficients.scale.size > rows.coefficients.rank:
        for first, second in ((rows, cols), (cols, rows)):
            pass_intercept(first, second)
            translate(rng, first.coefficients, first.rows, second.coefficients, second.rows)
    return rescale(rng, rows.coefficients, rows.rows, cols.coefficients, cols.rows)


@kernel
def refresh(halves: Halves, base: Array, x: Array) -> None:
    """Recompute all that follows from the coefficients and the own effects."""
    for half in halves:
        recompute_mean(half.blocks, half.coefficients.coef, half.rows.mean)
        publish(half.rows, half.coefficients.rank, half.factors)
    predict(halves[0].cells, halves[0].factors, halves[1].factors, base, x)


@kernel
def gibbs_sweep(
    rng: Generator, halves: Halves, z: Array, w: Array, base: Array, stage: int, x: Array
) -> float:
    """Update both sides for Gaussian observations z of precision w, and write the new x.

    Gives the acceptance rate of `rescale`.
    """
    for side in range(2):
        half, other = halves[side], halves[1 - side]
        rows, state = half.rows, half.coefficients
        has_own = rows.first_own < state.scale.size
        accumulate(half, other.factors, z, w, base)
        update_prior(rng, state, stage >= SPARSE, stage == EXACT)
        if has_own:
            if stage == EXACT:
                draw_own_sds(rng, rows)
            marginalise(rows)
            convert(rows, True)
        update_coefficients(rng, half, stage >= SPARSE, 0, half.n_tasks, False)
        if has_own:
            refresh_white(rng, rows, half.keep)
            convert(rows, False)
        pass_intercept(half, other)
        if side == 0:
            publish(rows, state.rank, half.factors)
    rate = move_gauge(rng, halves[0], halves[1]) if stage == EXACT else 0.0
    refresh(halves, base, x)
    return rate
