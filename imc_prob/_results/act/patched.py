"""Draws of ids' own effects that differ from an earlier fit's for only some of the ids."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from imc_prob._model.parameters import select_draws
from imc_prob._support.memory import require_memory
from imc_prob._support.types import Array


@dataclass(frozen=True, eq=False)
class Patched(NDArrayOperatorsMixin):
    """A read-only array (..., ids, width) that shares most of its ids with `base`.

    Those effects are the bulk of a fit, and copying them would cost more than the rest of an
    update. Picking draws or ids reads only those; any other use builds the whole array, once.
    """

    base: Array  # (..., old ids, width)
    patch: Array  # (..., other ids, width)
    source: Array  # (ids,) each one's line in the two together

    @classmethod
    def over(cls, old: Any, source: Array, ids: Array, values: Array) -> "Patched":
        """Put ``values`` at ``ids``, and every other id's line ``source[id]`` of ``old``."""
        if not isinstance(old, cls):
            old = cls(old, values[..., :0, :], np.arange(old.shape[-2]))
        size, source = old.base.shape[-2], old.source[source]
        source[ids] = -1
        kept = np.flatnonzero(source >= size)
        patch = np.concatenate([old.patch[..., source[kept] - size, :], values], axis=-2)
        source[np.append(kept, ids)] = size + np.arange(patch.shape[-2])
        return cls(old.base, patch, source)

    @property
    def shape(self) -> tuple[int, ...]:
        """As an array's."""
        return (*self.base.shape[:-2], self.source.size, self.base.shape[-1])

    @property
    def ndim(self) -> int:
        """As an array's."""
        return len(self.shape)

    @property
    def dtype(self) -> np.dtype:
        """As an array's."""
        return self.patch.dtype

    @property
    def nbytes(self) -> int:
        """As an array's."""
        return math.prod(self.shape) * self.dtype.itemsize

    def __len__(self) -> int:
        return self.shape[0]

    def reshape(self, *shape: int) -> Any:
        """Merge or split the leading axes without reading anything."""
        if shape[-2:] != self.shape[-2:]:
            return self._whole.reshape(*shape)
        base, patch = (a.reshape(*shape[:-2], *a.shape[-2:]) for a in (self.base, self.patch))
        return replace(self, base=base, patch=patch)

    def __getitem__(self, key: Any) -> Any:
        key = key if isinstance(key, tuple) else (key,)
        axes, leading = sum(part is not None for part in key), self.ndim - 2
        if any(part is Ellipsis or np.ndim(part) > 1 for part in key):
            return self._whole[key]
        if axes <= leading:
            part = replace(self, **select_draws({"base": self.base, "patch": self.patch}, *key))
            return part if part.ndim > 2 else part.read((), slice(None))
        if len(key) == axes == leading + 1 and all(isinstance(k, slice) for k in key[:-1]):
            return self.read(key[:-1], key[-1])
        return self._whole[key]

    def read(self, draws: tuple[slice, ...], ids: Array | int | slice) -> Array:
        """Give some ids' values, in some slices of the leading axes."""
        source, size = np.atleast_1d(self.source[ids]), self.base.shape[-2]
        lead: Any = (*draws, ...)
        values = self.base[*lead, np.minimum(source, size - 1), :]
        values[..., source >= size, :] = self.patch[*lead, source[source >= size] - size, :]
        return values if np.ndim(self.source[ids]) else values[..., 0, :]

    @cached_property
    def _whole(self) -> Array:
        require_memory(self.nbytes, "All these draws at once", "Free some.")
        return self.read((), slice(None))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self._whole, dtype=dtype, copy=copy)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        arrays = (np.asarray(each) if isinstance(each, Patched) else each for each in inputs)
        return getattr(ufunc, method)(*arrays, **options)
