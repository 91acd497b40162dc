"""What every likelihood tells the engines."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from enum import Enum, auto
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.random import Generator

from imc_prob._data import CellPositions, Records
from imc_prob._support.checks import check_choice
from imc_prob._support.laws import Law
from imc_prob._support.types import Array, Describe, Pair, Params, State
from imc_prob._support.warnings import warn
from imc_prob.likelihoods._links import Link
from imc_prob.likelihoods._quantiles import POINTS

PLACE = "place"  # among parameters: the fitted position of each id of `Likelihood.along`
_BY_NAME: dict[str, Any] = {}
_FEW = 5  # values, at which an id's own largest counts for half
_SPREADS_PAST_A_LIMIT = 4
# The cells' columns that are part of the law of y, and the likelihoods that take each.
_REAL = '"gaussian", "laplace" or "student_t"'
_TAKERS = {"censored": f'"lognormal", {_REAL}', "precision": _REAL, "trials": '"binomial"'}
_GENERAL_REMEDIES = {
    "modes": "",
    "pile": 'If the counts stop there, use likelihood="ordinal".',
    "wider": "Try another likelihood=, and choose with compare().",
    "narrower": "Try another likelihood=, and choose with compare().",
    "zeros": 'If some mean "not measured", drop those lines. If not, fit value > 0 with '
    'likelihood="bernoulli" for the chance of a zero.',
    "uneven": "Their intervals are too narrow, and this likelihood has no scale_by= to widen them.",
    **dict.fromkeys(
        ("skew", "transform"),
        "Transform the values: by a root or a logarithm for the right, by a square for the left.",
    ),
    "heavier": "Look for faulty values among those with the lowest elpd in loo().",
    "lighter": "Wide intervals are then on the safe side, and narrow ones cover too little.",
}


class Support(Enum):
    """The values that an observation can have."""

    REAL = auto()
    POSITIVE = auto()
    COUNTS = auto()
    BITS = auto()
    LEVELS = auto()
    MIXED = auto()  # y is the user's value, and only `Likelihood.has_mass` knows its kind

    @property
    def discrete(self) -> bool:
        """Whether every value has a mass, and not a density."""
        return self in (Support.COUNTS, Support.BITS, Support.LEVELS)


class NoiseParameter(NamedTuple):
    """A learned parameter of a likelihood."""

    name: str
    law: Law
    start: Any  # a number, or a vector along `dim`
    dim: str | None = None  # "row" and "col" mean one value for each row or column


@dataclass(frozen=True, eq=False)
class Outcome:
    """A likelihood with its observations, sorted by cell, and its sizes as numbers."""

    likelihood: "Likelihood"
    index: Array  # (m,) each observation's place in the data
    y: Array  # (m,) encoded values
    at: CellPositions
    shape: tuple[int, int]
    has_intercept: bool
    centre: float = 0.0  # a typical x - offset; 0 without an intercept
    spread: float = 1.0  # the typical size of x - offset - centre
    noise: tuple[NoiseParameter, ...] = ()  # the learned parameters, with their priors
    # What the likelihood has worked out from the observations once.
    constants: dict[str, Any] = field(default_factory=dict, init=False)

    @property
    def ids(self) -> Pair:
        """Each observation's row, and its column."""
        return self.at.rows, self.at.cols

    @property
    def fixed(self) -> dict[str, Any]:
        return self.likelihood.fixed_parameters(self.has_intercept)

    @property
    def start(self) -> dict[str, Any]:
        """A starting value of every parameter."""
        return self.fixed | {each.name: each.start for each in self.noise}

    @cached_property
    def by_id(self) -> list[NoiseParameter]:
        """The parameters that have a value for each row, or for each column."""
        return [each for each in self.noise if each.dim in ("row", "col")]

    @property
    def shared(self) -> list[str]:
        """The names of the other parameters, fixed or learned."""
        return [name for name in self.start if name not in {each.name for each in self.by_id}]

    def prior(self, name: str) -> dict[str, Any]:
        """Give the arguments of a learned parameter's prior."""
        return next(each.law.arguments for each in self.noise if each.name == name)

    def at_cells(self, params: Params, at: CellPositions) -> Params:
        """Index the parameters of ids (arrays or tensors) by cell, and add the cells' own."""
        return self.likelihood.at_cells(self, params, at)

    def part(self, likelihood: "Likelihood", lines: Array, y: Array) -> "Outcome":
        """Give some observations, with their y, to a likelihood that this one is built from."""
        at, index = self.at.take(lines), self.index[lines]
        return replace(self, likelihood=likelihood, index=index, y=y, at=at, noise=())

    @cached_property
    def share_of_masses(self) -> float:
        """The share of the values that have a mass. Log scores compare only where it is equal."""
        return float(self.likelihood.has_mass(self.y, self.at_cells(self.start, self.at)).mean())

    @cached_property
    def distinct(self) -> Pair:
        """The distinct values of y, and how often each occurs."""
        return np.unique(self.y, return_counts=True)

    @cached_property
    def censored(self) -> Array:
        """The places of the censored observations."""
        return np.flatnonzero(self.at.columns.get("censored", ()))

    @cached_property
    def ceiling(self) -> float | None:
        """The largest credible ``x - offset`` under a log link, whose means need not be finite."""
        is_log = self.likelihood.mean_link.name == "log"
        return float(self.likelihood.credible(self).max()) if is_log else None

    @cached_property
    def id_ceilings(self) -> list[Array]:
        """Each row's and each column's own `ceiling`, near the whole's if it has few values."""
        credible, found = self.likelihood.credible(self), []
        for ids, size in zip(self.ids, self.shape, strict=True):
            own, counts = np.full(size, credible.min()), np.bincount(ids, minlength=size)
            np.maximum.at(own, ids, credible)
            top = own if self.likelihood.along else credible.max()  # whose ids are not alike
            found.append(top + (own - top) * counts / (counts + _FEW))
        return found


