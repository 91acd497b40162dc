"""Draws that stay on disk, as a read-only array that reads only what is asked of it."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from imc_prob._support.memory import require_memory
from imc_prob._support.types import Array

# Yields the draws of these numbers, each as an array of which only the parts in use are read.
Fetch = Callable[[Sequence[int]], Iterator[Array]]

_UNCHECKED_BYTES = 2**26  # asking for the available memory takes longer than a small read


class DiskDraws(NDArrayOperatorsMixin):
    """An array whose leading axes, such as (chain, draw), hold whole draws.

    Any NumPy index reads its part and gives an ordinary array. `select`, and `reshape` of the
    leading axes, read nothing. All else reads the whole, or is refused for lack of memory.
    """

    def __init__(self, fetch: Fetch, numbers: Array, each: tuple[int, ...], dtype: Any) -> None:
        self._fetch, self._numbers, self._each = fetch, numbers, each
        self.shape, self.dtype = numbers.shape + each, np.dtype(dtype)
        self.ndim, self.size = len(self.shape), math.prod(self.shape)
        self.nbytes = self.size * self.dtype.itemsize

    def select(self, index: tuple[Any, ...]) -> "DiskDraws | Array":
        """Index the leading axes. Several draws stay on disk, and a single one is read."""
        numbers = self._numbers[index]
        return self._of(numbers) if np.ndim(numbers) else self[index]

    def reshape(self, *shape: Any) -> "DiskDraws | Array":
        """Give the array in another shape, still on disk if each draw keeps its own."""
        wanted = np.ravel(shape).tolist()
        leading = len(wanted) - len(self._each)
        if leading > 0 and tuple(wanted[leading:]) == self._each:
            return self._of(self._numbers.reshape(wanted[:leading]))
        return self[...].reshape(wanted)

    def __getitem__(self, key: Any) -> Array:
        taken, rest = _split(key, self.shape)
        leading = self._numbers.ndim
        numbers = _outer(self._numbers, taken[:leading])
        lengths = [_length(*each) for each in zip(taken[leading:], self._each, strict=True)]
        if (size := numbers.size * math.prod(lengths) * self.dtype.itemsize) > _UNCHECKED_BYTES:
            advice = "They are on disk: ask for fewer at a time."
            require_memory(size, "Reading these draws", advice)
        out = np.empty((numbers.size, *lengths), self.dtype)
        if out.size:
            order = np.argsort(numbers, axis=None, kind="stable")
            for line, draw in zip(order, self._fetch(numbers.ravel()[order].tolist()), strict=True):
                out[line] = _outer(draw, taken[leading:])
        return out.reshape(*numbers.shape, *lengths)[rest]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("Draws on disk cannot be read without a copy.")
        return np.asarray(self[...], dtype)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        written = (*options.get("out", ()), *inputs[: method == "at"])
        if any(isinstance(each, DiskDraws) for each in written):
            raise ValueError("Draws on disk are read-only.")
        read = [each[...] if isinstance(each, DiskDraws) else each for each in inputs]
        return getattr(ufunc, method)(*read, **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        whole = self[...]
        whole.flags.writeable = False
        return getattr(whole, name)

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"<draws on disk: {self.shape}, {self.dtype}>"

    def _of(self, numbers: Array) -> "DiskDraws":
        return DiskDraws(self._fetch, numbers, self._each, self.dtype)


def _split(key: Any, shape: tuple[int, ...]) -> tuple[list[Any], tuple[Any, ...]]:
    """Give a slice or sorted places for each axis, and the index into what those leave."""
    items: list[Any] = []
    for item in key if isinstance(key, tuple) else (key,):
        if item is None or item is Ellipsis or isinstance(item, slice):
            items.append(item)
        elif (array := np.asarray(item)).dtype == bool:
            items += array.nonzero()
        elif array.size and array.dtype.kind not in "iu":
            raise IndexError(f"An index must be of integers or booleans, not {array.dtype}.")
        else:
            items.append(array.astype(np.intp))
    np.broadcast_to(np.empty((), "V0"), shape)[key]  # NumPy's own errors, at no cost in memory
    unnamed = len(shape) - sum(item is not None and item is not Ellipsis for item in items)
    taken: list[Any] = []
    rest: list[Any] = []
    for item in items:
        if item is None or item is Ellipsis:
            taken += [slice(None)] * (unnamed if item is Ellipsis else 0)
            rest.append(item)
        elif isinstance(item, slice):
            taken.append(item)
            rest.append(slice(None))
        else:
            places, inverse = np.unique(item % max(shape[len(taken)], 1), return_inverse=True)
            taken.append(slice(places[0], places[0] + 1) if places.size == 1 else places)
            rest.append(inverse.reshape(item.shape) if item.ndim else 0)
    return taken + [slice(None)] * (len(shape) - len(taken)), tuple(rest)


def _outer(values: Array, taken: list[Any]) -> Array:
    """Index each axis on its own."""
    values = values[tuple(each if isinstance(each, slice) else slice(None) for each in taken)]
    for axis, each in enumerate(taken):
        if not isinstance(each, slice):
            values = values[(*[slice(None)] * axis, each)]
    return values


def _length(taken: Any, size: int) -> int:
    return len(range(size)[taken] if isinstance(taken, slice) else taken)
