"""Alternate between the sides until the objective stops falling."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse

from imc_prob._map import kernels
from imc_prob._map.objective import BOUND, L1, PRICE, RIDGE, Design, Objective, Penalties, Point
from imc_prob._support.types import Array

# A descent ends when a sweep gains less than this many nats for each non-zero unknown.
ROUGH, FINE = 3e-4, 1e-6
_FINE_WITH_OWN_EFFECTS = 3e-5
_DAMPINGS = (1.0, 2.0, 4.0, 16.0, 64.0, 1e3, 1e5, 1e8)
_MOST_FINE_SWEEPS = 5000

_LARGEST_SET = 800  # coefficients that are solved for jointly
_CANDIDATES = (30, 100)  # the fewest and most zeros that join them
_CHEAP_PRODUCT = 4e7  # multiplications; building a Hessian may always cost this much
_DEAREST_PRODUCT = 3e9
_JITTER = 1e-10  # holds collinear coefficients where they are


@dataclass(frozen=True)
class Descent:
    """Where a descent ended, and the objective's values on the way."""

    point: Point
    history: list[float]
    converged: bool

    def then(self, later: "Descent") -> "Descent":
        """Continue with the part of another run that is lower than this one's end."""
        lower = [value for value in later.history if value < self.point.value]
        return Descent(later.point, self.history + lower, later.converged)


def descend(
    objective: Objective,
    point: Point,
    *,
    sweeps: int = 40,
    tolerance: float = ROUGH,
    scoring: bool = True,
) -> Descent:
    """Descend from a point of this objective. No step raises the value."""
    history = [point.value]
    for _ in range(sweeps):
        for index in (0, 1):
            point = _step(objective, point, index, scoring, tolerance)
        balanced = rebalance(objective, point.coef, point.effects)
        if balanced is not None and balanced.value <= point.value + 1e-13 * abs(point.value):
            point = balanced
        history.append(point.value)
        if history[-2] - history[-1] <= tolerance * max(point.n_free, 1):
            return Descent(point, history, True)
    return Descent(point, history, False)