class Intercept(NamedTuple):
    """The intercept less `Outcome.centre`, and the sd of its normal prior; 0 without one."""

    value: float
    sd: float


class Trial(NamedTuple):
    """A short fit to most of the observations, which are the same under every likelihood."""

    scores: Array  # the log predictive density of each of the others, up to a constant
    residuals: Array  # y - x of the fitted ones, at one draw
    at: CellPositions  # of those


Try = Callable[["Likelihood"], Trial]


class Mixture(NamedTuple):
    """The law of a new value, mixed over the draws of x (cells, draws)."""

    quantiles: Array  # (probs, cells) of y
    means: Array  # (cells, draws) as `Likelihood.mean`
    variance: Array  # (cells,) the average of `Likelihood.variance`
    levels: Sequence[Array] = ()  # (cells,) for each of `Likelihood.level_names`


class Likelihood(ABC):
    """The law p(y | x) of an observation given its latent value.

    y is the user's value after `encode`. Pointwise methods broadcast ``y``, ``x`` and the entries
    of ``params``, which hold fixed and learned parameters alike and have been through
    `Outcome.at_cells`. A vector parameter has its own axis last. The cells' own ``"censored"``,
    ``"trials"`` and ``"precision"`` go along x's first axis.

    The sampler also needs it to be `Augmented` or `Scored`. `Bounded` is optional.
    """

    name: ClassVar[str]
    support: ClassVar[Support]
    # Which of "censored", "precision" and "trials" it takes.
    roles: ClassVar[tuple[str, ...]] = ()
    # The fields that are learned if they are None, and the one that is in the units of x.
    learnable: ClassVar[tuple[str, ...]] = ()
    scale_name: ClassVar[str | None] = None
    # Whether an exact y is x plus normal noise.
    quadratic: ClassVar[bool] = False
    # Whether the noise can treat a minority of the values as outliers from the rest.
    heavy_tailed: ClassVar[bool] = False
    # Whether a few cells can outweigh the rest, so that coefficients are best drawn jointly.
    uneven_weights: ClassVar[bool] = False
    # What to try for each misfit, where it knows better than `_GENERAL_REMEDIES`.
    remedies: ClassVar[Mapping[str, str]] = {}
    # Whether the data have yet to choose it.
    is_open: ClassVar[bool] = False
    # A y that does no harm where a cell has no value.
    blank: ClassVar[float] = 0.0

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls) and cls.__module__.startswith(f"{__package__}."):
            _BY_NAME[cls.name] = cls

    @property
    def along(self) -> str | None:
        """The side, if any, whose ids each have a law of their own, so that a new one has none."""
        return None

    @property
    def code(self) -> str:
        """What a user would type for it."""
        given = [(f.name, getattr(self, f.name)) for f in fields(self) if f.repr]  # type: ignore[arg-type]
        changed = [
            f"{name}={value.code if isinstance(value, Likelihood) else repr(value)}"
            for name, value in given
            if value != getattr(type(self), name, None)
        ]
        return f"ip.likelihoods.{type(self).__name__}({', '.join(changed)})"

    def to_json(self) -> dict[str, Any]:
        """Give its name and fields as plain values, which `from_json` takes."""

        def plain(value: Any) -> Any:
            if isinstance(value, Mapping):
                return {key: plain(each) for key, each in value.items()}
            return value.to_json() if isinstance(value, Likelihood) else value

        return {"name": self.name, **plain(self.stored_fields())}

    def stored_fields(self) -> dict[str, Any]:
        """Give its fields. One marked "late" is left out while None, as older files lack it."""
        given = [(f, getattr(self, f.name)) for f in fields(self)]  # type: ignore[arg-type]
        return {f.name: each for f, each in given if each is not None or "late" not in f.metadata}

    @property
    @abstractmethod
    def mean_link(self) -> Link:
        """How the mean follows from x."""

    @abstractmethod
    def log_density(self, y: Array, x: Array, params: Params) -> Array:
        """Give the log density or mass of the user's value. A censored one has its tail's mass."""

    @abstractmethod
    def cdf(self, y: Array, x: Array, params: Params) -> Array:
        """Give Pr(Y <= y | x). A discrete y is a whole number, from -1 up."""

    @abstractmethod
    def mean(self, x: Array, params: Params) -> Array:
        """Give E(value | x), in the user's values."""

    @abstractmethod
    def variance(self, x: Array, params: Params) -> Array:
        """Give Var(value | x), in the user's values."""

    @abstractmethod
    def sample(self, rng: Generator, x: Array, params: Params) -> Array:
        """Draw a y for each x."""

    @abstractmethod
    def derivatives(self, y: Array, x: Array, params: Params) -> Pair:
        """Give d ln p / dx, and a non-negative curvature for Newton or reweighting steps."""

    @abstractmethod
    def fisher_information(self, x: Array, params: Params) -> Array:
        """Give E (d ln p / dx)^2, shaped like x. It is that of the true value, uncensored."""

    @abstractmethod
    def guess(self, y: Array, columns: Params) -> Pair:
        """Give a rough guess of each x, and its weight, to start an engine."""

    @abstractmethod
    def pymc_distribution(self, x: Any, params: Params) -> tuple[Any, dict[str, Any]]:
        """Give PyMC's distribution class of a discrete y, or else of the value; and arguments."""

    def encode(self, values: Array, describe: Describe) -> Array:
        """Check the user's values, and turn them into y by an increasing function."""
        return values

    def decode(self, y: Array) -> Array:
        """Turn y back into the user's values."""
        return y

    def has_mass(self, y: Array, params: Params) -> Array:
        """Mark the values (cells,) that have a mass, and not a density."""
        return np.full(y.shape, self.support.discrete)

    def credible(self, outcome: Outcome) -> Array:
        """Under a log link, give the largest ``x - offset`` that each value makes credible."""
        largest = self.decode(outcome.y) + self.support.discrete
        largest = np.maximum(largest, largest[largest > 0].min())  # a hurdle's zeros
        # A value that is censored on the right may lie far above its limit.
        is_above = outcome.at.columns.get("censored", 0) > 0
        beyond = _SPREADS_PAST_A_LIMIT * outcome.spread * is_above
        return np.asarray(np.log(largest) + beyond - outcome.at.offset + math.log(2))

    def chosen(self, records: Records, trial: Try | None) -> "Likelihood":
        """Give the likelihood to fit these data with, which is this one unless it `is_open`."""
        return self

    def at_cells(self, outcome: Outcome, params: Params, at: CellPositions) -> Params:
        """Do `Outcome.at_cells`."""
        found = {role: at.columns[role] for role in self.roles if role in at.columns}
        for each in outcome.by_id:
            found[each.name] = params[each.name][at.rows if each.dim == "row" else at.cols]
        return {**params, **found}

    def resolve(
        self, records: Records, has_intercept: bool, sizes: tuple[float, float] | None = None
    ) -> Outcome:
        """Check some observations, and size the priors by them or by a saved centre and spread."""
        self._refuse_roles(records)
        whole, shape = self._completed_by(records), (len(records.rows.ids), len(records.cols.ids))
        y = whole.encode(records.values, records.describe)
        index = _order_by_cell(y, records.at, shape[1])
        outcome = Outcome(whole, index, y[index], records.at.take(index), shape, has_intercept)
        if sizes is None:
            if not records.marks.is_real(records.value_name, float(records.values[0])):
                whole._check_variety(outcome)  # noqa: SLF001
            for remark in whole._remarks(records, outcome):  # noqa: SLF001  (a copy of this object)
                warn(remark)
            sizes = whole._centre_and_spread(outcome)  # noqa: SLF001
        outcome = replace(outcome, centre=sizes[0], spread=sizes[1])
        return replace(outcome, noise=tuple(whole._learned_parameters(outcome)))  # noqa: SLF001

    def fixed_parameters(self, has_intercept: bool = False) -> dict[str, Any]:
        """Give the parameters that are not learned."""
        fields = {name: getattr(self, name) for name in self.learnable}
        return {name: float(value) for name, value in fields.items() if value is not None}

    def require_known(self, user: str) -> None:
        """Refuse, unless it has nothing to learn."""
        if self.is_open or self.support is Support.MIXED:
            raise ValueError(f"{user} needs a likelihood with nothing to learn, not {self.name!r}.")
        if getattr(self, "scale_by", None):
            what = "noise scale" if self.scale_name else self.learnable[0]
            raise ValueError(f"{user} needs one {what}, but {self!r} has scale_by.")
        if unknown := [name for name in self.learnable if getattr(self, name) is None]:
            raise ValueError(
                f"{user} needs a fixed {' and '.join(unknown)}: pass likelihoods."
                f"{type(self).__name__}({', '.join(f'{name}=...' for name in unknown)})."
            )

    def update(
        self, rng: Generator, outcome: Outcome, x: Array, params: State, intercept: Intercept | None
    ) -> float | None:
        """Replace the learned ``params`` by an exact MCMC step; give any shift of the intercept.

        ``intercept`` is None during a chain's start, when it must stay put.
        """
        return None

    def log_kernel(self, y: Array, x: Array, params: Params) -> Array:
        """Give `log_density` up to terms without x, where that is quicker."""
        return self.log_density(y, x, params)

    def total_log_density(self, outcome: Outcome, x: Array, params: Params) -> float:
        """Give the log-likelihood of all observations. ``params`` are not yet indexed by cell."""
        return float(self.log_density(outcome.y, x, outcome.at_cells(params, outcome.at)).sum())

    def places(self, y: Array, x: Array, params: Params) -> Pair:
        """Give the part of (0, 1) that an observation takes up: Pr(Y < y) and Pr(Y <= y)."""
        high = self.cdf(y, x, params)
        if "censored" in params:  # which takes up its whole tail
            sides = by_cell(params["censored"], x)
            return np.where(sides < 0, 0.0, high), np.where(sides > 0, 1.0, high)
        return (self.cdf(y - 1, x, params) if self.support.discrete else high), high

    def prob_above(self, value: float, x: Array, params: Params) -> Array:
        """Give Pr(a new value > ``value`` | x). Override this along with `decode`."""
        y = max(math.floor(value), -1) if self.support.discrete else value
        return 1 - self.cdf(np.array(y, dtype=float), x, params)

    def mixture(self, x: Array, params: Params, probs: Array, seeds: Array) -> Mixture:
        """Mix over the draws of x. Any randomness comes from each cell's entry of ``seeds``."""
        quantiles = self._quantiles(x, params, probs, seeds)
        return Mixture(quantiles, self.mean(x, params), self.variance(x, params).mean(axis=1))

    @property
    def level_names(self) -> list[str]:
        """The names of any further columns of a prediction."""
        return []

    def advice(self, misfit: str) -> str:
        """Say what to try for a key of `_GENERAL_REMEDIES`. It may use ``{by}`` and ``{id}``."""
        fixed = [name for name in self.learnable if getattr(self, name) is not None]
        if fixed and misfit in ("wider", "narrower"):
            return f"Leave out {'= and '.join(fixed)}=, so that the fit learns the noise."
        return self.remedies.get(misfit, _GENERAL_REMEDIES[misfit])

    def _refuse_roles(self, records: Records) -> None:
        for role, takers in _TAKERS.items():
            if role in records.at.columns and role not in self.roles:
                what = "A likelihood for each id" if self.along else f"The {self.name} likelihood"
                raise ValueError(
                    f"{what} does not take Data(..., {role}=). Leave that out, or use "
                    f"likelihood={takers}."
                )

    def _completed_by(self, records: Records) -> Self:
        """Fill in whatever it reads off the training data, or refuse those."""
        return self

    def _check_variety(self, outcome: Outcome) -> None:
        """Refuse values that are all the same."""
        y, trials = outcome.y, outcome.at.columns.get("trials", 1)
        if y.size > 1 and np.ptp(y / trials) == 0 and (np.ptp(y) == 0 or (y == trials).all()):
            value = f"{self.decode(y)[0]:g}"
            held = value if np.ptp(y) == 0 else "all of its trials"
            raise ValueError(
                f"Every value is the same, {held}, so a fit could only predict that everywhere. A "
                "cell that is not listed is unobserved, not 0: add the cells with other values. "
                f"To fit them anyway, give Data real={value}."
            )

    def _remarks(self, records: Records, outcome: Outcome) -> list[str]:
        """Give the warnings that the training values call for, or refuse those."""
        return []

    def _centre_and_spread(self, outcome: Outcome) -> tuple[float, float]:
        guess, _ = self.guess(outcome.y, outcome.at.columns)
        return (float(np.mean(guess - outcome.at.offset)) if outcome.has_intercept else 0.0), 1.0

    def _learned_parameters(self, outcome: Outcome) -> list[NoiseParameter]:
        """Give them with their default priors, each after any that its prior refers to."""
        return []

    def _quantiles(self, x: Array, params: Params, probs: Array, seeds: Array) -> Array:
        """Give `Mixture.quantiles`, by simulation."""
        shape, found = (-(-POINTS // x.shape[1]), x.shape[1]), np.empty((probs.size, len(x)))
        ranks = np.ceil(probs * shape[0] * shape[1]).astype(int) - 1
        for cell, seed in enumerate(seeds):
            rng, own = np.random.default_rng(seed), of_cells(params, np.array([cell]))
            values = self.sample(rng, np.broadcast_to(x[cell], shape), own)
            found[:, cell] = np.sort(values, axis=None)[ranks]
        return found


def as_likelihood(value: Any) -> Likelihood:
    """Turn a likelihood's name, or a dict of likelihoods by column, into an object."""
    if isinstance(value, Likelihood):
        return value
    if isinstance(value, Mapping):
        return _BY_NAME["each"](value)
    if not isinstance(value, str):
        raise TypeError(
            f"likelihood must be a name ({', '.join(map(repr, sorted(_BY_NAME)))}), an object of "
            f"imc_prob.likelihoods or a dict of those by column id, not {value!r}."
        )
    check_choice("likelihood", value, sorted(_BY_NAME))
    return _BY_NAME[value]()


def from_json(stored: Mapping[str, Any]) -> Likelihood:
    """Undo `Likelihood.to_json`."""
    given = {key: value for key, value in stored.items() if key != "name"}
    if "family" in given:
        given["family"] = from_json(given["family"])
    if "families" in given:
        given["families"] = {key: from_json(each) for key, each in given["families"].items()}
    return _BY_NAME[stored["name"]](**given)


def by_cell(column: Array, x: Any) -> Array:
    """Shape a column (cells,) to broadcast with x, which is (cells,) or (cells, draws)."""
    return column.reshape((-1, *[1] * (x.ndim - 1)))


def of_cells(params: Params, cells: Array) -> Params:
    """Keep some cells' parameters, for x (cells, draws). Those of ids are (cells, draws) too."""
    return {
        name: values[cells] if name in _TAKERS or np.ndim(values) == 2 else values
        for name, values in params.items()
    }


def _order_by_cell(y: Array, at: CellPositions, n_cols: int) -> Array:
    """Sort observations in a way that ignores the order of the user's table."""
    cell = at.rows.astype(np.int64) * n_cols + at.cols
    order = np.argsort(cell)
    tied = np.diff(cell[order]) == 0
    places = np.flatnonzero(np.r_[tied, False] | np.r_[False, tied])
    repeats = order[places]
    keys = [key for values in at.columns.values() for key in np.atleast_2d(values[repeats].T)]
    order[places] = repeats[np.lexsort((*keys, y[repeats], cell[repeats]))]
    return order.astype(np.int32 if order.size < 2**31 else np.int64)
