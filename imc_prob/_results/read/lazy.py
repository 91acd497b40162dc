"""Arrays of an xarray Dataset that take no time or memory until they are read."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from xarray.backends import BackendArray
from xarray.core import indexing

from imc_prob._support.memory import require_memory
from imc_prob._support.types import Array


class _Computed(BackendArray):
    def __init__(self, compute: Callable[[], Array], shape: tuple[int, ...], dtype: Any) -> None:
        self._compute, self.shape, self.dtype = compute, shape, np.dtype(dtype)

    @cached_property
    def _values(self) -> Array:
        require_memory(3 * self.size * self.dtype.itemsize, "This variable", "Free some.")
        return self._compute().astype(self.dtype, copy=False)

    def __getitem__(self, key: Any) -> Any:
        basic = indexing.IndexingSupport.BASIC
        return indexing.explicit_indexing_adapter(key, self.shape, basic, self._values.__getitem__)


class _ByDraw(BackendArray):
    def __init__(self, read: Callable[[int, int], Array], leading: tuple[int, ...]) -> None:
        one = read(0, 0)
        self._read, self.shape, self.dtype = read, leading + one.shape, one.dtype

    def __getitem__(self, key: Any) -> Any:
        basic = indexing.IndexingSupport.BASIC
        return indexing.explicit_indexing_adapter(key, self.shape, basic, self._part)

    def _part(self, key: tuple[Any, ...]) -> Array:
        chains, draws = (each[key[:2]] for each in np.indices(self.shape[:2]))
        part = np.broadcast_to(np.zeros((), self.dtype), self.shape)[key]
        require_memory(part.nbytes, "This variable", "Select a part of it, with isel or sel.")
        out = np.empty(part.shape, self.dtype)
        for place in np.ndindex(chains.shape):
            out[place] = self._read(chains[place], draws[place])[key[2:]]
        return out


def by_draw(read: Callable[[int, int], Array], leading: tuple[int, ...]) -> Any:
    """Stand for the array of all ``read(chain, draw)``, and hold only the part asked for."""
    return indexing.LazilyIndexedArray(_ByDraw(read, leading))


def lazy(compute: Callable[[], Array], shape: tuple[int, ...], dtype: Any) -> Any:
    """Stand for ``compute()``, as xarray's backends stand for an array in a file."""
    return indexing.LazilyIndexedArray(_Computed(compute, shape, dtype))
