"""Bring a file of format 1 to format 2.

Format 1 stored neither encodings nor prior sizes: it derived them from the data on loading. These
are its rules. They must never change, and so share no default with the rest of the package.
"""

import math
from collections import defaultdict
from typing import Any

import numpy as np
from scipy import sparse, special

from imc_prob._data import Entities, Records
from imc_prob._data.encoding import made_unique
from imc_prob._model.features import masked, shifted
from imc_prob._model.sides import raw_features
from imc_prob._storage.netcdf import Groups
from imc_prob._storage.records import records_from_arrays, stored_lines
from imc_prob._support.types import Array
from imc_prob._tables.feature_tables import Feature, Lines

Json = dict[str, Any]

_SCALE_NAMES = {"spike_slab": "slab_sd", "laplace": "scale", "normal": "sd"}


def migrate(metadata: Json, groups: Groups) -> tuple[Json, Groups]:
    """Add what format 2 stores. The draws and the chains' states mean what they did."""
    data, model, arrays = dict(metadata["data"]), metadata["model"], groups["data"]
    offset = data.pop("offset_name")
    data["column_names"] = {} if offset is None else {"offset": offset}
    for side in ("row", "col"):
        observed = np.flatnonzero(arrays[f"{side}_observed"])
        lines = stored_lines(side, data[side], arrays).take(observed)
        data[side] = data[side] | {"encoding": _encoding(lines)}
    records = records_from_arrays(data, arrays)
    centre, spread = _latent_scale(model["likelihood"], records, model["effects"] != "none")
    sides, sizes = _sides(model, records, spread)
    resolved = {"centre": centre, "spread": spread, "noise": _noise_priors(spread), **sides}
    metadata = metadata | {"data": data, "resolved": resolved}
    for side, prior in zip(("row", "col"), model["priors"], strict=True):
        if prior["name"] != "spike_slab":  # it was stored under every prior
            groups["draws"].pop(f"{side}_inclusion", None)
    if metadata["kind"] == "run":
        metadata["seed"] = metadata["plan"]["seed"]
        for chain in metadata["chains"]:  # which tune the moves that came later, where they stand
            chain["tuned"] = 0
    return metadata, groups | {"resolved": sizes}


def _encoding(lines: Lines) -> Json:
    if sparse.issparse(lines.values):
        gaps = np.unique(lines.values.indices[np.isnan(lines.values.data)]).tolist()
        names = [each.name for each in lines.features]
        names += [f"{names[place]} (missing)" for place in gaps]
        return {
            "names": made_unique(names),
            "is_numeric": [False] * len(names),
            "used": [True] * len(lines.features),
            "rules": [],
            "wide_gaps": gaps,
        }
    names, numeric, rules, used = [], [], [], [False] * len(lines.features)
    for source, feature in enumerate(lines.features):
        column = lines.values[:, source]
        present = column[~np.isnan(column)]
        levels = _levels(feature, present.astype(np.intp)) if feature.has_labels else []
        if len(present) == 0 or (feature.has_labels and not levels):
            continue
        rule: Json = {"source": source, "start": len(names), "levels": levels}
        rule["has_indicator"] = has_gaps = len(present) < len(column)
        rule["fill"] = 0.0 if levels else float(np.median(present))
        rule["all_zero"] = not (levels or present.any())
        names += [f"{feature.name}={level}" for level in levels] or [feature.name]
        names += [f"{feature.name} (missing)"] * has_gaps
        numeric += ([False] * len(levels) or [True]) + [True] * has_gaps
        rules.append(rule)
        used[source] = True
    names = made_unique(names)
    return {"names": names, "is_numeric": numeric, "used": used, "rules": rules, "wide_gaps": []}


def _levels(feature: Feature, codes: Array) -> list[str]:
    counts, spellings = np.bincount(codes), defaultdict(list)
    for code in sorted(np.flatnonzero(counts), key=lambda code: -counts[code]):
        label = feature.labels[code]
        spellings[label.casefold() if feature.kind == "text" else label].append(label)
    levels = sorted((group[0] for group in spellings.values()), key=lambda x: (x.casefold(), x))
    return [] if feature.kind == "text" and len(levels) >= max(5, 0.9 * len(codes)) else levels


def _latent_scale(likelihood: Json, records: Records, has_intercept: bool) -> tuple[float, float]:
    """Give the centre and the spread of x."""
    at, name = records.at, likelihood["name"]
    order = np.lexsort((at.offset, records.values, at.cols, at.rows))  # sums round as they did
    y, offset, spread = records.values[order], at.offset[order], 1.0
    x_min = likelihood.get("x_min")
    if name == "bernoulli":
        share, is_logit = (np.sum(y == 1) + 0.5) / (y.size + 1), likelihood["link"] == "logit"
        centre = (special.logit if is_logit else special.ndtri)(share) - offset.mean()
        spread = math.pi / math.sqrt(3) if is_logit else 1.0
    elif name == "ordinal":
        levels, cutpoints = likelihood["levels"], likelihood["cutpoints"] or [0.0]
        lowest = (np.sum(y == levels[0]) + 0.5) / (y.size + 0.5 * len(levels))
        centre = cutpoints[0] - special.ndtri(lowest) - offset.mean()
    elif name in ("poisson", "negative_binomial") and x_min is None:
        centre = np.mean(np.log(y + 0.5) - offset)
    else:
        centre = np.mean(y - offset) * has_intercept
        spread = float(np.sqrt(np.mean((y - offset - centre) ** 2)))
        if x_min is not None:
            spread = max(spread, x_min)
        elif spread <= 1e-12 * abs(centre):
            spread = abs(centre) or 1.0
    return float(centre) if has_intercept else 0.0, float(spread)


