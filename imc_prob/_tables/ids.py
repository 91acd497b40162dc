"""When two ids are the same, the order and hashes that follow from that, and ids as JSON.

An id's *key* is its plain spelling: 7, 7.0 and " 7" all have the key "7", and a date has its ISO
text. Ids with one key are the same. Two ids of one table with different keys are never merged.
Between tables they are matched only if nothing has the exact key, and the match is one to one.
"""

import datetime
import hashlib
import re
import unicodedata
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from imc_prob._support.types import Array
from imc_prob._tables.columns import factorize, show, show_some
from imc_prob._tables.marks import Marks
from imc_prob._tables.parsing import parse_dates, resembles_date

_PLAIN_NUMBER = re.compile(r"[-+]?\d+(\.\d+)?")
# By the tag that each id of an index of objects is stored with.
_READERS: dict[str, Callable[[Any], Any]] = {
    "plain": lambda value: value,
    "datetime": pd.Timestamp,
    "date": datetime.date.fromisoformat,
    "time": datetime.time.fromisoformat,
    "decimal": Decimal,
    "uuid": uuid.UUID,
}


def key_of(value: Any) -> str:
    if isinstance(value, str):
        return unicodedata.normalize("NFC", " ".join(value.split()))
    if isinstance(value, float | np.floating):
        return str(int(value)) if float(value).is_integer() else str(value)
    if isinstance(value, datetime.date | np.datetime64):
        moment = pd.Timestamp(value)
        moment = moment if moment.tzinfo is None else moment.tz_convert("UTC")
        return moment.isoformat().removesuffix("T00:00:00")
    return str(value)


def keys_of(ids: pd.Index) -> pd.Index:
    values = ids.to_numpy() if ids.dtype.kind == "f" else ids.tolist()  # float32 prints short
    return pd.Index([key_of(value) for value in values], dtype=object)


def hash_texts(texts: Iterable[str]) -> Array:
    """Return a uint64 for each text, the same in every process."""
    digests = (
        hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=8).digest()
        for text in texts
    )
    return np.frombuffer(b"".join(digests), dtype="<u8").astype(np.uint64)


def canonical_order(keys: pd.Index) -> Array:
    """Return the permutation that puts numbers first, by size, and then text, by alphabet."""
    ranks = [
        (0, float(key), key) if _PLAIN_NUMBER.fullmatch(key) else (1, key.casefold(), key)
        for key in keys
    ]
    return np.array(sorted(range(len(ranks)), key=ranks.__getitem__), dtype=np.intp)


def merge_spellings(codes: Array, ids: pd.Index, where: str) -> tuple[Array, pd.Index]:
    """Make factorised ids distinct by key. A blank id gets the code -1, as a missing one has."""
    if ids.dtype.kind == "f":
        values = ids.to_numpy()
        for value in values[~(np.abs(values) < 2.0 ** (np.finfo(values.dtype).nmant + 1))][:1]:
            raise ValueError(
                f"{where} has ids such as {value}, too large for a float to keep apart. "
                "Read the column as integers or text, as in read_csv(path, dtype=str)."
            )
        if (codes < 0).any() and (ids == np.round(ids)).all():
            ids = ids.astype(np.int64)  # Only the empty lines made them floats.
    if ids.dtype.kind in "biufMm":
        return codes, ids
    keys = keys_of(ids)
    keep = ~keys.duplicated() & (keys != "")
    if keep.all():
        return codes, ids
    return np.append(keys[keep].get_indexer(keys), -1)[codes], ids[keep]


def find_twins(ids: pd.Index, n_accepted: int = 0) -> pd.Index:
    """Give ids that may be spellings of one, unless all are among the first `n_accepted`."""
    if ids.dtype.kind in "biufMm" or len(ids) == n_accepted:
        return ids[:0]
    loose = [unicodedata.normalize("NFKC", key).rstrip(". ") for key in _fold_case(ids)]
    with suppress(ValueError):  # day and month cannot be told apart, but as labels need not be
        loose = [key_of(date or key) for date, key in zip(_as_dates(ids, ""), loose, strict=True)]
    keys = pd.Index(loose, dtype=object)
    return ids[keys.isin(keys[n_accepted:][keys.duplicated()[n_accepted:]][:1])]


