"""Observations that a fit has not seen, and the split conformal intervals that they give."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from imc_prob._data import Cells, Records
from imc_prob._data.joining import joined
from imc_prob._results.act.update import check_not_given_again
from imc_prob._results.predict.prediction import cell_seeds, encoded_values, randomised_pit
from imc_prob._results.predict.predictor import Predictor
from imc_prob._support.types import Array, Params, Table
from imc_prob.likelihoods._quantiles import POINTS

KINDS = ("warm cells", "new rows", "new columns", "new rows in new columns")
_SPLITS = ("cell", "row", "col", "both")
_LEAST_LEVEL = 10 / POINTS
_FIRST_SHIFT, _DOUBLINGS, _HALVINGS = 2.0**-6, 20, 10  # the first is in spreads of x


def read_held_out(
    records: Records, table: Table, features: tuple[Any, Any], user: str, *, are_fitted: bool = True
) -> Cells:
    """Give the lines that have a value, unless they are among the fitted ``records``."""
    both = joined(records, table, *features)
    if np.any(both.at.columns.get("censored", 0)):
        raise ValueError(
            f"{user} needs true values, but some are censored, and the exact ones alone would be "
            "a biased sample. Judge this fit by log_predictive or cross_validate."
        )
    if are_fitted:
        if set(np.unique(both.values)) == {-1, 0, 1} and np.unique(records.values).size == 2:
            both = replace(both, values=np.maximum(both.values, 0))  # bits, spelled in two ways
        advice = f"so they cannot test it. Give {user} lines that were held out of the fit."
        check_not_given_again(both, len(records), advice)
    cells = records.cells(table, *features, with_values=True)
    assert cells.values is not None
    has_value = ~np.isnan(cells.values) & (cells.columns.get("trials", 1) > 0)
    return cells.take(np.flatnonzero(has_value))


def kinds_of(cells: Cells) -> Array:
    """Give each cell's place in `KINDS`."""
    rows, cols = (each.position[each.index] < 0 for each in (cells.rows, cells.cols))
    return np.asarray(rows + 2 * cols)


def calibrated_limits(predictor: Predictor, cells: Cells, held: Cells, prob: float) -> Array:
    """Give ``lower`` and ``upper`` (2, cells), each kind of cell from held-out ones of its kind.

    A limit is a predictive quantile, whose level is an order statistic of the held-out PIT values.
    A model that is far too sure would need a level that its draws cannot resolve. The level then
    stays at the last that they do, and x is shifted outwards, so the limit is a possible value.
    """
    tail, asked, given = (1 - prob) / 2 + 1e-12, kinds_of(cells), kinds_of(held)
    parts = {kind: held.take(np.flatnonzero(given == kind)) for kind in np.unique(asked).tolist()}
    for kind, part in parts.items():
        # New ids count, and not their observations, which depend on each other.
        rows, cols, needed = part.rows.index, part.cols.index, math.ceil(1 / tail) - 1
        units = [[part.at.numbers(len(part.cols.ids))], [rows], [cols], [rows, cols]][kind]
        if (count := min(np.unique(each).size for each in units)) < needed:
            raise ValueError(
                f"calibration has too few held-out observations for prob={prob}: those of "
                f"{count:,} {KINDS[kind]}, and the cells of that kind need at least {needed:,}. "
                f'Hold out more, as with train_test_split(by="{_SPLITS[kind]}"), lower prob, or '
                "predict those cells without calibration."
            )
    out = np.empty((2, len(cells)))
    for kind, part in parts.items():
        pit = np.sort(randomised_pit(predictor, part, np.random.default_rng([3, predictor.seed])))
        misses, lines = int((pit.size + 1) * tail) - 1, np.flatnonzero(asked == kind)
        wanted = pit[[misses, -1 - misses]]
        levels = np.clip(wanted, _LEAST_LEVEL, 1 - _LEAST_LEVEL)
        for k, side in enumerate((-1, 1)):
            is_beyond = side * wanted[k] > side * levels[k]
            shift = _least_shift(predictor, part, levels[k], side, misses) if is_beyond else 0.0
            out[k, lines] = _quantiles(predictor, cells.take(lines), levels[k], shift)
    return out


def _quantiles(predictor: Predictor, cells: Cells, level: float, shift: float) -> Array:
    likelihood, seeds = predictor.problem.likelihood, cell_seeds(cells, predictor.seed)

    def work(index: Array, x: Array, params: Params) -> Array:
        found = likelihood.mixture(x + shift, params, np.array([level]), seeds[index])
        return likelihood.decode(found.quantiles)[0]

    return predictor.apply(work, cells, room=POINTS)


def _least_shift(predictor: Predictor, held: Cells, level: float, side: int, misses: int) -> float:
    """Find how far x must move to one side, to leave at most ``misses`` values beyond the limit."""
    values = predictor.problem.likelihood.decode(encoded_values(predictor, held)[0])

    def beyond(lines: Array, shift: float) -> Array:
        limits = _quantiles(predictor, held.take(lines), level, shift)
        return np.asarray(lines[side * values[lines] > side * limits])

    outside = beyond(np.arange(len(held)), 0.0)
    if outside.size <= misses:
        return 0.0
    near, far = 0.0, side * _FIRST_SHIFT * predictor.problem.outcome.spread
    for _ in range(_DOUBLINGS):
        if (left := beyond(outside, far)).size <= misses:
            break
        near, far, outside = far, 2 * far, left
    else:
        raise ValueError(
            f"No interval of this model reaches {outside.size:,} of the held-out values, such as "
            f"that of {held.describe(outside[0])}. Use check() to find a better likelihood."
        )
    for _ in range(_HALVINGS):
        middle = (near + far) / 2
        near, far = (near, middle) if beyond(outside, middle).size <= misses else (middle, far)
    return far
