"""Alternate between the sides until the objective stops falling."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from imc_prob._map.objective import BOUND, L1, RIDGE, Objective, Point
from imc_prob._map.quadratic import Quadratic, row_statistics
from imc_prob._support.types import Array

# A descent ends when a sweep gains less than this many nats for each non-zero unknown.
ROUGH, FINE = 3e-4, 1e-6
_FINE_WITH_OWN_EFFECTS = 3e-5
_DAMPINGS = (1.0, 2.0, 4.0, 16.0, 64.0, 1e3, 1e5, 1e8)
_MOST_FINE_SWEEPS = 500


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
    run = descend(objective, point, sweeps=_MOST_FINE_SWEEPS // 10, tolerance=tolerance)
    return run.then(
        descend(objective, run.point, sweeps=_MOST_FINE_SWEEPS, tolerance=tolerance, scoring=False)
    )


def enter(objective: Objective, coef: Sequence[Array], effects: Sequence[Array]) -> Point:
    """Evaluate at unknowns from elsewhere, scaled to suit the penalties and bounds."""
    return rebalance(objective, coef, effects) or objective.at(coef, effects)


def _step(objective: Objective, point: Point, index: int, scoring: bool, tolerance: float) -> Point:
    """Take a Newton step on one side, raising the curvature until the step is downhill."""
    gram, slope = row_statistics(objective, point, index, scoring)
    coef, effects = list(point.coef), list(point.effects)
    for damping in _DAMPINGS:
        model = Quadratic.of(objective.halves[index], gram * damping, slope, point.effects[index])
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
    for _ in range(4 * bool((rises | falls).any())):  # Newton's method on a convex function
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
