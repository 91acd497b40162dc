"""Successes out of a known number of trials."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from numpy.random import Generator
from scipy import special

from imc_prob._data import Records
from imc_prob._support.types import Array, Pair, Params
from imc_prob.likelihoods._base import Outcome, by_cell
from imc_prob.likelihoods._bernoulli import centre_of_shares
from imc_prob.likelihoods._counts import LEAST_LOG_MASS, MOST_SUMMED, Recurrence, Summed, exp_rate
from imc_prob.likelihoods._links import LOGIT, logistic
from imc_prob.likelihoods._scoring import Scorer, logit, logit_slope

_DEPENDENT_TRIALS = (
    "The trials of a line seem not to be independent. Raise rank=, or fit each line's share with "
    'likelihood="student_t" and Data(..., precision=) for the trials.'
)


def _trials(params: Params, x: Any) -> Any:
    """Give the cells' trials, or 1 for a question that names none, such as a ranking."""
    return by_cell(params["trials"], x) if "trials" in params else 1.0


def _log_coefficient(y: Array, trials: Any) -> Array:
    return -special.betaln(y + 1, trials - y + 1) - np.log1p(trials)


@dataclass(frozen=True)
class Binomial(Summed):
    """Successes out of trials: ``y ~ Binomial(trials, p)``, with ``p = 1 / (1 + exp(-x))``.

    The trials come from ``Data(..., trials=)``. Predictions are numbers of successes, so with one
    trial the mean is p.
    """

    name: ClassVar[str] = "binomial"
    mean_link = LOGIT
    roles: ClassVar[tuple[str, ...]] = ("trials",)
    remedies: ClassVar = dict.fromkeys(("pile", "wider", "narrower"), _DEPENDENT_TRIALS)

    def _completed_by(self, records: Records) -> Self:
        if "trials" not in records.at.columns:
            raise ValueError(
                "The binomial likelihood needs each line's number of trials, from "
                'Data(..., trials=). For one trial on every line, use likelihood="bernoulli".'
            )
        return self

    def _centre_and_spread(self, outcome: Outcome) -> tuple[float, float]:
        return centre_of_shares(outcome, LOGIT, outcome.at.columns["trials"].sum())

    def guess(self, y: Array, columns: Params) -> Pair:
        trials = columns["trials"]
        # One more trial, at the overall rate, keeps the log odds finite.
        share = (y.sum() + 0.5) / (trials.sum() + 1)
        hits, misses = y + share, trials - y + 1 - share
        return np.log(hits / misses), hits * misses / (trials + 1)

    def log_kernel(self, y: Array, x: Array, params: Params) -> Array:
        trials = _trials(params, x)
        linear = y * np.minimum(x, 0) - (trials - y) * np.maximum(x, 0)
        return linear - trials * np.log1p(np.exp(-np.abs(x)))

    def log_density(self, y: Array, x: Array, params: Params) -> Array:
        return self.log_kernel(y, x, params) + _log_coefficient(y, _trials(params, x))

    def total_log_density(self, outcome: Outcome, x: Array, params: Params) -> float:
        if "binomial" not in outcome.constants:
            trials = outcome.at.columns["trials"]
            outcome.constants["binomial"] = float(_log_coefficient(outcome.y, trials).sum())
        kernel = self.log_kernel(outcome.y, x, outcome.at_cells(params, outcome.at))
        return float(kernel.sum()) + outcome.constants["binomial"]

    def cdf(self, y: Array, x: Array, params: Params) -> Array:
        trials = _trials(params, x)
        below = special.betainc(np.maximum(trials - y, 1), np.maximum(y, 0) + 1, special.expit(-x))
        return np.where(y < 0, 0.0, np.where(y >= trials, 1.0, below))

    def mean(self, x: Array, params: Params) -> Array:
        return _trials(params, x) * logistic(x)

    def variance(self, x: Array, params: Params) -> Array:
        return _trials(params, x) * logistic(x) * logistic(-x)

    def sample(self, rng: Generator, x: Array, params: Params) -> Array:
        return rng.binomial(np.asarray(_trials(params, x), dtype=np.int64), special.expit(x))

    def _recurrence(self, x: Array, params: Params) -> Recurrence:
        trials, odds = _trials(params, x), exp_rate(x)
        log_first = -trials * np.log1p(odds)
        sound = (log_first.min(axis=1) > LEAST_LOG_MASS) | (np.ravel(trials) > 4 * MOST_SUMMED)
        return Recurrence(log_first, trials * odds, -odds, sound)

    def _quantiles(self, x: Array, params: Params, probs: Array, seeds: Array) -> Array:
        # Whichever of successes and failures are fewer take less summing.
        mirrored, trials = x.mean(axis=1) > 0, np.broadcast_to(np.ravel(_trials(params, x)), len(x))
        quantiles = np.empty((probs.size, len(x)))
        for cells, sign in ((~mirrored, 1), (mirrored, -1)):
            own, shares = {"trials": trials[cells]}, probs if sign > 0 else 1 - probs
            found = super()._quantiles(sign * x[cells], own, shares, seeds[cells])
            quantiles[:, cells] = found if sign > 0 else trials[cells] - found
        return quantiles

    def derivatives(self, y: Array, x: Array, params: Params) -> Pair:
        trials, hit, miss = _trials(params, x), special.expit(x), special.expit(-x)
        return y * miss - (trials - y) * hit, trials * hit * miss

    def fisher_information(self, x: Array, params: Params) -> Array:
        return self.variance(x, params)

    def scorer(self, outcome: Outcome, params: Params) -> Scorer:
        # Polya-Gamma draws would cost time for each trial, and barely move when successes are rare.
        misses = outcome.at.columns["trials"] - outcome.y
        return Scorer(logit, logit_slope, (outcome.y, misses, 0.0))

    def pymc_distribution(self, x: Any, params: Params) -> tuple[Any, dict[str, Any]]:
        import pymc as pm

        return pm.Binomial, {"n": params["trials"].astype(np.int64), "logit_p": x}
