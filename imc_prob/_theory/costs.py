"""What it costs to reach the truth, which is the right-hand side of each sharper bound.

Under a prior it is M, ``E_rho KL_S + KL(rho || prior)``. Every rho gives an upper bound. Ours has
independent normal entries around the truth, tuned under a quadratic stand-in for KL_S and then
costed under the real one. No observed value enters.

On a grid of estimator (4) it is ``KL_S + lambda_P |P|0 + lambda_Q |Q|0``.
"""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from imc_prob._model import grid
from imc_prob._model.problem import Problem
from imc_prob._support.types import Array
from imc_prob._theory.reference import Pair, Reference
from imc_prob.likelihoods._protocols import bounded

_BALANCES = 2.0 ** np.linspace(-2, 2, 17)  # multiples of P, and fractions of Q, that are tried
_WORTHS = (1e-9, 1, 2, 3, 4, 6, 8, 12, 16, math.inf)  # entries worth less are set to zero
_SWEEPS = 3  # of the two sides' variances
_MOST_VALUES = 1_000_000  # draws times cells, in the Monte Carlo mean
_DRAWS = (16, 400)
_STANDARD_ERRORS = 3  # added to that mean, so that it errs upwards

_MOST_BITS = 52
_PATIENCE = 4  # finer grids tried in vain


class Rho(NamedTuple):
    """Independent normal entries of P and Q'. Those in a point spike have no variance."""

    mean: Pair
    variance: Pair
    used: Pair


def posterior_cost(problem: Problem, reference: Reference, rng: np.random.Generator) -> float:
    """Give an upper bound on M, in nats. A learned scale is held at the size of its prior."""
    search = _Search(problem, reference)
    rho = search.best()
    likelihood = reference.observed.likelihood
    if likelihood.mean_link.name != "log" or not likelihood.support.discrete:
        return float(search.from_prior(rho).sum()) + _mean_kl(reference, rho, rng)
    # The exponential of a product of normals may have no mean, so narrower rhos are tried too.
    least = math.inf
    for _ in range(60):
        cost = float(search.from_prior(rho).sum()) + _mean_poisson_kl(reference, rho)
        if least < cost:
            break
        least, rho = cost, rho._replace(variance=(rho.variance[0] / 2, rho.variance[1] / 2))
    return least


class _Search:
    """Tunes each component of rho by itself: first its balance, then its support."""

    def __init__(self, problem: Problem, reference: Reference) -> None:
        self.sides, self.reference = problem.sides, reference
        self.sd = [side.scale[: side.rank] * side.unit[:, None] for side in self.sides]
        self.true = reference.factors(reference.coef)

    def from_prior(self, rho: Rho) -> Array:
        """Give each component's KL(rho || prior)."""
        first, second = (
            side.prior.divergence_of(side.entries, mean / sd, variance / sd**2, used)
            for side, sd, mean, variance, used in zip(self.sides, self.sd, *rho, strict=True)
        )
        return first + second

    def best(self) -> Rho:
        """Give the cheapest rho that was tried."""
        p, q = (
            np.linalg.norm(coef / sd, axis=0)
            for coef, sd in zip(self.reference.coef, self.sd, strict=True)
        )
        even = np.sqrt(np.divide(q, p, out=np.ones(p.size), where=p * q > 0))
        balance = even * _BALANCES[self._cheapest(self._rho(even * c, 1e-9) for c in _BALANCES)]
        worth = np.array(_WORTHS)[self._cheapest(self._rho(balance, each) for each in _WORTHS)]
        # A prior that pools across components may find whole features cheaper than single entries.
        tried = (self._rho(balance, w, whole) for w in (worth, *_WORTHS) for whole in (False, True))
        return min(tried, key=lambda rho: self._cost(rho).sum())

    def _rho(self, balance: Array, least_worth: Array | float, whole: bool = False) -> Rho:
        reference = self.reference
        used = [worth >= least_worth for worth in reference.worth]
        true = [reference.coef[0] * balance * used[0], reference.coef[1] / balance * used[1]]
        used, prior = [each | (whole & each.any(axis=1, keepdims=True)) for each in used], []
        for side, sd, own in zip(self.sides, self.sd, used, strict=True):
            law = side.prior.conditional(side.entries)
            prior.append((sd * np.where(own | (not law.has_spike), 1, law.spike_ratio)) ** 2)
        squares = [each**2 for each in reference.factors((true[0], true[1]))]
        variance, mean = list(prior), list(true)
        for k in (0, 1) * _SWEEPS:
            spread = reference.variances((variance[0], variance[1]))[1 - k]
            information = reference.information(k, squares[1 - k] + spread)
            variance[k] = prior[k] / (1 + prior[k] * information)
            mean[k] = true[k] * variance[k] * information
        return Rho((mean[0], mean[1]), (variance[0], variance[1]), (used[0], used[1]))

    def _cheapest(self, trials: Iterable[Rho]) -> Array:
        return np.argmin([self._cost(each) for each in trials], axis=0)

    def _cost(self, rho: Rho) -> Array:
        weights, (true_u, true_v) = self.reference.observed.information_matrix, self.true
        (u, v), (su, sv) = self.reference.factors(rho.mean), self.reference.variances(rho.variance)
        # The weighted mean square of u v - true_u true_v, less the truth's own.
        square = (u**2 + su) * (weights @ (v**2 + sv))
        square -= 2 * u * true_u * (weights @ (v * true_v))
        return square.sum(axis=0) / 2 + self.from_prior(rho)


