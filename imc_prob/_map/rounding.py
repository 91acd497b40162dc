"""Round the non-zeros of P and Q to the grid of estimator (4)."""

import heapq
from collections.abc import Iterator, Sequence
from itertools import chain, combinations

import numpy as np

from imc_prob._map.descent import Descent
from imc_prob._map.limits import Limits, confine
from imc_prob._map.objective import BOUND, Objective, Point
from imc_prob._support.types import Array

_NEGLIGIBLE = 1e-3  # nats: a rounding that costs less needs no search
_SCALINGS = 64
_WALKS = 6
_MOST_CELLS = 5e7  # in all the evaluations of one search
_OVERHEAD = 10_000  # of one evaluation, in cells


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
            allowed = (
                point
                for point in points
                if point.value < below and limits.excess(self.objective, point) == 0
            )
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
