"""The table of `Posterior.next_cells`: candidates, a shortlist of them, then a greedy batch."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from imc_prob._data import Cells, Lookup, Records
from imc_prob._results.act.learn import most_informative
from imc_prob._results.act.maximum import likely_largest
from imc_prob._results.predict import matrix
from imc_prob._results.predict.noise import detection_limits, information
from imc_prob._results.predict.prediction import with_ids
from imc_prob._results.predict.predictor import Predictor
from imc_prob._support.checks import check_choice, check_count
from imc_prob._support.types import Array, Table
from imc_prob._support.warnings import warn

_LARGEST_BATCH = 2000
_MOST_BY_DEFAULT = 2_000_000  # candidates, unless the user lists them
_SHORTLIST = 12_000
_FEWEST_DRAWS, _SCREENING_DRAWS, _MOST_DRAWS = 20, 64, 800


def next_cells(
    predictor: Predictor, k: int, goal: str, candidates: Table | None, features: tuple[Any, Any]
) -> pd.DataFrame:
    """Give the table of `Posterior.next_cells`."""
    check_count("k", k)
    check_choice("goal", goal, ["learn", "maximum"])
    if predictor.size < _FEWEST_DRAWS:
        raise ValueError(f"next_cells needs at least {_FEWEST_DRAWS} draws, not {predictor.size}.")
    records, rng = predictor.problem.records, np.random.default_rng(predictor.seed)
    whole = matrix.all_ids(predictor.problem, features)
    if candidates is None:
        cells = _unmeasured(records, whole, rng)
    else:
        needs = ["trials", "precision"] if goal == "learn" else []
        cells = _distinct(records.cells(candidates, *features, needs=needs))
    _check_size(k, len(cells), listed=candidates is not None)
    if len(cells) > _SHORTLIST:
        promise = _promise(predictor.thinned(_SCREENING_DRAWS), cells, goal)
        cells = cells.take(_shortlist(cells, promise, rng))
    predictor = predictor.thinned(_MOST_DRAWS)
    if goal == "learn":
        picks, scores = most_informative(predictor, cells, whole, k)
    else:
        picks, scores = likely_largest(predictor, cells, k)
    cells = cells.take(picks)
    if candidates is None:
        pairs = zip(records.sides, (cells.rows, cells.cols), strict=True)
        ids = {side.name: lookup.ids[lookup.index] for side, lookup in pairs}
        cells = replace(cells, frame=pd.DataFrame(ids))
    return with_ids(cells, {"rank": np.arange(1, k + 1), "score": scores})


def _check_size(k: int, count: int, *, listed: bool) -> None:
    if count == 0:
        raise ValueError(
            "candidates is empty."
            if listed
            else "Every cell has been measured. To measure some again, list them in candidates=."
        )
    if k > count:
        kind = "distinct candidates" if listed else "unmeasured cells"
        raise ValueError(f"k is {k:,}, but there are only {count:,} {kind}.")
    if k > _LARGEST_BATCH:
        raise ValueError(
            f"k is {k:,}, but a batch holds at most {_LARGEST_BATCH:,} cells. Measure those, "
            "update the fit, and ask again."
        )


def _unmeasured(records: Records, whole: tuple[Lookup, Lookup], rng: np.random.Generator) -> Cells:
    rows, cols = whole
    size = len(rows.ids) * len(cols.ids)
    most = _MOST_BY_DEFAULT + len(records)
    if size > most:
        warn(
            f"The matrix has {size:,} cells, so next_cells chooses among about "
            f"{_MOST_BY_DEFAULT:,} random ones. List the cells that matter in candidates=."
        )
    flat = _sample(size, most, rng) if size > most else np.arange(size)
    i, j = (
        np.flatnonzero(each.position >= 0)[np.argsort(each.position[each.position >= 0])]
        for each in whole
    )
    flat = flat[~np.isin(flat, i[records.at.rows] * len(cols.ids) + j[records.at.cols])]
    return matrix.typical_cells(records, whole, *np.divmod(flat, len(cols.ids)))


def _sample(size: int, count: int, rng: np.random.Generator) -> Array:
    """Draw one place from each of ``count`` equal stretches, in memory for those alone."""
    edges = (np.arange(count + 1) * (size / count)).astype(np.int64)
    return rng.integers(edges[:-1], edges[1:])


def _distinct(cells: Cells) -> Cells:
    """Drop the lines that repeat an earlier one in their ids and all that the model reads."""
    columns = [cells.rows.index, cells.cols.index]
    columns += [each for values in cells.columns.values() for each in np.atleast_2d(values.T)]
    repeated = pd.DataFrame(dict(enumerate(columns))).duplicated().to_numpy()
    return cells.take(np.flatnonzero(~repeated)) if repeated.any() else cells


def _promise(predictor: Predictor, cells: Cells, goal: str) -> Array:
    """Score each cell cheaply and on its own."""
    problem, out = predictor.problem, np.empty(len(cells))
    limits = detection_limits(problem.records)
    for index, x, params in predictor.blocks(cells):
        variance = x.var(axis=1)
        if goal == "learn":
            signal = variance * information(problem.likelihood, x, params, limits)
            out[index] = variance * signal / (1 + signal)
        else:
            out[index] = x.mean(axis=1) + 2 * np.sqrt(variance)
    return out


def _shortlist(cells: Cells, promise: Array, rng: np.random.Generator) -> Array:
    """Take the best cells, the best for both their row and column, and random ones: a third each.

    The best alone could all lie in one row, and leave a batch nowhere else to go.
    """
    order, third = np.argsort(-promise, kind="stable"), _SHORTLIST // 3
    ranks = [
        pd.Series(order).groupby(each.index[order]).cumcount().to_numpy()
        for each in (cells.rows, cells.cols)
    ]
    rest = order[third:][np.argsort(np.maximum(*ranks)[third:], kind="stable")]
    others = rng.choice(rest[third:], third, replace=False)
    return np.sort(np.concatenate([order[:third], rest[:third], others]))
