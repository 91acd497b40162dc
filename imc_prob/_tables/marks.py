"""Numbers that are not data, and what the user has said is missing or real."""

import re
from collections.abc import Iterator, Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from imc_prob._support.types import Array, Describe
from imc_prob._tables.columns import show
from imc_prob._tables.parsing import by_id

# Codes: nines, the ends of integer types, and the fills of files of floats. Some must repeat.
_CODE = re.compile(
    r"-?(9{2,}(\.9+)?|3276[78]|65535|21474836\d\d|429496729\d|9\.22337\d*e\+18"
    r"|(?<=-)9{2,}\.25|1(\.0{6}\d*)?e\+(20|3\d)|9\.9[67]\d*e\+36|3\.4(0\d*)?e\+38|1\.79\d*e\+308)"
)
_CODE_IF_REPEATED = re.compile(r"-[1789]|9|255|-?(77+|88+|9+[78])|-((\d)\3{2,}|\d00+)")
_REPEATED, _FEWEST_OTHERS = 3, 8
_YEARS = np.arange(1800, 2101)
# How far from the other values a number must lie, in their ranges: a code, a code that may be the
# end of a long tail, any other number that repeats, and any number at all.
_APART, _APART_FROM_TAIL, _APART_IF_PLAIN, _APART_IF_RARE = 5, 20, 50, 10_000
# What databases and spreadsheets write for no date. A bare year is its first day.
_NO_DATES = np.array(
    ["0001", "1753", "1899-12-30", "1900", "1970", "2099-12-31", "9999-12-31"], "M8[D]"
)
_TOTAL = re.compile(
    r"\W*(all|((grand|row|col|column|sub)[\W_]?)?(totals?|sums?|means?|average|avg)"
    r"|totale|totaal|summe|gesamt|somme|suma)\W*",
    re.IGNORECASE,
)
_FEWEST_SUMS = 4  # fewer different sums may well be met by chance

Pairs = tuple[tuple[str | None, float | None], ...]  # a name and a number; None stands for any


class Marks(NamedTuple):
    """The arguments ``missing`` and ``real`` of `Data`."""

    missing: Pairs = ()
    real: Pairs = ()

    def vouching(self, other: "Marks") -> "Marks":
        """Add what another data set has said is real."""
        return self._replace(real=self.real + other.real)

    def is_real(self, name: object, number: float | None = None) -> bool:
        """Tell whether the user vouches for a column or an id, or for a number in that column."""
        said = [each for own, each in self.real if own in (None, str(name))]
        return None in said or any(_equal(number, each) for each in said)

    def clean(
        self, values: Array, name: str, where: str, describe: Describe, fitted: Array | None = None
    ) -> Array:
        """Blank a column's missing codes, and refuse others, judged beside any `fitted` values."""
        for own, code in self.missing:
            if own in (None, name):
                values = np.where(_equal(values, code), np.nan, values)
        known = np.empty(0) if fitted is None else fitted[~np.isnan(fitted)]
        if not ((values < known.min(initial=np.inf)) | (values > known.max(initial=-np.inf))).any():
            return values
        for code, others in _codes_in(np.append(values[~np.isnan(values)], known), fitted is None):
            if not (self.is_real(name, code) or code in known):
                lines, text = np.flatnonzero(values == code), repr(code).removesuffix(".0")
                raise ValueError(
                    f"{where} has {text} for {describe(int(lines[0]))} ({lines.size:,} in all), "
                    f"far outside the range of its other values, {others[0]:g} to {others[-1]:g}. "
                    f"If it is a code for no value, replace it with NaN or give Data missing={text}"
                    f" (for this column alone, {{{name!r}: {text}}}). If not, give real={text}."
                )
        return values

    def check_dates(self, days: Array, name: str, where: str) -> None:
        """Refuse a date that stands for none, if it lies far from the others."""
        days = np.floor(days[~np.isnan(days)])
        others = days[~np.isin(days, codes := _NO_DATES.astype(float))]
        for date in _NO_DATES[np.isin(codes, days)] if len(set(others)) > 2 else []:
            gap = np.abs(others - date.astype(float)).min()
            if gap > _APART * np.ptp(others) and not self.is_real(name):
                raise ValueError(
                    f"{where} has {date}, far from its other dates. If it stands for no date, "
                    f"leave it empty. If not, give Data real={name!r}."
                )

    def check_cells(self, values: Array, name: str, *sides: tuple[Array, pd.Index]) -> None:
        """Refuse totals, and a code that stands out only in its column. A side is (places, ids)."""
        (rows, row_ids), (cols, col_ids) = sides
        for kind, (own, ids), other in (("row", sides[0], cols), ("column", sides[1], rows)):
            for place in _totals_in(values, own, ids, other):
                if not self.is_real(ids[place]):
                    raise ValueError(
                        f"The {kind} {show(ids[place])} holds the totals or means of the others. "
                        f"Drop it or, if it was observed, give Data real={str(ids[place])!r}."
                    )
        nines = np.bincount(cols[np.isin(np.abs(values), [99, 999, 9999, 99999, 999.9])])
        for place in np.flatnonzero(nines >= _REPEATED).tolist():
            own, where = cols == place, f"The column {show(col_ids[place])}"
            self.clean(values[own], name, where, by_id(row_ids[rows[own]]))


NO_MARKS = Marks()


def read_marks(missing: Any, real: Any) -> Marks:
    vouched = ((None, None),) if real is True else _pairs("real", real)
    marks = Marks(_pairs("missing", missing), vouched)
    for _, code in set(marks.missing) & set(marks.real):
        raise ValueError(f"{code:g} cannot be both missing and real.")
    return marks


