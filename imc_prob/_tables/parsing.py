"""Numbers and dates out of columns of any type, never by a guess."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from imc_prob._support.types import Array, Describe
from imc_prob._tables.columns import factorize, is_id_name, show

_DASHES = {"-", "--", "\u2013", "\u2014"}
_NO_LABEL = _DASHES | {"", "?", ".", "\\n", "n/a", "#n/a", "<na>"}
_NO_VALUE = _NO_LABEL | {"na", "n.a.", "nan", "nat", "null", "none", "missing"}
_TRUTH, YES_NO = {"true": 1.0, "false": 0.0}, {"no": 0.0, "yes": 1.0}
_NUMBER = re.compile(r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf(inity)?)")
_DIGITS = r"[-+(\u2212]?[$€£¥]?\s?-?\d[\d.,'\u2019\s]*"
_NO_VERSION = r"(?!\d\d?\.\d\d?\.\d\d?$)"
_FORMATTED_NUMBER = re.compile(rf"{_NO_VERSION}[<>~']?{_DIGITS}([-)%$€£¥]|\s[^\d\s]{{1,8}}\d?)?")
_NUMBER_AND_UNIT = re.compile(rf"{_DIGITS}([^\d\s.,]{{1,4}})")
_UNIT = re.compile(
    r"[km\u00b5\u03bcun]?g|[kcm\u00b5\u03bcn]?m[²³]?|[mdc\u00b5\u03bc][lL]|l|[Kk][Gg]|lbs?|oz|ft"
    r"|ha|min|ms|hrs?|h|yrs?|°[CF]?|[kKMGT]B|[kMG]?Hz|[kM]Wh?|[num]M|pp[mb]|kcal|mph"
)
_LIMIT = re.compile(
    r"[<>≤≥].*|[\d.]+\+|n\.?d\.?|bdl|bql|blq|b?l?lo[dq]|tr(ace)?"
    r"|(below|above|under|over|(less|more|greater) than)\b.*|(not |non-?|un)detect\w*",
    re.IGNORECASE,
)
_SHORT_TRIPLE = re.compile(r"\d\d?[-.]\d\d?[-.]\d\d?")
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = r"\d{1,2}(st|nd|rd|th)?"
_CLEAR_DATE = re.compile(
    r"(\d{4}[-/.]\d{1,2}[-/.]\d{1,2}"
    rf"|([a-z]+,? )?({_DAY}\.?[- ]{_MONTH}|{_MONTH}[- ]{_DAY}),?[- ]\d\d(\d\d)?)([ t,].*)?",
    re.IGNORECASE,
)
_DAY_AND_MONTH = re.compile(r"(\d\d?)[-/.](\d\d?)[-/.]\d\d(\d\d)?([ ,].*)?")


def by_id(ids: pd.Index) -> Describe:
    return lambda k: f"id {show(ids[k])}"


def describe_cell(row: str, row_id: Any, col: str, col_id: Any) -> str:
    return f"{row}={show(row_id)}, {col}={show(col_id)}"


def are_ids(name: str, values: Array, fewest: int) -> bool:
    """Tell whether a column is named as ids are, and has enough whole numbers, no two alike."""
    values = values[~np.isnan(values) & is_id_name(name)]
    return len(np.unique(values)) == len(values) >= fewest and not (values % 1).any()


def means_missing(value: Any) -> bool:
    """Tell whether this is text such as "n/a", which among numbers or dates marks a gap."""
    return isinstance(value, str) and value.strip().casefold() in _NO_VALUE


def gap_marks(labels: Collection[str]) -> set[str]:
    """Give the labels, such as "?", that mark a gap. Beside "+", a dash is a label."""
    marks = _NO_LABEL - _DASHES if any(set(label) == {"+"} for label in labels) else _NO_LABEL
    return {label for label in labels if label.casefold() in marks}


def parse_number(value: Any) -> float | None:
    """Return the number that a value plainly is, NaN for a gap, or else None."""
    if isinstance(value, Real | Decimal | np.bool_):
        return float(value)
    if not isinstance(value, str):
        return None
    text = value.strip().casefold().replace("\u2212", "-")
    if text in _NO_VALUE:
        return np.nan
    return float(text) if _NUMBER.fullmatch(text) else _TRUTH.get(text)


def resemble_numbers(texts: Sequence[str]) -> Array:
    """Mark the texts that are numbers, perhaps with commas, a currency or a unit."""
    endings = [match[1] if match else "" for match in map(_NUMBER_AND_UNIT.fullmatch, texts)]
    units = [ending for ending in endings if ending]
    # "3G" and "4G", or "1st" and "2nd", are labels; many numbers with one ending are amounts.
    one_ending = len(units) > 5 and len(set(units)) == 1
    marks = [
        parse_number(text) is not None
        or _FORMATTED_NUMBER.fullmatch(unicodedata.normalize("NFKC", text))
        or (ending and (one_ending or _UNIT.fullmatch(ending)))
        for text, ending in zip(texts, endings, strict=True)
    ]
    return np.array([bool(mark) for mark in marks], dtype=bool)


def parse_value(value: Any) -> float | None:
    """Do `parse_number` for an observed value, which may also be yes or no."""
    return YES_NO.get(str(value).strip().casefold(), parse_number(value))


def to_numbers(
    column: pd.Series, where: str, describe: Describe, fix: str = "", *, observed: bool = False
) -> Array:
    """Return a float64 copy with NaN for gaps. `observed` values may be yes or no, or censored."""
    if column.dtype.kind in "biuf":
        numbers = column.to_numpy(dtype=np.float64, na_value=np.nan, copy=True)
    else:
        codes, distinct = factorize(column, where)
        parsed = list(map(parse_value if observed else parse_number, distinct))
        if unread := [place for place, number in enumerate(parsed) if number is None]:
            limits = [place for place in unread if _LIMIT.fullmatch(str(distinct[place]).strip())]
            bad = (limits or unread)[0]
            raise ValueError(
                f"{where} must hold numbers, but has {show(distinct[bad])} for "
                f"{describe(int(np.argmax(codes == bad)))}. "
                + _advice(distinct[bad], bool(limits), observed, fix)
            )
        numbers = np.array([*parsed, np.nan], dtype=np.float64)[codes]
    for line in np.flatnonzero(np.isinf(numbers))[:1].tolist():
        raise ValueError(f"{where} is infinite ({numbers[line]}) for {describe(line)}.")
    return numbers


def _advice(value: Any, is_limit: bool, observed: bool, fix: str) -> str:
    if is_limit and observed:
        return (
            "A value beyond a limit is censored, and leaving it out biases the fit. In a long "
            "table, give the limit as the value, and 'left', 'right' or 'none' for each line in a "
            "column named by Data(..., censored=). Bands go in an ordered category."
        )
    if is_limit:
        return "Give the limit as the number; or, for a feature of bands, use .astype('category')."
    if isinstance(value, str) and re.fullmatch(r"[-+]?[\d.]*,[\d.,]+", value.strip()):
        return (
            "For a decimal comma read the file with decimal=','; "
            f"for a thousands separator, with thousands=','.{fix}"
        )
    return f"Leave plain numbers only, with no units, and NaN where there is no value.{fix}"


def resembles_date(value: Any) -> bool:
    """Tell whether this is a date, or text for one. Text like 3.13.10 or 1-14-10 is a label."""
    if isinstance(value, str) and not _SHORT_TRIPLE.fullmatch(text := value.strip()):
        return bool(_CLEAR_DATE.fullmatch(text) or _DAY_AND_MONTH.fullmatch(text))
    return hasattr(value, "year")


def parse_dates(values: Sequence[Any], where: str) -> list[pd.Timestamp | None]:
    """Return each value's date, or None. Raise if day and month cannot be told apart."""
    unclear = [_DAY_AND_MONTH.fullmatch(v.strip()) if isinstance(v, str) else None for v in values]
    unequal = [date for date in unclear if date and int(date[1]) != int(date[2])]
    day_first = any(int(date[1]) > 12 for date in unequal)
    month_first = any(int(date[2]) > 12 for date in unequal)
    if unequal and day_first == month_first:
        raise ValueError(
            f"{where} has dates as text, such as {unequal[0][0]!r}, in which day and month cannot "
            "be told apart. Convert it first, as in pd.to_datetime(column, format='%d/%m/%Y')."
        )
    return [_parse_date(v, day_first and bool(m)) for v, m in zip(values, unclear, strict=True)]


def _parse_date(value: Any, day_first: bool) -> pd.Timestamp | None:
    if isinstance(value, pd.Period):
        return value.start_time
    if not (resembles_date(value) or _SHORT_TRIPLE.fullmatch(str(value).strip())):
        return None
    try:
        if day_first:
            return pd.to_datetime(value.strip(), dayfirst=True, format="mixed")
        return pd.Timestamp(value.strip() if isinstance(value, str) else value)
    except ValueError:
        return None


def to_days(column: pd.Series, where: str, describe: Describe, fix: str) -> Array:
    """Return days since 1970-01-01 (in UTC if there is a time zone), with NaN for gaps."""
    codes, distinct = factorize(column, where)
    dates = parse_dates(list(distinct), where)
    for code, (value, date) in enumerate(zip(distinct, dates, strict=True)):
        if date is None and not means_missing(value):
            raise ValueError(
                f"{where} must hold dates, but has {show(value)} for "
                f"{describe(int(np.argmax(codes == code)))}.{fix}"
            )
    seconds = [np.nan if date is None else date.timestamp() for date in dates]
    return np.array([*seconds, np.nan])[codes] / 86_400
