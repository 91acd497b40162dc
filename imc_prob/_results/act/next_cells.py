"""The table of `Posterior.next_cells`: candidates, a shortlist of them, then a greedy batch."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from imc_prob._data import Cells, Lookup
from imc_prob._results.act.covariance import Covariance
from imc_prob._results.predict import matrix
from imc_prob._results.predict.noise import detection_limits, information
from imc_prob._results.predict.prediction import with_ids
from imc_prob._results.predict.predictor import Predictor
from imc_prob._results.predict.ranking import find, seen_cells
from imc_prob._support.checks import check_choice, check_count
from imc_prob._support.types import Array, Params, Table

_LARGEST_BATCH = 2000
_MOST_BY_DEFAULT = 500_000_000  # candidates, unless the user lists them
_AT_ONCE = 1_000_000  # of those
_SHORTLIST = 12_000
_FEWEST_DRAWS, _SCREENING_DRAWS, _MOST_DRAWS = 20, 64, 800

# A look's noise is at least this share of its cell's variance, or rounding would decide the picks.
_LEAST_NOISE = 1e-6

_NARROWEST_TOP = 10  # the draws resolve the chance of fewer places too coarsely
_LEADERS = 0.98  # of the best gain; this sets only the speed


def next_cells(
    predictor: Predictor, k: int, goal: str, candidates: Table | None, features: tuple[Any, Any]
) -> pd.DataFrame:
    check_count("k", k)
    check_choice("goal", goal, ["learn", "maximum"])
    if predictor.size < _FEWEST_DRAWS:
        raise ValueError(f"next_cells needs at least {_FEWEST_DRAWS} draws, not {predictor.size}.")
    records, rng = predictor.problem.records, np.random.default_rng(predictor.seed)
    rows, cols = predictor.problem.sides
    whole = find(rows, None, features[0]), find(cols, None, features[1])
    if candidates is None:
        cells = _unmeasured(predictor.thinned(_SCREENING_DRAWS), whole, goal, rng)
        kind = "unmeasured cells"
        empty = "Every cell has been measured. To measure some again, list them in candidates=."
    else:
        needs = ["trials", "precision"] if goal == "learn" else []
        cells = records.cells(candidates, *features, needs=needs)
        # A line is a repeat if its ids and all that the model reads are those of an earlier one.
        read = [each for values in cells.columns.values() for each in np.atleast_2d(values.T)]
        lines = pd.DataFrame(dict(enumerate([cells.rows.index, cells.cols.index, *read])))
        cells = cells.take(np.flatnonzero(~lines.duplicated()))
        kind, empty = "distinct candidates", "candidates is empty."
    if k > (count := len(cells)):
        raise ValueError(f"k is {k:,}, but there are only {count:,} {kind}." if count else empty)
    if k > _LARGEST_BATCH:
        raise ValueError(
            f"k is {k:,}, but a batch holds at most {_LARGEST_BATCH:,} cells. Measure those, "
            "update the fit, and ask again."
        )
    if len(cells) > _SHORTLIST:
        cells = cells.take(_shortlist(predictor.thinned(_SCREENING_DRAWS), cells, goal, rng))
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


def _unmeasured(
    predictor: Predictor, whole: tuple[Lookup, Lookup], goal: str, rng: np.random.Generator
) -> Cells:
    """Give the unmeasured cells; of a large matrix, the shortlist of each stretch of it."""
    records, width = predictor.problem.records, len(whole[1].ids)
    if (size := len(whole[0].ids) * width) > _MOST_BY_DEFAULT:
        raise ValueError(
            f"The matrix has {size:,} cells, and next_cells looks through at most "
            f"{_MOST_BY_DEFAULT:,}. List those that could be measured in candidates=."
        )
    i, j = seen_cells(records, *whole).nonzero()
    seen, kept = np.sort(i.astype(np.int64) * width + j), []
    for first in range(0, size, _AT_ONCE):
        own = seen[slice(*np.searchsorted(seen, [first, first + _AT_ONCE]))]
        flat = np.delete(np.arange(first, min(first + _AT_ONCE, size)), own - first)
        if size > _AT_ONCE and flat.size > _SHORTLIST:
            cells = matrix.typical_cells(records, whole, *np.divmod(flat, width))
            flat = flat[_shortlist(predictor, cells, goal, rng)]
        kept.append(flat)
    return matrix.typical_cells(records, whole, *np.divmod(np.concatenate(kept), width))


def _promise(predictor: Predictor, cells: Cells, goal: str) -> Array:
    """Score each cell cheaply and on its own."""
    likelihood, limits = predictor.problem.likelihood, detection_limits(predictor.problem.records)

    def work(index: Array, x: Array, params: Params) -> Array:
        variance = x.var(axis=1)
        if goal == "maximum":
            return x.mean(axis=1) + 2 * np.sqrt(variance)
        signal = variance * information(likelihood, x, params, limits)
        return variance * signal / (1 + signal)

    return predictor.apply(work, cells)


def _shortlist(predictor: Predictor, cells: Cells, goal: str, rng: np.random.Generator) -> Array:
    """Take the best cells, the best for both their row and column, and random ones: a third each.

    The best alone could all lie in one row, and leave a batch nowhere else to go.
    """
    order, third = np.argsort(-_promise(predictor, cells, goal), kind="stable"), _SHORTLIST // 3
    ranks = [
        pd.Series(order).groupby(each.index[order]).cumcount().to_numpy()
        for each in (cells.rows, cells.cols)
    ]
    rest = order[third:][np.argsort(np.maximum(*ranks)[third:], kind="stable")]
    others = rng.choice(rest[third:], third, replace=False)
    return np.sort(np.concatenate([order[:third], rest[:third], others]))


def most_informative(
    predictor: Predictor, cells: Cells, whole: tuple[Lookup, Lookup], k: int
) -> tuple[Array, Array]:
    """Pick k cells greedily, and give the fall in the matrix's mean variance that each brings.

    The posterior is taken as Gaussian, and a look at cell c as x_c plus noise of variance
    ``1 / information``. It lowers cell t's variance by ``Cov(t, c)^2 / (Var(c) + noise)`` whatever
    it shows, so each pick can be conditioned on the earlier ones before any is measured.
    """
    likelihood, limits = predictor.problem.likelihood, detection_limits(predictor.problem.records)
    seen = predictor.apply(lambda _, x, params: information(likelihood, x, params, limits), cells)
    covariance = Covariance(predictor, cells, whole)
    reach, variance = covariance.reach(), covariance.variance.copy()
    noise = np.maximum(1 / np.maximum(seen, 1e-300), _LEAST_NOISE * variance)
    # Pick a takes away f_a f_a' from the covariance. These hold f_a at the cells, its mean product
    # with each cell's first covariances, and its mean products with the other picks' f.
    steps, pulls = np.empty((2, k, len(cells)))
    overlap = np.empty((k, k))
    picks, scores = np.empty(k, dtype=np.intp), np.empty(k)
    for a in range(k):
        gains = np.maximum(reach, 0) / (np.maximum(variance, 0) + noise)
        gains[picks[:a]] = -np.inf
        picks[a] = best = np.argmax(gains)
        scores[a], sd = gains[best], np.sqrt(max(variance[best], 0) + noise[best])
        first, product = covariance.with_cell(int(best))
        earlier = steps[:a, best]
        overlap[a, :a] = overlap[:a, a] = (pulls[:a, best] - overlap[:a, :a] @ earlier) / sd
        overlap[a, a] = scores[a]
        steps[a] = (first - earlier @ steps[:a]) / sd
        pulls[a] = (product - earlier @ pulls[:a]) / sd
        reach += steps[a] * (steps[a] * scores[a] - 2 * (pulls[a] - overlap[a, :a] @ steps[:a]))
        variance -= steps[a] ** 2
    return picks, scores


def likely_largest(predictor: Predictor, cells: Cells, k: int) -> tuple[Array, Array]:
    """Pick k cells greedily for the most ``E ln(1 + hits)``, and give what each adds to it.

    In each draw a cell of rank r (from 0) counts as ``1 / (1 + (r / k)^2)`` of a hit. Under the
    logarithm a draw matters less once the batch does well in it, so the next pick is one that is
    large where the earlier ones are not.
    """
    hits = predictor.apply(lambda index, x, params: x.T, cells, predictor.size)
    worth = 1 / (1 + (np.arange(len(cells)) / max(k, _NARROWEST_TOP)) ** 2)
    for draw in hits:
        draw[np.argsort(-draw, kind="stable")] = worth
    hits = np.ascontiguousarray(hits.T)
    held, gains = np.ones(predictor.size), hits.mean(axis=1)
    picks, scores = np.empty(k, dtype=np.intp), np.empty(k)
    for step in range(k):
        # Gains only fall, so an old one is a bound, and only the leaders need working out again.
        fresh = np.zeros(len(cells), dtype=bool)
        while not fresh[best := int(np.argmax(gains))]:
            stale = np.flatnonzero(~fresh & (gains >= gains[best] * _LEADERS))
            gains[stale], fresh[stale] = np.log1p(hits[stale] / held).mean(axis=1), True
        picks[step], scores[step], gains[best] = best, gains[best], -np.inf
        held += hits[best]
    return picks, scores
