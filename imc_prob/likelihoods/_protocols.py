"""What only some likelihoods can do. An engine that needs one refuses the others by name."""

from typing import NamedTuple, Protocol, runtime_checkable

from numpy.random import Generator

from imc_prob._support.types import Array, Pair, Params
from imc_prob.likelihoods._base import Likelihood, Outcome
from imc_prob.likelihoods._scoring import Scorer


@runtime_checkable
class Augmented(Protocol):
    """A likelihood that is a mixture of Gaussians in x."""

    def augment(self, rng: Generator, outcome: Outcome, x: Array, params: Params) -> Pair:
        """Draw z and w given which the likelihood of each x is exp(-w (z - x)^2 / 2).

        A w that is the same for all cells may have length 1.
        """


@runtime_checkable
class Scored(Protocol):
    """A likelihood that the corrected sweep can take."""

    def scorer(self, outcome: Outcome, params: Params) -> Scorer:
        """Give `Likelihood.log_kernel` and its slope in compiled form."""


@runtime_checkable
class Switchable(Augmented, Scored, Protocol):
    """A likelihood that takes either sweep, since its augmentation is slow for some data."""

    def lopsided(self, outcome: Outcome, ids: Array) -> Array:
        """Mark a side's ids of which augmented data claim three times what their values say."""


@runtime_checkable
class PartlyScored(Augmented, Protocol):
    """A likelihood of which some cells may need the corrected sweep, and the rest be augmented."""

    @property
    def partly_scored(self) -> bool:
        """Whether any cell needs that sweep."""

    def scorer_at(self, outcome: Outcome, params: Params, z: Array, w: Array) -> Scorer:
        """Give a scorer of all cells, given the augmented ones. The others have a w of 0."""


@runtime_checkable
class StartedByAnother(Protocol):
    """A likelihood that inexact sweeps would overfit, so a chain starts under a kindred one."""

    def starter(self, outcome: Outcome) -> Outcome:
        """Give the observations under that one, whose parameters are among this one's."""


class BoundConstants(NamedTuple):
    """KL <= k_up d^2, -2 ln affinity >= k_lo d^2 and KL <= c_d, where d = x - x'."""

    k_up: float
    k_lo: float
    c_d: float


@runtime_checkable
class Bounded(Protocol):
    """A likelihood that the error bounds cover, when every parameter is fixed."""

    def bound_constants(self, x_max: float) -> BoundConstants:
        """Give the error bound's constants for |x| <= x_max."""

    def kl_divergence(self, true: Array, x: Array) -> Array:
        """Give KL(p(. | true) || p(. | x))."""

    def hellinger_divergence(self, true: Array, x: Array) -> Array:
        """Give -2 ln of the integral of sqrt(p(y | true) p(y | x)), which is at most the KL."""


def bounded(likelihood: Likelihood) -> Bounded:
    """Refuse a likelihood that has no error bound."""
    if not isinstance(likelihood, Bounded):
        raise ValueError(
            f"There is no error bound for the {likelihood.name} likelihood: it covers the "
            "gaussian, lognormal, laplace, poisson and bernoulli likelihoods."
        )
    return likelihood