def _pairs(argument: str, given: Any, name: str | None = None) -> Pairs:
    if isinstance(given, Mapping) and name is None:
        return sum((_pairs(argument, each, str(key).strip()) for key, each in given.items()), ())
    if pd.api.types.is_list_like(given):
        return sum((_pairs(argument, each, name) for each in given), ())
    if isinstance(given, Real) and not isinstance(given, bool):
        return ((name, float(given)),) if np.isfinite(float(given)) else ()
    if isinstance(given, str) and argument == "real" and name is None:
        return ((given, None),)
    if given is not None:
        raise TypeError(
            f"{argument} takes numbers, or a dict of them by column, not {given!r}. Text that "
            "marks a gap belongs in read_csv(path, na_values=...)."
        )
    return ()


def _equal(values: Any, code: Any) -> Any:
    """Compare with a code, which the data may have held as a float32."""
    with np.errstate(over="ignore"):
        return (values == code) | (values == float(np.float32(code)))


def _repeats_needed(number: float) -> float:
    """Say how often a number must occur to be taken for a code."""
    text = f"{number:.{12 if number % 1 == 0 else 7}g}"
    if _CODE.fullmatch(text):
        return 1
    return _REPEATED if _CODE_IF_REPEATED.fullmatch(text) else np.inf


def _codes_in(values: Array, any_number: bool) -> Iterator[tuple[float, Array]]:
    """Give each number that looks like a code and lies apart, with the distinct other values."""
    distinct, counts = np.unique(values, return_counts=True)
    counts //= np.gcd.reduce(counts) if len(counts) > 10 else 1  # as in a table of replicates
    low, high = 0, len(distinct)
    while low < high and _repeats_needed(distinct[low]) < np.inf:
        low += 1
    while low < high and _repeats_needed(distinct[high - 1]) < np.inf:
        high -= 1
    for k in [*range(low), *range(high, len(distinct))] if low < high else []:
        if _is_apart(distinct[k], counts[k], distinct[low:high], counts[low:high]):
            yield float(distinct[k]), distinct[low:high]
    if high - low > 5 and distinct[low] == 0 and np.isin(distinct[low + 1 : high], _YEARS).all():
        yield 0.0, distinct[low + 1 : high]  # anywhere else, a zero may be real
    if any_number and len(distinct) > 5:
        for k, rest in ((0, distinct[1:]), (-1, distinct[:-1])):
            gap = np.abs(rest[[0, -1]] - distinct[k]).min()
            repeats = counts[k] >= _REPEATED and gap / _APART_IF_PLAIN > np.ptp(rest)
            # A share may well be the only one that is not tiny.
            if distinct[k] and (repeats or gap / _APART_IF_RARE > max(np.ptp(rest), 1)):
                yield float(distinct[k]), rest


def _is_apart(code: float, count: int, others: Array, counts: Array) -> bool:
    low, high, n, needed = others[0], others[-1], counts.sum(), _repeats_needed(code)
    gap, is_whole = max(low - code, code - high), not (others % 1).any()
    is_thin = counts[-1] <= max(3, 0.025 * n)  # at the top, unlike a scale of ratings
    is_large = code <= -99 or code >= 9999
    # A wrong sign, beyond the others' whole range, says as much as repeats do.
    is_rare = count < needed and not (-9 <= code < 0 <= low and gap > high - low)
    if is_rare or not (is_large or (n >= _FEWEST_OTHERS and len(others) > 1)):
        return False
    is_lone_negative = code < 0 <= low and len(others) > 2 and gap >= max(2, 2 * (others[1] - low))
    is_piled = is_large and needed == 1 and count >= _REPEATED
    if is_piled or (is_lone_negative and (is_large or n >= 3 * _FEWEST_OTHERS)):
        return True
    if code == 9 and is_whole and len(others) == high - low + 1:
        return bool(high <= 5 and not is_thin)
    middle = others[np.searchsorted(counts.cumsum(), n / 2)]
    is_tail = high - middle > 2 * (middle - low) or (is_whole and code < 100)
    may_be_real = code > low >= 0 and is_thin and is_tail and count < _REPEATED
    return bool(gap / (_APART_FROM_TAIL if may_be_real else _APART) > high - low)


def _totals_in(values: Array, own: Array, ids: pd.Index, other: Array) -> Iterator[int]:
    """Give the ids whose values sum up the others', or those of the ids just before them."""
    texts = [] if ids.dtype.kind in "biufMm" else list(map(str, ids.tolist()))
    named = [k for k, text in enumerate(texts) if "total" in text.lower() or _TOTAL.fullmatch(text)]
    is_part = ~np.isin(own, named)
    for place in {*named[:5], *named[-5:], int(np.bincount(own, np.abs(values)).argmax())}:
        line, at = values[own == place], other[own == place]
        start, n_sums = max([k for k in named if k < place], default=0), len(np.unique(line))
        for parts in (is_part & (own != place), is_part & (start <= own) & (own < place)):
            sums, counts = (np.bincount(other, each)[at] for each in (values * parts, parts))
            size, most = np.abs(line).sum(), counts.max(initial=0)
            if n_sums >= _FEWEST_SUMS and most > 2 and np.allclose(line, sums, rtol=1e-3, atol=0):
                yield place
            elif place in named and most > 1:
                summaries = [sums, sums / np.maximum(counts, 1)][:n_sums]  # one mean may be chance
                # A published total may cover ids that the table leaves out.
                covers = n_sums > 2 and _TOTAL.fullmatch(texts[place]) and all(line >= abs(sums))
                if covers or any(np.abs(line - each).sum() < 0.02 * size for each in summaries):
                    yield place
