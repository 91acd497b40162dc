"""The arrays that the kernels work in. `Side` defines the names of the model's parts."""

from typing import TypeAlias

import numpy as np

from imc_prob._compiled.pinned import Pinned
from imc_prob._compiled.simd import LANES, aligned_zeros, padded
from imc_prob._gibbs.blocks import LARGEST_BLOCK, Blocks, build_blocks
from imc_prob._model.problem import Problem
from imc_prob._model.sides import Side
from imc_prob._support.types import Array
from imc_prob.priors._base import Conditional

BATCH = 128  # cells whose partners stay in the fastest cache while they are reread
# A normal draw keeps this multiple of its last deviation from the conditional mean (Adler, 1981).
# Below zero it speeds up the slowest directions severalfold. Near -1, variances mix slowly.
_OVERRELAXATION = -0.7
_LEADING_COLUMNS = 16  # of a group; the rest are orthogonal or rare


class CellIndex(Pinned):
    """The observations of each row (or column): ``cell[start[i]:start[i + 1]]``."""

    start: Array
    cell: Array
    partner: Array  # the column (or row) of each of these


class Factors(Pinned):
    """A side's theta, one line for each row, in the forms that passes over the cells read."""

    theta: Array  # (n, padded width): u, then alpha
    regressors: Array  # the same with 1 for alpha: what the other side's theta multiplies
    bias: Array  # (n,) alpha


class Rows(Pinned):
    """What is kept for each row, in tiles of eight rows: the last axis is the row in its tile.

    Given the other side, row i's log-likelihood is ``linear' theta - theta' gram theta / 2``.
    Matrices hold their lower triangle.
    """

    n: int
    first_own: int
    gram: Array  # (tiles, width, width, 8)
    linear: Array  # (tiles, width, 8)
    marginal_gram: Array  # the same two with the own effect integrated out
    marginal_linear: Array
    cholesky: Array  # of I + S gram S, S = diag(own_sd), with its diagonal inverted
    mean: Array  # (tiles, width, 8) features @ coef
    own: Array
    white: Array  # the own effect, standardised by its conditional distribution
    own_sd: Array  # (width,)
    own_scale: Array
    component: Array  # (2, tiles, 8) one component's precision and score, given the others
    scratch: Array  # (padded width + 8, padded width, 8)


class Coefficients(Pinned):
    """A side's coefficients and their prior."""

    prior: Conditional
    shares_scale: bool
    rank: int
    n_features: int
    keep: float  # how much of its deviation a coefficient keeps in a step
    coef: Array  # (p, width)
    unit: Array  # (width, r1) multiplies scale; it holds any multipliers of the prior
    scale: Array  # (width,)
    scale_prior: Array  # (width,) the half-t's scale, or 0 if fixed
    constant_sd: Array  # (width,)
    inclusion: Array  # (1, rank), or (r1, 1) if each feature has its own
    density: Array  # (1,) their mean, in the second case
    log_odds: Array  # (rank, p) of the slab
    tally: Array  # (rank + 1,) room to count the features that so many components use
    pools: Array  # (2 + groups,) the scales that the components of `Side.pool_sizes` share
    pool_prior: Array  # the scale of each one's half-t prior, or 0
    pool_df: float
    group_sd: Array  # (groups, width)
    group_scale: Array
    variance: Array  # (width, p) given which an included coefficient is normal
    included: Array  # (width, p)


class BlockScratch(Pinned):
    """Room for one block's regression."""

    weight: Array  # (tiles, 8) each row's precision for the current component
    gradient: Array  # (tiles, 8)
    gram: Array  # (block, block)
    swept: Array  # (block + 1, block + 1)
    score: Array  # (block,)
    variance: Array
    coef: Array
    log_odds: Array
    solution: Array
    included: Array
    active: Array


class SideWorkspace(Pinned):
    """All the arrays of one side of one chain."""

    cells: CellIndex
    blocks: Blocks
    n_tasks: int  # components times blocks
    factors: Factors
    rows: Rows
    coefficients: Coefficients
    scratch: BlockScratch
    batch: Array  # (BATCH, .) the regressors of each cell, then its value and weight
    keep: Array  # (n,) how much of its standardised own effect each row keeps in a step


Halves: TypeAlias = tuple[SideWorkspace, SideWorkspace]  # the rows', then the columns'
# For each side, what chains only read, and so can share.
Layout: TypeAlias = list[tuple[CellIndex, Blocks]]


def build_layout(problem: Problem) -> Layout:
    """Index the observations and block the features of both sides."""
    layout, uneven = [], problem.likelihood.uneven_weights
    for k, side in enumerate(problem.sides):
        own, partner = problem.outcome.ids[k], problem.outcome.ids[1 - k]
        cell = np.argsort(own, kind="stable").astype(np.uint32)
        start = np.r_[0, np.cumsum(np.bincount(own, minlength=side.size))]
        blocks = build_blocks(side.matrix, uneven, side.n_features, _may_share_blocks(side))
        layout.append((CellIndex(start, cell, partner[cell].astype(np.uint32)), blocks))
    return layout