def check_distinct(ids: pd.Index, name: str, marks: Marks, n_accepted: int = 0) -> None:
    """Raise if ids that nothing else lists may be spellings of one."""
    if not marks.is_real(name) and len(twins := find_twins(ids, n_accepted)):
        raise ValueError(
            f"Column {name!r} has ids that differ only by letter case or spelling: "
            f"{show_some(twins)}. If they are the same, spell them alike. If not, give the fitted "
            f"Data real={name!r}."
        )


def match(
    wanted: pd.Index, known: pd.Index, where: str, known_keys: Any = None, may_be_new: bool = False
) -> Array:
    """Return the place in `known` of each wanted id, or -1. Both hold distinct keys.

    `known_keys` spares making those. If an id `may_be_new`, text matches text only by its key.
    """
    places = (keys_of(known) if known_keys is None else known_keys).get_indexer(keys_of(wanted))
    if (places >= 0).all() or (wanted.dtype.kind in "iuf" and known.dtype.kind in "iuf"):
        return places

    def by(sought: Sequence[Any], listed: Sequence[Any], cause: str) -> None:
        candidates = defaultdict(list)
        for place, loose in enumerate(listed):
            candidates[loose].append(place)
        for k in np.flatnonzero(places < 0).tolist():
            found = [] if sought[k] is None else candidates[sought[k]]
            if len(found) > 1:
                raise ValueError(
                    f"{where}: id {show(wanted[k])} could be any of "
                    f"{show_some(known[found])}, which differ only by {cause}."
                )
            # A change of letter case gives "AB" or "ab", but never "aB".
            keys = [key_of(each) for each in (wanted[k], *known[found])]
            if found and ("case" not in cause or any(x in (x.lower(), x.upper()) for x in keys)):
                places[k] = found[0]

    has_text = {any(isinstance(id_, str) for id_ in ids) for ids in (wanted, known)}
    if may_be_new and has_text == {True}:
        return places
    by(_fold_case(wanted), _fold_case(known), "letter case")
    if len(has_text) == 2:
        by(_as_numbers(wanted), _as_numbers(known), "how the number is written")
    if any(map(resembles_date, wanted[places < 0])) and any(map(resembles_date, known)):
        sought, listed = _as_dates(wanted, where), _as_dates(known, where)
        zoned = [{date.tzinfo is not None for date in each if date} for each in (sought, listed)]
        if all(zoned) and zoned[0] != zoned[1]:
            raise ValueError(
                f"{where}: ids such as {show(wanted[0])} cannot be matched to ids such as "
                f"{show(known[0])}, because only one of the two has a time zone."
            )
        by(sought, listed, "how the date is written")
    for place in places[pd.Index(places).duplicated() & (places >= 0)]:
        if not hasattr(known[place], "year"):  # a true date has many spellings
            raise ValueError(
                f"{where}: ids {show_some(wanted[places == place])} all match "
                f"{show(known[place])}, up to letter case, spelling or type. If they are the "
                "same, spell them alike. If not, list each as it is spelt, with the same type."
            )
    return places


def _fold_case(ids: pd.Index) -> list[str]:
    return [re.sub(r"^(\d+)\.0$", r"\1", key.casefold()) for key in keys_of(ids)]


def _as_numbers(ids: pd.Index) -> list[Decimal | None]:
    return [Decimal(key) if _PLAIN_NUMBER.fullmatch(key) else None for key in keys_of(ids)]


def _as_dates(ids: pd.Index, where: str) -> list[pd.Timestamp | None]:
    """Give each id's date. Text such as 1001-1-12 is a part number."""
    dates = parse_dates([id_ if resembles_date(id_) else None for id_ in ids], where)
    return [date if date and 1700 < date.year < 2200 else None for date in dates]


