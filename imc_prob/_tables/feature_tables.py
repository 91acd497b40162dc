"""A user's feature table or matrix, read into ids and their raw features."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from imc_prob._support.memory import require_memory
from imc_prob._support.types import Array, Matrix
from imc_prob._tables import parsing
from imc_prob._tables.columns import (
    Columns,
    as_columns,
    factorize,
    has_columns,
    is_id_name,
    is_unnamed,
    show,
    show_some,
)
from imc_prob._tables.ids import find_twins, key_of, keys_of, merge_spellings
from imc_prob._tables.marks import Marks, by_id
from imc_prob._tables.parsing import Describe

MAX_DENSE_WIDTH = 256
_MAX_SPARSE_FRAME_SIZE = 10**8
# What a line or a column of a sparse matrix costs even if it is empty: its id or its name.
BYTES_PER_ID, _BYTES_PER_FEATURE = 150, 400
FEWEST_IDS = 5  # with fewer lines, a column may well differ on every line by chance
_AS_CATEGORY = " If its values are labels, convert it with .astype('category')."


@dataclass(frozen=True)
class Feature:
    """One raw column.

    ``kind`` is "number", "date" (days since 1970), "text" (labels, whatever their letter case),
    "category" (labels as they are) or "tags" (split at ``sep``; a label has a line of text for each
    tag). The values of the last three are places in ``labels``.
    """

    name: str
    kind: str = "number"
    labels: tuple[str, ...] = ()
    sep: str = ""

    @property
    def has_labels(self) -> bool:
        return self.kind in ("text", "category")


@dataclass(frozen=True, eq=False)
class Lines:
    """Raw features: a line of ``values`` (float64, NaN for gaps, CSR if wide) for each id."""

    ids: pd.Index
    features: tuple[Feature, ...]
    values: Matrix
    from_array: bool = False
    marks: Marks = Marks()  # which hold for lines that are read later, too

    def cleaned(self, title: str, describe: Describe, fitted: "Lines | None" = None) -> "Lines":
        """Blank the missing codes and refuse others, by its marks and those of any fitted lines."""
        marks = (
            self.marks
            if fitted is None
            else Marks(fitted.marks.missing, fitted.marks.real + self.marks.real)
        )
        values = self.values.copy()
        if sparse.issparse(values):  # too wide to judge column by column
            entries, old = values.tocoo(), None if fitted is None else fitted.values.data
            places = {feature.name: k for k, feature in enumerate(self.features)}
            for name, code in marks.missing:
                values.data[(entries.col == places.get(name or "", -1)) & (values.data == code)] = (
                    np.nan
                )
            values.data = marks.clean(
                values.data, title, title, lambda k: describe(entries.row[k]), old
            )
            return replace(self, values=values)
        for k, feature in enumerate(self.features):
            if feature.kind == "number":
                where, old = (
                    f"Column {feature.name!r} of {title}",
                    None if fitted is None else fitted.values[:, k],
                )
                values[:, k] = marks.clean(values[:, k], feature.name, where, describe, old)
        return replace(self, values=values)

    def take(self, lines: Array) -> "Lines":
        return replace(self, ids=self.ids[lines], values=self.values[lines])

    def append(self, other: "Lines") -> "Lines":
        """Add more ids with the same columns, under the labels of both."""
        ids = self.ids.astype(object).append(other.ids.astype(object))
        if sparse.issparse(self.values):
            values = sparse.vstack([self.values, sparse.csr_array(other.values)], format="csr")
            return replace(self, ids=ids, values=values)
        features, values = list(self.features), np.vstack([self.values, other.values])
        parts = np.split(values, [len(self.ids)])
        for k, pair in enumerate(zip(self.features, other.features, strict=True)):
            if pair[0].labels != pair[1].labels:
                labels = pd.Index(sorted({*pair[0].labels, *pair[1].labels}), dtype=object)
                features[k] = replace(pair[0], labels=tuple(labels))
                for feature, part in zip(pair, parts, strict=True):
                    codes = np.append(labels.get_indexer(list(feature.labels)), np.nan)
                    part[:, k] = codes[np.nan_to_num(part[:, k], nan=-1).astype(np.intp)]
        return replace(self, ids=ids, features=tuple(features), values=values)

    @classmethod
    def without_features(cls, ids: pd.Index) -> "Lines":
        return cls(ids, (), np.empty((len(ids), 0)))

    @classmethod
    def from_columns(cls, ids: pd.Index, columns: list[tuple[Feature, Array]]) -> "Lines":
        values = np.empty((len(ids), len(columns)))
        for place, (_, column) in enumerate(columns):
            values[:, place] = column
        return cls(ids, tuple(feature for feature, _ in columns), values)


def read_lines(
    source: Any, id_name: str, title: str, tags: Mapping[str, str], marks: Marks
) -> Lines:
    """Read features for fitting, working out each column's kind. `tags` has their separators."""
    if has_columns(source):
        table = as_columns(source, title)
        table.check_not_shifted(id_name)
        ids, keep, names = _read_ids(table, id_name)
        if tags or (wide := _read_sparse_columns(source, table, names, keep)) is None:
            return read_features(
                ((name, table[name][keep]) for name in names), ids, title, by_id(ids), tags, marks
            )
        lines = Lines(ids, tuple(map(Feature, names)), wide)
    else:
        lines = _read_matrix(source, title)
    return replace(lines, marks=marks).cleaned(title, by_id(lines.ids))


