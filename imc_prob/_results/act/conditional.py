"""The law of some ids' own effects given all else, and draws from it.

They are made at once if it is normal, and else by short chains. Those work in the standard
coordinates of the nearest normal law. Their proposals leave a Student-t around it invariant, whose
tails are heavier than those of any conditional.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy import sparse, special

from imc_prob._data import CellPositions
from imc_prob._results.act import algebra
from imc_prob._support.types import Array, Matrix, Params
from imc_prob.likelihoods._base import Outcome

_NEWTON_STEPS, _BACKTRACKS = 50, 20
_PROPAGATIONS, _DAMPING = 8, 0.7
_NODES, _MASSES = special.roots_hermitenorm(7)
_LEAST_VARIANCE = 1e-280  # of an x that the effects do not move
_LEAST_RATIO = 0.2  # by which one step may shrink a variance
_NEAR = 0.2  # a Newton step that would gain less log density than this is the last

_BATCH, _MOST_BATCHES = 4, 100  # of steps
_LEAST_DEGREES = 4  # of freedom; the proposals have as many more as there are effects
_WANTED_RATE = 0.35
_RUGGED_EFFORT = 4  # times as many fresh starts, since leaving one of several modes is rare


class NormalLaws(NamedTuple):
    """Normal laws, each with the precision ``root @ root.T``."""

    mean: Array  # (ids, d, draws)
    root: Array  # (ids, d, d, draws)

    def at(self, standard: Array) -> Array:
        """Give the points that have these standard coordinates."""
        point = standard.copy()
        algebra.solve_upper(self.root, point)
        return point + self.mean

    def standard(self, point: Array) -> Array:
        """Undo `at`."""
        return np.einsum("ijks,ijs->iks", self.root, point - self.mean)


@dataclass(frozen=True, eq=False)
class EffectsLaw:
    """Effects t (ids, d, draws) with a standard normal prior, and ``x = base + slopes . t``.

    Each id in each draw is a problem of its own. Every id has a cell.
    """

    outcome: Outcome
    noise: Params  # as `Outcome.at_cells` takes it
    at: CellPositions
    y: Array  # (cells, 1)
    guess: Array  # (cells, 1) of x, from y alone
    owner: Array  # (cells,) sorted, from 0
    base: Array  # (cells, draws)
    slopes: Array  # (cells, d, draws)

    @property
    def shape(self) -> tuple[int, ...]:
        return int(self.owner[-1]) + 1, *self.slopes.shape[1:]

    @property
    def is_normal(self) -> bool:
        """Whether `nearest_normal` is the law itself."""
        is_censored = np.any(self.at.columns.get("censored", 0))
        return self.outcome.likelihood.quadratic and not is_censored

    @property
    def is_rugged(self) -> bool:
        """Whether the likelihood has kinks or flat tails, where the effects can ignore a value."""
        likelihood = self.outcome.likelihood
        return likelihood.heavy_tailed or likelihood.mean_link.floor is not None

    @cached_property
    def _params(self) -> Params:
        return self.outcome.at_cells(self.noise, self.at)

    @cached_property
    def _sums(self) -> Matrix:
        return summing(self.owner)

    def take(self, kept: Array) -> "EffectsLaw":
        """Keep the ids in a mask."""
        cells = np.flatnonzero(kept[self.owner])
        arrays = {name: getattr(self, name)[cells] for name in ("y", "guess", "base", "slopes")}
        owner = (np.cumsum(kept) - 1)[self.owner[cells]]
        return replace(self, at=self.at.take(cells), owner=owner, **arrays)

    def x(self, effects: Array) -> Array:
        """Give the latent values (cells, draws)."""
        x = self.base.copy()
        algebra.add_products(self.slopes, self.owner, effects, x)
        return x

    def log_density(self, effects: Array) -> Array:
        """Give the log density (ids, draws), up to a constant."""
        return self._sums @ self._log_kernel(self.x(effects)) - squares(effects) / 2

    def nearest_normal(self) -> NormalLaws:
        """Fit a normal law, starting from the mode and the curvature there."""
        guess = np.broadcast_to(self.guess, self.base.shape)
        weights = self.outcome.likelihood.fisher_information(guess, self._params)
        pull = ((self.y if self.is_normal else guess) - self.base) * weights
        mode, root, _ = self._newton(np.zeros(self.shape), pull, weights)
        if self.is_normal:
            return NormalLaws(mode, root)
        height = self.log_density(mode)
        for _ in range(_NEWTON_STEPS):
            x = self.x(mode)
            pull, weights = self.outcome.likelihood.derivatives(self.y, x, self._params)
            step, root, gain = self._newton(mode, pull, weights)
            if (climbing := gain > _NEAR).sum() == 0:
                break
            for _ in range(_BACKTRACKS):
                reached = self.log_density(mode + step)
                if not (fell := climbing & ~(reached > height)).any():
                    break
                step *= np.where(fell, 0.25, 1)[:, None]
            rose = reached > height
            mode = np.where(rose[:, None], mode + step, mode)
            rise, height = np.where(rose, reached - height, 0), np.where(rose, reached, height)
            if rise.max() < _NEAR:  # at a kink, the gain that is promised never comes
                break
        if not self.is_rugged:
            return self._propagated(weights, pull + weights * (x - self.base))
        # At a kink or on a flat, the weights of Newton's method are far too large.
        weights = np.minimum(weights, self.outcome.likelihood.fisher_information(x, self._params))
        return NormalLaws(mode, self._root(weights))

    def _propagated(self, weights: Array, pull: Array) -> NormalLaws:
        """Refine each cell's ``exp(pull s - weight s^2 / 2)``, where s is x less the base.

        This is expectation propagation. A bit, a zero count or a limit is a wall to a wide prior:
        the mode lies against it, and the mass far behind.
        """
        zeros, nodes = np.zeros(self.shape), _NODES[:, None, None]
        mean, root, _ = self._newton(zeros, pull, weights)
        for _ in range(_PROPAGATIONS):
            centre, variance = self.x(mean) - self.base, np.full(self.base.shape, _LEAST_VARIANCE)
            algebra.add_variances(self.slopes, self.owner, root, np.empty(self.shape[1:]), variance)
            sd = np.sqrt(variance)
            points = centre + sd * nodes
            gaps = np.array([self._log_kernel(self.base + each) for each in points])
            gaps -= points * (pull - weights * points / 2)
            shares = special.softmax(gaps + np.log(_MASSES)[:, None, None], axis=0)
            shift = np.tensordot(_NODES, shares, 1)
            ratio = np.maximum(np.tensordot(_NODES**2, shares, 1) - shift**2, _LEAST_RATIO)
            added = np.maximum((1 / ratio - 1) / variance, -weights)
            pull = pull + _DAMPING * (added * centre + shift * sd * (added + 1 / variance))
            weights = weights + _DAMPING * added
            mean, root, _ = self._newton(zeros, pull, weights)
            if (self._sums @ (shift**2 + (ratio - 1) ** 2)).mean(axis=1).max() < _NEAR:
                break
        return NormalLaws(mean, root)

    def _log_kernel(self, x: Array) -> Array:
        with np.errstate(all="ignore"):  # a wild proposal is simply rejected
            return self.outcome.likelihood.log_kernel(self.y, x, self._params)

    def _newton(self, effects: Array, pull: Array, weights: Array) -> tuple[Array, Array, Array]:
        """Give the step, the root of the curvature, and the gain (ids, draws) that they promise."""
        step, root = -effects, self._root(weights)
        algebra.add_projection(self.slopes, self.owner, np.ascontiguousarray(pull), step)
        algebra.solve_lower(root, step)
        gain = squares(step) / 2
        algebra.solve_upper(root, step)
        return step, root, gain

    def _root(self, weights: Array) -> Array:
        ids, d, draws = self.shape
        root, whole = np.zeros((ids, d, d, draws)), np.empty(self.base.shape)
        whole[:] = weights
        algebra.factorise(self.slopes, self.owner, whole, root)
        return root


def squares(vectors: Array) -> Array:
    """Give the squared lengths (ids, draws) of vectors (ids, d, draws)."""
    return np.einsum("iks,iks->is", vectors, vectors)


def summing(owner: Array) -> Matrix:
    """Give the matrix (ids, cells) that sums over each id's cells."""
    return sparse.csr_array((np.ones(owner.size), (owner, np.arange(owner.size))))