def finish(objective: Objective, point: Point) -> Descent:
    """Descend to full precision, ending with the likelihood's own curvature."""
    tolerance = _FINE_WITH_OWN_EFFECTS if objective.has_free_factors else FINE
    run = descend(objective, point, sweeps=_MOST_FINE_SWEEPS // 100, tolerance=tolerance)
    return run.then(
        descend(objective, run.point, sweeps=_MOST_FINE_SWEEPS, tolerance=tolerance, scoring=False)
    )


def enter(objective: Objective, coef: Sequence[Array], effects: Sequence[Array]) -> Point:
    """Evaluate at unknowns from elsewhere, scaled to suit the penalties and bounds."""
    return rebalance(objective, coef, effects) or objective.at(coef, effects)


def _step(objective: Objective, point: Point, index: int, scoring: bool, tolerance: float) -> Point:
    """Take a Newton step on one side, raising the curvature until the step is downhill."""
    gram, slope = _row_statistics(objective, point, index, scoring)
    coef, effects = list(point.coef), list(point.effects)
    for damping in _DAMPINGS:
        model = _Quadratic(objective.halves[index], gram * damping, slope, point.effects[index])
        coef[index], effects[index] = model.minimise(point.coef[index])
        trial = objective.at(list(coef), list(effects))
        if trial.value <= point.value:
            return trial
        if trial.value - point.value < 0.1 * tolerance:
            break
    return point


def rebalance(
    objective: Objective, coef: Sequence[Array], effects: Sequence[Array]
) -> Point | None:
    """Scale each component's u by c and its v by 1 / c, at the cheapest c. None if all are 1."""
    rank, halves = objective.rank, objective.halves
    up, down = (h.costs(c, e)[:, :rank] for h, c, e in zip(halves, coef, effects, strict=True))
    with np.errstate(divide="ignore", invalid="ignore"):
        high, low = (
            sign * np.log(np.max(np.abs(c[:, :rank]) / h.terms[BOUND, :, :rank], axis=0))
            for sign, h, c in zip((-1, 1), halves, coef, strict=True)
        )
        # With nothing to gain, leave both sides the same room within their bounds.
        middle = np.where(np.isfinite(low + high), (low + high) / 2, 0.0)
    rises, falls = up[L1:].any(axis=0), down[L1:].any(axis=0)
    has_minimum = (rises | np.isfinite(high)) & (falls | np.isfinite(low))
    log_c = np.zeros(rank)
    for _ in range(4 if (rises | falls).any() else 0):  # Newton's method on a convex function
        c = np.exp(log_c)
        linear, square = up[L1] * c, up[RIDGE] * c * c
        inverse, inverse_square = down[L1] / c, down[RIDGE] / (c * c)
        slope = linear - inverse + 2 * (square - inverse_square)
        log_c -= slope / (linear + inverse + 4 * (square + inverse_square) + 1e-6)
    moves = has_minimum & (rises | falls) & (low <= high)
    log_c = np.where(moves, np.clip(log_c, low, high), middle)
    if np.abs(log_c).max() < 1e-6:
        return None
    scale = np.ones(coef[0].shape[1])
    scale[:rank] = np.exp(log_c)
    scales = (scale, 1 / scale)
    return objective.at(
        [c * s for c, s in zip(coef, scales, strict=True)],
        [e * s[h.side.first_own :] for h, e, s in zip(halves, effects, scales, strict=True)],
    )


def _row_statistics(
    objective: Objective, point: Point, index: int, scoring: bool
) -> tuple[Array, Array]:
    """Give the losses' curvature (n, width, width) and downhill slope (n, width) in one theta."""
    design = point.theta[1 - index].copy()
    design[:, objective.rank :] = 1.0
    n, width = point.theta[index].shape
    slope, gram = np.zeros((n, width)), np.zeros((n, width, width))
    for loss, x in zip(objective.losses, point.x, strict=True):
        score, weight = (
            np.require(each, float, ["C", "W"]) for each in loss.derivatives(x, scoring)
        )
        own, other = loss.cells[index], loss.cells[1 - index]
        kernels.accumulate(own, other, design, score, weight, gram, slope)
    if (shrinkage := objective.halves[index].shrinkage) is not None:
        np.einsum("ikk->ik", gram)[:] += shrinkage
        slope -= shrinkage * point.theta[index]
    return gram, slope


def curvature_at(objective: Objective, point: Point, index: int) -> Array:
    """Give the curvature that Fisher scoring sees in each of a side's coefficients."""
    statistics = _row_statistics(objective, point, index, scoring=True)
    return _Quadratic(objective.halves[index], *statistics, point.effects[index]).curvature


class _Quadratic:
    """A side's quadratic model in its coefficients, with the own effects at their best.

    It takes over the ``gram`` of `_row_statistics`. ``slope`` follows as the coefficients move.
    """

    def __init__(self, half: Penalties, gram: Array, slope: Array, effects: Array) -> None:
        self.half, self.gram = half, gram
        self.slope = slope + np.einsum("ike,ie->ik", gram[:, :, half.side.first_own :], effects)
        self.steps = np.empty((*effects.shape, slope.shape[1] + 1))  # recover the own effects
        kernels.eliminate(gram, self.slope, half.precision, self.steps)
        diagonal = np.maximum(np.einsum("ikk->ik", gram), 0)
        self.curvature = np.ascontiguousarray(half.design.squares @ diagonal)

    def minimise(self, start: Array) -> tuple[Array, Array]:
        """Give better coefficients and own effects."""
        coef, n = start.copy(), len(self.slope)
        per_row = self.half.design.columns.nnz / max(n * len(coef), 1)
        cost = n * max(per_row, 1e-3)  # of one entry of a Hessian
        candidates = int(np.clip(np.sqrt(_CHEAP_PRODUCT / cost), *_CANDIDATES))
        largest = min(_LARGEST_SET, np.sqrt(_DEAREST_PRODUCT / cost))
        if coef.size > candidates:
            self._coordinate_passes(coef, 1)
        if np.count_nonzero(coef) <= largest:
            self._solve_jointly(coef, candidates)
        else:
            self._coordinate_passes(coef, 2)
        return coef, self._own_effects(coef - start)

    def _coordinate_passes(self, coef: Array, passes: int) -> None:
        columns = self.half.design.columns
        model = (self.gram, self.slope, self.curvature, self.half.terms)
        for _ in range(passes):
            kernels.coordinate_pass(columns.indptr, columns.indices, columns.data, *model, coef)

    def _solve_jointly(self, coef: Array, candidates: int) -> None:
        """Solve for the non-zeros and the most promising zeros together."""
        terms, pull = self.half.terms, self.half.design.matrix.T @ self.slope  # pull is downhill
        usable = (self.curvature > 1e-280) & (terms[BOUND] > 0)
        coef[~usable] = 0
        chosen, zeros = coef != 0, np.flatnonzero(usable & (coef == 0))
        if zeros.size > candidates:
            excess = (np.abs(pull) - terms[L1]).flat[zeros] / np.sqrt(self.curvature.flat[zeros])
            zeros = zeros[np.argpartition(-excess, candidates)[:candidates]]
        chosen.flat[zeros] = True
        components, features = np.nonzero(chosen.T)
        if features.size:
            at = (features, components)
            hessian = _hessian(self.half.design, self.gram, features, components)
            own = np.ascontiguousarray(terms[:, features, components])
            hessian.flat[:: features.size + 1] += own[RIDGE]
            coef[at] = _solve(hessian, pull[at] - own[RIDGE] * coef[at], own, coef[at])

    def _own_effects(self, change: Array) -> Array:
        effects, first = np.empty(self.steps.shape[:2]), self.half.side.first_own
        moved = self.half.design.matrix @ change
        for e in reversed(range(self.steps.shape[1])):
            step = self.steps[:, e]
            effects[:, e] = step[:, -1] - np.einsum("ik,ik->i", step[:, :-1], moved)
            moved[:, first + e] += effects[:, e]
        return effects


def _hessian(design: Design, gram: Array, features: Array, components: Array) -> Array:
    """Give the Hessian of some coefficients, which are sorted by component."""
    hessian = np.empty((features.size, features.size))
    is_sparse = sparse.issparse(design.matrix)
    columns = (design.columns if is_sparse else design.matrix)[:, features]
    for k in np.unique(components):
        start, stop = np.searchsorted(components, [k, k + 1])
        later = columns[:, start:]
        if is_sparse:
            of_entry = np.repeat(components[start:], np.diff(later.indptr))
            later.data = later.data * gram[later.indices, k, of_entry]
            block = (columns[:, start:stop].T @ later).toarray()
        else:
            block = columns[:, start:stop].T @ (later * gram[:, k][:, components[start:]])
        hessian[start:stop, start:], hessian[start:, start:stop] = block, block.T
    return hessian


def _solve(hessian: Array, slope: Array, terms: Array, start: Array) -> Array:
    """Lower ``d' hessian d / 2 - slope' d`` plus the l0 and l1 terms, where d = coef - start."""

    def cost(coef: Array) -> float:
        step = coef - start
        smooth = step @ (0.5 * (hessian @ step) - slope)
        return smooth + terms[PRICE] @ (coef != 0) + terms[L1] @ np.abs(coef)

    def polished(coef: Array) -> Array:
        coef = np.clip(coef, -terms[BOUND], terms[BOUND])
        kernels.gram_descent(hessian, slope - hessian @ (coef - start), terms, coef, 200)
        return coef

    if terms[L1].any():
        return polished(start)
    free = _solve_unbounded(hessian, slope, terms[PRICE], start)
    if (np.abs(free) <= terms[BOUND]).all():
        return free
    return min(polished(free), polished(start), key=cost)


def _solve_unbounded(hessian: Array, slope: Array, price: Array, start: Array) -> Array:
    size = np.sqrt(np.diag(hessian))
    unit = hessian / size / size[:, None]
    if not price.any():
        try:
            factor = linalg.cho_factor(unit + _JITTER * np.eye(size.size), check_finite=False)
            return start + linalg.cho_solve(factor, slope / size, check_finite=False) / size
        except linalg.LinAlgError:
            pass  # the stepwise search leaves collinear coefficients out
    table = np.ascontiguousarray(np.column_stack([unit, (slope + hessian @ start) / size]))
    active = np.zeros(size.size, dtype=bool)
    kernels.stepwise(table, price, (start != 0) | (price == 0), active)
    return np.where(active, table[:, -1] / size, 0.0)
