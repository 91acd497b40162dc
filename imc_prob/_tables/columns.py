"""One view of pandas frames, Polars frames and dicts of columns."""

import re
import sys
from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from imc_prob._support.types import Array, Table

_SEPARATORS = ";\t|,"
_UNNAMED = re.compile(r"(Unnamed: \d+|_duplicated_\d+)?")
_ID_NAME = re.compile(r"(?i:(.*[\W_])?(id|code|key)|index)|.*[a-z](Id|ID)")
_LABEL_NAME = re.compile(r"(?i)row|name|site|plot|station|sample|subject|patient|user|species|gene")


def show(value: Any) -> str:
    """Spell a value for a message: text in quotes, anything else as it prints."""
    return repr(str(value)) if isinstance(value, str) else str(value).removesuffix(" 00:00:00")


def show_some(values: Iterable[Any], limit: int = 5) -> str:
    first = [show(value) for value in islice(values, limit + 1)]
    return ", ".join([*first[:limit], "etc"] if len(first) > limit else first) or "none"


def is_unnamed(name: str) -> bool:
    """Tell whether a CSV reader made this name up for an empty header cell."""
    return _UNNAMED.fullmatch(name) is not None


def is_id_name(name: str) -> bool:
    """Tell whether a header is like "id", "site_code" or "userID"."""
    return _ID_NAME.fullmatch(name) is not None


def settled(source: Any) -> Any:
    """Collect a lazy frame, whose order may differ each time; turn xarray's labels into pandas'."""
    if _is_polars(source) and hasattr(source, "collect"):
        return source.collect()
    xarray = sys.modules.get("xarray")
    if xarray is None or not isinstance(source, xarray.DataArray | xarray.Dataset):
        return source
    for name, labels in list(source.coords.items()):
        if labels.ndim == 1 and labels.dims[0] not in source.coords:
            source = source.swap_dims({labels.dims[0]: name})
    if isinstance(source, xarray.Dataset):
        return source.to_dataframe()[list(source)]
    source = source.T if source.dims == ("col", "row") else source
    return source.to_pandas() if source.indexes and source.ndim < 3 else source.to_numpy()


def is_table(table: Any) -> bool:
    """Tell whether `Columns` can read this."""
    is_dict = isinstance(table, Mapping) and not sparse.issparse(table)  # a DOK matrix is one
    return is_dict or isinstance(table, pd.DataFrame) or _is_polars(table)


def _is_polars(table: Any) -> bool:
    polars = sys.modules.get("polars")
    return polars is not None and isinstance(table, polars.DataFrame | polars.LazyFrame)


def _fold_header(name: Any) -> str:
    return re.sub(r"[\s_]+", " ", str(name)).strip(" \ufeff\"'").casefold()


