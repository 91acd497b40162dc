"""A kernel's second basis, in which ids are alike if they have the same nearest neighbours.

A score of similarity need not be a covariance: it may fall too fast or too slowly, or be low for
all of an id's pairs. Then the kernel passes too little to a new id, and this basis takes over.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from imc_prob._support.types import Array
from imc_prob._tables.feature_tables import Lines
from imc_prob.features._base import (
    Basis,
    BasisLines,
    Recipe,
    Training,
    n_leading,
    principal_axes,
    signs_of,
    squared_norms,
)
from imc_prob.features._kernel import KernelRecipe

_COLUMNS, _LOST = 100, 1e-3
_FAINT = 0.01  # of the mean squared norm: a shorter line is too faint to be scaled up in full


@dataclass(frozen=True, eq=False)
class NeighboursRecipe(Recipe):
    """It keeps nothing of its own, and comes right after its kernel among a side's groups."""

    kind = "neighbours"
    kernel: KernelRecipe

    @classmethod
    def of(cls, kernel: KernelRecipe) -> Self:
        """Name the group after its kernel."""
        return cls(f"{kernel.name} neighbours", f"{kernel.key}_neighbours", kernel)

    def learn(self, training: Training) -> Basis | None:
        """Give the principal components of the observed ids' weights on their neighbours."""
        kernel, places = self.kernel, self.kernel.places(training.lines.ids)
        used = np.flatnonzero(np.isin(kernel.anchors, places))
        sizes = np.sqrt(np.nan_to_num(kernel.diagonal[kernel.anchors[used]]))
        if used.size < 3 or not sizes.any():
            return None
        sizes[sizes == 0] = sizes.max()
        lines = kernel.similarities[np.ix_(places, used)] / sizes
        # An id is no nearer to itself than to its nearest neighbour, as holds for a new one.
        own = np.nonzero(places[:, None] == kernel.anchors[used])
        lines[own] = -np.inf
        lines[own] = lines.max(axis=1)[own[0]]
        faint = _FAINT * squared_norms(_keep_nearest(lines)).mean()
        if faint < 1e-12 * np.mean(sizes**2):
            return None
        lines /= np.sqrt(squared_norms(lines) + faint)[:, None]
        squares, axes = principal_axes(lines)
        width = n_leading(squares, _COLUMNS, _LOST)
        unit = squares[:width].sum() / len(lines)
        axes = axes[:, :width] * signs_of(lines @ axes[:, :width]) / np.sqrt(unit)
        rule = {"used": used, "sizes": sizes, "axes": axes, "faint": np.array([faint])}
        return Basis(self.name, self.key, lines @ axes, rule)

    def extend(self, basis: Basis, cold: Lines, title: str) -> BasisLines:
        """Weigh new ids' neighbours alike. One that resembles no known id is all leftover."""
        rule, places = basis.rule, self.kernel.places(cold.ids)
        lines = self.kernel.similarities[np.ix_(places, rule["used"])] / rule["sizes"]
        norms = np.sqrt(squared_norms(_keep_nearest(lines)) + rule["faint"])
        values = lines @ rule["axes"] / norms[:, None]
        return BasisLines(values, np.maximum(1 - squared_norms(values), 0))


def _keep_nearest(lines: Array) -> Array:
    """Keep, in place, what each line's largest entries have beyond the next: 2 sqrt(n) of n."""
    n = lines.shape[1]
    place = max(n - 2 - round(2 * n**0.5), 0)
    lines -= np.partition(lines, place, axis=1)[:, [place]]
    return lines.clip(0, None, out=lines)
