"""A user's feature table or matrix, read into ids and their raw features."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from imc_prob._support.memory import require_memory
from imc_prob._support.types import Array, Describe, Matrix
from imc_prob._tables import parsing
from imc_prob._tables.columns import Columns, factorize, has_columns, is_unnamed, show, show_some
from imc_prob._tables.ids import find_twins, key_of, keys_of, merge_spellings
from imc_prob._tables.marks import NO_MARKS, Marks
from imc_prob._tables.parsing import by_id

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
    marks: Marks = NO_MARKS  # which hold for lines that are read later, too

    def cleaned(self, title: str, describe: Describe, fitted: "Lines | None" = None) -> "Lines":
        """Blank the missing codes and refuse others, by its marks and those of any fitted lines."""
        marks = fitted.marks.vouching(self.marks) if fitted else self.marks
        values = self.values.copy()
        if sparse.issparse(values):  # too wide to judge column by column
            for name in {name for name, _ in marks.missing} & {f.name for f in self.features}:
                raise ValueError(f"{title} is sparse, so missing cannot name its column {name!r}.")
            at, old = values.tocoo().row, fitted.values.data if fitted else None
            values.data = marks.clean(values.data, title, title, lambda k: describe(at[k]), old)
            return replace(self, values=values)
        for k, each in enumerate(self.features):
            where = f"Column {each.name!r} of {title}"
            if each.kind == "date" and not fitted:  # a later one meets the check of the range
                marks.check_dates(values[:, k], each.name, where)
            elif each.kind == "number":
                old = fitted.values[:, k] if fitted else None
                values[:, k] = marks.clean(values[:, k], each.name, where, describe, old)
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
    def from_columns(cls, ids: pd.Index, columns: list[tuple[Feature, Array]]) -> "Lines":
        values = np.empty((len(ids), len(columns)))
        for place, (_, column) in enumerate(columns):
            values[:, place] = column
        return cls(ids, tuple(feature for feature, _ in columns), values)


class Listing(NamedTuple):
    """A user's table or array of features, if there is one, and how to read it."""

    source: Any
    title: str
    tags: Mapping[str, str]  # the separator of each column of tags
    marks: Marks

    def read(self, id_name: str) -> Lines:
        if has_columns(self.source):
            table = Columns(self.source, self.title)
            table.check_not_shifted(id_name)
            ids, keep, names = _read_ids(table, id_name)
            if self.tags or (wide := _read_sparse_columns(self.source, table, names, keep)) is None:
                return self.read_columns(((n, table[n][keep]) for n in names), ids, by_id(ids))
            lines = Lines(ids, tuple(map(Feature, names)), wide)
        else:
            lines = _read_matrix(self.source, self.title)
        return replace(lines, marks=self.marks).cleaned(self.title, by_id(lines.ids))

    def read_columns(
        self, columns: Iterable[tuple[str, pd.Series]], ids: pd.Index, describe: Describe
    ) -> Lines:
        read = []
        for name, column in columns:
            if is_unnamed(name):  # left out if it is empty, or the line numbers of a saved index
                present = column.dropna()
                is_whole = present.dtype.kind in "iuf" and (present % 1 == 0).all()
                if present.empty or (is_whole and present.is_unique):
                    continue
            where, sep = f"Column {name!r} of {self.title}", self.tags.get(name, "")
            feature = Feature(name, "tags" if sep else _kind_of(column, where), sep=sep)
            read.append(_read_column(column, feature, self.title, describe))
            if not self.marks.is_real(name) and (doubt := _doubt(*read[-1])):
                raise ValueError(f"{where} {doubt}. To take it as it is, give Data real={name!r}.")
        lines = replace(Lines.from_columns(ids, read), marks=self.marks)
        return lines.cleaned(self.title, describe)


def _doubt(feature: Feature, values: Array) -> str | None:
    """Say why a column is probably not the feature that it would be taken for."""
    name, kind, labels = feature.name, feature.kind, feature.labels
    if kind == "number" and parsing.are_ids(name, values, FEWEST_IDS):
        return "looks like ids, whose size means nothing. Drop it"
    if kind == "tags" and any(re.search(r"^\[['\"]", label, re.MULTILINE) for label in labels):
        return "looks as if lists had been saved as text. Turn them back, with ast.literal_eval"
    if not any("\n" in label for label in labels) and (sep := _tag_separator(labels)):
        return (
            f"holds several tags in one field, such as {next(x for x in labels if sep in x)!r}. "
            f"For a feature for each tag, use ip.features.Tags({name!r}, sep={sep!r})"
        )
    is_used = kind == "text" and not names_lines(len(labels), np.isfinite(values).sum())
    if is_used and len(twins := find_twins(pd.Index(labels))):
        return f"has {show_some(twins)}, which differ only by letter case or spelling. Pick one"
    return None


def names_lines(n_distinct: int, n_lines: int) -> bool:
    """Tell whether a column differs on every line, allowing for a few slips."""
    return n_distinct >= max(FEWEST_IDS, 0.9 * n_lines)


