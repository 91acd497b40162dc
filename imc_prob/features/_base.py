"""Groups of features that share one prior scale: what a kind must say, and what it gives."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

import numpy as np

from imc_prob._support.types import Array, Matrix
from imc_prob._tables.feature_tables import Lines

_EIGENVALUE_ROUNDING = 1e-9  # of the largest


@dataclass(frozen=True, eq=False)
class Basis:
    """Columns whose coefficients are independent Normal(0, g^2), with one learned g.

    The mean squared norm of the lines is about 1, and the columns come in order of falling size.
    Dense columns are orthogonal. A model must neither centre nor rescale them.
    """

    name: str  # for people; unique on its side
    key: str  # letters, digits and underscores; unique on its side
    values: Matrix  # (n, k) for `Entities.ids`, dense or CSR
    rule: Mapping[str, Array] = field(default_factory=dict)  # gives a cold id its values
    note: str | None = None  # names an approximation


@dataclass(frozen=True, eq=False)
class BasisLines:
    """Some ids' lines of a basis."""

    values: Matrix  # (ids, k)
    leftover: Array  # (ids,) the prior variance that the columns do not carry, in units of g^2


class Training(NamedTuple):
    """All that a basis may be learned from."""

    lines: Lines  # of the observed ids
    own: Array  # each observation's place among those
    other: Array  # and among the other side's


@dataclass(frozen=True, eq=False)
class Recipe(ABC):
    """What a group keeps of the user's input, so that any subset of the data can learn a basis."""

    kind: ClassVar[str]
    name: str
    key: str
    columns: tuple[str, ...] = field(default=(), kw_only=True)  # of the feature table

    @abstractmethod
    def learn(self, training: Training) -> Basis | None:
        """Give the basis, or None if the group does not tell the observed ids apart."""

    def n_gaps(self, lines: Lines) -> Array:
        """Count each line's gaps in the group's columns."""
        own = lines.values[:, [k for k, f in enumerate(lines.features) if f.name in self.columns]]
        return np.asarray((own != own).sum(axis=1), dtype=float)  # they may be sparse

    def inputs(self, basis: Basis, lines: Lines) -> list[Array]:
        """Give what the basis was learned from, beside the observed cells, with no arithmetic."""
        return []

    @abstractmethod
    def extend(self, basis: Basis, cold: Lines, title: str) -> BasisLines:
        """Give the values of ids without observations."""


class FeatureGroup:
    """A group as the user asks for it: the base of the classes in `imc_prob.features`."""

    kind: ClassVar[str]
    columns: tuple[str, ...] = ()  # of the feature table


def principal_axes(values: Array) -> tuple[Array, Array]:
    """Give the falling sums of squares along the axes of some lines, and the axes as columns."""
    sizes, axes = np.linalg.eigh(values.T @ values)
    return sizes[::-1], axes[:, ::-1]


def signs_of(values: Array) -> Array:
    """Give the signs that make each column's first large entry positive, whatever the rounding."""
    size = np.abs(values)
    first = np.argmax(size >= 0.618 * size.max(axis=0), axis=0)  # no ratio that a design gives
    return np.where(values[first, np.arange(values.shape[1])] < 0, -1.0, 1.0)


def n_leading(sizes: Array, most: int, lost: float) -> int:
    """Count the falling sizes to keep so as to lose at most a share of all but the first."""
    tails = np.cumsum(sizes[::-1])[::-1]
    return min(most, 1 + int(np.sum(tails[1:] > lost * tails[1:2].sum())))


def squared_norms(values: Array) -> Array:
    """Give each line's sum of squares."""
    norms: Array = np.einsum("ij,ij->i", values, values)
    return norms


def column_name(group: str, column: object) -> str:
    """Check a name that the user gave to a group."""
    if not isinstance(column, str | int):
        raise TypeError(
            f"{group} takes the names of columns in the feature table, one by one, not "
            f"{type(column).__name__}."
        )
    return str(column)


def inverse_root(kernel: Array) -> Array:
    """Give the eigenvectors over the roots of their eigenvalues, largest first, without noise."""
    if kernel.size == 0:
        return kernel
    sizes, vectors = np.linalg.eigh(kernel)
    # Errors in the entries spread eigenvalues to either side of zero, as a semicircle whose radius
    # is about five times the mean negative part. Dividing by those would magnify the errors.
    noise = -5 * np.minimum(sizes, 0).mean()
    kept = np.flatnonzero(sizes > max(noise, _EIGENVALUE_ROUNDING * sizes[-1], 0))[::-1]
    root: Array = vectors[:, kept] / np.sqrt(sizes[kept])
    return root
