"""Draw ids' own effects from a `EffectsLaw`: at once if it is normal, else by short chains.

The chains work in the standard coordinates of the nearest normal law. Their proposals leave a
Student-t around it invariant, whose tails are heavier than those of any conditional.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from imc_prob._results.act import algebra
from imc_prob._results.act.conditional import EffectsLaw, NormalLaws, squares
from imc_prob._support.types import Array

_BATCH, _MOST_BATCHES = 4, 100  # of steps
_LEAST_DEGREES = 4  # of freedom; the proposals have as many more as there are effects
_WANTED_RATE = 0.35
_RUGGED_EFFORT = 4  # times as many fresh starts, since leaving one of several modes is rare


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
        cells = (np.cumsum(counts) - counts)[:, None] + rng.integers(
            counts[:, None], size=self.height.shape
        )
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
