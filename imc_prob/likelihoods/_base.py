"""What every likelihood tells the engines."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from types import MappingProxyType
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.random import Generator

from imc_prob._data import CellPositions
from imc_prob._support.types import Array, Params
from imc_prob.likelihoods._parameters import NoiseParameter
from imc_prob.likelihoods._scoring import Scorer

Describe = Callable[[int], str]

NO_COLUMNS: Params = MappingProxyType({})
# The cells' columns that are part of the law of y, and the likelihoods that take each.
_REAL = '"gaussian", "laplace" or "student_t"'
_TAKERS = {"censored": _REAL, "precision": _REAL, "trials": '"binomial"'}


@dataclass(frozen=True)
class Response:
    """The observed values, as a likelihood needs them."""

    y: Array  # (m,) encoded values
    at: CellPositions
    n_rows: int
    n_cols: int
    centre: float  # a typical x - offset; 0 without an intercept
    spread: float  # the typical size of x - offset - centre
    has_intercept: bool
    noise: tuple[NoiseParameter, ...] = ()  # the learned parameters, with their resolved priors

    @property
    def rows(self) -> Array:
        """Each observation's row."""
        return self.at.rows

    @property
    def cols(self) -> Array:
        """Each observation's column."""
        return self.at.cols

    def prior(self, name: str) -> dict[str, Any]:
        """Give the arguments of a learned parameter's prior."""
        return next(each.arguments for each in self.noise if each.name == name)

    @cached_property
    def distinct(self) -> tuple[Array, Array]:
        """The distinct values of y, and how often each occurs."""
        return np.unique(self.y, return_counts=True)

    @cached_property
    def by_value(self) -> tuple[Array, Array]:
        """The order that sorts y, and y in that order."""
        order = np.argsort(self.y, kind="stable")
        return order, self.y[order]

    @cached_property
    def censored(self) -> Array:
        """The places of the censored observations."""
        return np.flatnonzero(self.at.columns.get("censored", ()))

    @cached_property
    def log_counts(self) -> Array:
        """The log of each count, or 0 for a count of 0."""
        return np.log(np.maximum(self.y, 1))

    @cached_property
    def constants(self) -> dict[str, float]:
        """Room for what a likelihood works out from the observations once."""
        return {}


class Intercept(NamedTuple):
    """The intercept less `Response.centre`, and the sd of its normal prior."""

    value: float
    sd: float


class BoundConstants(NamedTuple):
    """KL <= k_up d^2, -2 ln affinity >= k_lo d^2 and KL <= c_d, where d = x - x'."""

    k_up: float
    k_lo: float
    c_d: float


class Mixture(NamedTuple):
    """The law of a new value, mixed over the draws of x (cells, draws)."""

    quantiles: Array  # (probs, cells) of y
    means: Array  # (cells, draws) as `Likelihood.mean`
    variance: Array  # (cells,) the average of `Likelihood.variance`
    levels: Sequence[Array] = ()  # (cells,) for each of `Likelihood.level_names`


def by_cell(column: Array, x: Any) -> Array:
    """Shape a column (cells,) to broadcast with x, which is (cells,) or (cells, draws)."""
    return column.reshape(-1, *[1] * (x.ndim - 1))


def refuse_values(bad: Array, values: Array, describe: Describe, rule: str) -> None:
    """Raise an error that names the first cell marked bad."""
    if bad.any():
        first, count = int(np.argmax(bad)), int(bad.sum())
        others = f" (and {count - 1} more)" if count > 1 else ""
        raise ValueError(f"{rule}, but {describe(first)} has the value {values[first]:g}{others}.")


