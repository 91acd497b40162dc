"""Residuals, and statistics of them that each measure one way in which a model can miss the data.

Data and a posterior draw are together a draw from the model. So at each draw the values' places in
their own distributions are independent and uniform, however closely the fit follows the data. If
the model is right, the residuals are then independent standard normals, whatever the likelihood.

Each statistic is an array (draws, 1 + REPLICATES): that of the data, then those of replicates. A
replicate is as likely as the data under the fit, and keeps the faults that the statistic is not
about. So patterns are held against the residuals with random signs, which keep their sizes, and
uneven noise against the residuals shuffled, which keep their tails.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy import sparse, special

from imc_prob._compiled.jit import kernel
from imc_prob._data import Cells
from imc_prob._data.entities import Entities
from imc_prob._model.draws import Draws
from imc_prob._model.problem import Problem
from imc_prob._model.sides import Side
from imc_prob._results.predict.predictor import Predictor
from imc_prob._support.types import Array, Matrix
from imc_prob._tables.ids import keys_of
from imc_prob._tables.parsing import parse_dates
from imc_prob.likelihoods._base import Support

_BATCH = 500_000  # observations times draws held at once, if one draw is no more
_LEAST_TAIL = 1e-15  # what a cdf near 1 can still resolve
_NEIGHBOURS = 3
_PILE_RATIO = 2.0  # of the values at a limit to those at its most common neighbour

REPLICATES = 3  # for each draw
COUNTED = ("lower_limit", "upper_limit", "zeros")  # these move in steps of up to 1
TWO_SIDED = ("dispersion", "skew", "tails")
_POWER_STEPS = 12
_FEWEST_PAIRS = 30  # of cells in a row, to judge whether noise persists
_CLIP = 3.0  # so that a few wild values make no pattern
_RARE_ZERO = 0.1  # zeros count the more the less likely they are, down to about this chance

TOLERANCES = pd.Series({"coverage": 0.015, "error": 0.05})
_TAILS = np.array([0.025, 0.05, 0.1, 0.25])
_LEVELS = np.r_[_TAILS, 1 - _TAILS[::-1]]
_ERRORS = 2.0  # standard errors of an id's share that are put down to chance


@dataclass(frozen=True)
class Limit:
    """The least or the greatest observed value, and the interval of values that round to it."""

    value: float
    count: int
    below: float
    above: float
    most: float  # how many observations its neighbours allow there

    @classmethod
    def pair(cls, y: Array, discrete: bool) -> "list[Limit]":
        values, counts = np.unique(y, return_counts=True)

        def first(values: Array, counts: Array) -> "Limit":
            value, count = float(values[0]), int(counts[0])
            if discrete:
                return cls(value, count, value - 1, value, np.inf)
            half = abs(values[:2][-1] - value) / 2
            most = _PILE_RATIO * counts[1 : 1 + _NEIGHBOURS].max(initial=0)
            return cls(value, count, value - half, value + half, float(most))

        return [first(values, counts), first(values[::-1], counts[::-1])]


@dataclass(frozen=True, eq=False)
class Residuals:
    """The observations, as some draws see them."""

    draws: Draws
    z: Array  # (m, draws) the normal quantile of each value's place, at random within an atom
    middle: Array  # (m, draws) the same in the middle of an atom, so that only the draw moves it
    means: Array  # (m, draws) of the user's values
    exact: Array  # (m,) whether a value is known exactly, and not only to lie beyond a bound
    chances: tuple[Array, Array]  # (m, draws) of a value at the lower and at the upper limit


def residuals(
    whole: Predictor, cells: Cells, y: Array, limits: list[Limit], count: int, rng: Generator
) -> Iterator[Residuals]:
    """Yield the residuals of the fit's own cells at ``count`` evenly spaced draws, in batches."""
    likelihood = whole.problem.likelihood
    discrete = likelihood.support.discrete
    chosen = ((np.arange(count) + 0.5) * whole.size / count).astype(int)
    exact = cells.columns.get("censored", np.zeros(y.size)) == 0
    for batch in np.array_split(chosen, min(count, -(-count * y.size // _BATCH))):
        predictor = whole.take(batch)
        z, middle, lower, upper = np.zeros((4, y.size, batch.size), np.float32)
        means = np.zeros(z.shape)
        for index, x, params in predictor.blocks(cells):
            low, high = likelihood.places(y[index, None], x, params)
            place = high if low is high else low + rng.random(x.shape) * (high - low)
            for out, share in ((z, place), (middle, (low + high) / 2)):
                out[index] = special.ndtri(np.clip(share, _LEAST_TAIL, 1 - _LEAST_TAIL))
            means[index] = likelihood.mean(x, params)
            for chance, limit in zip((lower, upper), limits, strict=True):
                if likelihood.support is Support.MIXED or (limit.count == 1 and not discrete):
                    continue
                below, above = (
                    likelihood.cdf(np.full((index.size, 1), edge), x, params)
                    for edge in (limit.below, limit.above)
                )
                chance[index] = np.clip(above - below, 0, 1)
        yield Residuals(predictor.draws, z, middle, means, exact, (lower, upper))


class Misfits:
    """The statistics that apply to a model and its encoded values y, in the data's order."""

    def __init__(self, problem: Problem, y: Array, limits: list[Limit]) -> None:
        self._problem, self._y, self._limits = problem, y, limits
        at = problem.records.at
        self._index = at.rows.astype(np.intp), at.cols.astype(np.intp)
        self._counts = [np.bincount(index) for index in self._index]
        # Without the mean count, the residuals of barely observed ids would be all that shows.
        self._own = [sparse.diags_array((each + each.mean()) ** -0.5) for each in self._counts]
        self._features = list(map(_feature_basis, problem.sides, self._counts))
        self._pairs = list(map(_successive, problem.records.sides, self._index, self._index[::-1]))

    def measure(self, found: Residuals, rng: Generator) -> Iterator[tuple[str, Array]]:
        """Yield each statistic by name, causes before what they also bring about."""
        support = self._problem.likelihood.support
        # Cut points fit each level's share, and a hurdle that of its zeros.
        if support not in (Support.BITS, Support.LEVELS, Support.MIXED):
            yield from self._piles(found, rng)
        yield from self._patterns(found, rng)
        if support is not Support.BITS:  # whose mean fixes their whole distribution
            yield from self._shapes(found.z, rng)

    def _piles(self, found: Residuals, rng: Generator) -> Iterator[tuple[str, Array]]:
        names = ("lower_limit", "upper_limit")
        discrete = self._problem.likelihood.support.discrete
        for name, limit, chance in zip(names, self._limits, found.chances, strict=True):
            there, size = (self._y == limit.value) & found.exact, (chance.shape[1], REPLICATES)
            if name == "lower_limit" and limit.value == 0 and discrete:
                weight = _RARE_ZERO / (_RARE_ZERO + chance)
                again = rng.random((REPLICATES, *chance.shape), np.float32) < chance
                hits = [there[:, None], *again]
                yield "zeros", np.stack([(weight * hit).sum(0, float) for hit in hits], axis=1)
                continue
            # A scale that has collapsed onto a pile expects it, so the neighbours have a say too.
            expected = np.minimum(chance.sum(0, float), limit.most)
            counts = 1 + rng.poisson(expected[:, None], size)  # one value is there by definition
            yield name, np.column_stack([np.full(size[0], there.sum()), counts]).astype(float)

    def _patterns(self, found: Residuals, rng: Generator) -> Iterator[tuple[str, Array]]:
        effects, sides = self._problem.spec.effects, self._problem.sides
        z = np.clip(found.z, -_CLIP, _CLIP)
        signs = 2 * rng.integers(2, size=(*z.shape, 1 + REPLICATES), dtype=np.int8) - 1
        signs[..., 0] = 1
        if effects == "none":
            for k, side in enumerate(sides):
                yield f"{side.name}_effects", self._between(k, z[..., None] * signs)
        signed = (z - z.mean(0, float).astype(z.dtype))[..., None] * signs
        if effects != "full":
            states = [found.draws.state(draw) for draw in range(z.shape[1])]
            factors = [
                np.stack([side.theta(state)[:, : side.rank] for state in states], axis=1)
                for side in sides
            ]
            for k, side in enumerate(sides):
                yield f"{side.name}_factors", self._along_factors(k, signed, factors)
        if any(basis is not None for basis in self._features):
            pairs = zip(self._features, self._own, strict=True)
            bases = [own if basis is None else basis for basis, own in pairs]
            yield "feature_structure", self._singular_value(signed, bases, rng)
        yield "structure", self._singular_value(signed, self._own, rng)
        for side, (before, after) in zip(sides, self._pairs, strict=True):
            if before.size >= _FEWEST_PAIRS:
                products = np.mean(signed[before] * signed[after], axis=0, dtype=float)
                yield f"{side.name}_persistence", products / np.maximum(z.var(0), 1e-30)[:, None]

    def _shapes(self, z: Array, rng: Generator) -> Iterator[tuple[str, Array]]:
        fresh = np.concatenate([z[None], rng.standard_normal((REPLICATES, *z.shape), np.float32)])
        squares = fresh * fresh
        variance = squares.mean(1, float)
        likelihood = self._problem.likelihood
        if likelihood.support.discrete or likelihood.along or self._problem.outcome.fixed:
            yield "dispersion", np.sqrt(variance).T  # a learned scale matches it by itself
        size = np.minimum(squares[0], _CLIP**2)
        size -= size.mean(0, float).astype(size.dtype)
        shuffled = np.stack([size, *(rng.permuted(size, axis=0) for _ in range(REPLICATES))], -1)
        for k, side in enumerate(self._problem.sides):
            yield f"{side.name}_noise", self._between(k, shuffled)
        variance = np.maximum(variance, np.finfo(np.float32).tiny)
        yield "tails", ((squares * np.abs(fresh)).mean(1, float) / variance**1.5).T
        if not likelihood.support.discrete:
            yield "skew", ((squares * fresh).mean(1, float) / variance**1.5).T

    def _times(self, k: int, values: Array, vectors: Array) -> Array:
        """Multiply matrices with these values (m, ...) at the cells by vectors, giving side k's."""
        out = np.zeros((self._counts[k].size, vectors.shape[1]), np.float32)
        vectors = np.ascontiguousarray(vectors, np.float32)
        flat = values.reshape(len(values), -1)
        _add_product(flat, self._index[k], self._index[1 - k], vectors, out)
        return out

    def _between(self, k: int, values: Array) -> Array:
        """Measure how far the means of side k's ids are from 0."""
        sums = self._times(k, values, np.ones((self._counts[1 - k].size, values[0].size)))
        return _root_mean_square(self._own[k] @ sums).reshape(values.shape[1:])

    def _along_factors(self, k: int, values: Array, factors: list[Array]) -> Array:
        """Measure the pull on side k's factors (ids, draws, rank), most for large components."""
        other = factors[1 - k] * np.sqrt(np.mean(factors[k] ** 2, axis=0))
        other /= np.maximum(np.sqrt(np.mean(other**2, axis=(0, 2), keepdims=True)), 1e-300)
        pulls = [
            _root_mean_square(self._own[k] @ self._times(k, values, vectors))
            for vectors in (np.repeat(part.T, 1 + REPLICATES, axis=1) for part in other.T)
        ]
        return _root_mean_square(np.array(pulls)).reshape(values.shape[1:])

    def _singular_value(self, values: Array, bases: list[Matrix], rng: Generator) -> Array:
        """Approach the largest singular value of ``bases[0].T @ matrix @ bases[1]``."""
        vectors = rng.standard_normal((bases[1].shape[1], values[0].size))
        transposed = [basis.T for basis in bases]
        for k in (0, 1) * _POWER_STEPS:
            vectors /= np.maximum(np.linalg.norm(vectors, axis=0), 1e-300)
            vectors = transposed[k] @ self._times(k, values, bases[1 - k] @ vectors)
        return np.linalg.norm(vectors, axis=0).reshape(values.shape[1:])


class Sizes:
    """How much each misfit matters: what it does to a tail's coverage, and to the predicted mean.

    These are approximations from the fitted cells, whose residuals the fit has partly absorbed. So
    the tolerances lie below what should be caught: 2 points of coverage, or 10% of the error.
    """

    def __init__(self, problem: Problem) -> None:
        self._problem, records, self._draws = problem, problem.records, 0
        # Ids with laws of their own are judged apart, since the rest would hide a wrong one.
        ids = {"row": records.at.rows, "col": records.at.cols, None: np.zeros(len(records), int)}
        self._group = ids[problem.likelihood.along]
        self._sums = np.zeros((3 + _LEVELS.size, len(records)))

    def add(self, found: Residuals) -> None:
        below = (found.z < edge for edge in special.ndtri(_LEVELS))
        terms = found.means, found.middle, found.middle**2, *below
        self._sums += [each.sum(axis=1) for each in terms]
        self._draws += found.z.shape[1]

    def _by_group(self, values: Array) -> Array:
        return np.bincount(self._group, values) / np.bincount(self._group)

    def of_shapes(self) -> pd.DataFrame:
        """Give each group's worst tail, the part of that which is lopsided, and its mean's bias."""
        records, counts = self._problem.records, np.bincount(self._group)
        chance = _ERRORS * (counts.size > 1) / np.sqrt(counts)
        gaps = np.array([self._by_group(each) for each in self._sums[3:]]).T / self._draws - _LEVELS
        worst = (np.abs(gaps) - np.outer(chance, np.sqrt(_LEVELS * (1 - _LEVELS)))).max(axis=1)
        lopsided = np.minimum(worst, np.abs(gaps + gaps[:, ::-1]).max(axis=1))
        errors = records.values - self._sums[0] / self._draws
        with np.errstate(invalid="ignore"):  # a limit is no value, and a mean may be infinite
            bias = np.abs(self._by_group(errors)) / np.sqrt(self._by_group(errors**2)) - chance
        bias *= np.nan if np.any(records.at.columns.get("censored", 0)) else 1
        return pd.DataFrame({"worst": worst, "lopsided": lopsided, "bias": bias}).clip(lower=0)

    def of_checks(self, table: pd.DataFrame, shapes: pd.Series) -> pd.DataFrame:
        """Give the columns ``coverage`` and ``error`` of `Check.table`, given the worst shapes."""
        count = len(self._problem.records)
        _, middle, square = self._sums[:3] / self._draws
        doubt = max(float(np.mean(square - middle**2)), 1 / count)  # of x, in units of the noise
        lines = []
        for name, observed, expected in table[["observed", "expected"]].itertuples():
            excess, size = max(observed - expected, 0), (shapes["worst"], shapes["bias"])
            if name.endswith("_limit") and not self._problem.likelihood.support.discrete:
                size = excess / count, np.nan
            elif name.endswith(("_limit", "zeros")):
                size = max(excess / count, size[0]), size[1]
            elif name == "dispersion" and not self._problem.outcome.noise:
                # With no noise to learn, the factors chase the excess.
                size = size[0], max(size[1], np.sqrt(1 + 2 * excess / doubt) - 1)
            elif name == "skew":
                size = shapes["lopsided"], shapes["bias"]
            elif name.endswith("_persistence"):  # of a long total, if the noise is AR(1)
                size = _added_misses(np.arctanh(min(excess, 0.99))), np.nan
            elif name not in ("dispersion", "tails"):
                # By chance, a pattern takes 1 / count of the variance for each free number.
                ratio = (1 + excess / expected) ** 2 if expected else 1.0
                share = (ratio - 1) * self._free_numbers(name) / count
                if name.endswith("_noise"):  # z^2 has variance 2, and goes as the scale squared
                    size = _added_misses(np.sqrt(2 * share) / 2), np.nan
                else:
                    size = np.nan, np.sqrt(1 + share / doubt) - 1
            lines.append(size)
        return pd.DataFrame(lines, table.index, TOLERANCES.index)

    def _free_numbers(self, name: str) -> float:
        sides = self._problem.sides
        if name.endswith("structure"):  # the square of a random matrix's largest singular value
            widths = [(name != "structure" and each.n_features) or each.size for each in sides]
            return float(np.sqrt(np.minimum(widths, [each.size for each in sides])).sum() ** 2)
        side = sides[name.startswith("col")]
        return side.size * (side.rank if name.endswith("_factors") else 1)


def _added_misses(log_scale: float) -> float:
    """Give what a 5% tail gains if normal noise is wider than thought by this logarithm."""
    return float(special.ndtr(special.ndtri(0.05) * np.exp(-log_scale)) - 0.05)


def _root_mean_square(values: Array) -> Array:
    return np.sqrt(np.mean(values**2, axis=0))


def _successive(side: Entities, own: Array, other: Array) -> tuple[Array, Array]:
    """Pair the cells that follow each other along a side, if its ids are dates or numbers."""
    keys = keys_of(side.ids)  # in order, if they are numbers or begin with the year
    steps, is_ordered = own, keys.str.fullmatch(r"-?[\d.]+|\d{4}[-Q].*").all()
    with suppress(ValueError):  # day and month cannot be told apart
        if not is_ordered and all(dates := parse_dates(list(side.ids), "")):
            steps = np.argsort(np.argsort([d.timestamp() for d in dates if d]))[own]
            is_ordered = True
    order = np.lexsort((steps, other))
    follows = (np.diff(steps[order]) == 1) & (np.diff(other[order]) == 0) & is_ordered
    return order[:-1][follows], order[1:][follows]


def _feature_basis(side: Side, counts: Array) -> Matrix | None:
    """Give a side's features, each of length 1 over the observations, or None without any."""
    if not side.n_features or side.features.is_identity:
        return None
    matrix = side.matrix[:, : side.n_features]
    length = np.sqrt((matrix * matrix).T @ counts)
    return matrix @ sparse.diags_array(1 / np.where(length > 0, length, 1))


@kernel
def _add_product(values: Array, into: Array, source: Array, vectors: Array, out: Array) -> None:
    for cell in range(into.size):
        i, j = into[cell], source[cell]
        for k in range(values.shape[1]):
            out[i, k] += values[cell, k] * vectors[j, k]
