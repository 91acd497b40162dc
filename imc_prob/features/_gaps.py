"""What a missing feature could be: drawn from donors for a cold id, learned for a fitted one."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from imc_prob._support.types import Array, Matrix
from imc_prob._tables.feature_tables import Lines
from imc_prob.features._base import Basis, BasisLines, Recipe, Training

MOST_DONORS = 500
_MOST_PREDICTORS, _MOST_GROUPS = 256, 16


@dataclass(frozen=True, eq=False)
class GapsRecipe(Recipe):
    """An effect for each id that lacks these columns, in place of what their values would add."""

    kind = "gaps"

    def learn(self, training: Training) -> Basis | None:
        """Give each such id a column of its own, with a unit of variance for each of its gaps."""
        counts = self.n_gaps(training.lines)
        values = sparse.diags_array(np.sqrt(counts)).tocsr()[:, np.flatnonzero(counts)]
        return Basis(self.name, self.key, values) if counts.any() else None

    def extend(self, basis: Basis, cold: Lines, title: str) -> BasisLines:
        """Leave all of the variance over, since no other id shares a column."""
        empty = sparse.csr_array((len(cold.ids), basis.values.shape[1]))
        return BasisLines(empty, self.n_gaps(cold))


def gap_recipes(lines: Lines, places: list[int]) -> list[Recipe]:
    """Give a group to the columns that the same ids lack. Those with the fewest gaps share one."""
    gaps, alike = sparse.csc_array(lines.values != lines.values), dict[bytes, list[str]]()
    for k in sorted(places, key=lambda k: gaps.indptr[k] - gaps.indptr[k + 1]):
        alike.setdefault(gaps[:, [k]].indices.tobytes(), []).append(lines.features[k].name)
    sets = list(alike.values())
    sets[_MOST_GROUPS - 1 :] = [[name for each in sets[_MOST_GROUPS - 1 :] for name in each]]
    return [
        GapsRecipe(f"gaps({each[0]}{', ...' * (len(each) > 1)})", f"gaps_{k}", columns=tuple(each))
        for k, each in enumerate(filter(None, sets), 1)
    ]


class Gap(NamedTuple):
    """Some encoded features that are unknown."""

    columns: Array  # (m,) among the encoded features, and after those the bases' columns
    errors: Array  # (donors, m) equally likely departures from the filled values, with mean 0


def fill_gaps(
    values: Matrix,
    lacking: Matrix,
    donors: Matrix,
    donors_lack: Matrix,
    is_learned: Array,
    n_features: int,
) -> tuple[Matrix, dict[int, Gap]]:
    """Give encoded lines with their best guesses where they are `lacking`, and each line's `Gap`.

    A column whose gaps the fit has learned an effect for keeps its filling. Guesses go by the first
    `n_features` columns.
    """
    lines = np.flatnonzero(np.diff(lacking.indptr))
    patterns = pd.Series(lines).groupby([lacking[[k]].indices.tobytes() for k in lines])
    guesses, found, rng = sparse.lil_array(values.shape), dict[int, Gap](), np.random.default_rng(0)
    for _, members in patterns:
        columns, at = lacking[[members.iloc[0]]].indices, members.to_numpy()
        known, absent = _dense(donors[:, columns]), _dense(donors_lack[:, columns]) > 0
        picks = rng.random(len(known))  # shared, so that columns with the same gaps stay together
        for k in np.flatnonzero(absent.any(axis=0) & ~absent.all(axis=0)):
            pool = known[~absent[:, k], k]
            known[absent[:, k], k] = pool[(picks[absent[:, k]] * pool.size).astype(int)]
        errors, guess = known - known.mean(axis=0), np.tile(known.mean(axis=0), (at.size, 1))
        guessed = ~is_learned[columns]
        if guessed.any() and n_features <= _MOST_PREDICTORS:
            others = np.setdiff1d(np.arange(n_features), columns)
            old, new = (_dense(each[:, others]) for each in (donors, values[at]))
            explained, left = _regress(old, errors, new)
            helps = guessed & (left.var(axis=0) < errors.var(axis=0))
            guess, errors = guess + explained * helps, np.where(helps, left, errors)
        # A learned effect holds the mean error of the few ids that it was learned from.
        doubt = ~guessed / np.sqrt(np.maximum(absent.sum(axis=0), 1))
        errors = errors + doubt * rng.permutation(errors) * rng.normal(size=(len(errors), 1))
        guesses[np.ix_(at, columns)] = (guess - _dense(values[at][:, columns])) * guessed
        found |= dict.fromkeys(at.tolist(), Gap(columns, errors - errors.mean(axis=0)))
    return values + guesses.tocsr(), found


def _regress(old: Array, targets: Array, new: Array) -> tuple[Array, Array]:
    """Give ridge regression's predictions at the new lines, and its leave-one-out errors."""
    centre, sd = old.mean(axis=0), np.where(np.ptp(old, axis=0) > 0, old.std(axis=0), np.inf)
    z, width = (old - centre) / sd, old.shape[1]
    solved = np.linalg.solve(z.T @ z + width * np.eye(width), z.T)
    leverage, slopes = (z * solved.T).sum(axis=1) + 1 / (len(z) + 1), solved @ targets
    return (new - centre) / sd @ slopes, (targets - z @ slopes) / (1 - leverage[:, None]).clip(1e-9)


def _dense(matrix: Matrix) -> Array:
    return np.array(matrix.toarray() if sparse.issparse(matrix) else matrix, dtype=float)
