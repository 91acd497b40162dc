"""The evidence ``Z = E_prior p(Y | theta) / p(Y | truth)``, whose logarithm limits a posterior.

It is estimated by importance sampling around the truth. The proposal is the posterior of a
stand-in, in which each coefficient is seen alone, with its Fisher information.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import optimize, sparse, special

from imc_prob._model.problem import Problem
from imc_prob._model.sides import Side
from imc_prob._support.laws import Law
from imc_prob._support.types import Array
from imc_prob._theory.costs import best_support, prior_widths
from imc_prob._theory.reference import ObservedTruth, Reference, least_squares
from imc_prob.priors._normal import from_standard_normal

_DRAWS = 32
_SWEEPS = 2  # of the two sides, each drawn to suit the other's last draws
_CELLS, _REACH = 160, 5.0  # of the grid of a scale's logarithm, and its margin
_NARROW = 1e-14  # a variance
_LINKS = 0.25, 4.0  # the range of x under one link over x under another


def log_evidence(problem: Problem, observed: ObservedTruth, rng: np.random.Generator) -> float:
    """Give the logarithm of an estimate of Z."""
    rank, law, true_fit = problem.spec.rank, problem.likelihood, observed.log_density.sum()
    if law.mean_link.noise_variance and law != observed.likelihood:
        # Under another link the same chances need a multiple of x, so the proposal aims at that.
        y, x, truth = observed.y, observed.x, observed.truth
        k = optimize.minimize_scalar(
            lambda k: -law.log_density(y, k * x, {}).sum(), bounds=_LINKS
        ).x
        observed = ObservedTruth(observed.records, replace(truth, Q=k * truth.Q, likelihood=law))
    reference = Reference(problem, observed, problem.outcome.has_intercept)
    weights = observed.information_matrix, observed.information_matrix.T
    balance, used = best_support(problem, reference)
    multiples, thetas, log_weights = (balance, 1 / balance), {}, {}
    # A spare component must be small, and at first the two sides share that evenly.
    seen = observed.information.sum() * (problem.rows.magnitude * problem.cols.magnitude) ** 2
    mean = reference.theta[1][:, :rank] / balance
    square = mean**2 + problem.cols.magnitude**2 / math.sqrt(1 + seen)
    for k in (0, 1) * _SWEEPS:
        side, proposal, counts = problem.sides[k], _Proposal(problem, rng), weights[k].sum(axis=0)
        # The multiple of each true factor that best suits the other side's draws.
        cross, total = counts @ (mean * reference.theta[1 - k][:, :rank]), counts @ square
        multiple = np.divide(cross, total, out=multiples[k].copy(), where=total > 0)
        biases = (0, side.width - rank)
        goal = reference.theta[k] * np.pad(multiple, biases, constant_values=1)
        information = weights[k] @ np.pad(square, ((0, 0), biases), constant_values=1)
        thetas[k] = proposal.side(side, goal, information, reference.coef[k] * multiple, used[k])
        mean, square = (np.mean(thetas[k][..., :rank] ** power, axis=1) for power in (1, 2))
        log_weights[k] = proposal.log_weight

    def latent(draw: int) -> Array:
        return observed.entries(*(problem.factor(k, thetas[k][:, draw]) for k in (0, 1)))

    def fit(x: Array, scale: float) -> float:
        params = {law.scale_name or "": scale} | problem.outcome.fixed
        return float(law.log_density(observed.y, x, params).sum() - true_fit)

    proposal, scales = _Proposal(problem, rng), np.ones(_DRAWS)
    for noise in problem.outcome.noise:
        x, limits = latent(0), np.log(noise.start) + np.array([-30, _REACH])
        best = optimize.minimize_scalar(lambda s, x=x: -fit(x, math.exp(s)), bounds=limits).x
        steps = np.linspace(-_REACH, _REACH, _CELLS)
        grid = np.exp(best + steps / math.sqrt(x.size))
        scales = proposal.scale(noise.name, grid, -(steps[:, None] ** 2) / 2)[:, 0]
    fits = np.array([fit(latent(draw), scale) for draw, scale in enumerate(scales)])
    total = fits + proposal.log_weight + log_weights[0] + log_weights[1]
    return float(special.logsumexp(total) - math.log(_DRAWS))


class _Proposal:
    """Draws unknowns, and adds up the logarithm of their prior density over the proposal's."""

    def __init__(self, problem: Problem, rng: np.random.Generator) -> None:
        self.variables: dict[str, Any] = {each.name: each for each in problem.variables}
        self.rng, self.log_weight = rng, np.zeros(_DRAWS)

    def side(self, side: Side, goal: Array, information: Array, coef: Array, used: Array) -> Array:
        """Draw theta (ids, draws, width). Each effect aims at what the earlier ones left."""
        theta = np.zeros((side.size, _DRAWS, side.width))
        for effect in side.effects:
            design = sparse.eye_array(side.size).tocsr() if effect.design is None else effect.design
            weights = (design * design).T @ information
            columns = slice(side.rank), slice(side.rank, None)
            for variable, at in zip((effect.factors, effect.levels), columns, strict=True):
                if variable is None:
                    continue
                if (law := variable.law) is None:
                    sd = effect.scales[0].name if side.learns_scale[0] else side.scale[at]
                    values = self._matrix(side, sd, coef, used, weights[:, at])
                else:
                    target = least_squares(design, goal[:, at] - theta[..., at].mean(axis=1))
                    unit = np.reshape(1.0 if law.unit is None else law.unit, (-1, 1))
                    z, sd = self._normals(law.arguments["sigma"], unit, target, weights[:, at])
                    values = z * sd
                part = design @ values.reshape(len(values), -1)
                theta[..., at] += part.reshape(side.size, _DRAWS, -1)
        return theta

    def _matrix(self, side: Side, sd: Any, coef: Array, used: Array, information: Array) -> Array:
        """Draw P or Q' as if its prior were normal, and then put the real prior in the weight."""
        width = prior_widths(side, used)
        z, sd = self._normals(sd, side.unit[:, None] * width, coef, information)
        for draw, each in enumerate(z.transpose(1, 0, 2)):
            # A narrow normal's divergences from two priors differ by the log ratio of those.
            real = side.prior.divergence_of(side.entries, each * width, _NARROW * width**2, used)
            normal = from_standard_normal(each[width > 0], np.array(_NARROW))
            self.log_weight[draw] += normal.sum() - real.sum()
        return z * sd

    def _normals(self, sd: Any, unit: Array, target: Array, information: Array) -> tuple[Any, Any]:
        """Draw standard entries (lines, draws, k), and their sds if ``sd`` names a variable."""
        if isinstance(size := sd, str):
            while isinstance(size, str):
                size = self.variables[size].law.arguments["sigma"]
            seen, worth, size = information * unit**2, information * target**2, np.mean(size)
            least = size / math.sqrt(1 + seen.sum() * size**2)
            grid = np.geomspace(least / math.exp(_REACH), size * math.exp(_REACH), _CELLS)
            costs = [(np.log1p(seen * s**2) + worth / (1 + seen * s**2)).sum(axis=0) for s in grid]
            sd = self.scale(sd, grid, -np.array(costs) / 2)
        sd = sd * unit[:, None]
        noise = self.rng.standard_normal((len(target), _DRAWS, target.shape[1]))
        precision = 1 + information[:, None] * sd**2
        z = (information * target)[:, None] * sd / precision + noise / np.sqrt(precision)
        self.log_weight += np.sum(noise**2 - z**2 - np.log(precision), axis=(0, 2)) / 2
        return z, sd

    def scale(self, name: str, grid: Array, fits: Array) -> Array:
        """Draw a scale (draws, k or 1), given the stand-in's log-likelihood (grid, k) of it."""
        law, step, points = self.variables[name].law, np.log(grid[1] / grid[0]), grid[:, None, None]
        if not self.variables[name].dims:
            fits = fits.sum(axis=1, keepdims=True)
        fits = fits[:, None] + np.log(points)
        if not law.is_fixed:  # its own scale is learned, and comes first
            pool = law.arguments["sigma"]
            table = Law(law.family, law.given({pool: grid[:, None]})).log_density(points)
            above = self.scale(pool, grid, special.logsumexp(table + fits, axis=0))
            law = Law(law.family, law.given({pool: above}))
        chances = special.log_softmax(law.log_density(points) + fits, axis=0)
        shape = _DRAWS, fits.shape[2]
        cell = np.argmax(chances + self.rng.gumbel(size=(grid.size, *shape)), axis=0)
        value = grid[cell] * np.exp(step * self.rng.uniform(-0.5, 0.5, shape))
        chance = np.take_along_axis(chances, cell[None], axis=0)[0]
        self.log_weight += np.sum(law.log_density(value) + np.log(value * step) - chance, axis=1)
        return value
