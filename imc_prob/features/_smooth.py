"""A smooth function of one or two columns: a Gaussian process, held at some knots."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist

from imc_prob._support.types import Array
from imc_prob._tables.feature_tables import Lines
from imc_prob.features._axes import inverse_root, n_leading, principal_axes, signs_of, squared_norms
from imc_prob.features._base import Basis, BasisLines, FeatureGroup, Recipe, Training, column_name

_KNOTS, _COLUMNS = {1: 60, 2: 200}, {1: 30, 2: 100}  # at most, by the number of columns
_LOST = 1e-4  # of the variance beyond the first column
_ROUNDING = 1e-10


class Smooth(FeatureGroup):
    """A smooth function of one or two columns of the feature table.

    It is a centred Gaussian process with the Matern kernel ``(1 + d) * exp(-d)``, where d is
    ``sqrt(3)`` times the distance in standard deviations of each column. It is approximated by at
    most 30 basis functions, or 100 for two columns. The columns stay linear features too.

    Parameters
    ----------
    *columns : str
        One or two columns of numbers or dates, such as ``"lat", "lon"``.
    """

    kind = "smooth"

    def __init__(self, *columns: str) -> None:
        names = tuple(column_name("Smooth", column) for column in columns)
        if len(names) not in (1, 2) or len(set(names)) < len(names):
            raise ValueError(
                f"Smooth takes one column or two different ones, not {list(names)}. For more, give "
                "several Smooths, or a Kernel."
            )
        self.columns = names

    def __repr__(self) -> str:
        return f"Smooth({', '.join(map(repr, self.columns))})"


@dataclass(frozen=True, eq=False)
class SmoothRecipe(Recipe):
    """A Matern 3/2 process whose length scale is each column's standard deviation."""

    kind = "smooth"

    def _points(self, lines: Lines) -> Array:
        names = [feature.name for feature in lines.features]
        points = lines.values[:, [names.index(name) for name in self.columns]]
        return np.asarray(points.toarray() if sparse.issparse(points) else points)

    def inputs(self, basis: Basis, lines: Lines) -> list[Array]:
        return [np.nan_to_num(self._points(lines), nan=np.inf)]

    def learn(self, training: Training) -> Basis | None:
        """Give the principal components of the centred process. An id with a gap gets zeros."""
        points = self._points(training.lines)
        whole = ~np.isnan(points).any(axis=1)
        points = points[whole]
        if len(points) == 0 or not np.ptp(points, axis=0).any():
            return None
        origin = points.mean(axis=0)
        length = np.where(np.ptp(points, axis=0) > 0, points.std(axis=0), np.inf)
        points = (points - origin) / length
        knots = _spread_out(np.unique(points, axis=0), _KNOTS[len(self.columns)])
        root = inverse_root(_matern(knots, knots))
        full = _matern(points, knots) @ root
        centre, unheld = full.mean(axis=0), np.mean(1 - squared_norms(full))
        full -= centre
        sizes, axes = principal_axes(full)
        sizes = sizes[sizes > _ROUNDING * sizes[0]]
        width = n_leading(sizes, _COLUMNS[len(self.columns)], _LOST)
        unit = sizes[:width].sum() / len(points)
        axes = axes[:, :width] * signs_of(full @ axes[:, :width]) / np.sqrt(unit)
        values = np.zeros((np.size(whole), width))
        values[whole] = full @ axes
        absorbed = unheld + sizes[width:].sum() / len(points)
        rule = {"origin": origin, "length": length, "knots": knots, "root": root}
        rule |= {"centre": centre, "axes": axes, "variances": np.array([unit, absorbed])}
        return Basis(self.name, self.key, values, rule)

    def extend(self, basis: Basis, cold: Lines, title: str) -> BasisLines:
        """Give the process at new points. Its leftover grows with the distance from the knots."""
        rule, points = basis.rule, self._points(cold)
        whole, (unit, absorbed) = ~np.isnan(points).any(axis=1), rule["variances"]
        scaled = (points[whole] - rule["origin"]) / rule["length"]
        full = _matern(scaled, rule["knots"]) @ rule["root"]
        total = 1 - squared_norms(full) + squared_norms(full - rule["centre"])
        values, leftover = np.zeros((len(points), rule["axes"].shape[1])), np.ones(len(points))
        values[whole] = (full - rule["centre"]) @ rule["axes"]
        leftover[whole] = np.maximum((total - absorbed) / unit - squared_norms(values[whole]), 0)
        return BasisLines(values, leftover)


def _matern(points: Array, knots: Array) -> Array:
    distance = np.sqrt(3) * cdist(points, knots)
    return (1 + distance) * np.exp(-distance)


def _spread_out(points: Array, most: int) -> Array:
    """Pick distinct points, each as far as can be from those before it."""
    if len(points) <= most:
        return points
    chosen, gaps = [0], np.full(len(points), np.inf)
    while len(chosen) < most:
        gaps = np.minimum(gaps, squared_norms(points - points[chosen[-1]]))
        chosen.append(int(np.argmax(gaps >= (1 - 1e-9) * gaps.max())))  # ties, on a grid
    return points[np.sort(chosen)]