def new_halves(problem: Problem, layout: Layout) -> Halves:
    intercept_sd = problem.rows.constant_sd[problem.spec.rank :]
    rows, cols = (
        SideWorkspace(
            cells=index,
            blocks=blocks,
            n_tasks=side.width * (blocks.member_start.size - 1),
            factors=_new_factors(side),
            rows=_new_rows(side),
            coefficients=_new_coefficients(side, intercept_sd),
            scratch=_new_block_scratch(side),
            batch=aligned_zeros(BATCH, padded(side.width) + LANES),
            keep=np.full(side.size, _OVERRELAXATION),
        )
        for side, (index, blocks) in zip(problem.sides, layout, strict=True)
    )
    return rows, cols


def _may_share_blocks(side: Side) -> Array:
    """List the lines of coef that may be correlated: all but the groups' lesser columns."""
    groups = side.groups[: len(side.entities.groups.with_gaps(None).bases)]  # gaps' hardly overlap
    leading = [np.arange(side.n_lines)[group.lines][:_LEADING_COLUMNS] for group in groups]
    return np.concatenate([np.arange(side.n_features + side.has_constant), *leading])


def _new_factors(side: Side) -> Factors:
    theta, regressors = aligned_zeros(2, side.size, padded(side.width))
    regressors[:, side.rank : side.width] = 1
    return Factors(theta, regressors, np.zeros(side.size))


def _new_rows(side: Side) -> Rows:
    vector = (padded(side.size) // LANES, side.width, LANES)
    matrix = (vector[0], side.width, side.width, LANES)
    gram, linear = aligned_zeros(*matrix), aligned_zeros(*vector)
    has_own = side.has_own_effects
    return Rows(
        n=side.size,
        first_own=side.first_own,
        gram=gram,
        linear=linear,
        marginal_gram=aligned_zeros(*matrix) if has_own else gram,
        marginal_linear=aligned_zeros(*vector) if has_own else linear,
        cholesky=aligned_zeros(*matrix) if has_own else gram,
        mean=aligned_zeros(*vector),
        own=aligned_zeros(*vector),
        white=aligned_zeros(*vector),
        own_sd=side.own_scale.copy(),
        own_scale=side.own_scale.copy(),
        component=aligned_zeros(2, vector[0], LANES),
        scratch=aligned_zeros(padded(side.width) + LANES, padded(side.width), LANES),
    )


def _new_coefficients(side: Side, intercept_sd: Array) -> Coefficients:
    """Allocate a side's coefficients, with its hyperparameters at typical values.

    Each side holds the intercept in turn, so both get its prior: ``intercept_sd``, (1,) or (0,).
    """
    p, starts = side.matrix.shape[1], {each.name: each.start for each in side.hyperparameters}
    unit = np.array([side.unit] * side.rank + [1 / side.features.size] * (side.width - side.rank))
    return Coefficients(
        prior=side.prior.conditional(side.entries),
        shares_scale=side.prior.shares_scale,
        rank=int(side.rank),
        n_features=side.n_features,
        keep=_OVERRELAXATION,
        coef=np.zeros((p, side.width)),
        unit=unit,
        scale=side.scale.copy(),
        scale_prior=side.scale * side.learns_scale,
        constant_sd=np.r_[side.constant_sd[: side.rank], intercept_sd],
        inclusion=np.array(starts.get("inclusion", np.ones(side.rank)), ndmin=2),
        density=np.array(starts.get("density", np.ones(1))),
        log_odds=np.zeros((side.rank, p)),
        tally=np.zeros(side.rank + 1),
        pools=side.pool_sizes,
        pool_prior=side.pool_sizes * (side.pooling.share if side.pooling else 0.0),
        pool_df=side.pooling.df if side.pooling else 0.0,
        group_sd=side.group_scale.copy(),
        group_scale=side.group_scale.copy(),
        variance=np.zeros((side.width, p)),
        included=np.ones((side.width, p), dtype=np.bool_),
    )


def _new_block_scratch(side: Side) -> BlockScratch:
    tiles, size = padded(side.size) // LANES, LARGEST_BLOCK + LANES
    weight, gradient = aligned_zeros(tiles, LANES), aligned_zeros(tiles, LANES)
    gram, swept = aligned_zeros(size, size), aligned_zeros(size, size)
    score, variance, coef, log_odds, solution = aligned_zeros(5, size)
    included, active = np.zeros(size, dtype=np.bool_), np.zeros(size, dtype=np.intp)
    return BlockScratch(
        weight, gradient, gram, swept, score, variance, coef, log_odds, solution, included, active
    )


def to_tiles(lines: Array, tiles: Array) -> None:
    """Copy (n, k) into (tiles, k, 8)."""
    whole = np.zeros((tiles.shape[0] * LANES, tiles.shape[1]))
    whole[: len(lines)] = lines
    tiles[:] = whole.reshape(len(tiles), LANES, tiles.shape[1]).transpose(0, 2, 1)


def from_tiles(tiles: Array, n: int) -> Array:
    """Copy (tiles, k, 8) into (n, k)."""
    return tiles.transpose(0, 2, 1).copy().reshape(len(tiles) * LANES, tiles.shape[1])[:n]