def read_features(
    columns: Iterable[tuple[str, pd.Series]],
    ids: pd.Index,
    title: str,
    describe: Describe,
    tags: Mapping[str, str],
    marks: Marks,
) -> Lines:
    """Work out the kind of each named column, and read it as that."""
    read = []
    for name, column in columns:
        if is_unnamed(name) and _is_filler(column):
            continue
        where = f"Column {name!r} of {title}"
        kind = "tags" if name in tags else _kind_of(column, where)
        read.append(
            _read_column(column, Feature(name, kind, sep=tags.get(name, "")), title, describe)
        )
        if not marks.is_real(name) and (doubt := _doubt(*read[-1])):
            raise ValueError(f"{where} {doubt}. To take it as it is, give Data real={name!r}.")
    return replace(Lines.from_columns(ids, read), marks=marks).cleaned(title, describe)


def _doubt(feature: Feature, values: Array) -> str | None:
    """Say why a column is probably not the feature that it would be taken for."""
    if (
        feature.kind == "number"
        and is_id_name(feature.name)
        and are_distinct_integers(values, FEWEST_IDS)
    ):
        return "looks like ids, whose size means nothing. Drop it"
    if feature.has_labels and (separator := tag_separator(feature.labels)):
        example = next(label for label in feature.labels if separator in label)
        return (
            f"holds several tags in one field, such as {example!r}. For a feature for each tag, "
            f"use ip.features.Tags({feature.name!r}, sep={separator!r})"
        )
    is_repeated = feature.kind == "text" and not differs_on_most_lines(
        len(feature.labels), np.isfinite(values).sum()
    )
    if is_repeated and len(twins := find_twins(pd.Index(feature.labels))):
        return f"has labels that differ only by letter case or spelling: {show_some(twins)}. Spell them alike"
    return None


def differs_on_most_lines(n_distinct: int, n_lines: int) -> bool:
    """Tell whether a column names its lines, allowing for a few slips."""
    return n_distinct >= max(FEWEST_IDS, 0.9 * n_lines)


def are_distinct_integers(values: Array, fewest: int) -> bool:
    """Tell whether a column has enough numbers, all whole and no two alike."""
    values = values[~np.isnan(values)]
    return len(np.unique(values)) == len(values) >= fewest and not (values % 1).any()


def tag_separator(labels: Sequence[str]) -> str | None:
    """Give the mark between tags. Unlike a part of "Paris, FR", a tag may come first or later."""
    for separator in "|;,":
        fields = [[part.strip(" []'\"") for part in label.split(separator)] for label in labels]
        first, later = (
            {parts[0] for parts in fields},
            [p for parts in fields for p in parts[1:] if p],
        )
        is_common = separator == "|" and len(later) > 0.1 * len(labels)
        if is_common or sum(part in first for part in later) > 0.2 * max(
            len(later), 0.1 * len(labels)
        ):
            return separator
    return None