def draw_effects(
    rng: Generator, law: EffectsLaw, present: Array, is_fresh: bool, renewals: float
) -> tuple[Array, Array]:
    """Give new effects (ids, d, draws), and marks (ids,) of those whose chains hardly moved.

    Chains begin at ``present``, or if ``is_fresh`` near the mode. An id's end when they have, on
    average, moved as far as ``renewals`` independent draws would.
    """
    normal, noise = law.nearest_normal(), rng.standard_normal(law.shape)
    if law.is_normal:
        return normal.at(noise), np.zeros(len(noise), dtype=bool)
    place = noise if is_fresh else normal.standard(present)
    chains = _Chains(law, normal, place, law.log_density(normal.at(place)), np.ones(len(place)))
    ids, effects = np.arange(len(place)), np.empty(law.shape)
    left = np.full(len(place), float(renewals) * (_RUGGED_EFFORT if law.is_rugged else 1))
    for _ in range(_MOST_BATCHES):
        for _ in range(_BATCH):
            left[ids] -= chains.turn(rng)
            if law.is_rugged:
                chains.shift_one_cell(rng)
                chains.try_the_prior(rng)
        effects[ids] = chains.normal.at(chains.place)
        if not (going := left[ids] > 0).any():
            break
        if not going.all():
            ids, chains = ids[going], chains.take(going)
    return effects, left > renewals * (_RUGGED_EFFORT - 1 if law.is_rugged else 0.5)


