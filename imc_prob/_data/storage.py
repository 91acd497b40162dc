"""One side of a data set as JSON and numeric arrays (file format version 1).

The JSON of a side has ``name``, ``positional``, ``from_array`` (its features had no column
names), ``ids`` (every listed id in canonical order, as `id_storage` describes) and ``features``,
a list of ``[name, kind, labels]`` for the raw columns (see `Feature`).

Its arrays, prefixed with ``row_`` or ``col_``, are the raw lines of the listed ids: ``lines``
(float64, ids by raw columns, NaN for gaps), or for wide sparse features the CSR parts
``lines_data``, ``lines_indices`` and ``lines_indptr``; and ``observed`` (uint8, one for each
listed id). The encoding is not stored: it follows from the observed lines.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse

from imc_prob._data.entities import Entities
from imc_prob._data.features import Feature, Lines
from imc_prob._data.id_storage import ids_from_json, ids_to_json
from imc_prob._types import Array

_CSR_PARTS = ("data", "indices", "indptr")


def side_to_arrays(entities: Entities) -> tuple[dict[str, Any], dict[str, Array]]:
    """Return the JSON and the arrays of a side."""
    lines = entities.lines
    meta = {
        "name": entities.name,
        "positional": entities.positional,
        "from_array": lines.from_array,
        "ids": ids_to_json(lines.ids),
        "features": [[f.name, f.kind, list(f.labels)] for f in lines.features],
    }
    arrays = {"observed": entities.observed.astype(np.uint8)}
    if sparse.issparse(lines.values):
        arrays |= {f"lines_{part}": getattr(lines.values, part) for part in _CSR_PARTS}
    else:
        arrays["lines"] = lines.values
    return meta, {f"{entities.side}_{name}": array for name, array in arrays.items()}


def side_from_arrays(side: str, meta: Mapping[str, Any], arrays: Mapping[str, Array]) -> Entities:
    """Undo `side_to_arrays`."""
    ids = ids_from_json(meta["ids"]).rename(meta["name"])
    features = tuple(Feature(name, kind, tuple(labels)) for name, kind, labels in meta["features"])
    shape = (len(ids), len(features))
    if f"{side}_lines" in arrays:
        values = np.array(arrays[f"{side}_lines"], dtype=np.float64).reshape(shape)
    else:
        parts = tuple(np.array(arrays[f"{side}_lines_{part}"]) for part in _CSR_PARTS)
        values = sparse.csr_array(parts, shape=shape)
    lines = Lines(ids, features, values, meta["from_array"])
    observed = np.array(arrays[f"{side}_observed"], dtype=bool)
    return Entities(meta["name"], side, lines, observed, positional=meta["positional"])