def read_features_like(
    table: Columns,
    keep: Array,
    fitted: Lines,
    used: Array,
    title: str,
    describe: Describe,
    role: str,
) -> list[tuple[Feature, Array]]:
    """Read the `used` columns as the kinds that the fit found. The others are all gaps."""
    return [
        _read_column(table[table.require(feature.name, role)][keep], feature, title, describe)
        if needed
        else (feature, np.full(keep.sum(), np.nan))
        for feature, needed in zip(fitted.features, used, strict=True)
    ]


def read_lines_like(source: Any, id_name: str, title: str, fitted: Lines, used: Array) -> Lines:
    """Read features for prediction, as `fitted` has them. Columns not `used` may be absent."""
    lines = _read_like(source, id_name, title, fitted, used)
    return lines.cleaned(title, by_id(lines.ids), fitted)


def _read_like(source: Any, id_name: str, title: str, fitted: Lines, used: Array) -> Lines:
    if isinstance(source, Lines):
        return _reorder(source, title, fitted, used)
    if not has_columns(source):
        return _in_order(_read_matrix(source, title), title, fitted)
    if isinstance(source, pd.Series) and id_name in source.index:
        source = source.to_dict()  # one line of a table
    table = as_columns(source, title)
    if fitted.from_array and table.find(fitted.features[0].name) is None:
        return _in_order(read_lines(source, id_name, title, {}, fitted.marks), title, fitted)
    ids, keep, _ = _read_ids(table, id_name)
    if sparse.issparse(fitted.values):
        names = [table.require(feature.name, "a feature of the fit") for feature in fitted.features]
        if (wide := _read_sparse_columns(source, table, names, keep)) is not None:
            return Lines(ids, fitted.features, wide)
    read = read_features_like(table, keep, fitted, used, title, by_id(ids), "a feature of the fit")
    return _stored_like(Lines.from_columns(ids, read), fitted)


def _read_sparse_columns(source: Any, table: Columns, names: list[str], keep: Array) -> Matrix:
    """Return a wide pandas frame of sparse columns as CSR, and any other table as None."""
    if not isinstance(source, pd.DataFrame) or len(names) <= MAX_DENSE_WIDTH:
        return None
    if np.mean([_stores_nonzeros(dtype) for dtype in source.dtypes]) <= 0.5:
        return None
    columns = [table[name].array for name in names]
    dense = [n for n, c in zip(names, columns, strict=True) if not _stores_nonzeros(c.dtype)]
    if dense and source.size > _MAX_SPARSE_FRAME_SIZE:
        raise TypeError(
            f"{table.title} is too large to make dense, but {show_some(dense)} are not sparse "
            "columns of numbers. Convert them, as in .astype(pd.SparseDtype(float, 0))."
        )
    if dense:
        return None
    values = _tidy(stack_sparse(columns))
    _check_finite(values, table.title)
    return values[np.flatnonzero(keep)]


def stack_sparse(columns: list[Any]) -> Matrix:
    """Give the stored entries of pandas sparse arrays as the columns of a matrix."""
    entries = np.concatenate([column.sp_values for column in columns], dtype=np.float64)
    lines = np.concatenate([column.sp_index.to_int_index().indices for column in columns])
    starts = np.cumsum([0] + [column.npoints for column in columns])
    return sparse.csc_array((entries, lines, starts), shape=(len(columns[0]), len(columns)))


def _stores_nonzeros(dtype: Any) -> bool:
    # In pandas 3, from_spmatrix marks the unstored entries of a float matrix NaN, not 0.
    is_sparse = isinstance(dtype, pd.SparseDtype) and dtype.subtype.kind in "biuf"
    return is_sparse and bool(pd.isna(dtype.fill_value) or dtype.fill_value == 0)


def id_column(table: Columns, id_name: str) -> str | None:
    """Return the table's column or index level of ids; None if the bare index must serve."""
    found = table.find(id_name)
    if found is not None:
        return found
    table.check_layout(id_name)
    saved_index = table.names[:1] in ([""], ["Unnamed: 0"])
    return table.names[0] if saved_index and isinstance(table.index, pd.RangeIndex) else None


