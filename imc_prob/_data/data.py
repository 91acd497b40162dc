"""The observations of a matrix, with the features of its rows and columns."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self, TypeAlias

import numpy as np
import pandas as pd

from imc_prob._data.cells import CellFeatures, CellPositions
from imc_prob._data.entities import Entities
from imc_prob._data.records import HoldsRecords, Records, check_not_empty, records_of
from imc_prob._support.display import Summarised
from imc_prob._support.types import Matrix, Table
from imc_prob._support.warnings import warn
from imc_prob._tables.columns import settled, show_some
from imc_prob._tables.ids import keys_of
from imc_prob._tables.marks import Marks, read_marks
from imc_prob._tables.matrices import read_matrix
from imc_prob._tables.observations import Labels, Observations, read_long
from imc_prob._tables.pairing import check_not_copied, pair
from imc_prob.features._base import FeatureGroup
from imc_prob.features._groups import FeatureInput

Features: TypeAlias = Table | Matrix | FeatureGroup | Sequence[Table | FeatureGroup] | None
Codes: TypeAlias = float | Sequence[float] | Mapping[str, float | Sequence[float]] | None


class Data(HoldsRecords, Summarised):
    """The observed cells of a matrix, and the features of its rows and columns.

    Everything is copied, so later changes to the inputs have no effect.

    Parameters
    ----------
    observations : pandas or Polars DataFrame
        One line for each observation. A line with no value is unobserved; two lines for one
        cell are two observations.
    row, col, value : str
        The columns that hold the row id, the column id and the value: a number, a bool, yes or
        no (1 or 0), or an ordered category (its position from 0, unless all are numbers).
    row_features, col_features : DataFrame, array, sparse matrix or list, optional
        One line for each row (or column), in any order, and perhaps for some that have no
        observations. Its id is the column named by `row` (or `col`), else the pandas index;
        in an array, the position. Numbers, bools and dates are used as they are, and text and
        categories are one-hot encoded. Gaps are filled and marked; intervals allow for them.
        Groups from `imc_prob.features` go alone, or in a list with or without a table.
    offset : str, optional
        A column of known terms that are added to the latent values, such as log exposure.
    censored : str, optional
        A column that says ``"left"`` where the true value is at most the given one, ``"right"``
        where it is at least that, and ``"none"`` (or nothing) where it is exact.
    trials : str, optional
        A column of numbers of trials, of which the value counts the successes, for
        ``likelihood="binomial"``. A line with no trials is unobserved.
    precision : str, optional
        A column of positive numbers that divide the noise variance: n for a mean of n values,
        or ``1 / error**2``.
    cell_features : list of str, optional
        Columns that describe the single observation, such as a price or a weekday. They are
        encoded as other features are, into at most 256 columns.
    missing : number, list or dict, optional
        Numbers that stand for no value, such as ``-999``, in the values and in all features; or
        those of each column, as in ``{"stars": 99}``. They hold for all that is given later, too.
    real : number, str, list, dict or True, optional
        What is data, though it would be refused as a code, a total, ids or a copy of the values: a
        number, the name of a column or an id, a dict as for `missing`, or True for everything.

    Examples
    --------
    >>> ratings = pd.DataFrame({"user": ["a", "a", "b"], "film": [1, 2, 1], "stars": [4, 5, 3]})
    >>> Data(ratings, row="user", col="film", value="stars").shape
    (2, 2)
    """

    def __init__(
        self,
        observations: Table,
        *,
        row: str = "row",
        col: str = "col",
        value: str = "value",
        row_features: Features = None,
        col_features: Features = None,
        offset: str | None = None,
        censored: str | None = None,
        trials: str | None = None,
        precision: str | None = None,
        cell_features: Sequence[str] | None = None,
        missing: Codes = None,
        real: Codes | str | Sequence[float | str] = None,
    ) -> None:
        roles = {"offset": offset, "censored": censored, "trials": trials, "precision": precision}
        for role, name in roles.items():
            if isinstance(name, bool) or not isinstance(name, str | int | None):
                raise TypeError(f"{role} must be a column's name, not {type(name).__name__}.")
        names = {role: str(name) for role, name in roles.items() if name is not None}
        main = {"row": str(row), "col": str(col), "value": str(value)}
        marks = read_marks(missing, real)
        seen = read_long(observations, main, names, _feature_names(cell_features), marks)
        super().__init__(_records(seen, (row_features, col_features), str(value), names, marks))

    @classmethod
    def from_matrix(
        cls,
        matrix: Matrix,
        *,
        row_features: Features = None,
        col_features: Features = None,
        missing: Codes = None,
        real: Codes | str | Sequence[float | str] = None,
    ) -> Self:
        """Build data from a matrix. The id columns are then named ``row`` and ``col``.

        Parameters
        ----------
        matrix : array, masked array, sparse matrix, DataFrame or DataArray, shape (n1, n2)
            NaN, masked and unstored cells are unobserved; a stored zero is an observation.
            The ids are positions from 0, or the labels of a pandas frame or a DataArray.
            A frame's column may say yes or no, or be an ordered category of its own.
        row_features : DataFrame, array or sparse matrix, shape (n1, r1), optional
            A table is matched by its column named ``row`` or named as the matrix's index is, else
            by its own index. Lines are taken in order only from an array, or if neither the matrix
            nor the table has ids. Groups from `imc_prob.features` go alone or in a list; a
            `Kernel` without labels follows the matrix's order.
        col_features : DataFrame, array or sparse matrix, shape (n2, r2), optional
            One line for each column, so the transpose of B in ``X = A P Q B``.
        missing, real : optional
            As for `Data`. In a dict, the matrix is called ``"value"``.
        """
        of_rows, marks = FeatureInput.read(row_features, "row_features"), read_marks(missing, real)
        seen, data = read_matrix(settled(matrix), of_rows.table, marks), cls.__new__(cls)
        HoldsRecords.__init__(data, _records(seen, (of_rows, col_features), "value", {}, marks))
        return data

    @property
    def n_observed(self) -> int:
        """The number of observations."""
        return len(self._records)

    @property
    def n_missing(self) -> int:
        """The number of a table's lines, or of a matrix's cells, that had no value."""
        return self._records.n_missing

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and columns listed, with or without observations."""
        return len(self._records.rows.listed_ids), len(self._records.cols.listed_ids)

    @property
    def row_feature_names(self) -> list[str]:
        """The names of the encoded row features, such as ``"carrier=AA"``."""
        return list(self._records.rows.feature_names)

    @property
    def col_feature_names(self) -> list[str]:
        """The names of the encoded column features."""
        return list(self._records.cols.feature_names)

    @property
    def cell_feature_names(self) -> list[str]:
        """The names of the encoded cell features."""
        return list(self._records.cell_feature_names)

    def to_frame(self) -> pd.DataFrame:
        """Return the observations in order: the two ids, the value and the other named columns."""
        return self._records.frame()

    def _summary(self) -> tuple[str, Mapping[str, str], list[str]]:
        fields = {"observed": f"{self.n_observed:,} values of {self._records.value_name!r}"}
        if labels := self._records.labels:
            fields["labels"] = "; ".join(
                ", ".join(name if name == f"{k:g}" else f"{name} = {k:g}" for name, k in own)
                + f" in {show_some(j for j in labels if labels[j] == own)}" * (None not in labels)
                for own in dict.fromkeys(labels.values())
            )
        if self.n_missing:
            fields["missing"] = f"{self.n_missing:,}"
        fields |= {role: repr(name) for role, name in self._records.column_names.items()}
        if "censored" in fields:
            left, _, right = np.bincount(self._records.at.columns["censored"] + 1, minlength=3)
            fields["censored"] += f" ({left:,} left, {right:,} right)"
        if self._records.cell_features is not None:
            fields["cell features"] = _count(self._records.cell_feature_names)
        notes = []
        for label, side in (("row", self._records.rows), ("column", self._records.cols)):
            n_listed, names = len(side.listed_ids), side.feature_names
            cold = n_listed - len(side.ids)
            unobserved = f", {cold:,} without observations" if cold else ""
            fields[f"{label}s"] = f"{n_listed:,} ids in {side.name!r}{unobserved}"
            if names or not side.bases:
                fields[f"{label} features"] = _count(names)
            if side.bases:
                groups = (f"{each.name} of width {each.values.shape[1]:,}" for each in side.bases)
                fields[f"{label} groups"] = ", ".join(groups)
            notes += [f"{label.title()}s: {each.note}" for each in side.bases if each.note]
        return f"Data: {self.shape[0]:,} x {self.shape[1]:,}", fields, notes


