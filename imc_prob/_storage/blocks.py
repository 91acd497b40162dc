"""Consecutive draws of one chain, in a file that never changes and is read where it lies."""

import zlib
from pathlib import Path

import numpy as np

from imc_prob._model.parameters import State
from imc_prob._storage import netcdf
from imc_prob._support.types import Array


def checksums(draws: State) -> dict[str, int]:
    """Give each array's CRC-32."""
    return {name: zlib.crc32(values) for name, values in draws.items()}


def stamp(path: Path) -> tuple[int, ...]:
    """Give what changes when a file is replaced or written to."""
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns


class BlockFile:
    """A file of draws. An array is held to its checksum when first read, and after any change."""

    def __init__(self, path: Path, length: int, checksums: dict[str, int]) -> None:
        self.path, self.checksums, self._length = path, checksums, length
        self._known: tuple[tuple[int, ...], dict[str, netcdf.Extent], set[str]] = (), {}, set()

    def __getitem__(self, name: str) -> Array:
        """Map an array (draw, ...) into memory, for as long as the result is kept."""
        if name.startswith("acceptance_") and name not in self.checksums:
            return np.full(self._length, np.nan)  # a move that the run's release lacked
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
