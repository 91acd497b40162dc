"""What a feature that a cold id lacks could be, going by the ids that were fitted."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from imc_prob._support.types import Array, Matrix

MOST_DONORS = 500
_MOST_PREDICTORS = 256


class Gap(NamedTuple):
    """Some encoded features that are unknown."""

    columns: Array  # (m,)
    errors: Array  # (donors, m) equally likely departures from the filled values, with mean 0


def fill_gaps(
    values: Matrix, lacking: Matrix, donors: Matrix, donors_lack: Matrix, is_learned: Array
) -> tuple[Matrix, dict[int, Gap]]:
    """Give encoded lines with their best guesses where they are `lacking`, and each line's `Gap`.

    A column whose gaps the fit has learned an effect for keeps its filling.
    """
    lines = np.flatnonzero(np.diff(lacking.indptr))
    patterns = pd.Series(lines).groupby([lacking[[k]].indices.tobytes() for k in lines])
    guesses, found, rng = sparse.lil_array(values.shape), dict[int, Gap](), np.random.default_rng(0)
    for _, members in patterns:
        columns, at = lacking[[members.iloc[0]]].indices, members.to_numpy()
        known, absent = _dense(donors[:, columns]), _dense(donors_lack[:, columns]) > 0
        for k in np.flatnonzero(absent.any(axis=0) & ~absent.all(axis=0)):
            known[absent[:, k], k] = rng.choice(known[~absent[:, k], k], absent[:, k].sum())
        errors, guess = known - known.mean(axis=0), np.tile(known.mean(axis=0), (at.size, 1))
        guessed = ~is_learned[columns]
        if guessed.any() and values.shape[1] <= _MOST_PREDICTORS:
            old, new = (np.delete(_dense(each), columns, axis=1) for each in (donors, values[at]))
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
