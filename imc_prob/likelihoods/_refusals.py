"""Refuse values that a likelihood cannot take, and ties that heavy-tailed noise would fit."""

import numpy as np

from imc_prob._data import Records
from imc_prob._support.types import Array, Describe

# Pooling holds up the scale of an id with few ties, unless they add up over the ids. Each repeat
# gains about 9 in log density from a collapse, and each id loses about 2 from the wider pool.
_MANY, _REPEATS_FOR_EACH_ID = 10, 0.15
_NAMED = 5


def refuse_values(bad: Array, values: Array, describe: Describe, rule: str) -> None:
    """Raise an error that names the first cell marked bad."""
    if bad.any():
        first, count = int(np.argmax(bad)), int(bad.sum())
        others = f" (and {count - 1} more)" if count > 1 else ""
        raise ValueError(f"{rule}, but {describe(first)} has the value {values[first]:g}{others}.")


def check_ties(y: Array, likelihood: str) -> None:
    """Refuse values of which most are tied."""
    middle = np.partition(y, y.size // 2)[y.size // 2]  # any majority holds this place
    if np.count_nonzero(y == middle) > max(y.size / 2, 1):
        raise ValueError(
            f"Most values are tied at {middle:g}. The {likelihood} likelihood would fit those "
            "and take the rest for outliers, so its scale would collapse. "
            f"If {middle:g} is a detection limit, mark those lines with Data(..., censored=). "
            "For counts or ratings, use the negative_binomial or ordinal likelihood."
        )


def check_ties_by_id(records: Records, side: str, likelihood: str) -> None:
    """Refuse rows or columns that have a scale of their own, and mostly tied values."""
    at = records.at
    entities, ids = (records.rows, at.rows) if side == "row" else (records.cols, at.cols)
    exact = np.broadcast_to(at.columns.get("censored", 0) == 0, ids.shape)
    y = records.values[exact][np.lexsort((records.values[exact], ids[exact]))]
    seen, first, counts = np.unique(np.sort(ids[exact]), return_index=True, return_counts=True)
    ties = np.add.reduceat(y == np.repeat(y[first + counts // 2], counts), first, dtype=int)
    tied = (ties > counts / 2) & (ties > 1)
    if (ties[tied] - 1).sum() <= _REPEATS_FOR_EACH_ID * seen.size:
        tied &= ties >= _MANY
    if tied.any():
        names = ", ".join(
            f"{entities.name}={each!r}" for each in entities.ids[seen[tied][:_NAMED]].tolist()
        )
        more = f" and {tied.sum() - _NAMED:,} more" * bool(tied.sum() > _NAMED)
        raise ValueError(
            f"Most values are tied within {names}{more}. With scale_by, the {likelihood} "
            "likelihood would fit the ties and take the rest for outliers, so those scales would "
            "collapse. Mark values at a detection limit with Data(..., censored=). For yes/no "
            "values, counts or ratings, use the bernoulli, negative_binomial or ordinal "
            "likelihood. Or else leave out scale_by, or use Gaussian(scale_by=)."
        )
