"""Arrays of an xarray Dataset that take no time or memory until they are read."""

from collections.abc import Callable
from typing import Any

import numpy as np
from xarray.backends import BackendArray
from xarray.core import indexing

from imc_prob._support.memory import require_memory
from imc_prob._support.types import Array


class _ByDraw(BackendArray):
    def __init__(self, read: Callable[[int], Array], leading: tuple[int, ...]) -> None:
        one = read(0)
        self._read, self.shape, self.dtype = read, leading + one.shape, one.dtype

    def __getitem__(self, key: Any) -> Any:
        basic = indexing.IndexingSupport.BASIC
        return indexing.explicit_indexing_adapter(key, self.shape, basic, self._part)

    def _part(self, key: tuple[Any, ...]) -> Array:
        draws = np.arange(self.shape[0] * self.shape[1]).reshape(self.shape[:2])[key[:2]]
        part = np.broadcast_to(np.zeros((), self.dtype), self.shape)[key]
        require_memory(part.nbytes, "This variable", "Select a part of it, with isel or sel.")
        out = np.empty(part.shape, self.dtype)
        for place in np.ndindex(draws.shape):
            out[place] = self._read(int(draws[place]))[key[2:]]
        return out


def by_draw(read: Callable[[int], Array], leading: tuple[int, ...]) -> Any:
    """Stand for all ``read(draw)``, chain by chain, and hold only the part asked for."""
    return indexing.LazilyIndexedArray(_ByDraw(read, leading))