def as_data(records: Records) -> Data:
    data = Data.__new__(Data)
    HoldsRecords.__init__(data, records)
    return data


def with_gaps(data: Data, wanted: bool = True) -> Data:
    """Add or remove the groups for fitted ids' gaps. A posterior has them, and no user's data."""
    records = records_of(data)
    rows, cols = (side.with_gaps(wanted) for side in records.sides)
    is_same = (rows, cols) == records.sides
    return data if is_same else as_data(replace(records, rows=rows, cols=cols))


def _count(names: list[str]) -> str:
    shown = ", ".join([*names[:4], "..."] if len(names) > 4 else names)
    return f"{len(names):,} ({shown})" if names else "none"


def _feature_names(given: object) -> list[str]:
    names = [] if given is None else [given] if isinstance(given, str) else given
    if isinstance(names, list | tuple | pd.Index) and all(isinstance(n, str | int) for n in names):
        return [str(name) for name in names]
    raise TypeError(
        "cell_features must be a list of names of columns of the observations, not "
        f"{type(given).__name__}."
    )


def _records(
    seen: Observations, features: tuple[Any, Any], value: str, names: dict[str, str], marks: Marks
) -> Records:
    """Pair the ids with their features, and learn those. All remarks go into one warning."""
    check_not_empty(seen.values)
    axes, notes, sides, given, places = (seen.rows, seen.cols), list[str](), [], [], []
    marks.check_cells(seen.values, value, *((axis.codes, axis.ids) for axis in axes))
    own = None if seen.features is None else CellFeatures.learn(seen.features, notes)
    for side, axis, source in zip(("row", "col"), axes, features, strict=True):
        order = axis.ids if axis.in_matrix and not axis.positional else None
        given.append(FeatureInput.read(source, f"{side}_features")._replace(order=order))
        lines, observed, at, positional = pair(axis, given[-1].listing(axis.name, marks))
        sides.append(Entities(side, lines, observed, positional=positional))
        check_not_copied(seen, side, sides[-1].observed_lines, at)
        places.append(at)
    (rows, cols), (i, j) = sides, places
    named = {f.name for each in (rows, cols, own) if each for f in each.lines.features}
    for name in {name for name, _ in marks.missing} - named - {None, value}:
        raise ValueError(f"missing names {name!r}, which is neither {value!r} nor a feature.")
    rows.learn_groups(given[0], i, j)
    cols.learn_groups(given[1], j, i)
    if notes := notes + rows.notes + cols.notes:
        warn("\n".join(notes))
    cells = CellPositions(i, j, seen.columns | (own.columns if own else {}))
    labels: dict[str | None, Labels] = {}
    if any(seen.labels.values()):
        codes = seen.cols.codes[np.unique(j, return_index=True)[1]]
        sets = [seen.labels.get(code, ()) for code in codes]
        by_key = dict(zip(keys_of(cols.ids), sets, strict=True))
        labels = by_key if len(set(sets)) > 1 else {None: sets[0]}
        labels = {key: each for key, each in labels.items() if each}
    return Records(rows, cols, cells, seen.values, value, names, seen.n_missing, own, marks, labels)
