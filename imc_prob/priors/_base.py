"""What every prior tells the engines."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple, Protocol

from numpy.random import Generator

from imc_prob._support.checks import check_optional_positive
from imc_prob._support.types import Array, Params


class Entries(NamedTuple):
    """The matrix that a prior is put on."""

    n_features: int
    rank: int
    constants: Mapping[str, float]  # what `Prior.default_constants` gave when it was resolved


class Hyperparameter(NamedTuple):
    """An unknown of a prior beside its scale."""

    name: str
    start: Array  # (rank,) or (features, rank); the value itself if it is not learned
    learned: bool = True
    shared: bool = False  # by all components, so that the last axis of `start` has length 1


class Conditional(NamedTuple):
    """The prior as the compiled sweep sees it.

    An entry is in the spike, if there is one, or else has a density proportional to
    ``exp(-|entry / sd|**power / power)``.
    """

    power: float = 2.0  # 1 or 2
    has_spike: bool = False  # whose probability is the hyperparameter "inclusion"
    spike_ratio: float = 0.0
    inclusion_prior: tuple[float, float] = (0.0, 0.0)  # Beta's parameters; zeros if it is fixed
    # If not 0, each feature's inclusion is Beta of this a + b, and that prior is their mean's.
    concentration: float = 0.0


class Builder(Protocol):
    """Adds the variables of one matrix to a PyMC model, named as ``P`` plus a suffix."""

    shape: tuple[int, ...]  # of the matrix

    def hyperparameter(self, name: str, dist: Any) -> Any:
        """Add one, given ``dist(shape=...)``, and give it ready to broadcast with the matrix."""

    def entries(self, dist: Any, helper: str = "", *, standard: bool = False) -> Any:
        """Add the matrix, or a helper shaped like it, with a start near but not at zero."""

    def indicators(self, helper: str, probability: Any) -> Any:
        """Add a helper of zeros and ones."""

    def define(self, value: Any) -> Any:
        """Add the matrix as a function of helpers."""


class Prior(ABC):
    """The law of the entries of P, or of Q'.

    Entry (f, k) is ``scale[k] * unit[f]`` times a *standard entry*, whose law the prior gives. The
    model layer sizes and learns the scale. Matrices are (features, rank), and ``hyper`` holds the
    hyperparameters by name. Draws may have leading axes.
    """

    name: ClassVar[str]
    scale_name: ClassVar[str] = "scale"  # the field that fixes the scale, unless it is None
    shares_scale: ClassVar[bool] = False  # one scale for all components
    is_sparse: ClassVar[bool] = True  # whether it favours a basis in which the matrix is sparse
    selects: ClassVar[bool] = False  # whether an entry is in a slab or not, for `in_slab`
    active_features: ClassVar[float] = 4.0  # a sparse prior is sized for so many in each factor

    def __post_init__(self) -> None:
        check_optional_positive(self.scale_name, self.fixed_scale)

    # Sizes

    @property
    def fixed_scale(self) -> float | None:
        """The scale, if the user gave it."""
        return getattr(self, self.scale_name)

    @abstractmethod
    def mean_square(self, n_features: float) -> float:
        """Give the mean square of a standard entry, for sizing, among this many features."""

    def default_constants(self, n_features: int) -> dict[str, float]:
        """Give the numbers in its hyperpriors. A fit stores them, and the methods read those."""
        return {}

    def hyperparameters(self, entries: Entries) -> list[Hyperparameter]:
        """List its unknowns beside the scale."""
        return []

    # Prior draws

    def draw_hyperparameters(self, rng: Generator, entries: Entries) -> dict[str, Array]:
        """Draw each of `hyperparameters` from its prior."""
        return {}

    @abstractmethod
    def draw(self, rng: Generator, entries: Entries, normals: Array, hyper: Params) -> Array:
        """Draw standard entries (lines, rank), with the help of as many standard normals.

        ``hyper`` has a value for each line. A new feature's lines are draws of the posterior, and
        then it lacks the hyperparameters that belong to single features.
        """

    # The Gibbs sampler

    @abstractmethod
    def conditional(self, entries: Entries) -> Conditional:
        """Describe a standard entry over its multiplier, given the hyperparameters."""

    def multipliers(self, hyper: Params) -> Array | None:
        """Give a factor on each entry's sd, if the prior is such a mixture."""
        return None

    def update_multipliers(  # noqa: B027  (nothing to do without any)
        self, rng: Generator, entries: Entries, standard: Array, hyper: Params
    ) -> None:
        """Change what `multipliers` reads, in place, by an exact MCMC step given the entries."""

    # PyMC

    @abstractmethod
    def pymc_matrix(self, build: Builder, entries: Entries, sd: Any) -> Any:
        """Add the hyperparameters and the matrix, whose ``scale * unit`` is ``sd``."""

    @property
    def helpers(self) -> tuple[str, ...]:
        """The free variables behind the matrix, unless it is free itself."""
        return ()

    def to_helpers(self, rng: Generator, matrix: Array, sd: Array, hyper: Params) -> list[Array]:
        """Draw the `helpers` given the matrix."""
        raise NotImplementedError

    def from_helpers(self, helpers: list[Array], sd: Array, hyper: Params) -> Array:
        """Undo `to_helpers`."""
        raise NotImplementedError

    def require_gradients(self, user: str) -> None:  # noqa: B027  (most priors have them)
        """Raise an error if NUTS cannot sample it."""

    # Densities and divergences

    def log_density(self, standard: Array, hyper: Params) -> Array:
        """Give the log density of each standard entry (..., features, rank), or a zero's log mass.

        ``hyper`` broadcasts with the entries.
        """
        raise ValueError(f"There is no log density for the {self.name} prior.")

    def log_hyperpriors(self, entries: Entries, hyper: Params) -> dict[str, Array]:
        """Give the log prior density of each learned hyperparameter, shaped like its draws."""
        if self.hyperparameters(entries):
            raise ValueError(f"There is no log density for the {self.name} prior.")
        return {}

    def divergence_of(self, entries: Entries, mean: Array, variance: Array, used: Array) -> Array:
        """Give KL(rho || prior), or an upper bound on it, for each component (k,).

        Under rho the standard entries (features, k) are independent normals. Those that are not
        ``used`` belong to the spike, if there is one; for a point mass their variance is 0.
        """
        raise ValueError(f"There is no error bound for the {self.name} prior.")

    # Point estimates and summaries

    @abstractmethod
    def penalty_degree(self) -> int:
        """Give d, for a penalty of ``sum |entry|**d`` in `IMC.fit_map`; or refuse by name."""

    def chance_of_slab(self, rng: Generator, entries: Entries, among: int = 1) -> Array | float:
        """Give the prior probability that any of so many entries of a component is in the slab.

        If the components share unknowns, give it for many prior draws of those.
        """
        return 1.0

    def in_slab(self, standard: Array, hyper: Params) -> Array:
        """Give the probability that each standard entry is in the slab: 1 without a spike."""
        return (standard != 0).astype(float)
