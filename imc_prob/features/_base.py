"""Groups of features that share one prior scale: what a kind must say, and what it gives."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

import numpy as np

from imc_prob._support.types import Array, Matrix
from imc_prob._tables.feature_tables import Lines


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


def column_name(group: str, column: object) -> str:
    if not isinstance(column, str | int):
        raise TypeError(
            f"{group} takes the names of columns in the feature table, one by one, not "
            f"{type(column).__name__}."
        )
    return str(column)
