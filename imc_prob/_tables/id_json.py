"""Ids as JSON, and back with their type.

The stored form is a dict with a ``type`` and a list of ``values``:

========  ==============================  =================================================
type      values                          other keys
========  ==============================  =================================================
plain     numbers, bools or text          ``dtype``: its pandas name
datetime  ticks since 1970, UTC if zoned  ``unit``; ``zone``: a name, an offset or null
duration  ticks                           ``unit``
period    ordinals                        ``dtype``, such as ``period[M]``
category  codes                           ``categories``: stored in this way; ``ordered``
object    ``[tag, value]`` pairs          none; the tags are the keys of ``_READERS``
========  ==============================  =================================================
"""

import datetime
import uuid
from collections.abc import Callable
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

_READERS: dict[str, Callable[[Any], Any]] = {
    "plain": lambda value: value,
    "datetime": pd.Timestamp,
    "date": datetime.date.fromisoformat,
    "time": datetime.time.fromisoformat,
    "decimal": Decimal,
    "uuid": uuid.UUID,
}


def ids_to_json(ids: pd.Index) -> dict[str, Any]:
    """Return the stored form of distinct ids, none of them missing."""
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
    """Undo `ids_to_json`."""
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