def _tag_separator(labels: Sequence[str]) -> str | None:
    """Give the mark between tags. Unlike a part of "Paris, FR", a tag may come first or later."""
    for sep in "|;,":
        fields = [[part.strip(" []'\"") for part in label.split(sep)] for label in labels]
        first = {parts[0] for parts in fields}
        later = [part in first or sep == "|" for parts in fields for part in parts[1:] if part]
        if sum(later) > max(0.2 * len(later), 0.02 * len(labels)):
            return sep
    return None


def read_columns_like(
    table: Columns, keep: Array, ids: pd.Index, fitted: Lines, used: Array, describe: Describe
) -> Lines:
    """Read the `used` columns as the kinds that the fit found. The others are all gaps."""
    read = [(feature, np.full(len(ids), np.nan)) for feature in fitted.features]
    for k in np.flatnonzero(used):
        column = table[table.require(read[k][0].name, "a feature of the fit")][keep]
        read[k] = _read_column(column, read[k][0], table.title, describe)
    return Lines.from_columns(ids, read)


def read_lines_like(source: Any, id_name: str, title: str, fitted: Lines, used: Array) -> Lines:
    """Read features for prediction, as `fitted` has them. Columns not `used` may be absent."""
    if isinstance(source, Lines):
        return _reorder(source, title, fitted, used)
    if not has_columns(source):
        return _in_order(_read_matrix(source, title), title, fitted)
    if isinstance(source, pd.Series) and id_name in source.index:
        source = source.to_dict()  # one line of a table
    table = Columns(source, title)
    if fitted.from_array and table.find(fitted.features[0].name) is None:
        return _in_order(Listing(source, title, {}, fitted.marks).read(id_name), title, fitted)
    ids, keep, _ = _read_ids(table, id_name)
    if sparse.issparse(fitted.values):
        names = [table.require(feature.name, "a feature of the fit") for feature in fitted.features]
        if (wide := _read_sparse_columns(source, table, names, keep)) is not None:
            return Lines(ids, fitted.features, wide)
    return _stored_like(read_columns_like(table, keep, ids, fitted, used, by_id(ids)), fitted)


def _read_sparse_columns(source: Any, table: Columns, names: list[str], keep: Array) -> Matrix:
    """Return a wide pandas frame of sparse columns as CSR, and any other table as None."""
    is_wide = isinstance(source, pd.DataFrame) and len(names) > MAX_DENSE_WIDTH
    if not is_wide or np.mean([_stores_nonzeros(dtype) for dtype in source.dtypes]) <= 0.5:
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


def is_sparse(dtype: Any) -> bool:
    return isinstance(dtype, pd.SparseDtype) and dtype.subtype.kind in "biuf"


def _stores_nonzeros(dtype: Any) -> bool:
    # In pandas 3, from_spmatrix marks the unstored entries of a float matrix NaN, not 0.
    return is_sparse(dtype) and bool(pd.isna(dtype.fill_value) or dtype.fill_value == 0)


def id_column(table: Columns, id_name: str) -> str | None:
    """Return the table's column or index level of ids; None if the bare index must serve."""
    if (found := table.find(id_name)) is not None:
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
    if (repeated := np.bincount(codes[keep], minlength=len(ids)) > 1).any():
        raise ValueError(f"{where} lists these ids more than once: {show_some(ids[repeated])}.")
    return ids[codes[keep]], keep, names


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
        return "date"
    texts = [key_of(value) for value in values]
    if all(text.isdigit() for text in texts) and any(t[0] == "0" and t != "0" for t in texts):
        return "text"  # Leading zeros mark codes, such as postcodes.
    # A mark such as "n/a" explains why numbers came as text, unless all are long and of one length.
    digits = r"\d+" if len(values) == len(distinct) else rf"\d{{{max(5, len(texts[0]))}}}"
    code = re.compile(rf"{digits}|\d\d([-.]\d\d){{2}}")
    if all(isinstance(value, str) and code.fullmatch(value) for value in values):
        raise ValueError(
            f"{where} holds digits as text, such as {values[0]!r}, which may be codes. Convert "
            f"amounts with pd.to_numeric, and dates with pd.to_datetime.{_AS_CATEGORY}"
        )
    return "number" if parsing.resemble_numbers(texts).mean() > 0.5 else "text"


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
    for absent in (fitted.features[k] for k in np.flatnonzero(used & (order < 0))):
        raise ValueError(f"{title} has no {absent.kind} column {absent.name!r}, as the fit had.")
    pairs = zip(fitted.features, order, strict=True)
    features = tuple(own if at < 0 else lines.features[at] for own, at in pairs)
    lines = _stored_like(replace(lines, features=features, values=lines.values[:, order]), fitted)
    if (order < 0).any():
        lines.values[:, order < 0] = np.nan
    return lines


def _stored_like(lines: Lines, fitted: Lines) -> Lines:
    if sparse.issparse(fitted.values):
        return replace(lines, values=_tidy(lines.values))
    return replace(lines, values=lines.values.toarray()) if sparse.issparse(lines.values) else lines