class Columns:
    """A table, or one series, whose columns are handed out as pandas series, one at a time.

    ``title`` names the table in messages. ``index`` is the pandas index, else the positions.
    ``header`` is as it was given, and ``names`` is that as text, without surrounding spaces.
    """

    def __init__(self, table: Table, title: str) -> None:
        table = settled(table)
        if not is_table(table := table.to_frame() if isinstance(table, pd.Series) else table):
            raise TypeError(
                f"{title} must be a pandas or Polars data frame, not {type(table).__name__}."
            )
        if isinstance(table, Mapping):
            one_line = all(np.ndim(column) == 0 for column in table.values())
            try:
                table = pd.DataFrame([table] if one_line else dict(table))
            except ValueError as error:
                raise ValueError(f"The columns of {title} do not make a table: {error}.") from error
        self._table, self._polars, self.title = table, _is_polars(table), title
        self.index = pd.RangeIndex(len(self._table)) if self._polars else table.index
        self.header = pd.Index(table.columns) if self._polars else table.columns
        self.names = [str(name).strip() for name in table.columns]
        self._places = {name: place for place, name in enumerate(self.names)}
        self._counts = Counter(self.names)
        self._levels = [str(name).strip() for name in self.index.names if name is not None]

    def find(self, name: str) -> str | None:
        """Return the column or index level so named, if need be up to case and spaces."""
        name = name.strip()
        if name in self._places or name in self._levels:
            return name
        known = self.names + self._levels
        close = sorted({header for header in known if _fold_header(header) == _fold_header(name)})
        if len(close) > 1:
            raise ValueError(
                f"{self.title} has no column {name!r}, and {show_some(close)} differ from it only "
                "by letter case or spaces. Rename one."
            )
        return close[0] if close else None

    def require(self, name: str, role: str, fix: str = "") -> str:
        if (found := self.find(name)) is None:
            self.check_layout(name)
            raise ValueError(
                f"{self.title} has no column {name!r} ({role}). "
                f"Its columns are {show_some(self.names, 20)}.{fix}"
            )
        return found

    def check_not_fused(self) -> None:
        """Raise if a wide table was read with the wrong separator."""
        heads = self.names + self._levels
        if len(heads) == 1 and (found := [each for each in ";\t|" if each in heads[0]]):
            raise ValueError(
                f"{self.title}'s columns are fused into one, {heads[0][:80]!r}. Read the file "
                f"with the right separator, as in read_csv(path, sep={found[0]!r}, index_col=0), "
                "and with decimal=',' if it has decimal commas."
            )

    def check_layout(self, name: str) -> None:
        """Raise if column `name` is absent because the table's file was misread."""
        problem = f"{self.title} has no column {name!r}"
        for header in self.names[:1]:
            for separator in _SEPARATORS:
                parts = [_fold_header(part) for part in header.split(separator)]
                if len(parts) > 1 and _fold_header(name) in parts:
                    raise ValueError(
                        f"{problem}: its columns are fused into one, {header!r}. Read the file "
                        f"with the right separator, as in read_csv(path, sep={separator!r})."
                    )
        head = self._table.head(10)
        lines = head.rows() if self._polars else head.to_numpy(object)
        for skipped, (label, line) in enumerate(zip(self.index, lines, strict=False), 1):
            labels = label if isinstance(label, tuple) else (label,)
            cells = re.split(f"[{_SEPARATORS}]", ",".join(map(str, (*labels, *line))))
            if _fold_header(name) in map(_fold_header, cells):
                raise ValueError(
                    f"{problem}, but that name is in one of its first lines: the file has a title "
                    "or other lines above the header. Skip them, as in read_csv(path, "
                    f"skiprows={skipped}), with one more for each blank line among them."
                )

    def check_not_shifted(self, *id_names: str) -> None:
        """Raise if pandas took the first column for an index, as lines end in a separator."""
        index, names = self.index, self.names
        if len(names) < 2 or index.names != [None] or is_unnamed(names[-1]) or index.empty:
            return
        if self._polars or self._table.iloc[:, -1].count():
            return
        ids = [self[name] for name in map(self.find, id_names) if name]
        if not ids:  # so only its header can tell that the first column should have held labels
            is_odd = [name[:1].isdigit() for name in names[:3]] == [False, True, True]
            is_label = is_odd or is_id_name(names[0]) or _LABEL_NAME.fullmatch(names[0])
            if is_numbered(index) or not is_label:
                return
        elif index.dtype.kind in "iu":  # line numbers, perhaps of several tables in a row
            is_count = index.is_unique or (index[0] == 0 and np.mean(np.diff(index) > 0) > 0.6)
            if is_count and not any(each.dtype.kind == "f" and (each % 1).any() for each in ids):
                return
        raise ValueError(
            f"The columns of {self.title.lower()} seem to be shifted: the last, {names[-1]!r}, is "
            f"empty, and the index has {show_some(index, 3)}. If the file's lines have trailing "
            "commas that its header lacks, read it with read_csv(path, index_col=False). If not, "
            "drop the empty column."
        )

    def without_empty_lines(self) -> "Columns":
        if self._polars:
            polars = sys.modules["polars"]
            filled = self._table.filter(polars.any_horizontal(polars.all().is_not_null()))
            return Columns(filled, self.title)
        return Columns(self._table.dropna(how="all"), self.title)

    def without_empty_unnamed_columns(self) -> "Columns":
        """Leave out the columns that trailing separators make."""
        kept = [k for k, n in enumerate(self.names) if not is_unnamed(n) or self[n].count()]
        if len(kept) == len(self.names):
            return self
        table = self._table[:, kept] if self._polars else self._table.iloc[:, kept]
        return Columns(table, self.title)

    def __getitem__(self, name: str) -> pd.Series:
        if name not in self._places:
            level = [str(level).strip() for level in self.index.names].index(name)
            return _without_arrow(pd.Series(self.index.get_level_values(level)))
        column = self._native(name)
        return _from_polars(column) if self._polars else _without_arrow(column)

    def factorize(self, name: str) -> tuple[Array, pd.Index]:
        if self._polars and self._native(name).dtype == sys.modules["polars"].String:
            # Counting in Polars spares a Python string for every line.
            column = self._native(name)
            distinct = column.drop_nulls().unique(maintain_order=True)
            codes = column.cast(sys.modules["polars"].Enum(distinct)).to_physical()
            return codes.cast(int).fill_null(-1).to_numpy(), pd.Index(distinct.to_list())
        return factorize(self[name], f"Column {name!r} of {self.title}")

    def _native(self, name: str) -> Any:
        if self._counts[name] > 1:
            raise ValueError(f"{self.title} has more than one column named {name!r}.")
        place = self._places[name]
        return self._table.to_series(place) if self._polars else self._table.iloc[:, place]


