"""A Gaussian stand-in for a likelihood that has no conjugate form. It only shapes proposals."""

import numpy as np

from imc_prob._model.problem import Problem
from imc_prob._support.types import Array, Params

_LEAST_WEIGHT = 1e-6  # in units of 1 / spread^2


class Surrogate:
    """Each cell's log-likelihood, approximated by ``-w (z - x)^2 / 2``."""

    def __init__(self, problem: Problem) -> None:
        self._outcome = problem.outcome
        guess = problem.likelihood.guess(self._outcome.y, self._outcome.at.columns)
        self.z, self.w = (np.array(a) for a in guess)
        # Running means of x, the score, the curvature, var(x) and cov(x, score).
        self.moments = np.zeros((5, self.z.size))
        self.moments[0] = self.z

    def follow(self, x: Array, params: Params) -> None:
        """Expand the likelihood around a point that trails x, slowly enough not to overshoot."""
        point, reach = self.moments[0], self._outcome.spread
        point += np.clip(x - point, -reach, reach) / 2
        score, curvature = self._derivatives(point, params)
        self._set(point, score, np.maximum(curvature, np.abs(score) / reach))

    def reset(self, x: Array, params: Params) -> None:
        """Start the running means at x. A trailing point would tilt the line that `learn` fits."""
        self.moments[:3] = x, *self._derivatives(x, params)

    def learn(self, x: Array, params: Params, rate: float) -> None:
        """Move towards the line that best fits the score over the chain's recent values of x."""
        score, curvature = self._derivatives(x, params)
        mean, mean_score, mean_curvature, variance, covariance = self.moments
        x_change, score_change = x - mean, score - mean_score
        mean += rate * x_change
        mean_score += rate * score_change
        mean_curvature += rate * (curvature - mean_curvature)
        variance += rate * ((1 - rate) * x_change**2 - variance)
        covariance += rate * ((1 - rate) * x_change * score_change - covariance)
        # The curvature decides where x has hardly moved, and the fitted slope elsewhere.
        trust = 0.02 / (mean_curvature + self._outcome.spread**-2)
        self._set(mean, mean_score, (trust * mean_curvature - covariance) / (trust + variance))

    def gain(self, old: Array, new: Array) -> float:
        """Give the change in the approximate log-likelihood between two values of x."""
        return float(self.w * (new - old) @ (self.z - 0.5 * (new + old)))

    def _derivatives(self, x: Array, params: Params) -> tuple[Array, Array]:
        outcome = self._outcome
        return outcome.likelihood.derivatives(outcome.y, x, outcome.at_cells(params, outcome.at))

    def _set(self, point: Array, score: Array, weight: Array) -> None:
        floor = np.maximum(_LEAST_WEIGHT / self._outcome.spread, 1e-3 * np.abs(score))
        self.w = np.maximum(weight, floor / self._outcome.spread)
        self.z = point + score / self.w