@dataclass
class _Chains:
    """A Metropolis chain for each id and draw."""

    law: EffectsLaw
    normal: NormalLaws
    place: Array  # (ids, d, draws), in standard coordinates
    height: Array  # (ids, draws), the log density there
    stride: Array  # (ids,) the sine of the angle that a proposal turns by; 1 forgets the place

    def take(self, kept: Array) -> "_Chains":
        arrays = {name: getattr(self, name)[kept] for name in ("place", "height", "stride")}
        normal = NormalLaws(self.normal.mean[kept], self.normal.root[kept])
        return replace(self, law=self.law.take(kept), normal=normal, **arrays)

    def turn(self, rng: Generator) -> Array:
        """Try a Crank-Nicolson step, and give the share (ids,) of the place that is forgotten."""
        d = self.place.shape[1]
        degrees, sine = _LEAST_DEGREES + d, self.stride[:, None, None]
        reach = degrees + squares(self.place)
        size = np.sqrt(reach / rng.chisquare(degrees + d, reach.shape))[:, None]
        proposal = rng.standard_normal(self.place.shape) * (sine * size)
        proposal += np.sqrt(1 - sine**2) * self.place
        correction = (degrees + d) / 2 * np.log((degrees + squares(proposal)) / reach)
        rate = self._try(rng, proposal, correction).mean(axis=1)
        forgotten = rate * (1 - np.sqrt(1 - self.stride**2))
        # All the draws set the stride together, so no chain's own path has much say in it.
        self.stride = np.minimum(self.stride * np.exp(rate - _WANTED_RATE), 1)
        return forgotten

    def shift_one_cell(self, rng: Generator) -> None:
        """Try a Cauchy step in one cell's x that moves the id's other cells as little as it can."""
        counts = np.bincount(self.law.owner)
        within = rng.integers(counts[:, None], size=self.height.shape)
        cells = (np.cumsum(counts) - counts)[:, None] + within
        direction = np.take_along_axis(self.law.slopes, cells[:, None], axis=0)
        algebra.solve_lower(self.normal.root, direction)
        length = np.maximum(np.sqrt(squares(direction)), np.finfo(float).tiny ** 0.5)
        step = 3 * rng.standard_cauchy(length.shape) / length
        self._try(rng, self.place + step[:, None] * direction, 0.0)

    def try_the_prior(self, rng: Generator) -> None:
        """Try a draw from the prior, which reaches modes that the normal law does not see."""
        drawn = rng.standard_normal(self.place.shape)
        correction = (squares(drawn) - squares(self.normal.at(self.place))) / 2
        self._try(rng, self.normal.standard(drawn), correction)

    def _try(self, rng: Generator, proposal: Array, correction: Array | float) -> Array:
        height = self.law.log_density(self.normal.at(proposal))
        taken = height + correction + rng.standard_exponential(height.shape) > self.height
        np.copyto(self.place, proposal, where=taken[:, None])
        np.copyto(self.height, height, where=taken)
        return taken