def factorize(values: pd.Series | pd.Index, where: str) -> tuple[Array, pd.Index]:
    """Return each value's place among the distinct values (-1 if missing), and those."""
    try:
        return _without_arrow(values).factorize()
    except (TypeError, NotImplementedError) as error:
        raise TypeError(f"{where} must hold single values, not lists or the like.") from error


def _without_arrow(values: Any) -> Any:
    """Give the plain twin of a series or index whose Arrow type pandas handles only in part."""
    if not isinstance(values.dtype, pd.ArrowDtype):
        return values
    if values.dtype.kind == "f":
        plain = values.to_numpy(values.dtype.numpy_dtype, na_value=np.nan)
    elif str(values.dtype.pyarrow_dtype) == "string_view":
        plain = np.array(values.array.__arrow_array__().to_pylist(), dtype=object)
    else:
        return values
    if isinstance(values, pd.Index):
        return pd.Index(plain, name=values.name)
    return pd.Series(plain, index=values.index, name=values.name)


def _from_polars(column: Any) -> pd.Series:
    """Convert through NumPy, because Polars' own ``to_pandas`` needs pyarrow."""
    polars, dtype = sys.modules["polars"], column.dtype
    if dtype == polars.Enum:
        return pd.Series(pd.Categorical(column.to_list(), dtype.categories.to_list(), ordered=True))
    if dtype == polars.Categorical:
        return pd.Series(column.to_list(), dtype="category")
    if str(dtype) in ("Int128", "UInt128"):  # NumPy has no such type
        narrow = column.cast(polars.Int64, strict=False)
        if narrow.null_count() > column.null_count():
            return pd.Series(column.to_list(), dtype=object)
        column = narrow
    if column.null_count() and (dtype.is_integer() or dtype == polars.Boolean):
        filled = pd.array(column.fill_null(strategy="zero").to_numpy())
        return pd.Series(filled).mask(column.is_null().to_numpy())
    if dtype.is_nested():
        return pd.Series(column.to_list(), dtype=object)
    series = pd.Series(column.to_numpy())
    zone = getattr(dtype, "time_zone", None)
    return series.dt.tz_localize("UTC").dt.tz_convert(zone) if zone else series


def is_numbered(labels: pd.Index) -> bool:
    """Tell whether labels are only the default count from 0."""
    return isinstance(labels, pd.RangeIndex) and labels.equals(pd.RangeIndex(len(labels)))


def has_columns(source: Any) -> bool:
    """Tell a table from an array."""
    return is_table(source) or isinstance(source, pd.Series)
