"""Split conformal intervals: the predictive quantiles at which held-out values miss as they should.

A tail's limit is a quantile, whose level is an order statistic of the held-out PIT values. A model
that is far too sure would need a level that its draws cannot resolve. The level then stays at the
last one that they do, and x is shifted outwards, which keeps the limit among the possible values.
"""

import math

import numpy as np

from imc_prob._data import Cells
from imc_prob._results.act.held_out import KINDS, kinds_of
from imc_prob._results.predict.prediction import cell_seeds, encoded_values, randomised_pit
from imc_prob._results.predict.predictor import Predictor
from imc_prob._support.types import Array, Params
from imc_prob.likelihoods._quantiles import POINTS

_LEAST_LEVEL = 10 / POINTS
_FIRST_SHIFT, _DOUBLINGS, _HALVINGS = 2.0**-6, 20, 10  # the first is in spreads of x


def calibrated_limits(predictor: Predictor, cells: Cells, held: Cells, prob: float) -> Array:
    """Give ``lower`` and ``upper`` (2, cells), each kind of cell from held-out ones of its kind."""
    tail, asked, given = (1 - prob) / 2 + 1e-12, kinds_of(cells), kinds_of(held)
    parts = {kind: held.take(np.flatnonzero(given == kind)) for kind in np.unique(asked).tolist()}
    for kind, part in parts.items():
        _check_enough(part, kind, math.ceil(1 / tail) - 1, prob)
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


def _check_enough(part: Cells, kind: int, needed: int, prob: float) -> None:
    """Count new ids and not their observations, which depend on each other."""
    rows, cols = part.rows.index, part.cols.index
    units = [[part.at.numbers(len(part.cols.ids))], [rows], [cols], [rows, cols]][kind]
    if (count := min(np.unique(each).size for each in units)) < needed:
        raise ValueError(
            f"calibration has too few held-out observations for prob={prob}: those of {count:,} "
            f"{KINDS[kind]}, and the cells of that kind need at least {needed:,}. Hold out more, "
            f'as with train_test_split(by="{("cell", "row", "col", "both")[kind]}"), lower prob, '
            "or predict those cells without calibration."
        )


def _quantiles(predictor: Predictor, cells: Cells, level: float, shift: float) -> Array:
    likelihood, out = predictor.problem.likelihood, np.empty(len(cells))
    seeds = cell_seeds(cells, predictor.seed)

    def work(index: Array, x: Array, params: Params) -> None:
        found = likelihood.mixture(x + shift, params, np.array([level]), seeds[index])
        out[index] = likelihood.decode(found.quantiles)[0]

    predictor.apply(work, cells, room=POINTS)
    return out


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
