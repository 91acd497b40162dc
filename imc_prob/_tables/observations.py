"""The observed cells of a long table: their values, which may be labels, and other columns."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from imc_prob._support.types import Array, Describe, Table
from imc_prob._tables import parsing
from imc_prob._tables.columns import Columns, factorize, show, show_some
from imc_prob._tables.feature_tables import Lines, Listing
from imc_prob._tables.ids import key_of, keys_of, merge_spellings
from imc_prob._tables.marks import Marks
from imc_prob._tables.parsing import means_missing, parse_number, parse_value, to_numbers

Labels = tuple[tuple[str, float], ...]  # each label with its number, increasing; () for none
Names = Mapping[str, str]  # the user's column for each role
NOISE_ROLES = ("trials", "precision")  # what the law of a new observation depends on, given x
MOST_TRIALS = 1e15  # whole numbers are exact in floating point up to about here
_SIDES = {"left": -1, "none": 0, "right": 1}
_PURPOSES = {
    "offset": "the offset",
    "censored": "the side of censoring, which is 'none' for an exact value",
    "trials": "the trials; with 1 on every line, the mean is a probability",
    "precision": "the precision, on which the noise of a new observation depends",
}
_DECLARE = (
    " 'Yes' and 'no' are read as 1 and 0. If the values are ordered labels, declare the order, as "
    "in pd.Categorical(column, ['low', 'high'], ordered=True), or with a Polars Enum."
)


class Axis(NamedTuple):
    """A side of the observations. Observation k has the id ``ids[codes[k]]``."""

    name: str
    codes: Array
    ids: pd.Index
    in_matrix: bool = False
    positional: bool = False  # whether the ids are a matrix's positions
    header: pd.Index | None = None  # the names of columns whose ids are positions


class Observations(NamedTuple):
    rows: Axis
    cols: Axis
    values: Array
    columns: dict[str, Array]  # as `CellPositions.columns`
    n_missing: int
    labels: Mapping[int, Labels]  # by the code of a column
    features: Lines | None = None  # of each observation


def read_long(
    source: Table, main: Names, column_names: Names, feature_names: Sequence[str], marks: Marks
) -> Observations:
    """Read the lines that have a value. `main` names the row, the col and the value."""
    row, col, value = main.values()
    if isinstance(source, np.ndarray) or sparse.issparse(source):
        raise TypeError("observations must be a data frame. For a matrix, use Data.from_matrix.")
    table = Columns(source, "observations")
    table.check_not_shifted(row, col)
    given = {**main, **column_names}
    fix = "" if all(map(table.find, main.values())) else " For a wide table, use Data.from_matrix."
    names = [table.require(name, f"named by {role}=", fix) for role, name in given.items()]
    if len(set(names)) < len(names):
        raise ValueError(f"{', '.join(given)} must name different columns: {show_some(names)}.")
    roles = dict(zip(names, given, strict=True))
    found = [table.require(name, "named by cell_features=") for name in feature_names]
    for name in found:
        if roles.get(name) in ("row", "col", "value", "censored"):
            raise ValueError(
                f"Column {name!r} is named by {roles[name]}=, so it is no cell feature."
            )
        if found.count(name) > 1:
            raise ValueError(f"cell_features lists column {name!r} more than once.")

    def describe(line: int) -> str:
        row_id, col_id = (table[name].iloc[line] for name in names[:2])
        return f"the cell {parsing.describe_cell(row, row_id, col, col_id)}"

    declared = declared_labels(table[names[2]])
    sets = {declared: np.arange(len(table.index))}
    values = read_values(table, value, column_names, describe, marks, None, sets)
    seen = ~np.isnan(values)
    keep = slice(None) if seen.all() else seen
    axes = []
    for axis, name in zip((row, col), names, strict=False):
        codes, ids = merge_spellings(*table.factorize(name), f"Column {name!r}")
        for line in np.flatnonzero(seen & (codes < 0))[:1].tolist():
            raise ValueError(
                f"Column {name!r} has no id on line {show(table.index[line])}, which has a value: "
                f"{describe(line)}. Give the id, or drop a line of totals."
            )
        axes.append(Axis(axis, codes[keep].astype(np.int32), ids))
    lines: Array = np.flatnonzero(seen) if column_names or feature_names else np.empty(0)
    values = values[keep]
    columns = read_columns(table, column_names, keep, _among(lines, describe), marks, values)
    if "trials" in columns and not (tried := columns["trials"] > 0).all():  # 0 of 0 says nothing
        columns = {role: each[tried] for role, each in columns.items()}
        axes = [each._replace(codes=each.codes[tried]) for each in axes]
        values, lines = values[tried], lines[tried]
        keep = np.isin(np.arange(len(seen)), lines)
    features = None
    if feature_names and len(values):
        own = ((n.strip(), table[at][keep]) for n, at in zip(feature_names, found, strict=True))
        listing = Listing(table, "cell_features", {}, marks)
        features = listing.read_columns(own, pd.RangeIndex(len(values)), _among(lines, describe))
    rows, cols = axes
    labels = dict.fromkeys(range(len(cols.ids)), declared)
    labels |= {} if declared else yes_no_columns(table[names[2]][keep], values, cols.codes)
    return Observations(rows, cols, values, columns, len(seen) - len(values), labels, features)


def _among(lines: Array, describe: Describe) -> Describe:
    return lambda k: describe(int(lines[k]))


def read_values(
    table: Columns,
    name: str,
    names: Names,
    describe: Describe,
    marks: Marks,
    fitted: Array | None,
    sets: Mapping[Labels, Array],
) -> Array:
    """Read every line's value, with NaN where there is none. A censored line needs one.

    ``sets`` gives the lines that each set of labels reads.
    """
    where, column = f"Column {name!r}", table[table.require(name, "the values")]
    values = np.empty(len(column))
    for labels, lines in sets.items():
        own = read_labelled(column.iloc[lines], labels, where, _among(lines, describe))
        if not are_text(labels):  # a position is never a code for no value
            own = marks.clean(own, name, where, _among(lines, describe), fitted)
        values[lines] = own
    if "censored" in names:
        sides = table[table.require(names["censored"], _PURPOSES["censored"])].to_numpy()
        for line in np.flatnonzero(np.isnan(values)).tolist():
            if _SIDES.get(str(sides[line]).strip().casefold()):
                raise ValueError(
                    f"There is no value for {describe(line)}, which is censored. Give its limit "
                    "as the value: leaving such lines out biases the fit."
                )
    return values


def read_columns(
    table: Columns,
    names: Names,
    keep: Array | slice,
    describe: Describe,
    marks: Marks,
    values: Array | None,
) -> dict[str, Array]:
    """Read the kept lines by role. A line whose value is NaN needs no trials or precision."""
    columns = {}
    for role, name in names.items():
        column, where = table[table.require(name, _PURPOSES[role])][keep], f"Column {name!r}"
        if role == "censored":
            columns[role] = _read_sides(column, name, describe)
            continue
        numbers = to_numbers(column, where, describe)
        # Trials and precisions may differ by any factor, so only the usual codes count there.
        beside = None if role == "offset" else np.empty(0)
        numbers = columns[role] = marks.clean(numbers, name, where, describe, beside)
        if role == "offset":
            rule = f"The offset {name!r} must be below 1e100"
            _refuse(abs(numbers) > 1e100, numbers, describe, rule)
        if values is not None and role in NOISE_ROLES:
            numbers[np.isnan(numbers) & np.isnan(values)] = 1.0
        for line in np.flatnonzero(np.isnan(numbers))[:1].tolist():
            verb = "are" if role == "trials" else "is"
            raise ValueError(f"The {role} {name!r} {verb} missing for {describe(line)}.")
        if role == "trials":
            _check_trials(numbers, values, name, describe)
        elif role == "precision":
            bad = (numbers < 1e-100) | (numbers > 1e100)
            rule = f"The precision {name!r} must be positive (from 1e-100 to 1e100)"
            _refuse(bad, numbers, describe, rule, " Drop a line that carries no information.")
    return columns


def as_column(role: str, values: Array) -> Array:
    """Give a role's column as a user writes it."""
    if role == "censored":
        return np.array(list(_SIDES), dtype=object)[values + 1]
    return values.astype(np.int64) if role == "trials" else values


