"""Round the non-zeros of P and Q to the grid of estimator (4)."""

from collections.abc import Iterator, Sequence

import numpy as np

from imc_prob._map.descent import Run
from imc_prob._map.limits import Limits, confine
from imc_prob._map.objective import BOUND, Objective, Point
from imc_prob._types import Array

_NEGLIGIBLE = 1e-3  # nats: a rounding that costs less needs no search
_SCALINGS = 64
_MOST_CELLS = 5e7  # in all the evaluations of one search
_OVERHEAD = 10_000  # of one evaluation, in cells


def to_grid(objective: Objective, run: Run, limits: Limits, bits: int) -> Run | None:
    """Round a fit to 2**bits levels, within the limits. None if that fails."""
    grid, inner, narrowing = _Grid(objective, 2.0**bits - 1), run, 0.0
    for _ in range(8):
        nearest = grid.nearest(inner.point.coef)
        excess = limits.excess(objective, nearest)
        if excess == 0:
            history = [nearest.value]
            if nearest.value > run.point.value + _NEGLIGIBLE:
                nearest = grid.improve(nearest, run.point, limits, history)
            return Run(nearest, history, inner.converged)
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
        self.residual = objective.origin().residual

    def nearest(self, coef: Sequence[Array]) -> Point:
        """Evaluate at the nearest levels, keeping the zeros."""
        rounded = []
        for own, bound in zip(coef, self.bounds, strict=True):
            level = np.round((own / bound + 1) / 2 * self.gaps)
            rounded.append(np.where(own == 0, 0.0, (2 * level / self.gaps - 1) * bound))
        return self.objective.at(rounded, self.residual)

    def improve(self, best: Point, exact: Point, limits: Limits, history: list[float]) -> Point:
        """Search a coarse grid: round many scalings of the exact fit, then step between levels."""

        def lowest(trials: Iterator[list[Array]]) -> Point:
            found = best
            for coef, _ in zip(trials, budget, strict=False):
                trial = self.nearest(coef)
                if trial.value < found.value and limits.excess(self.objective, trial) == 0:
                    found = trial
                    history.append(found.value)
            return found

        budget = iter(range(int(_MOST_CELLS / (best.x[0].size + _OVERHEAD))))
        for k in range(self.objective.rank):
            best = lowest(self._scalings(best, exact, k))
        while (stepped := lowest(self._steps(best))) is not best:
            best = stepped
        return best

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
        """Move one non-zero to a neighbouring level, or to zero."""
        for index, bound in enumerate(self.bounds):
            gap = 2 * bound / self.gaps
            for place in np.flatnonzero(point.coef[index]):
                value = point.coef[index].flat[place]
                for new in (value - gap, value + gap, 0.0):
                    coef = [each.copy() for each in point.coef]
                    coef[index].flat[place] = new
                    yield coef
