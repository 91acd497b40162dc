"""The container of a saved fit: JSON and groups of numeric arrays in one netCDF-4 file."""

import glob
import io
import json
import os
import shutil
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from imc_prob._memory import require_memory
from imc_prob._types import Array

FORMAT_VERSION = 1
_VERSION = "imc_prob_format_version"

FilePath: TypeAlias = str | os.PathLike[str]
Groups: TypeAlias = dict[str, dict[str, Array]]


def write(path: FilePath, metadata: Mapping[str, Any], groups: Groups) -> None:
    """Replace the file in one step, so that a failure at any point leaves the old one whole."""
    target = Path(path).expanduser().resolve()
    if target.is_dir() or not target.parent.is_dir():
        raise ValueError(f"Cannot save to {str(path)!r}: name a file in a folder that exists.")
    content = _encode(metadata, groups)
    draft = target.with_name(f".{target.name}.{uuid.uuid4().hex}.draft")
    try:
        with draft.open("wb") as stream:
            if target.exists():
                shutil.copymode(target, draft)
            stream.write(content)
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _encode(metadata: Mapping[str, Any], groups: Groups) -> memoryview:
    """Build the file in memory: HDF5 crashes the process if a write fails or is interrupted."""
    import h5netcdf

    size = sum(values.nbytes for arrays in groups.values() for values in arrays.values())
    require_memory(size, "Saving this fit", "Free some, and save again.")
    text, buffer = json.dumps(metadata, default=lambda number: number.item()), io.BytesIO()
    with h5netcdf.File(buffer, "w") as file:
        file.attrs[_VERSION] = FORMAT_VERSION
        _write_arrays(file, {"metadata": np.frombuffer(text.encode(), np.uint8)})
        for name, arrays in groups.items():
            _write_arrays(file.create_group(name), arrays)
    return buffer.getbuffer()


def _write_arrays(group: Any, arrays: Mapping[str, Array]) -> None:
    for name, values in arrays.items():
        dims = {f"{name}_dim_{axis}": size for axis, size in enumerate(values.shape)}
        group.dimensions.update(dims)
        is_bool = values.dtype == bool  # which netCDF lacks
        variable = group.create_variable(
            name,
            tuple(dims),
            np.int8 if is_bool else values.dtype,
            fletcher32=bool(values.ndim and values.size),
        )
        if is_bool:
            variable.attrs["dtype"] = "bool"
        if values.size:
            variable[...] = values


def remove_drafts(path: FilePath) -> None:
    """Delete what writers of this file left behind when they were killed."""
    target = Path(path).expanduser().resolve()
    for draft in target.parent.glob(f".{glob.escape(target.name)}.{'[0-9a-f]' * 32}.draft"):
        draft.unlink()


def read(path: FilePath) -> tuple[dict[str, Any], Groups]:
    """Read a whole file, or say why it cannot be read."""
    import h5netcdf

    with Path(path).expanduser().open("rb") as stream:
        try:
            with h5netcdf.File(stream, "r") as file:
                version = int(file.attrs.get(_VERSION, 0))
                if version == FORMAT_VERSION:
                    metadata = json.loads(_read_arrays(file)["metadata"].tobytes())
                    return metadata, {n: _read_arrays(group) for n, group in file.groups.items()}
        except (OSError, KeyError, ValueError, RuntimeError) as error:
            raise ValueError(
                f"{str(path)!r} is truncated, damaged or not a saved fit of imc_prob ({error})."
            ) from error
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{str(path)!r} has format version {version}, from a newer imc_prob. This one reads "
            f"up to version {FORMAT_VERSION}: upgrade it."
        )
    raise ValueError(f"{str(path)!r} is a netCDF or HDF5 file, but not a saved fit of imc_prob.")


def _read_arrays(group: Any) -> dict[str, Array]:
    return {
        name: np.asarray(variable[...], dtype=variable.attrs.get("dtype"))
        for name, variable in group.variables.items()
    }