def distinct_labels(labels: pd.Index, where: str, fix: str = "") -> pd.Index:
    """Read the labels of a matrix's rows or columns, which must all be there and differ."""
    codes, ids = merge_spellings(*factorize(labels, where), where)
    if len(ids) < len(labels):
        bad = labels[(codes < 0) | pd.Index(codes).duplicated()].unique()
        raise ValueError(f"{where} has missing or repeated labels: {show_some(bad)}.{fix}")
    return ids.rename(labels.name)


def ids_to_json(ids: pd.Index) -> dict[str, Any]:
    """Store distinct ids, none missing, with their type. Times are ticks since 1970, in UTC."""
    if isinstance(ids, pd.CategoricalIndex):
        ids = ids.remove_unused_categories()  # which may be those of lines that were filtered out
        extra = {"categories": ids_to_json(ids.categories), "ordered": bool(ids.ordered)}
        return {"type": "category", "values": ids.codes.tolist(), **extra}
    if isinstance(ids, pd.DatetimeIndex):
        zone = None if ids.tz is None else str(ids.tz)
        return {"type": "datetime", "values": ids.asi8.tolist(), "unit": ids.unit, "zone": zone}
    if isinstance(ids, pd.TimedeltaIndex):
        return {"type": "duration", "values": ids.asi8.tolist(), "unit": ids.unit}
    if isinstance(ids, pd.PeriodIndex):
        return {"type": "period", "values": ids.asi8.tolist(), "dtype": str(ids.dtype)}
    if ids.dtype.kind in "biuf" or isinstance(ids.dtype, pd.StringDtype):
        dtype = str(ids.dtype).removesuffix("[pyarrow]")  # The reader may have no pyarrow.
        return {"type": "plain", "values": ids.tolist(), "dtype": dtype}
    return {"type": "object", "values": [_tagged(value) for value in ids]}


def _tagged(value: Any) -> list[Any]:
    value = value.item() if isinstance(value, np.number | np.bool_ | np.str_) else value
    if isinstance(value, str | int | float):
        return ["plain", value]
    if isinstance(value, datetime.datetime):
        return ["datetime", value.isoformat()]
    if isinstance(value, datetime.date | datetime.time | Decimal | uuid.UUID):
        return [type(value).__name__.lower(), str(value)]
    raise TypeError(f"{value!r} is of type {type(value).__name__}")


def ids_from_json(stored: dict[str, Any]) -> pd.Index:
    kind, values = stored["type"], stored["values"]
    if kind == "plain":
        text_as_object = stored["dtype"] == "str" and pd.__version__.startswith("2.")
        return pd.Index(values, dtype=object if text_as_object else stored["dtype"])
    if kind == "object":
        return pd.Index([_READERS[tag](value) for tag, value in values], dtype=object)
    ticks = np.array(values, dtype=np.int64)
    if kind == "category":
        categories = ids_from_json(stored["categories"])
        return pd.Index(pd.Categorical.from_codes(ticks, categories, ordered=stored["ordered"]))
    if kind == "period":
        return pd.Index(pd.arrays.PeriodArray(ticks, dtype=stored["dtype"]))
    if kind == "duration":
        return pd.Index(ticks.view(f"m8[{stored['unit']}]"))
    moments = pd.Index(ticks.view(f"M8[{stored['unit']}]"))
    return moments.tz_localize("UTC").tz_convert(stored["zone"]) if stored["zone"] else moments


def check_storable(ids: pd.Index, where: str) -> None:
    """Refuse now the ids that would make saving fail after a long fit."""
    try:
        ids_from_json(ids_to_json(ids if ids.dtype.kind == "O" else ids[:1]))
    except (TypeError, ValueError, KeyError) as error:
        raise TypeError(
            f"{where} has ids that cannot be saved ({error}). Use numbers, text or dates, "
            "for example through .astype(str) or, for an unnamed time zone, .dt.tz_convert('UTC')."
        ) from error
