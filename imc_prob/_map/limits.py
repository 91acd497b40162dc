"""Keep every cell of the matrix within a range, by the augmented Lagrangian method."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from imc_prob._map.descent import FINE, Descent, descend
from imc_prob._map.losses import Walls
from imc_prob._map.objective import Design, Objective, Penalties, Point
from imc_prob._support.types import Array, Matrix

_BLOCK = 1 << 20  # cells held at once
_MARGIN = 1e-5  # the walls stand this share of the range inside it
_MOST_ROUNDS = 60
_PINNED = 1e100  # the precision that holds an unobserved line's own effects at zero


@dataclass(frozen=True)
class Limits:
    """The range of x less its offset, over the observed and the other listed rows and columns."""

    low: float
    high: float
    centre: float
    unobserved: tuple[Matrix, Matrix]  # each side's further lines of its design matrix

    def narrowed(self, amount: float) -> "Limits":
        """Move both ends inwards."""
        amount = min(amount, (self.high - self.low) / 4)
        return replace(self, low=self.low + amount, high=self.high - amount)

    def excess(self, objective: Objective, point: Point) -> float:
        """Give how far the worst cell lies outside the range: 0 if none does."""
        theta = [
            np.vstack([own, lines @ coef])
            for own, lines, coef in zip(point.theta, self.unobserved, point.coef, strict=True)
        ]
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
    sides = list(zip(objective.halves, limits.unobserved, strict=True))
    wide = replace(objective, halves=[_extended(*each) for each in sides])
    padded = [
        np.pad(effects, ((0, lines.shape[0]), (0, 0)))
        for effects, lines in zip(run.point.effects, limits.unobserved, strict=True)
    ]
    inside, converged = _push_inside(wide, wide.at(run.point.coef, padded), limits)
    effects = [
        e[: half.side.size] for e, half in zip(inside.effects, objective.halves, strict=True)
    ]
    point = objective.at(inside.coef, effects)
    if limits.excess(objective, point) == 0:
        return Descent(point, [point.value], converged)
    shrunk = _shrunk(objective, point, limits)
    return None if shrunk is None else Descent(shrunk, [shrunk.value], False)


def _extended(half: Penalties, lines: Matrix) -> Penalties:
    matrix = half.design.matrix
    if sparse.issparse(matrix):
        matrix = sparse.vstack([matrix, sparse.csr_array(lines)], format="csr")
    else:
        matrix = np.vstack([matrix, lines])
    pinned = np.full((lines.shape[0], half.precision.shape[1]), _PINNED)
    shrinkage = half.shrinkage
    if shrinkage is not None:
        shrinkage = np.pad(shrinkage, ((0, lines.shape[0]), (0, 0)))
    precision = np.vstack([half.precision, pinned])
    return Penalties(Design(half.side, matrix), half.terms, precision, shrinkage)


def _push_inside(objective: Objective, point: Point, limits: Limits) -> tuple[Point, bool]:
    margin = _MARGIN * min(limits.high - limits.low, np.abs(point.x[0] + limits.centre).max() or 1)
    inner, n_cols = limits.narrowed(margin), len(point.theta[1])
    ends = inner.low - limits.centre, inner.high - limits.centre
    # To begin with, one cell pulls as hard as the observations behind one unknown.
    stiffness = objective.observed.information(point.x[0]).sum() / (10 * max(point.n_free, 1))
    stiffness = max(stiffness, (limits.high - limits.low) ** -2)
    places, multiplier, previous = np.empty(0, dtype=np.intp), np.empty(0), np.inf
    for _ in range(_MOST_ROUNDS):
        excess, found = inner.outliers(list(point.theta), objective.rank)
        if excess < margin and _is_tight(objective, point, places[multiplier != 0], ends, margin):
            return point, True
        stiffness *= 2.0 if excess > 0.5 * previous else 1.0
        found, previous = np.setdiff1d(found, places), excess
        places, multiplier = np.r_[places, found], np.r_[multiplier, np.zeros(found.size)]
        walls = Walls(np.divmod(places, n_cols), *ends, stiffness, multiplier)
        walled = replace(objective, losses=[objective.observed, walls])
        point = descend(walled, walled.adopt(point), sweeps=15, tolerance=FINE).point
        multiplier = walls.force(point.x[1])
    return point, False


def _is_tight(
    objective: Objective, point: Point, pushed: Array, ends: tuple[float, float], margin: float
) -> bool:
    """Whether every cell that a wall pushes on is at that wall, and not well inside."""
    x = objective.latent(point.theta, np.divmod(pushed, len(point.theta[1])))
    return bool((np.minimum(x - ends[0], ends[1] - x) < 100 * margin).all())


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
