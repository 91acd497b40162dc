"""The cost of the truth on a grid of estimator (4): ``KL_S + lambda_P |P|0 + lambda_Q |Q|0``."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from imc_prob._model import grid
from imc_prob._support.types import Array
from imc_prob._theory.reference import Pair, Reference
from imc_prob.likelihoods._protocols import bounded

_MOST_BITS = 52
_PATIENCE = 4  # finer grids tried in vain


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