def _noise_priors(spread: float) -> Json:
    """Give the prior of every parameter that a likelihood could learn."""
    priors: Json = {
        "sigma": ["InverseGamma", {"alpha": 1.0, "beta": 0.2 * spread}],
        "scale": ["InverseGamma", {"alpha": 1.0, "beta": 0.2 * spread}],
        "nu": ["Pareto", {"alpha": 1.0, "m": 2.0}],
        "dispersion": ["LogNormal", {"mu": 1.0, "sigma": 2.0}],
        "first_cut": ["Normal", {"mu": 0.0, "sigma": 2.5}],
        "cut_gaps": ["LogNormal", {"mu": -0.5, "sigma": 1.0}],
    }
    for name in ("row_log_scale", "col_log_scale"):
        priors[f"{name}_sd"] = ["HalfStudentT", {"nu": 4.0, "sigma": 0.5}]
        priors[name] = ["Normal", {"mu": 0, "sigma": f"{name}_sd"}]
    return priors


def _features(entities: Entities, has_constant: bool) -> tuple[Json, dict[str, Array]]:
    n, is_identity = len(entities.ids), entities.features is None and not has_constant
    names = [str(each) for each in entities.ids] if is_identity else entities.feature_names
    raw = raw_features(entities, is_identity)
    numeric = np.zeros(n, dtype=bool) if is_identity else entities.is_numeric
    centre = np.where(numeric & has_constant, np.asarray(raw.mean(axis=0)).ravel(), 0.0)
    values = shifted(raw, centre)
    count = np.where(numeric, n, np.maximum((values != 0).sum(axis=0), 1))
    size = np.sqrt((values * values).sum(axis=0) / count)
    flat = size <= 1e-13 * np.abs(centre)
    values = masked(values, varies := ~(flat & numeric))
    arrays = {"centre": centre, "size": np.where(flat, 1.0, size), "varies": varies}
    arrays["mean_squares"] = (values * values).sum(axis=0) / n
    return {"names": names, "is_identity": is_identity}, arrays


def _reach(features: dict[str, Array], unit: Array, prior: str) -> float:
    square = float(features["mean_squares"] @ unit**2)
    if prior == "spike_slab":
        square *= min(1.0, 4 / (float(features["mean_squares"] @ features["size"] ** -2.0) or 1.0))
    return math.sqrt(square * (2 if prior == "laplace" else 1)) or 1.0


def _sides(model: Json, records: Records, spread: float) -> tuple[Json, dict[str, Array]]:
    has_constant, meta, arrays, fixed, reach = model["effects"] != "none", [], [], [], []
    for entities, prior in zip(records.sides, model["priors"], strict=True):
        own, numbers = _features(entities, has_constant)
        fixed.append(prior[_SCALE_NAMES[prior["name"]]] if own["names"] else None)
        numbers["unit"] = np.ones(len(own["names"])) if fixed[-1] else 1 / numbers["size"]
        own["constants"] = {"alpha": 0.5, "beta": 1.5} if prior["name"] == "spike_slab" else {}
        reach.append(_reach(numbers, numbers["unit"], prior["name"]))
        meta.append(own)
        arrays.append(numbers)
    row_size, col_size = (scale and scale * r for scale, r in zip(fixed, reach, strict=True))
    col_size = col_size or (spread / 2 / row_size if row_size else 1.0)
    magnitudes = (row_size or spread / 2 / col_size, col_size)
    learns = (fixed[0] is None, fixed[1] is None and fixed[0] is not None)

    def columns(components: float, bias: float) -> Array:
        return np.array([components] * model["rank"] + [bias] * has_constant)

    stored: dict[str, Array] = {}
    for k, side in enumerate(("row", "col")):
        numbers, magnitude, has_features = arrays[k], magnitudes[k], bool(meta[k]["names"])
        has_own = model["effects"] == "full" or not has_features
        linear = spread / _reach(numbers, 1 / numbers["size"], "normal")
        numbers["scale"] = columns(float(fixed[k] or magnitude / reach[k]), linear)
        numbers["learns_scale"] = columns(learns[k], True) & has_features
        numbers["constant_sd"] = columns(0.25 * magnitude, 5.0 * spread * (k == 0))
        numbers["residual_scale"] = columns(magnitude / 2 * has_own, spread / 2)
        numbers["group_scale"] = np.empty((0, numbers["scale"].size))
        meta[k]["magnitude"] = magnitude
        stored |= {f"{side}_{name}": values for name, values in numbers.items()}
    return {"row": meta[0], "col": meta[1]}, stored
