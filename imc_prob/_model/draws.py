"""Draws of a `State`, some of whose arrays may be too large to hold whole."""

import math
from collections.abc import Iterator, Mapping
from typing import Protocol

import numpy as np

from imc_prob._support.memory import require_memory
from imc_prob._support.types import Array, State

Index = Array | slice
ALL = slice(None)
_UNCHECKED_BYTES = 2**26  # asking for the available memory takes longer than a small read


class Source(Protocol):
    """An array (draws, ids, ...) of which only the part in use is put together."""

    each: tuple[int, ...]  # the shape of one draw
    dtype: np.dtype

    def read(self, draws: Array, ids: Array) -> Array:
        """Give some ids' values in some draws."""


class Draws(Mapping[str, Array]):
    """Chains of equal length, one after another. As a mapping it has whole arrays (draws, ...).

    Coefficients, own effects and other parameters of ids may be a `Source`, so `read` those.
    """

    def __init__(
        self,
        shape: tuple[int, int],
        arrays: Mapping[str, Array | Source],
        numbers: Array | None = None,
    ) -> None:
        self.shape, self.size, self.arrays = shape, shape[0] * shape[1], arrays
        self.numbers = np.arange(self.size) if numbers is None else numbers  # in each `Source`

    @classmethod
    def of_chains(cls, arrays: Mapping[str, Array]) -> "Draws":
        """Take arrays (chain, draw, ...)."""
        chains, draws = next(iter(arrays.values())).shape[:2]
        flat = {name: a.reshape(chains * draws, *a.shape[2:]) for name, a in arrays.items()}
        return cls((chains, draws), flat)

    def __getitem__(self, name: str) -> Array:
        return self.read(name)

    def __contains__(self, name: object) -> bool:
        return name in self.arrays

    def __iter__(self) -> Iterator[str]:
        return iter(self.arrays)

    def __len__(self) -> int:
        return len(self.arrays)

    def read(self, name: str, draws: Index = ALL, ids: Index = ALL) -> Array:
        """Give (draws, ids, ...). It may be a view, which must not be changed."""
        source = self.arrays[name]
        if isinstance(source, np.ndarray):
            if isinstance(draws, slice) or isinstance(ids, slice):
                return source[draws] if ids is ALL else source[draws, ids]
            return source[draws[:, None], ids]
        numbers, places = self.numbers[draws], np.arange(source.each[0])[ids]
        size = numbers.size * places.size * math.prod(source.each[1:]) * source.dtype.itemsize
        if size > _UNCHECKED_BYTES:
            require_memory(size, "Reading these draws", "Ask for fewer at a time.")
        return source.read(numbers, places)

    def is_held(self, name: str) -> bool:
        """Say whether an array is in memory whole, so that reading it costs nothing."""
        return isinstance(self.arrays[name], np.ndarray)

    def by_chain(self, name: str) -> Array:
        """Give a whole array (chain, draw, ...)."""
        values = self[name]
        return values.reshape(*self.shape, *values.shape[1:])

    def state(self, draw: int) -> State:
        return {name: self.read(name, slice(draw, draw + 1))[0] for name in self}

    def take(self, draws: Index) -> "Draws":
        """Keep some draws, as one chain. A `Source` is not read."""
        arrays = {k: a[draws] if isinstance(a, np.ndarray) else a for k, a in self.arrays.items()}
        numbers = self.numbers[draws]
        return Draws((1, numbers.size), arrays, numbers)


class Patch:
    """A `Source` that shares most of its ids with an earlier array, which is too large to copy."""

    def __init__(self, base: Draws, name: str, values: Array, lines: Array) -> None:
        """Take other ids' values (draws, ids, ...), and each id's place in the two together."""
        self.base, self.name, self.values, self.lines = base, name, values, lines
        self.n_old = base.read(name, slice(1)).shape[1]
        self.each, self.dtype = (lines.size, *values.shape[2:]), values.dtype

    @classmethod
    def over(cls, old: Draws, name: str, source: Array, ids: Array, values: Array) -> "Patch":
        """Put ``values`` at ``ids``, and for every other id that of ``source[id]`` in ``old``."""
        if not isinstance(last := old.arrays[name], Patch):
            last = cls(old, name, values[:, :0], np.arange(old.read(name, slice(1)).shape[1]))
        # The new patch lies on the same base, so that many updates do not nest.
        lines = last.lines[source]
        lines[ids] = -1
        kept = np.flatnonzero(lines >= last.n_old)
        values = np.concatenate([last.values[:, lines[kept] - last.n_old], values], axis=1)
        lines[np.append(kept, ids)] = last.n_old + np.arange(values.shape[1])
        return cls(last.base, name, values, lines)

    def read(self, draws: Array, ids: Array) -> Array:
        lines = self.lines[ids]
        found = self.base.read(self.name, draws, np.minimum(lines, self.n_old - 1))
        new = lines >= self.n_old
        found[:, new] = self.values[draws[:, None], lines[new] - self.n_old]
        return found