def _refuse(bad: Array, numbers: Array, describe: Describe, rule: str, fix: str = "") -> None:
    for line in np.flatnonzero(bad)[:1].tolist():
        raise ValueError(f"{rule}, but {describe(line)} has {numbers[line]:.15g}.{fix}")


def _check_trials(trials: Array, values: Array | None, name: str, describe: Describe) -> None:
    rule = f"The trials {name!r} must be whole numbers from 0 to {MOST_TRIALS:g}"
    _refuse((trials < 0) | (trials % 1 != 0) | (trials > MOST_TRIALS), trials, describe, rule)
    if values is None:
        return
    rule = "With trials=, a value is a whole number of successes from 0 up"
    fix = " For a share, multiply it by the trials and round."
    _refuse((values < 0) | (values % 1 > 0), values, describe, rule, fix)
    for line in np.flatnonzero(values > trials)[:1].tolist():
        raise ValueError(
            f"There are more successes than trials for {describe(line)}: {values[line]:.0f} of "
            f"{trials[line]:.0f}. The trials {name!r} must count successes and failures together."
        )


def _read_sides(column: pd.Series, name: str, describe: Describe) -> Array:
    """Give -1 for left, 1 for right, and 0 for none or a gap, as which pandas reads "None"."""
    codes, distinct = factorize(column, f"Column {name!r}")
    sides = np.zeros(len(distinct) + 1, dtype=np.int8)
    for code, label in enumerate(distinct):
        if isinstance(label, str) and label.strip().casefold() in _SIDES:
            sides[code] = _SIDES[label.strip().casefold()]
        elif not means_missing(label) or label.strip() == "?":
            problem = (
                f"Column {name!r} must say 'left', 'right' or 'none', but has {show(label)} for "
                f"{describe(int(np.argmax(codes == code)))}."
            )
            if parse_number(label) in (0, 1):
                problem += (
                    " A mark does not say on which side of the limit the true value lies. If it "
                    f"lies below, use np.where(table[{name!r}], 'left', 'none'); if above, 'right'."
                )
            raise ValueError(problem)
    return sides[codes]