def _read_ids(table: Columns, id_name: str) -> tuple[pd.Index, Array, list[str]]:
    """Return the ids, a mask of the lines that are not empty, and the other columns' names."""
    name, where = id_column(table, id_name), f"{table.title} (id {id_name!r})"
    codes, ids = factorize(table.index, where) if name is None else table.factorize(name)
    codes, ids = merge_spellings(codes, ids, where)
    names, keep = [other for other in table.names if other != name], codes >= 0
    for other in [] if keep.all() else names:
        for line, value in zip(table.index[~keep], table[other][~keep], strict=True):
            if not (is_unnamed(other) or pd.isna(value) is True or parsing.means_missing(value)):
                raise ValueError(f"{where} has features but no id on line {show(line)}.")
    repeated = np.bincount(codes[keep], minlength=len(ids)) > 1
    if repeated.any():
        raise ValueError(f"{where} lists these ids more than once: {show_some(ids[repeated])}.")
    return ids[codes[keep]], keep, names


def _is_filler(column: pd.Series) -> bool:
    """Tell whether a column with no header is empty, or the line numbers of a saved index."""
    present = column.dropna()
    return present.empty or (
        present.dtype.kind in "iuf" and present.is_unique and bool((present % 1 == 0).all())
    )


def _kind_of(column: pd.Series, where: str) -> str:
    if isinstance(column.dtype, pd.CategoricalDtype):
        return "category"
    if column.dtype.kind in "biufcm":
        return "number"
    if column.dtype.kind == "M":
        return "date"
    distinct = factorize(column, where)[1]
    values = [value for value in distinct if not parsing.means_missing(value)]
    if not values:
        return "text"
    if np.mean([parsing.resembles_date(value) for value in values]) > 0.5:
        if parsing.has_version_numbers(values):
            return "text"
        if all(map(parsing.is_short_date, values)):
            raise ValueError(
                f"{where} has text such as {values[0]!r}, which may be dates or codes. Convert "
                f"dates first, as in pd.to_datetime(column, format='%d.%m.%y').{_AS_CATEGORY}"
            )
        return "date"
    texts = [key_of(value) for value in values]
    if all(text.isdigit() for text in texts) and any(t[0] == "0" and t != "0" for t in texts):
        return "text"  # Leading zeros mark codes, such as postcodes.
    if parsing.resemble_numbers(texts).mean() <= 0.5:
        return "text"
    # A mark such as "n/a" explains why numbers came as text, unless they are all long and alike.
    is_explained = len(values) < len(distinct) and not 4 < min(map(len, texts)) == max(
        map(len, texts)
    )
    if not is_explained and all(isinstance(value, str) and value.isdigit() for value in values):
        raise ValueError(
            f"{where} holds digits as text, such as {values[0]!r}, which may be amounts or codes. "
            f"Convert amounts with pd.to_numeric(column, errors='coerce').{_AS_CATEGORY}"
        )
    return "number"


def _read_column(
    column: pd.Series, feature: Feature, title: str, describe: Describe
) -> tuple[Feature, Array]:
    where = f"Column {feature.name!r} of {title}"
    if feature.kind == "tags":
        fields = pd.Index([_tags_in(field, feature.sep) for field in column], dtype=object)
        codes, distinct = fields.factorize(sort=True)
        return replace(feature, labels=tuple(distinct)), codes.astype(np.float64)
    if feature.has_labels:
        codes, distinct = factorize(column, where)
        keys = keys_of(distinct)
        # What a fit took for a label stays one.
        marks = parsing.gap_marks({*keys, *feature.labels}) - set(feature.labels)
        gaps = marks if feature.kind == "text" else set()
        labels = pd.Index(sorted(set(keys) - gaps - {""}), dtype=object)
        codes = np.append(labels.get_indexer(keys), -1)[codes]
        return replace(feature, labels=tuple(labels)), np.where(codes < 0, np.nan, codes)
    if column.dtype.kind == "m":
        column = column / pd.Timedelta(days=1)
    if feature.kind == "date":
        return feature, parsing.to_days(column, where, describe, _AS_CATEGORY)
    return feature, parsing.to_numbers(column, where, describe, _AS_CATEGORY)


def _tags_in(field: Any, sep: str) -> str:
    """Give the distinct tags in a text or a list, in order and each on a line."""
    if isinstance(field, str):
        field = [] if parsing.gap_marks([field.strip()]) else field.split(sep)
    parts = field if pd.api.types.is_list_like(field) else [field]
    return "\n".join(sorted({key_of(part) for part in parts if pd.isna(part) is not True} - {""}))


