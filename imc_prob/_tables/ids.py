"""When two ids are the same, and the order and hashes that follow from that.

An id's *key* is its plain spelling: 7, 7.0 and " 7" all have the key "7", and a date has its ISO
text. Ids with one key are the same. Ids with different keys are matched only if nothing has the
exact key and there is a single candidate.
"""

import datetime
import hashlib
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from imc_prob._support.types import Array
from imc_prob._tables.columns import factorize, show, show_some
from imc_prob._tables.parsing import has_version_numbers, parse_dates, resembles_date

_PLAIN_NUMBER = re.compile(r"[-+]?\d+(\.\d+)?")
_TOTAL = re.compile(
    r"\W*(All|(?i:((grand|row|col|column|sub)[\W_]?)?(totals?|sums?|means?|average|avg)"
    r"|totale|totaal|summe|gesamt|somme|suma))\W*"
)


def key_of(value: Any) -> str:
    """Return the plain spelling of an id or a category."""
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
    """Return the key of each id."""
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
        _check_precision(ids, where)
        if (codes < 0).any() and (ids == np.round(ids)).all():
            ids = ids.astype(np.int64)  # Only the empty lines made them floats.
    if ids.dtype.kind in "biufMm":
        return codes, ids
    keys = keys_of(ids)
    keep = ~keys.duplicated() & (keys != "")
    if keep.all():
        return codes, ids
    return np.append(keys[keep].get_indexer(keys), -1)[codes], ids[keep]


def _check_precision(ids: pd.Index, where: str) -> None:
    values = ids.to_numpy()
    inexact = ~(np.abs(values) < 2.0 ** (np.finfo(values.dtype).nmant + 1))
    if inexact.any():
        raise ValueError(
            f"{where} has ids such as {values[inexact][0]}, too large for a float to keep apart. "
            "Read the column as integers or text, as in read_csv(path, dtype=str)."
        )


def check_letter_case(ids: pd.Index, where: str, features_argument: str) -> None:
    """Raise if ids differ by letter case alone, when no feature table says which are meant."""
    if ids.dtype.kind in "biufMm":
        return
    folded = pd.Index([key.casefold() for key in keys_of(ids)], dtype=object)
    if folded.has_duplicates:
        twins = ids[folded == folded[folded.duplicated()][0]]
        raise ValueError(
            f"{where} has ids that differ only by letter case: {show_some(twins)}. If they are "
            f"the same, spell them alike. If not, list every id in {features_argument}; "
            "a table with the id column alone will do."
        )


def near_twins(labels: Iterable[Any]) -> list[str]:
    """Give two labels that differ only by a final full stop or by their letters' width, if any."""
    first: dict[str, str] = {}
    for label in labels:
        if isinstance(label, str):
            twin = first.setdefault(unicodedata.normalize("NFKC", label).rstrip(". "), label)
            if twin != label:
                return [twin, label]
    return []


def merge_dates(codes: Array, ids: pd.Index) -> tuple[Array, pd.Index]:
    """Make the spellings of one date one id, when no feature table says which are meant."""
    if ids.dtype.kind != "O" or not all(map(resembles_date, ids)) or has_version_numbers(ids):
        return codes, ids
    try:
        dates = parse_dates(list(ids), "")
    except ValueError:  # day and month cannot be told apart, but as labels they need not be
        return codes, ids
    keys = keys_of(pd.Index([date or id_ for date, id_ in zip(dates, ids, strict=True)], object))
    order = np.argsort(keys_of(ids))  # so that the order of the lines does not pick the spelling
    kept = order[~keys[order].duplicated()]
    return keys[kept].get_indexer(keys)[codes], ids[kept]


def match(wanted: pd.Index, known: pd.Index, known_keys: pd.Index, where: str) -> Array:
    """Return the place in `known` of each wanted id, or -1. Both hold distinct keys."""
    places = known_keys.get_indexer(keys_of(wanted))
    if (places >= 0).all() or len(known) == 0:
        return places
    if wanted.dtype.kind in "iuf" and known.dtype.kind in "iuf":
        return places
    _match_loosely(places, wanted, known, _fold_case, "letter case", where)
    if (places < 0).any() and _holds_numbers(wanted) != _holds_numbers(known):
        _match_loosely(places, wanted, known, _as_numbers, "how the number is written", where)
        _check_one_to_one(places, wanted, known, where)
    if has_version_numbers(wanted) and has_version_numbers(known):
        return places
    if any(map(resembles_date, wanted[places < 0])) and any(map(resembles_date, known)):
        _match_dates(places, wanted, known, where)
    return places


def _match_loosely(
    places: Array,
    wanted: pd.Index,
    known: pd.Index,
    loosen: Callable[[pd.Index], Sequence[Any]],
    cause: str,
    where: str,
) -> None:
    candidates = defaultdict(list)
    for place, loose in enumerate(loosen(known)):
        if loose is not None:
            candidates[loose].append(place)
    for line, loose in enumerate(loosen(wanted)):
        if places[line] < 0 and loose in candidates:
            if len(candidates[loose]) > 1:
                raise ValueError(
                    f"{where}: id {show(wanted[line])} could be any of "
                    f"{show_some(known[candidates[loose]])}, which differ only by {cause}."
                )
            places[line] = candidates[loose][0]


def _fold_case(ids: pd.Index) -> list[str]:
    return [re.sub(r"^(\d+)\.0$", r"\1", key.casefold()) for key in keys_of(ids)]


def _holds_numbers(ids: pd.Index) -> bool:
    return not any(isinstance(value, str) for value in ids)


def _as_numbers(ids: pd.Index) -> list[Decimal | None]:
    return [Decimal(key) if _PLAIN_NUMBER.fullmatch(key) else None for key in keys_of(ids)]


def _check_one_to_one(places: Array, wanted: pd.Index, known: pd.Index, where: str) -> None:
    shared = pd.Index(places).duplicated() & (places >= 0)
    if shared.any():
        place = places[shared][0]
        raise ValueError(
            f"{where}: ids {show_some(wanted[places == place])} all match {show(known[place])}, "
            "because one table has text where the other has numbers. Give both the same type."
        )


def _match_dates(places: Array, wanted: pd.Index, known: pd.Index, where: str) -> None:
    def as_dates(ids: pd.Index) -> list[pd.Timestamp | None]:
        return parse_dates(list(ids), where)

    zoned = [{d.tzinfo is not None for d in as_dates(ids) if d} for ids in (wanted, known)]
    if all(zoned) and zoned[0] != zoned[1]:
        raise ValueError(
            f"{where}: ids such as {show(wanted[0])} cannot be matched to ids such as "
            f"{show(known[0])}, because only one of the two has a time zone."
        )
    _match_loosely(places, wanted, known, as_dates, "how the date is written", where)


def named_totals(ids: pd.Index) -> list[int]:
    """Give the places of ids such as "Total"."""
    if ids.dtype.kind in "biufMm":
        return []
    return [k for k, id_ in enumerate(ids.tolist()) if _TOTAL.fullmatch(str(id_))]


def distinct_labels(labels: pd.Index, where: str, fix: str = "") -> pd.Index:
    """Read the labels of a matrix's rows or columns, which must all be there and differ."""
    codes, ids = merge_spellings(*factorize(labels, where), where)
    if len(ids) < len(labels):
        bad = labels[(codes < 0) | pd.Index(codes).duplicated()].unique()
        raise ValueError(f"{where} has missing or repeated labels: {show_some(bad)}.{fix}")
    return ids.rename(labels.name)
