"""A basis from which cells each id has observed, whatever their values."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse

from imc_prob._support.types import Array, Matrix
from imc_prob._tables.feature_tables import Lines
from imc_prob.features._axes import principal_axes, signs_of
from imc_prob.features._base import Basis, BasisLines, FeatureGroup, Recipe, Training

_COLUMNS, _SPARE_COLUMNS, _PASSES = 30, 20, 8
_ROUNDING = 1e-10


class Pattern(FeatureGroup):
    """Which cells an id has observed, whatever their values: the films that a user chose to rate.

    Its features are the 30 leading principal components of the 0/1 matrix of training cells, with
    each line divided by the root of its count, and the log of that count. An id without
    observations has no pattern, and gets the prior.
    """

    kind = "pattern"

    def __repr__(self) -> str:
        return "Pattern()"


@dataclass(frozen=True, eq=False)
class PatternRecipe(Recipe):
    """The principal components of the 0/1 lines, each of length 1, and the log of their counts."""

    kind = "pattern"

    def learn(self, training: Training) -> Basis | None:
        """Give the basis, in which the log count is as large as the first component."""
        seen = sparse.csr_array((np.ones(len(training.own)), (training.own, training.other)))
        counts = np.diff(seen.indptr)
        if (counts == seen.shape[1]).all():
            return None
        seen.data = np.repeat(counts**-0.5, counts)
        values = _components(seen)
        if np.ptp(counts):
            logs = np.log(counts) - np.log(counts).mean()
            values = np.column_stack([values, logs * values[:, 0].std() / logs.std()])
        sizes, axes = principal_axes(values)
        kept = sizes > _ROUNDING * sizes[0]
        values = values @ axes[:, kept] * np.sqrt(len(values) / sizes[kept].sum())
        return Basis(self.name, self.key, values * signs_of(values))

    def extend(self, basis: Basis, cold: Lines, title: str) -> BasisLines:
        """Give the prior: a cold id has no pattern, which is not a count of zero."""
        n = len(cold.ids)
        return BasisLines(np.zeros((n, basis.values.shape[1])), np.ones(n))


def _components(lines: Matrix) -> Array:
    """Give the leading principal components, by subspace iteration from a fixed start."""

    def centred(axes: Array) -> Array:
        scores: Array = lines @ axes
        scores -= scores.mean(axis=0)
        return scores

    width = min(_COLUMNS + _SPARE_COLUMNS, *lines.shape)
    axes = np.random.default_rng(0).standard_normal((lines.shape[1], width))
    for _ in range(_PASSES):
        axes = linalg.qr(lines.T @ centred(axes), mode="economic")[0]
    scores = centred(axes)
    return scores @ principal_axes(scores)[1][:, :_COLUMNS]
