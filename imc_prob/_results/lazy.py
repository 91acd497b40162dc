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


def lazy(compute: Callable[[], Array], shape: tuple[int, ...], dtype: Any) -> Any:
    """Stand for ``compute()``, as xarray's backends stand for an array in a file."""
    return indexing.LazilyIndexedArray(_Computed(compute, shape, dtype))
