"""Residuals that are independent standard normals if the model is right, whatever the likelihood.

Data and a posterior draw are together a draw from the model. So at each draw the values' places in
their own distributions are independent and uniform, however closely the fit follows the data.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from scipy import special

from imc_prob._data import Cells
from imc_prob._model.draws import Draws
from imc_prob._results.predict.predictor import Predictor
from imc_prob._support.types import Array

_BATCH = 500_000  # observations times draws held at once, if one draw is no more
_LEAST_TAIL = 1e-15  # what a cdf near 1 can still resolve
_NEIGHBOURS = 3
_PILE_RATIO = 2.0  # of the values at a limit to those at its most common neighbour


@dataclass(frozen=True)
class Limit:
    """The least or the greatest observed value, and the interval of values that round to it."""

    value: float
    count: int
    below: float
    above: float
    most: float  # how many observations its neighbours allow there

    @classmethod
    def pair(cls, y: Array, discrete: bool) -> "tuple[Limit, Limit]":
        """Give the lower and the upper limit of encoded values."""
        values, counts = np.unique(y, return_counts=True)

        def first(values: Array, counts: Array) -> "Limit":
            value, count = float(values[0]), int(counts[0])
            if discrete:
                return cls(value, count, value - 1, value, np.inf)
            half = abs(values[:2][-1] - value) / 2
            most = _PILE_RATIO * counts[1 : 1 + _NEIGHBOURS].max(initial=0)
            return cls(value, count, value - half, value + half, float(most))

        return first(values, counts), first(values[::-1], counts[::-1])


@dataclass(frozen=True, eq=False)
class Residuals:
    """The observations, as some draws see them."""

    draws: Draws
    z: Array  # (m, draws) the normal quantile of each value's place, at random within an atom
    exact: Array  # (m,) whether a value is known exactly, and not only to lie beyond a bound
    chances: tuple[Array, Array]  # (m, draws) of a value at the lower and at the upper limit


def residuals(
    whole: Predictor,
    cells: Cells,
    y: Array,
    limits: tuple[Limit, Limit],
    count: int,
    rng: Generator,
) -> Iterator[Residuals]:
    """Yield the residuals of the fit's own cells at ``count`` evenly spaced draws, in batches."""
    likelihood = whole.problem.likelihood
    chosen = ((np.arange(count) + 0.5) * whole.size / count).astype(int)
    exact = cells.columns.get("censored", np.zeros(y.size)) == 0
    for batch in np.array_split(chosen, min(count, -(-count * y.size // _BATCH))):
        predictor = whole.take(batch)
        z, lower, upper = np.zeros((3, y.size, batch.size), np.float32)
        for index, x, params in predictor.blocks(cells):
            low, high = likelihood.places(y[index, None], x, params)
            place = high if low is high else low + rng.random(x.shape) * (high - low)
            z[index] = special.ndtri(np.clip(place, _LEAST_TAIL, 1 - _LEAST_TAIL))
            for chance, limit in zip((lower, upper), limits, strict=True):
                if (
                    limit.count == 1 and not likelihood.support.discrete
                ):  # no pile, whatever its chance
                    continue
                below, above = (
                    likelihood.cdf(np.full((index.size, 1), edge), x, params)
                    for edge in (limit.below, limit.above)
                )
                chance[index] = np.clip(above - below, 0, 1)
        yield Residuals(predictor.draws, z, exact, (lower, upper))