class Likelihood(ABC):
    """The law p(y | x) of an observation given its latent value.

    Pointwise methods broadcast ``y``, ``x`` and the entries of ``params``, which hold fixed and
    learned parameters alike. A vector parameter has its own axis last, and one that belongs to
    rows or columns has been through `at_cells`. That also adds the cells' own ``"censored"``,
    ``"trials"`` and ``"precision"``, which go along x's first axis.
    """

    name: ClassVar[str]
    discrete: ClassVar[bool] = False
    # Whether `augment` is available. If not, the sampler corrects a Gaussian proposal instead.
    conjugate: ClassVar[bool] = True
    # Whether a few cells can outweigh the rest, so that coefficients are best drawn jointly.
    uneven_weights: ClassVar[bool] = False
    # What else to try when the chains disagree.
    mixing_hint: ClassVar[str] = ""
    # Which of "censored", "precision" and "trials" it takes.
    roles: ClassVar[tuple[str, ...]] = ()

    # Values

    def check_columns(self, columns: Params) -> None:
        """Refuse a kind of observation that this likelihood would ignore."""
        for role, takers in _TAKERS.items():
            if role in columns and role not in self.roles:
                raise ValueError(
                    f"The {self.name} likelihood does not take Data(..., {role}=). Leave that out, "
                    f"or use likelihood={takers}."
                )

    def for_values(self, values: Array) -> Self:
        """Fill in whatever the likelihood reads off the training values."""
        return self

    def encode(self, values: Array, describe: Describe) -> Array:
        """Check the user's values, and turn them into the ``y`` of the other methods."""
        return values

    def decode(self, y: Array) -> Array:
        """Turn ``y`` back into the user's values."""
        return y

    def remarks(self, y: Array, columns: Params = NO_COLUMNS) -> list[str]:
        """Give the warnings that these training values call for."""
        return []

    def latent_scale(
        self, y: Array, offset: Array, has_intercept: bool, columns: Params = NO_COLUMNS
    ) -> tuple[float, float]:
        """Give `Response.centre` and `Response.spread`, which set the default priors."""
        z, _ = self.working_response(y)
        return (float(np.mean(z - offset)) if has_intercept else 0.0), 1.0

    @abstractmethod
    def working_response(self, y: Array, columns: Params = NO_COLUMNS) -> tuple[Array, Array]:
        """Give a rough guess z of each x, and its weight, to start an engine."""

    # Parameters

    def fixed_parameters(self, response: Response | None = None) -> dict[str, Any]:
        """Give the parameters that are not learned."""
        return {}

    def default_parameters(self, response: Response) -> list[NoiseParameter]:
        """Give the others, with default priors, each after any that its prior refers to."""
        self.check_columns(response.at.columns)
        return []

    def initial_parameters(self, response: Response) -> dict[str, Any]:
        """Give a starting value of every parameter."""
        learned = {each.name: each.start for each in response.noise}
        return self.fixed_parameters(response) | learned

    def at_cells(self, params: Params, at: CellPositions) -> Params:
        """Index the parameters of rows and columns (arrays or tensors) by cell."""
        own = {role: at.columns[role] for role in self.roles if role in at.columns}
        return {**params, **own} if own else params

    # The distribution

    @abstractmethod
    def log_density(self, y: Array, x: Array, params: Params) -> Array:
        """Give ln p(y | x), with all constants. A censored line has its tail's mass."""

    def log_kernel(self, y: Array, x: Array, params: Params) -> Array:
        """Give ln p(y | x), up to terms without x."""
        return self.log_density(y, x, params)

    def total_log_density(self, response: Response, x: Array, params: Params) -> float:
        """Give the log-likelihood of all observations."""
        params = self.at_cells(params, response.at)
        return float(self.log_density(response.y, x, params).sum())

    @abstractmethod
    def cdf(self, y: Array, x: Array, params: Params) -> Array:
        """Give Pr(Y <= y | x). A discrete y is a whole number, from -1 up."""

    def places(self, y: Array, x: Array, params: Params) -> tuple[Array, Array]:
        """Give the part of (0, 1) that an observation takes up: Pr(Y < y) and Pr(Y <= y).

        A censored line takes up its whole tail.
        """
        high = self.cdf(y, x, params)
        return (self.cdf(y - 1, x, params) if self.discrete else high), high

    def prob_above(self, value: float, x: Array, params: Params) -> Array:
        """Give Pr(a new value > ``value`` | x), in the user's values."""
        return 1 - self.cdf(np.array(max(math.floor(value), -1), dtype=float), x, params)

    @abstractmethod
    def mean(self, x: Array, params: Params) -> Array:
        """Give E(value | x), in the user's values."""

    def latent_with_mean(self, mean: Array) -> Array:
        """Undo `mean`. NaN where no x has that mean, or if the link has no closed inverse."""
        return np.full(mean.shape, np.nan)

    @abstractmethod
    def variance(self, x: Array, params: Params) -> Array:
        """Give Var(value | x), in the user's values."""

    @abstractmethod
    def sample(self, rng: Generator, x: Array, params: Params) -> Array:
        """Draw a y for each x."""

    @abstractmethod
    def predictive_quantiles(self, x: Array, params: Params, probs: Array, seeds: Array) -> Array:
        """Give quantiles (probs, cells) of y, mixed over the draws of x (cells, draws).

        Any randomness comes from each cell's own entry of ``seeds``.
        """

    def quantile_parameters(self, params: Params, draws: int) -> dict[str, Array]:
        """Give further parameters of `predictive_quantiles`, from those that all cells share."""
        return {}

    def mixture(self, x: Array, params: Params, probs: Array, seeds: Array) -> Mixture:
        """Give `predictive_quantiles` with the moments, which may share their work."""
        quantiles = self.predictive_quantiles(x, params, probs, seeds)
        return Mixture(quantiles, self.mean(x, params), self.variance(x, params).mean(axis=1))

    def moment_ceiling(self, y: Array, offset: Array) -> float | None:
        """Give the largest credible ``x - offset`` if moments of the mean may not exist."""
        return None

    @property
    def level_names(self) -> list[str]:
        """The names of any further columns of a prediction."""
        return []

    # Engines

    @abstractmethod
    def derivatives(self, y: Array, x: Array, params: Params) -> tuple[Array, Array]:
        """Give d ln p / dx, and a non-negative curvature for Newton or reweighting steps."""

    @abstractmethod
    def fisher_information(self, x: Array, params: Params) -> Array:
        """Give E (d ln p / dx)^2, shaped like x. It is that of the true value, uncensored."""

    def update_parameters(  # noqa: B027  (nothing to do when none is learned)
        self, rng: Generator, response: Response, x: Array, params: dict[str, Any]
    ) -> None:
        """Replace the learned entries of ``params`` by an exact MCMC step given x."""

    def update_with_intercept(
        self,
        rng: Generator,
        response: Response,
        x: Array,
        params: dict[str, Any],
        intercept: Intercept | None,
    ) -> float:
        """Do as `update_parameters`, but the intercept may move too. Give what to add to it."""
        self.update_parameters(rng, response, x, params)
        return 0.0

    def augment(
        self, rng: Generator, response: Response, x: Array, params: Params
    ) -> tuple[Array, Array]:
        """Draw z and w given which the likelihood of each x is exp(-w (z - x)^2 / 2).

        A w that is the same for all cells may have length 1.
        """
        raise NotImplementedError

    def scorer(self, response: Response, params: Params) -> Scorer | None:
        """Give `log_kernel` and its slope in compiled form, for moves on the true likelihood.

        One that is not `conjugate` must. ``params`` have not been through `at_cells`.
        """
        return None

    @abstractmethod
    def pymc_distribution(self, x: Any, params: Params) -> tuple[Any, dict[str, Any]]:
        """Give the PyMC distribution class of y, and its arguments."""

    def bound_constants(self, x_max: float) -> BoundConstants:
        """Give the error bound's constants for |x| <= x_max."""
        raise self._no_bound()

    def kl_divergence(self, true: Array, x: Array) -> Array:
        """Give KL(p(. | true) || p(. | x)). Every parameter must be fixed."""
        raise self._no_bound()

    def hellinger_divergence(self, true: Array, x: Array) -> Array:
        """Give -2 ln of the integral of sqrt(p(y | true) p(y | x)), which is at most the KL."""
        raise self._no_bound()

    def _no_bound(self) -> ValueError:
        return ValueError(
            f"There is no error bound for the {self.name} likelihood: it covers the gaussian, "
            "laplace, poisson and bernoulli likelihoods."
        )
