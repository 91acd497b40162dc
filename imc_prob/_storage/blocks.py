"""Consecutive draws of one chain, in a file that never changes and is read where it lies."""

import zlib
from pathlib import Path
from typing import Any

import numpy as np

from imc_prob._storage import netcdf
from imc_prob._support.types import Array


def stamp(path: Path) -> tuple[int, ...]:
    """Give what changes when a file is replaced or written to."""
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns


class BlockFile:
    """A file of draws. An array is held to its checksum when first read, and after any change."""

    def __init__(self, path: Path, checksums: dict[str, int]) -> None:
        self.path, self.checksums = path, checksums
        self._known: tuple[tuple[int, ...], dict[str, netcdf.Extent], set[str]] = (), {}, set()

    def __getitem__(self, name: str) -> Array:
        """Map an array (draw, ...) into memory, for as long as the result is kept."""
        try:
            now = stamp(self.path)
            if now != self._known[0]:
                self._known = now, netcdf.extents(self.path, "draws"), set()
            _, extents, checked = self._known
            values = netcdf.mapped(self.path, extents[name])
            if name not in checked and zlib.crc32(values.data) != self.checksums[name]:
                raise ValueError(f"{name} fails its checksum")
        except (OSError, KeyError, ValueError, RuntimeError) as error:
            raise ValueError(
                f"{str(self.path)!r} is missing, damaged or of another fit ({error}). A posterior "
                "reads its draws from its store, so keep the folder whole. If it has moved, load "
                "it from its new place."
            ) from error
        checked.add(name)
        return values


class BlockSource:
    """One array of some chains' draws, as a `Source`."""

    def __init__(self, blocks: list[list[Any]], places: Array, name: str) -> None:
        """Take each chain's blocks, and the places (chain, draw) of its draws; -1 for zeros."""
        self._blocks, self._places, self._name = blocks, places, name
        last = blocks[0][-1][name]
        self._length, self.each, self.dtype = len(last), last.shape[1:], last.dtype

    def read(self, draws: Array, ids: Any) -> Array:
        """Give some ids' values in some draws, touching only the pages that hold them."""
        out = np.zeros((draws.size, *np.broadcast_to(0, self.each)[ids].shape), self.dtype)
        chains, places = draws // self._places.shape[1], self._places.ravel()[draws]
        numbers, lines = np.divmod(places, self._length)
        for chain, number in np.unique([chains, numbers], axis=1).T:
            if number >= 0:
                values = self._blocks[chain][number][self._name]
                for k in np.flatnonzero((chains == chain) & (numbers == number)):
                    out[k] = values[lines[k]][ids]
        return out