def _is_gap(label: str, among: list[str]) -> bool:
    """Tell a mark such as "n/a" from a level. On a scale, "none" is a level."""
    is_word = label[:1].isalpha() and means_missing(label) and label.casefold() != "none"
    return is_word or label in parsing.gap_marks([label, *among])


def are_text(labels: Labels) -> bool:
    """Tell whether only their order gives the labels their numbers."""
    return any(parse_value(label) != number for label, number in labels)


def are_ambiguous(labels: Labels) -> bool:
    """Tell whether a number could be a label or a position, as among "1", "2" and "3+"."""
    return are_text(labels) and any(label.isdigit() and int(label) != k for label, k in labels)


def declared_labels(column: pd.Series) -> Labels:
    """Give the labels of an ordered category. If all are numbers, they keep those."""
    if not (isinstance(column.dtype, pd.CategoricalDtype) and column.dtype.ordered):
        return ()
    keys = list(keys_of(column.cat.categories).unique())
    keys = [key for key in keys if not _is_gap(key, keys)]
    numbers = np.array([parse_value(key) for key in keys], dtype=float)
    numbers = np.arange(float(len(keys))) if np.isnan(numbers).any() else numbers
    return tuple((keys[k], float(numbers[k])) for k in np.argsort(numbers))


def yes_no_columns(column: pd.Series, values: Array, cols: Array) -> dict[int, Labels]:
    """Label the columns of the matrix that say yes or no, and have no values but 0 and 1."""
    if column.dtype.kind in "biuf":
        return {}
    codes, distinct = factorize(column, "The values")
    words = [k for k, each in enumerate(distinct) if parse_number(each) is None]
    others = ~(np.isin(values, (0, 1)) | np.isnan(values))
    found = np.setdiff1d(cols[np.isin(codes, words)], cols[others])
    return dict.fromkeys(found.tolist(), tuple(parsing.YES_NO.items()))


def read_labelled(
    column: pd.Series, labels: Labels, where: str, describe: Describe, fix: str = ""
) -> Array:
    """Give a column's values as numbers, with NaN for gaps. A position may stand for its label."""
    if not are_text(labels):
        return to_numbers(column, where, describe, _DECLARE + fix, observed=True)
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
