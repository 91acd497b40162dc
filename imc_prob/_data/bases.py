"""Groups of features that share one prior scale: what a kind must say, and what it gives."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd

from imc_prob._data.features import Lines
from imc_prob._support.types import Array, Matrix


@dataclass(frozen=True, eq=False)
class Basis:
    """Columns whose coefficients are independent Normal(0, g^2), with one learned g.

    The mean squared norm of the lines is about 1, and the columns come in order of falling size.
    Dense columns are orthogonal. A model must neither centre nor rescale them.
    """

    name: str  # for people; unique on its side
    key: str  # letters, digits and underscores; unique on its side
    values: Matrix  # (n, k) for `Entities.ids`, dense or CSR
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


class Learned(NamedTuple):
    """A basis, and the numbers that give a cold id its line."""

    basis: Basis
    rule: Mapping[str, Array]


class Cold(NamedTuple):
    """Ids without observations, and what is known of them."""

    ids: pd.Index
    lines: list[tuple[Array, Lines]]  # places in `ids`, and their raw lines in the table
    title: str  # "row_features" or "col_features"
    notes: list[str]  # takes what the user should be told


@dataclass(frozen=True, eq=False)
class Recipe(ABC):
    """What a group keeps of the user's input, so that any subset of the data can learn a basis."""

    kind: ClassVar[str]
    name: str
    key: str
    columns: tuple[str, ...] = field(default=(), kw_only=True)  # of the feature table

    @abstractmethod
    def learn(self, training: Training) -> Learned | None:
        """Give the basis, or None if the group does not tell the observed ids apart."""

    @abstractmethod
    def extend(self, learned: Learned, cold: Cold) -> BasisLines:
        """Give the lines of cold ids."""

    def stored(self) -> tuple[dict[str, Any], dict[str, Array]]:
        """Give the JSON and the arrays that `from_stored` reads."""
        return {"name": self.name, "key": self.key, "columns": list(self.columns)}, {}

    @classmethod
    def from_stored(cls, meta: Mapping[str, Any], arrays: Mapping[str, Array]) -> Self:
        """Undo `stored`."""
        return cls(meta["name"], meta["key"], columns=tuple(meta["columns"]))


class FeatureGroup:
    """The base of the classes in `imc_prob.features`."""

    def __init__(self, kind: str, columns: tuple[str, ...] = (), detail: Any = None) -> None:
        self._request = Request(kind, columns, detail)


class Request(NamedTuple):
    """A group as the user asked for it."""

    kind: str
    columns: tuple[str, ...]
    detail: Any  # a kernel's matrix, or the separator of tags


def request_of(group: FeatureGroup) -> Request:
    """Give what a group holds."""
    return group._request  # noqa: SLF001  (this module's own class)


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
