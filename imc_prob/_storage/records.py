"""Records as JSON and numeric arrays. docs/file-format.md has the layout.

A side stores the raw lines of all its listed ids, in canonical order; ``row_index`` and
``col_index`` are places among the observed ones. A sparse matrix is stored as its CSR parts.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from imc_prob._data.cells import CellFeatures, CellPositions
from imc_prob._data.encoding import Encoding
from imc_prob._data.entities import Entities
from imc_prob._data.records import Records
from imc_prob._support.types import Array, Matrix, Params
from imc_prob._tables.feature_tables import Feature, Lines
from imc_prob._tables.ids import ids_from_json, ids_to_json
from imc_prob._tables.marks import Marks
from imc_prob.features._base import Basis, Recipe
from imc_prob.features._groups import RECIPES, LearnedGroups
from imc_prob.features._kernel import KernelRecipe, NeighboursRecipe

_CSR_PARTS = ("data", "indices", "indptr")
_KERNEL_ARRAYS = ("anchors", "similarities", "diagonal")


def records_to_arrays(records: Records) -> tuple[dict[str, Any], dict[str, Array]]:
    """Give the JSON and the arrays, which are not copies and may have a dimension of length 0."""
    meta: dict[str, Any] = {
        "value_name": records.value_name,
        "column_names": dict(records.column_names),
        "n_missing": records.n_missing,
    }
    if any(records.marks):
        meta["marks"] = records.marks._asdict()
    if records.labels:
        meta["labels"] = list(records.labels.items())
    at = records.at
    arrays = {"row_index": at.rows, "col_index": at.cols, "values": records.values}
    arrays |= {role: at.columns[role] for role in records.column_names}
    if (cells := records.cell_features) is not None:
        lines = _only_used(cells.lines, cells.encoding.used)
        meta["cell_features"] = {
            "features": _features_to_json(lines),
            "encoding": cells.encoding.to_json(),
            "has_gaps": cells.has_gaps.tolist(),
        }
        arrays["cell_lines"] = lines.values
    for entities in records.sides:
        meta[entities.side], own = _side_to_arrays(entities)
        arrays |= own
    return meta, arrays


def records_from_arrays(meta: Mapping[str, Any], arrays: Mapping[str, Array]) -> Records:
    marks = Marks(**{key: tuple(map(tuple, pairs)) for key, pairs in meta.get("marks", {}).items()})
    rows, cols = (_side_from_arrays(side, meta[side], arrays, marks) for side in ("row", "col"))
    i, j = (np.array(arrays[f"{side}_index"], dtype=np.int32) for side in ("row", "col"))
    names = meta["column_names"]
    columns, cells = {role: np.array(arrays[role]) for role in names}, None
    if (stored := meta.get("cell_features")) is not None:
        raw, encoding = np.array(arrays["cell_lines"]), Encoding.from_json(stored["encoding"])
        lines = Lines(pd.RangeIndex(len(raw)), _features_from_json(stored), raw, marks=marks)
        cells = CellFeatures(lines, encoding, np.array(stored["has_gaps"], dtype=bool))
        columns |= cells.columns
    at = CellPositions(i, j, columns)
    values = np.array(arrays["values"], dtype=np.float64)
    labels = {key: tuple(map(tuple, own)) for key, own in meta.get("labels", [])}
    value_name, n_missing = meta["value_name"], meta["n_missing"]
    return Records(rows, cols, at, values, value_name, names, n_missing, cells, marks, labels)


def _only_used(lines: Lines, used: Array) -> Lines:
    """Blank the columns that nothing reads, and drop the labels that no line has."""
    if sparse.issparse(lines.values):
        return lines
    values, features = np.where(used, lines.values, np.nan), list(lines.features)
    for k, feature in enumerate(features):
        if feature.labels:
            present = ~np.isnan(values[:, k])
            kept, values[present, k] = np.unique(values[present, k], return_inverse=True)
            features[k] = replace(feature, labels=tuple(feature.labels[int(code)] for code in kept))
    return replace(lines, features=tuple(features), values=values)


def _side_to_arrays(entities: Entities) -> tuple[dict[str, Any], dict[str, Array]]:
    groups, grouped = entities.groups, entities.groups.columns
    in_groups = np.array([each.name in grouped for each in entities.lines.features], dtype=bool)
    lines = _only_used(entities.lines, entities.encoding.used | in_groups)
    meta: dict[str, Any] = {
        "name": entities.name,
        "positional": entities.positional,
        "from_array": lines.from_array,
        "ids": ids_to_json(lines.ids),
        "features": _features_to_json(lines),
        "encoding": entities.encoding.to_json(),
    }
    arrays = {"observed": entities.observed.astype(np.uint8), **_parts("lines", lines.values)}
    for k, (recipe, basis) in enumerate(zip(groups.recipes, groups.learned, strict=True)):
        entry: dict[str, Any] = {"name": recipe.name, "key": recipe.key}
        own, stored = {}, None
        if isinstance(recipe, KernelRecipe):
            entry["ids"] = ids_to_json(recipe.ids)
            own = {f"recipe_{name}": getattr(recipe, name) for name in _KERNEL_ARRAYS}
        else:
            entry["columns"] = list(recipe.columns)
        if basis is not None:
            own |= _parts("values", basis.values) | _prefixed("rule_", basis.rule)
            stored = {"note": basis.note, "shape": list(basis.values.shape)}
        entry = {"kind": recipe.kind, "recipe": entry, "basis": stored}
        meta.setdefault("groups", []).append(entry)
        arrays |= _prefixed(f"group{k}_", own)
    return meta, _prefixed(f"{entities.side}_", arrays)


def _groups_from_arrays(entries: list[Params], arrays: Mapping[str, Array]) -> LearnedGroups:
    recipes, learned = list[Recipe](), list[Basis | None]()
    for k, entry in enumerate(entries):
        own, meta, basis = _under(f"group{k}_", arrays), entry["recipe"], None
        name, key = meta["name"], meta["key"]
        if entry["kind"] == "kernel":
            kept = (own[f"recipe_{each}"] for each in _KERNEL_ARRAYS)
            recipes.append(kernel := KernelRecipe(name, key, ids_from_json(meta["ids"]), *kept))
        elif entry["kind"] == "neighbours":  # of the kernel just before
            recipes.append(NeighboursRecipe.of(kernel))
        else:
            recipes.append(RECIPES[entry["kind"]](name, key, columns=tuple(meta["columns"])))
        if (stored := entry["basis"]) is not None:
            values = _matrix("values", own, tuple(stored["shape"]))
            basis = Basis(name, key, values, _under("rule_", own), stored["note"])
        learned.append(basis)
    return LearnedGroups(tuple(recipes), tuple(learned))


def _prefixed(prefix: str, arrays: Mapping[str, Array]) -> dict[str, Array]:
    return {prefix + name: array for name, array in arrays.items()}


def _under(prefix: str, arrays: Mapping[str, Array]) -> dict[str, Array]:
    return {name.removeprefix(prefix): a for name, a in arrays.items() if name.startswith(prefix)}


def _parts(name: str, matrix: Matrix) -> dict[str, Array]:
    if sparse.issparse(matrix):
        return {f"{name}_{part}": getattr(matrix, part) for part in _CSR_PARTS}
    return {name: matrix}


def _matrix(name: str, arrays: Mapping[str, Array], shape: tuple[int, ...]) -> Matrix:
    """Undo `_parts`."""
    if name in arrays:
        return np.array(arrays[name], dtype=np.float64).reshape(shape)
    return sparse.csr_array(tuple(np.array(arrays[f"{name}_{p}"]) for p in _CSR_PARTS), shape=shape)


def stored_lines(side: str, meta: Mapping[str, Any], arrays: Mapping[str, Array]) -> Lines:
    """Give the raw lines of a side's listed ids."""
    ids = ids_from_json(meta["ids"]).rename(meta["name"])
    features = _features_from_json(meta)
    values = _matrix(f"{side}_lines", arrays, (len(ids), len(features)))
    return Lines(ids, features, values, meta["from_array"])


def _side_from_arrays(side: str, meta: Params, arrays: Params, marks: Marks) -> Entities:
    lines = replace(stored_lines(side, meta, arrays), marks=marks)
    observed = np.array(arrays[f"{side}_observed"], dtype=bool)
    encoding = Encoding.from_json(meta["encoding"])
    groups = _groups_from_arrays(meta.get("groups", []), _under(f"{side}_", arrays))
    return Entities(side, lines, observed, meta["positional"], encoding, groups)


def _features_to_json(lines: Lines) -> list[list[Any]]:
    return [[f.name, f.kind, list(f.labels), *([f.sep] if f.sep else [])] for f in lines.features]


def _features_from_json(meta: Mapping[str, Any]) -> tuple[Feature, ...]:
    stored = meta["features"]
    return tuple(Feature(name, kind, tuple(labels), *sep) for name, kind, labels, *sep in stored)