def to_float_matrix(source: Any, title: str) -> Array:
    """Return a float64 copy of an array or nested list, with NaN where it is masked."""
    if isinstance(source, str | PathLike):
        raise TypeError(f"{title} must be a table or an array, not a file's name: read it first.")
    try:
        if np.iscomplexobj(source) or np.asarray(source).dtype.kind in "Mm":
            raise TypeError(f"it holds {np.asarray(source).dtype}")
        values = np.array(source, dtype=np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise TypeError(f"{title} must be a data frame or a matrix of numbers: {error}.") from error
    if np.ma.isMaskedArray(source):
        values[np.ma.getmaskarray(source)] = np.nan
    return values


def _read_matrix(source: Any, title: str) -> Lines:
    if sparse.issparse(source):
        if source.dtype.kind == "c":
            raise TypeError(f"{title} must hold real numbers, not {source.dtype}.")
        n_lines, width = map(int, (*source.shape, 1)[:2])
        dense_bytes = 8 * width if width <= MAX_DENSE_WIDTH else 0
        require_memory(
            n_lines * (BYTES_PER_ID + dense_bytes) + width * _BYTES_PER_FEATURE,
            f"{title}, of shape {n_lines:,} x {width:,},",
            "Leave out its empty lines and columns.",
        )
        values = sparse.csr_array(source, dtype=np.float64, copy=True)
    else:
        values = to_float_matrix(source, title)
    values = values.reshape(-1, 1) if values.ndim == 1 else values
    if values.ndim != 2 or values.shape[1] == 0:
        raise ValueError(f"{title} must have shape (lines, features), not {values.shape}.")
    if sparse.issparse(values):
        values = values.toarray() if values.shape[1] <= MAX_DENSE_WIDTH else _tidy(values)
    _check_finite(values, title)
    features = tuple(Feature(f"x{place}") for place in range(values.shape[1]))
    return Lines(pd.Index(np.arange(values.shape[0])), features, values, from_array=True)


def _check_finite(values: Matrix, title: str) -> None:
    if np.isinf(values.data if sparse.issparse(values) else values).any():
        lines, columns = (abs(values) == np.inf).nonzero()
        raise ValueError(f"{title} is infinite in line {lines[0]}, column {columns[0]}.")


def _tidy(values: Matrix) -> Matrix:
    values = sparse.csr_array(values)
    values.sum_duplicates()
    values.eliminate_zeros()
    return values


def _in_order(lines: Lines, title: str, fitted: Lines) -> Lines:
    """Take columns that have no names in the order of the fit's."""
    if any(f.kind != "number" for f in lines.features + fitted.features):
        names = show_some((feature.name for feature in fitted.features), 20)
        raise TypeError(f"{title} must be a table with the fit's columns: {names}.")
    if len(lines.features) != len(fitted.features):
        raise ValueError(
            f"{title} has {len(lines.features)} columns, but the fit had {len(fitted.features)}."
        )
    return _stored_like(replace(lines, features=fitted.features), fitted)


def _reorder(lines: Lines, title: str, fitted: Lines, used: Array) -> Lines:
    """Arrange another data set's raw lines as the fit's."""
    places = {(f.name, f.has_labels or f.kind): place for place, f in enumerate(lines.features)}
    order = np.array([places.get((f.name, f.has_labels or f.kind), -1) for f in fitted.features])
    if (used & (order < 0)).any():
        absent = fitted.features[np.argmax(used & (order < 0))]
        raise ValueError(f"{title} has no {absent.kind} column {absent.name!r}, as the fit had.")
    features = tuple(
        fitted.features[k] if at < 0 else lines.features[at] for k, at in enumerate(order)
    )
    lines = _stored_like(replace(lines, features=features, values=lines.values[:, order]), fitted)
    if (order < 0).any():
        lines.values[:, order < 0] = np.nan
    return lines


def _stored_like(lines: Lines, fitted: Lines) -> Lines:
    if sparse.issparse(fitted.values):
        return replace(lines, values=_tidy(lines.values))
    return replace(lines, values=lines.values.toarray()) if sparse.issparse(lines.values) else lines
