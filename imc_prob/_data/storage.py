"""Records as JSON and numeric arrays.

The JSON has ``value_name``, ``column_names``, ``n_missing``, and a ``row`` and a ``col`` entry.
The arrays are ``row_index`` and ``col_index`` (int32 places among the observed ids), ``values``,
one for each role in ``column_names``, and each side's own. Data with cell features also have
``cell_features`` in the JSON (``features`` and ``encoding`` as for a side, and ``has_gaps``), and
their raw lines in the array ``cell_lines``.

The JSON of a side has ``name``, ``positional``, ``from_array`` (its features had no column
names), ``ids`` (every listed id in canonical order, as `id_storage` describes), ``features``,
a list of ``[name, kind, labels]`` for the raw columns (see `Feature`), and their ``encoding``.

Its arrays, prefixed with ``row_`` or ``col_``, are the raw lines of the listed ids: ``lines``
(float64, ids by raw columns, NaN for gaps), or for wide sparse features the CSR parts
``lines_data``, ``lines_indices`` and ``lines_indptr``; and ``observed`` (uint8, one for each
listed id).
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse

from imc_prob._data.at import At
from imc_prob._data.cell_features import CellFeatures
from imc_prob._data.encoding import Encoding
from imc_prob._data.entities import Entities
from imc_prob._data.features import Feature, Lines
from imc_prob._data.id_storage import ids_from_json, ids_to_json
from imc_prob._data.records import Records
from imc_prob._support.types import Array

_CSR_PARTS = ("data", "indices", "indptr")


def records_to_arrays(records: Records) -> tuple[dict[str, Any], dict[str, Array]]:
    """Give the JSON and the arrays, which are not copies and may have a dimension of length 0."""
    meta: dict[str, Any] = {
        "value_name": records.value_name,
        "column_names": dict(records.column_names),
        "n_missing": records.n_missing,
    }
    at = records.at
    arrays = {"row_index": at.rows, "col_index": at.cols, "values": records.values}
    arrays |= {role: at.columns[role] for role in records.column_names}
    if (cells := records.cell_features) is not None:
        meta["cell_features"] = {
            "features": [[f.name, f.kind, list(f.labels)] for f in cells.features],
            "encoding": cells.encoding.to_json(),
            "has_gaps": cells.has_gaps.tolist(),
        }
        arrays["cell_lines"] = cells.raw
    for entities in records.sides:
        meta[entities.side], own = _side_to_arrays(entities)
        arrays |= own
    return meta, arrays


def records_from_arrays(meta: Mapping[str, Any], arrays: Mapping[str, Array]) -> Records:
    """Undo `records_to_arrays`."""
    rows, cols = (_side_from_arrays(side, meta[side], arrays) for side in ("row", "col"))
    i, j = (np.array(arrays[f"{side}_index"], dtype=np.int32) for side in ("row", "col"))
    names = meta["column_names"]
    columns, cells = {role: np.array(arrays[role]) for role in names}, None
    if (stored := meta.get("cell_features")) is not None:
        features = tuple(Feature(n, kind, tuple(labels)) for n, kind, labels in stored["features"])
        raw, encoding = np.array(arrays["cell_lines"]), Encoding.from_json(stored["encoding"])
        cells = CellFeatures(features, raw, encoding, np.array(stored["has_gaps"], dtype=bool))
        columns |= cells.columns
    at = At(i, j, columns)
    values = np.array(arrays["values"], dtype=np.float64)
    return Records(rows, cols, at, values, meta["value_name"], names, meta["n_missing"], cells)


def _side_to_arrays(entities: Entities) -> tuple[dict[str, Any], dict[str, Array]]:
    lines = entities.lines
    meta = {
        "name": entities.name,
        "positional": entities.positional,
        "from_array": lines.from_array,
        "ids": ids_to_json(lines.ids),
        "features": [[f.name, f.kind, list(f.labels)] for f in lines.features],
        "encoding": entities.encoding.to_json(),
    }
    arrays = {"observed": entities.observed.astype(np.uint8)}
    if sparse.issparse(lines.values):
        arrays |= {f"lines_{part}": getattr(lines.values, part) for part in _CSR_PARTS}
    else:
        arrays["lines"] = lines.values
    return meta, {f"{entities.side}_{name}": array for name, array in arrays.items()}


def stored_lines(side: str, meta: Mapping[str, Any], arrays: Mapping[str, Array]) -> Lines:
    """Give the raw lines of a side's listed ids."""
    ids = ids_from_json(meta["ids"]).rename(meta["name"])
    features = tuple(Feature(name, kind, tuple(labels)) for name, kind, labels in meta["features"])
    shape = (len(ids), len(features))
    if f"{side}_lines" in arrays:
        values = np.array(arrays[f"{side}_lines"], dtype=np.float64).reshape(shape)
    else:
        parts = tuple(np.array(arrays[f"{side}_lines_{part}"]) for part in _CSR_PARTS)
        values = sparse.csr_array(parts, shape=shape)
    return Lines(ids, features, values, meta["from_array"])


def _side_from_arrays(side: str, meta: Mapping[str, Any], arrays: Mapping[str, Array]) -> Entities:
    return Entities(
        meta["name"],
        side,
        stored_lines(side, meta, arrays),
        np.array(arrays[f"{side}_observed"], dtype=bool),
        positional=meta["positional"],
        encoding=Encoding.from_json(meta["encoding"]),
    )
