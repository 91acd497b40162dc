"""Minimise the penalties plus a quadratic model of the losses, over one side."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg, sparse

from imc_prob._map import kernels
from imc_prob._map.objective import BOUND, L1, PRICE, RIDGE, Design, Objective, Penalties, Point
from imc_prob._support.types import Array

_LARGEST_SET = 800  # coefficients that are solved for jointly
_CANDIDATES = (30, 100)  # the fewest and most zeros that join them
_CHEAP_PRODUCT = 4e7  # multiplications; building a Hessian may always cost this much
_DEAREST_PRODUCT = 3e9
_JITTER = 1e-10  # holds collinear coefficients where they are


def row_statistics(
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


@dataclass(frozen=True)
class Quadratic:
    """A side's quadratic model in its coefficients, with the own effects at their best."""

    half: Penalties
    gram: Array
    slope: Array  # kept up to date as `minimise` moves the coefficients
    steps: Array  # (n, own effects, width + 1), from `kernels.eliminate`

    @classmethod
    def of(cls, half: Penalties, gram: Array, slope: Array, effects: Array) -> "Quadratic":
        """Build the model from `row_statistics`. It takes over ``gram``."""
        slope = slope + np.einsum("ike,ie->ik", gram[:, :, half.side.first_own :], effects)
        steps = np.empty((*effects.shape, slope.shape[1] + 1))
        kernels.eliminate(gram, slope, half.precision, steps)
        return cls(half, gram, slope, steps)

    @classmethod
    def at(cls, objective: Objective, point: Point, index: int) -> "Quadratic":
        """Build the model that Fisher scoring uses."""
        statistics = row_statistics(objective, point, index, scoring=True)
        return cls.of(objective.halves[index], *statistics, point.effects[index])

    @cached_property
    def curvature(self) -> Array:
        """The losses' curvature in each coefficient."""
        diagonal = np.maximum(np.einsum("ikk->ik", self.gram), 0)
        return np.ascontiguousarray(self.half.design.squares @ diagonal)

    def pull(self) -> Array:
        """Give the losses' downhill slope in each coefficient."""
        return self.half.design.matrix.T @ self.slope

    def minimise(self, start: Array) -> tuple[Array, Array]:
        """Give better coefficients and own effects."""
        coef, (n, _) = start.copy(), self.slope.shape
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
        terms, pull = self.half.terms, self.pull()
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
