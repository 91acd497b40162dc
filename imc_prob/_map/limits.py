"""Hold a fit to the set that estimator (4) searches: a range for x, and a grid for P and Q."""

import heapq
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, combinations

import numpy as np
from scipy import sparse

from imc_prob._map.descent import FINE, Descent, descend
from imc_prob._map.losses import Walls
from imc_prob._map.objective import BOUND, Design, Objective, Penalties, Point
from imc_prob._support.types import Array, Matrix

_BLOCK = 1 << 20  # cells held at once
_MARGIN = 1e-5  # the walls stand this share of the range inside it
_MOST_ROUNDS = 60
_PINNED = 1e100  # the precision that holds an unobserved line's own effects at zero

_NEGLIGIBLE = 1e-3  # nats: a rounding that costs less needs no search
_SCALINGS = 64
_WALKS = 6
_MOST_CELLS = 5e7  # in all the evaluations of one search
_OVERHEAD = 10_000  # of one evaluation, in cells


@dataclass(frozen=True)
class Limits:
    """The range of x less its offset, over the observed and the other listed rows and columns."""

    low: float
    high: float
    centre: float
    unobserved: tuple[Matrix, Matrix]  # each side's further lines of its design matrix

    def narrowed(self, amount: float) -> "Limits":
        amount = min(amount, (self.high - self.low) / 4)
        return replace(self, low=self.low + amount, high=self.high - amount)

    def excess(self, objective: Objective, point: Point) -> float:
        """Give how far the worst cell lies outside the range: 0 if none does."""
        theta = [np.vstack([point.theta[k], self.unobserved[k] @ point.coef[k]]) for k in (0, 1)]
        return self.outliers(theta, objective.rank)[0]

    def outliers(self, theta: list[Array], rank: int) -> tuple[float, Array]:
        """Give `excess`, and the flat places of each row's and column's worst cell outside."""
        u, v = theta
        if u.shape[1] > rank:
            u = np.column_stack([u, np.ones(len(u))])
            v = np.column_stack([v[:, :rank], np.ones(len(v)), v[:, rank]])
        middle, radius = (self.low + self.high) / 2 - self.centre, (self.high - self.low) / 2
        suspects = np.flatnonzero(np.abs(u) @ np.abs(v).max(axis=0) + abs(middle) > radius)
        worst, worst_row = np.zeros(len(v)), np.zeros(len(v), dtype=np.intp)
        places, step = [], max(1, _BLOCK // len(v))
        for rows in (suspects[start : start + step] for start in range(0, suspects.size, step)):
            outside = np.abs(u[rows] @ v.T - middle) - radius
            guilty = outside.max(axis=1) > 0
            if guilty.any():
                rows, outside = rows[guilty], outside[guilty]
                places.append(rows * len(v) + outside.argmax(axis=1))
                by_column = outside.max(axis=0)
                worst_row = np.where(by_column > worst, rows[outside.argmax(axis=0)], worst_row)
                worst = np.maximum(worst, by_column)
        places.append((worst_row * len(v) + np.arange(len(v)))[worst > 0])
        return float(worst.max()), np.concatenate(places)


def confine(objective: Objective, run: Descent, limits: Limits) -> Descent | None:
    """Move a fit inside the limits, where its history starts again. None if that fails."""
    if limits.excess(objective, run.point) == 0:
        return run
    wide = replace(objective, halves=list(map(_extended, objective.halves, limits.unobserved)))
    padded = list(map(_padded, run.point.effects, limits.unobserved))
    inside, converged = _push_inside(wide, wide.at(run.point.coef, padded), limits)
    effects = [inside.effects[k][: half.side.size] for k, half in enumerate(objective.halves)]
    point = objective.at(inside.coef, effects)
    if limits.excess(objective, point) == 0:
        return Descent(point, [point.value], converged)
    shrunk = _shrunk(objective, point, limits)
    return None if shrunk is None else Descent(shrunk, [shrunk.value], False)


def _padded(values: Array, lines: Matrix, fill: float = 0.0) -> Array:
    return np.pad(values, ((0, lines.shape[0]), (0, 0)), constant_values=fill)


def _extended(half: Penalties, lines: Matrix) -> Penalties:
    matrix = half.design.matrix
    if sparse.issparse(matrix):
        matrix = sparse.vstack([matrix, sparse.csr_array(lines)], format="csr")
    else:
        matrix = np.vstack([matrix, lines])
    precision = _padded(half.precision, lines, _PINNED)
    shrinkage = None if half.shrinkage is None else _padded(half.shrinkage, lines)
    return Penalties(half.side, Design(matrix), half.terms, precision, shrinkage)


def _push_inside(objective: Objective, point: Point, limits: Limits) -> tuple[Point, bool]:
    """Bring every cell within the range, by the augmented Lagrangian method."""
    margin = _MARGIN * min(limits.high - limits.low, np.abs(point.x[0] + limits.centre).max() or 1)
    inner, n_cols = limits.narrowed(margin), len(point.theta[1])
    ends = inner.low - limits.centre, inner.high - limits.centre
    # To begin with, one cell pulls as hard as the observations behind one unknown.
    stiffness = objective.observed.information(point.x[0]).sum() / (10 * max(point.n_free, 1))
    stiffness = max(stiffness, (limits.high - limits.low) ** -2)
    places, multiplier, previous = np.empty(0, dtype=np.intp), np.empty(0), np.inf
    for _ in range(_MOST_ROUNDS):
        excess, found = inner.outliers(list(point.theta), objective.rank)
        pushed = objective.latent(point.theta, np.divmod(places[multiplier != 0], n_cols))
        slack = np.minimum(pushed - ends[0], ends[1] - pushed)  # none, if a wall is right to push
        if excess < margin and (slack < 100 * margin).all():
            return point, True
        stiffness *= 2.0 if excess > 0.5 * previous else 1.0
        found, previous = np.setdiff1d(found, places), excess
        places, multiplier = np.r_[places, found], np.r_[multiplier, np.zeros(found.size)]
        walls = Walls(np.divmod(places, n_cols), *ends, stiffness, multiplier)
        walled = replace(objective, losses=[objective.observed, walls])
        point = descend(walled, walled.adopt(point), sweeps=15, tolerance=FINE).point
        multiplier = walls.force(point.x[1])
    return point, False


def _shrunk(objective: Objective, point: Point, limits: Limits) -> Point | None:
    """Scale the fit towards a constant matrix inside the range, if the model has one."""
    has_intercept = objective.halves[0].side.has_constant
    target = (limits.low + limits.high) / 2 if has_intercept else 0.0
    room = min(limits.high - target, target - limits.low)
    if room <= 0:
        return None
    factor = room / (room + limits.excess(objective, point)) * (1 - 1e-12)
    coef, effects = [c.copy() for c in point.coef], [e.copy() for e in point.effects]
    coef[0] *= factor
    effects[0] *= factor
    if has_intercept:
        coef[1][:, -1] *= factor
        effects[1][:, -1] *= factor
        coef[0][-1, -1] += (1 - factor) * (target - limits.centre)
    return objective.at(coef, effects)


def to_grid(objective: Objective, run: Descent, limits: Limits, bits: int) -> Descent | None:
    """Round a fit to 2**bits levels, within the limits. None if that fails."""
    grid, inner, narrowing = _Grid(objective, 2.0**bits - 1), run, 0.0
    for _ in range(8):
        nearest = grid.nearest(inner.point.coef)
        excess = limits.excess(objective, nearest)
        if excess == 0:
            is_coarse = nearest.value > run.point.value + _NEGLIGIBLE
            records = grid.improve(nearest, run.point, limits) if is_coarse else [nearest]
            return Descent(records[-1], [point.value for point in records], inner.converged)
        narrowing = 2 * (narrowing + excess)
        if (narrower := confine(objective, inner, limits.narrowed(narrowing))) is None:
            return None
        inner = narrower
    return None


class _Grid:
    """Evenly spaced levels between each side's bounds, and zero."""

    def __init__(self, objective: Objective, gaps: float) -> None:
        self.objective, self.gaps = objective, gaps
        self.bounds = [float(half.terms[BOUND].max()) for half in objective.halves]
        self.effects = objective.origin().effects

    def nearest(self, coef: Sequence[Array]) -> Point:
        """Evaluate at the nearest levels, keeping the zeros."""
        rounded = []
        for own, bound in zip(coef, self.bounds, strict=True):
            level = np.round((own / bound + 1) / 2 * self.gaps)
            rounded.append(np.where(own == 0, 0.0, (2 * level / self.gaps - 1) * bound))
        return self.objective.at(rounded, self.effects)

    def improve(self, best: Point, exact: Point, limits: Limits) -> list[Point]:
        """Round many scalings of the exact fit, and step between levels from the best few.

        Give each point that was lower than all before it.
        """
        budget = iter(range(int(_MOST_CELLS / (best.x[0].size + _OVERHEAD))))

        def lowest(trials: Iterator[list[Array]], count: int, below: float) -> list[Point]:
            points = (self.nearest(coef) for coef, _ in zip(trials, budget, strict=False))
            lower = (point for point in points if point.value < below)
            allowed = (point for point in lower if limits.excess(self.objective, point) == 0)
            return heapq.nsmallest(count, allowed, key=lambda point: point.value)

        records = [best]
        for k in range(self.objective.rank):
            scalings = lowest(self._scalings(records[-1], exact, k), _WALKS, np.inf)
            for point in scalings or records[-1:]:
                while stepped := lowest(self._steps(point), 1, point.value):
                    point = stepped[0]
                if point.value < records[-1].value:
                    records.append(point)
        return records

    def _scalings(self, point: Point, exact: Point, k: int) -> Iterator[list[Array]]:
        """Scale component k so that its largest entry of P, or of Q, is on each level."""
        p, q = (coef[:, k] for coef in exact.coef)
        if not (p.any() and q.any()):
            return
        sizes = [np.abs(own).max() / bound for own, bound in zip((p, q), self.bounds, strict=True)]
        tops = 1 - 2 * np.arange(min(_SCALINGS, self.gaps / 2)) / self.gaps
        tops = tops[tops >= sizes[0] * sizes[1] - 2 / self.gaps]
        for c in np.r_[tops / sizes[0], sizes[1] / tops]:
            coef = [each.copy() for each in point.coef]
            coef[0][:, k], coef[1][:, k] = p * c, q / c
            yield coef

    def _steps(self, point: Point) -> Iterator[list[Array]]:
        """Move one non-zero, or two if there are few, to a neighbouring level or to zero."""
        moves = [
            (index, place, new)
            for index, (coef, bound) in enumerate(zip(point.coef, self.bounds, strict=True))
            for place in np.flatnonzero(coef)
            for new in (*(coef.flat[place] + np.array([-2, 2]) * bound / self.gaps), 0.0)
        ]
        pairs = combinations([move for move in moves if move[2]], 2) if point.n_free <= 8 else ()
        for chosen in chain(combinations(moves, 1), pairs):
            coef = [each.copy() for each in point.coef]
            for index, place, new in chosen:
                coef[index].flat[place] = new
            yield coef
