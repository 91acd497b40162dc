"""Counts whose masses follow one from another, so that small ones are summed exactly."""

from abc import abstractmethod
from typing import ClassVar, NamedTuple

import numpy as np

from imc_prob._compiled.jit import kernel
from imc_prob._support.types import Array, Describe, Pair, Params
from imc_prob.likelihoods._base import Likelihood, Support, of_cells
from imc_prob.likelihoods._refusals import refuse_values

MOST_SUMMED = 256  # past this count, simulation and SciPy's functions are quicker
LEAST_LOG_MASS = -690.0
# Whole numbers are exact in floating point, and NumPy draws Poisson counts, up to about here.
LARGEST_COUNT = 1e15
_LEAST_MASS = 1e-300  # smaller ones count as 0, since subnormal numbers are slow


class Recurrence(NamedTuple):
    """``p(k + 1) = p(k) (a + b k) / (k + 1)``, with arrays (cells, draws).

    A draw whose p(0) underflows is lost. ``sound`` marks the cells where such draws have no mass to
    speak of up to `MOST_SUMMED`. A Poisson or negative binomial one has under 1e-40.
    """

    log_first: Array  # ln p(0)
    a: Array
    b: Array
    sound: Array  # (cells,)


class Summed(Likelihood):
    """A likelihood on 0, 1, 2, ... with a `Recurrence`."""

    support: ClassVar[Support] = Support.COUNTS
    uneven_weights: ClassVar[bool] = True

    @abstractmethod
    def _recurrence(self, x: Array, params: Params) -> Recurrence:
        """Give it for x (cells, draws)."""

    def places(self, y: Array, x: Array, params: Params) -> Pair:
        if x.ndim != 2 or y.shape != (len(x), 1):
            return super().places(y, x, params)
        log_first, a, b, sound = self._recurrence(x, params)
        rest = ~sound | (y[:, 0] > MOST_SUMMED)
        mass, low = np.exp(log_first), np.zeros(x.shape)
        _sum_below(np.where(rest, 0, y[:, 0]).astype(np.intp), mass, a, b, low)
        high = low + mass
        if rest.any():
            low[rest], high[rest] = super().places(y[rest], x[rest], of_cells(params, rest))
        return np.minimum(low, 1), np.minimum(high, 1)

    def _quantiles(self, x: Array, params: Params, probs: Array, seeds: Array) -> Array:
        log_first, a, b, sound = self._recurrence(x, params)
        order, quantiles = np.argsort(probs), np.full((probs.size, len(x)), np.nan)
        _sum_to_quantiles(np.exp(log_first), a, b, probs[order] * x.shape[1], order, quantiles)
        quantiles[:, ~sound] = np.nan
        rest = np.flatnonzero(np.isnan(quantiles).any(axis=0))
        simulated = super()._quantiles(x[rest], of_cells(params, rest), probs, seeds[rest])
        simulated = np.maximum(simulated, (MOST_SUMMED + 1) * sound[rest])
        quantiles[:, rest] = np.where(np.isnan(quantiles[:, rest]), simulated, quantiles[:, rest])
        return quantiles


class Counts(Summed):
    """One with no upper limit, whose mean is ``exp(x)`` unless a subclass says otherwise."""

    remedies: ClassVar = {
        "narrower": 'With few distinct values use likelihood="ordinal", or else "gaussian".'
    }

    def encode(self, values: Array, describe: Describe) -> Array:
        bad = (values < 0) | (values != np.floor(values)) | (values > LARGEST_COUNT)
        rule = f"The {self.name} likelihood needs whole counts from 0 to {LARGEST_COUNT:g}"
        refuse_values(bad, values, describe, rule)
        return values

    def guess(self, y: Array, columns: Params) -> Pair:
        return np.log(y + 0.5), y + 0.5

    def mean(self, x: Array, params: Params) -> Array:
        return exp_rate(x)


def exp_rate(x: Array) -> Array:
    """Give ``exp(x)``, held far enough from overflow that its square is finite."""
    return np.exp(np.minimum(x, 300.0))


@kernel
def _sum_below(counts: Array, mass: Array, a: Array, b: Array, below: Array) -> None:
    """Advance each cell's masses from 0 to its count, adding those passed to ``below``."""
    for cell in range(counts.size):
        for k in range(counts[cell]):
            inverse = 1 / (k + 1)
            for draw in range(mass.shape[1]):
                below[cell, draw] += mass[cell, draw]
                value = mass[cell, draw] * (a[cell, draw] + b[cell, draw] * k) * inverse
                mass[cell, draw] = value if value > _LEAST_MASS else 0.0


@kernel
def _sum_to_quantiles(
    mass: Array, a: Array, b: Array, totals: Array, order: Array, out: Array
) -> None:
    """Write the counts at which all draws' masses add up to increasing totals, if they do."""
    for cell in range(mass.shape[0]):
        found, total = 0, 0.0
        for k in range(MOST_SUMMED + 1):
            inverse, step = 1 / (k + 1), 0.0
            for draw in range(mass.shape[1]):
                step += mass[cell, draw]
                value = mass[cell, draw] * (a[cell, draw] + b[cell, draw] * k) * inverse
                mass[cell, draw] = value if value > _LEAST_MASS else 0.0
            total += step
            while found < totals.size and total >= totals[found]:
                out[order[found], cell] = k
                found += 1
            if found == totals.size or step == 0:
                break