def _mean_kl(reference: Reference, rho: Rho, rng: np.random.Generator) -> float:
    """Give E_rho KL_S: its quadratic part exactly, and the rest by Monte Carlo."""
    observed = reference.observed
    (u, v), (su, sv) = reference.factors(rho.mean), reference.variances(rho.variance)
    spread = observed.entries(np.hstack([u**2, su]), np.hstack([sv, v**2 + sv]))
    quadratic = observed.information @ ((observed.entries(u, v) - observed.x) ** 2 + spread) / 2
    rest = np.empty(np.clip(_MOST_VALUES // observed.x.size, *_DRAWS))
    for draw in range(rest.size):
        p, q = (rng.normal(m, np.sqrt(s)) for m, s in zip(rho.mean, rho.variance, strict=True))
        x = observed.entries(*reference.factors((p, q)))
        rest[draw] = bounded(observed.likelihood).kl_divergence(observed.x, x).sum()
        rest[draw] -= observed.information @ (x - observed.x) ** 2 / 2
    return float(quadratic + rest.mean() + _STANDARD_ERRORS * rest.std() / np.sqrt(rest.size))


def _mean_poisson_kl(reference: Reference, rho: Rho) -> float:
    """Give E_rho KL_S under the log link, in closed form: no sample would show its tail."""
    observed, at = reference.observed, reference.observed.records.at
    (u, v), (su, sv) = reference.factors(rho.mean), reference.variances(rho.variance)
    log_rate = np.zeros(len(at))  # ln E exp(x)
    for k in range(u.shape[1]):
        a, b, sa, sb = u[at.rows, k], v[at.cols, k], su[at.rows, k], sv[at.cols, k]
        if ((room := 1 - sa * sb) <= 0).any():
            return math.inf
        log_rate += (2 * a * b + a**2 * sb + b**2 * sa) / (2 * room) - np.log(room) / 2
    with np.errstate(over="ignore"):
        excess = np.expm1(log_rate - observed.x) - (observed.entries(u, v) - observed.x)
    return float(np.exp(observed.x) @ excess)


class Candidate(NamedTuple):
    """A point of a grid. Each gives an upper bound on the least cost."""

    cost: float  # in nats, with the code's constant
    penalty: float
    coef: Pair
    bits: int


def candidates(
    reference: Reference, bits: int, prices: tuple[float, float], q_max: float | None
) -> Iterator[Candidate]:
    """Round the truth, without the entries that are worth less than their price, or than none."""
    observed, (p, q) = reference.observed, reference.coef
    top = np.abs(p).max(axis=0)
    p, q = p / np.where(top > 0, top, 1), q * top
    q_max = q_max or float(np.abs(q).max()) or 1.0
    for share in (1e-9, 1, math.inf):
        worth_p, worth_q = (w >= share * c for w, c in zip(reference.worth, prices, strict=True))
        coef = _rounded(p * worth_p, 1.0, bits), _rounded(q * worth_q, q_max, bits)
        x = observed.entries(*reference.factors(coef))
        penalty = float(np.dot(prices, [np.count_nonzero(each) for each in coef]))
        kl = float(bounded(observed.likelihood).kl_divergence(observed.x, x).sum())
        yield Candidate(kl + penalty + grid.LEAST_PRICE * grid.KRAFT_BITS, penalty, coef, bits)


def on_best_grid(reference: Reference) -> Candidate:
    """Give the cheapest candidate of any grid, each at the least prices that its bound allows."""
    (r1, rank), r2 = reference.coef[0].shape, len(reference.coef[1])
    found: list[Candidate] = []
    for bits in range(1, _MOST_BITS + 1):
        prices = grid.least_prices(bits, n_features=(r1, r2), rank=rank)
        found += candidates(reference, bits, prices, None)
        best = min(found, key=lambda each: each.cost)
        if bits >= best.bits + _PATIENCE:
            break
    return best


def _rounded(values: Array, limit: float, bits: int) -> Array:
    gaps = 2.0**bits - 1
    levels = (2 * np.round((np.clip(values / limit, -1, 1) + 1) / 2 * gaps) / gaps - 1) * limit
    return np.where(np.abs(levels - values) < np.abs(values), levels, 0.0)
