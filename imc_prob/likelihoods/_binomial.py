"""Successes out of a known number of trials."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.random import Generator
from scipy import special

from imc_prob._support.types import Array, Params
from imc_prob.likelihoods import _scoring
from imc_prob.likelihoods._base import NO_COLUMNS, Response, by_cell
from imc_prob.likelihoods._counts import exp_rate
from imc_prob.likelihoods._links import logistic
from imc_prob.likelihoods._scoring import Scorer
from imc_prob.likelihoods._summed import LEAST_LOG_MASS, MOST_SUMMED, Recurrence, Summed

_LOGISTIC_SD = math.pi / math.sqrt(3)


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
    discrete: ClassVar[bool] = True
    # Polya-Gamma draws cost time for each trial, and barely move when successes are rare.
    conjugate: ClassVar[bool] = False
    uneven_weights: ClassVar[bool] = True
    roles: ClassVar[tuple[str, ...]] = ("trials",)

    def check_columns(self, columns: Params) -> None:
        super().check_columns(columns)
        if "trials" not in columns:
            raise ValueError(
                "The binomial likelihood needs each line's number of trials, from "
                'Data(..., trials=). For one trial on every line, use likelihood="bernoulli".'
            )

    def latent_scale(
        self, y: Array, offset: Array, has_intercept: bool, columns: Params = NO_COLUMNS
    ) -> tuple[float, float]:
        if not has_intercept or "trials" not in columns:
            return 0.0, _LOGISTIC_SD
        share = (y.sum() + 0.5) / (columns["trials"].sum() + 1)
        return float(special.logit(share) - offset.mean()), _LOGISTIC_SD

    def working_response(self, y: Array, columns: Params = NO_COLUMNS) -> tuple[Array, Array]:
        trials = columns.get("trials", np.maximum(y, 1))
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

    def total_log_density(self, response: Response, x: Array, params: Params) -> float:
        if "binomial" not in response.constants:
            trials = response.at.columns["trials"]
            response.constants["binomial"] = float(_log_coefficient(response.y, trials).sum())
        kernel = self.log_kernel(response.y, x, self.at_cells(params, response.at))
        return float(kernel.sum()) + response.constants["binomial"]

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

    def predictive_quantiles(self, x: Array, params: Params, probs: Array, seeds: Array) -> Array:
        # Whichever of successes and failures are fewer take less summing.
        mirrored, trials = x.mean(axis=1) > 0, np.broadcast_to(np.ravel(_trials(params, x)), len(x))
        quantiles = np.empty((probs.size, len(x)))
        for cells, sign in ((~mirrored, 1), (mirrored, -1)):
            own, shares = {"trials": trials[cells]}, probs if sign > 0 else 1 - probs
            found = super().predictive_quantiles(sign * x[cells], own, shares, seeds[cells])
            quantiles[:, cells] = found if sign > 0 else trials[cells] - found
        return quantiles

    def derivatives(self, y: Array, x: Array, params: Params) -> tuple[Array, Array]:
        trials, hit, miss = _trials(params, x), special.expit(x), special.expit(-x)
        return y * miss - (trials - y) * hit, trials * hit * miss

    def fisher_information(self, x: Array, params: Params) -> Array:
        return self.variance(x, params)

    def scorer(self, response: Response, params: Params) -> Scorer:
        return Scorer(
            _scoring.logistic,
            _scoring.logistic_slope,
            (response.y, response.at.columns["trials"] - response.y),
        )

    def pymc_distribution(self, x: Any, params: Params) -> tuple[Any, dict[str, Any]]:
        import pymc as pm

        return pm.Binomial, {"n": params["trials"].astype(np.int64), "logit_p": x}
