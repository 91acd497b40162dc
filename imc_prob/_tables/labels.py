"""Values that are given as labels: ordered categories, and yes or no."""

import numpy as np
import pandas as pd

from imc_prob._support.types import Array
from imc_prob._tables.columns import factorize, show, show_some
from imc_prob._tables.ids import key_of, keys_of
from imc_prob._tables.parsing import Describe, gap_marks, means_missing, parse_number, to_numbers

Labels = tuple[tuple[str, float], ...]  # each label with its number, increasing; () for none
YES_NO: Labels = (("no", 0.0), ("yes", 1.0))
_DECLARE = (
    " If the values are ordered labels, declare the order, as in pd.Categorical(column, "
    "['low', 'high'], ordered=True), or with a Polars Enum."
)


def _plain(label: object) -> float | None:
    return dict(YES_NO).get(str(label).strip().casefold(), parse_number(label))


def _is_gap(label: str, among: list[str]) -> bool:
    """Tell a mark such as "n/a" from a level. On a scale, "none" is a level."""
    is_word = label[:1].isalpha() and means_missing(label) and label.casefold() != "none"
    return is_word or label in gap_marks([label, *among])


def are_text(labels: Labels) -> bool:
    """Tell whether only their order gives the labels their numbers."""
    return any(_plain(label) != number for label, number in labels)


def are_ambiguous(labels: Labels) -> bool:
    """Tell whether a number could be a label or a position, as among "1", "2" and "3+"."""
    return are_text(labels) and any(label.isdigit() and int(label) != k for label, k in labels)


def declared_labels(column: pd.Series) -> Labels:
    """Give the labels of an ordered category. If all are numbers, they keep those."""
    if not (isinstance(column.dtype, pd.CategoricalDtype) and column.dtype.ordered):
        return ()
    keys = list(keys_of(column.cat.categories).unique())
    keys = [key for key in keys if not _is_gap(key, keys)]
    numbers = np.array([_plain(key) for key in keys], dtype=float)
    numbers = np.arange(float(len(keys))) if np.isnan(numbers).any() else numbers
    return tuple((keys[k], float(numbers[k])) for k in np.argsort(numbers))


def yes_no_columns(column: pd.Series, values: Array, cols: Array) -> dict[int, Labels]:
    """Label the columns of the matrix that say yes or no, and have no values but 0 and 1."""
    if column.dtype.kind in "biuf":
        return {}
    codes, distinct = factorize(column, "The values")
    words = [k for k, each in enumerate(distinct) if parse_number(each) is None]
    others = ~(np.isin(values, (0, 1)) | np.isnan(values))
    return dict.fromkeys(np.setdiff1d(cols[np.isin(codes, words)], cols[others]).tolist(), YES_NO)


def read_labelled(
    column: pd.Series, labels: Labels, where: str, describe: Describe, fix: str = ""
) -> Array:
    """Give a column's values as numbers, with NaN for gaps. A position may stand for its label."""
    if not are_text(labels):
        return to_numbers(column, where, describe, _DECLARE + fix, censorable=True, parse=_plain)
    codes, distinct = factorize(column, where)
    names, known = list(dict(labels)), dict(labels)
    known |= {} if are_ambiguous(labels) else {key_of(k): k for _, k in labels}
    for code, key in enumerate(keys := keys_of(distinct)):
        if key not in known and not _is_gap(key, names):
            raise ValueError(
                f"{where} has {show(distinct[code])} for {describe(int(np.argmax(codes == code)))}"
                f", which is none of the fitted labels: {show_some(names, 20)}."
            )
    return np.array([*(known.get(key, np.nan) for key in keys), np.nan])[codes]
