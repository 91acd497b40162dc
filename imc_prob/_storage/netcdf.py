"""The container of a saved fit: JSON and groups of numeric arrays in one netCDF-4 file."""

import errno
import hashlib
import io
import json
import os
import stat
import uuid
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from imc_prob._support.locks import is_writable, put_in_place
from imc_prob._support.memory import require_memory
from imc_prob._support.types import Array, Dims, Params

FORMAT_VERSION = 3
_VERSION = "imc_prob_format_version"
_OWN = "imc_prob"  # the group that holds all but ArviZ's groups; the root, in version 1

FilePath: TypeAlias = str | os.PathLike[str]
Groups: TypeAlias = dict[str, dict[str, Array]]
Labelled: TypeAlias = Mapping[str, Mapping[str, tuple[Dims, Array]]]
Extent: TypeAlias = tuple[int | None, tuple[int, ...], np.dtype]  # an array's offset, shape, type


def target_of(path: FilePath) -> Path:
    """Give the file that a path stands for, which must be in a folder that exists."""
    target = Path(path).expanduser().resolve()
    if target.is_dir() or not target.parent.is_dir():
        raise ValueError(f"Cannot save to {str(path)!r}: name a file in a folder that exists.")
    return target


def short_name(target: Path) -> str:
    """Give a name for a file's hidden companions, which leaves room for their endings."""
    name = os.fsencode(target.name)
    return target.name if len(name) <= 200 else hashlib.sha256(name).hexdigest()


def write(
    path: FilePath, metadata: Params, groups: Groups, arviz: Labelled, mappable: bool = False
) -> None:
    """Replace the file in one step, so that a failure at any point leaves the old one whole.

    If ``mappable``, each array of ``groups`` lies in one piece for `mapped`, with no checksum.
    """
    target = target_of(path)
    if target.exists() and not is_writable(target):
        raise PermissionError(
            errno.EACCES, f"{str(path)!r} is read-only: give another path, or permission to write"
        )
    # Ctrl-C goes to the main thread, where h5py's clean-up code would swallow it.
    encoder = ThreadPoolExecutor(1)
    try:
        content = encoder.submit(_encode, metadata, groups, arviz, mappable).result()
    finally:
        encoder.shutdown(wait=False)
    mode = stat.S_IMODE(target.stat().st_mode) if target.exists() else None
    draft = target.with_name(f".{short_name(target)}.{uuid.uuid4().hex}.draft")
    try:
        with open(draft, "wb", opener=partial(os.open, mode=mode or 0o666)) as stream:
            if mode and mode != stat.S_IMODE(draft.stat().st_mode):
                draft.chmod(mode)  # which undoes the umask
            stream.write(content)
            stream.flush()
            os.fsync(stream.fileno())
        put_in_place(draft, target)
    finally:
        content.release()  # an error's traceback would keep it
        draft.unlink(missing_ok=True)


def _encode(metadata: Params, groups: Groups, arviz: Labelled, mappable: bool) -> memoryview:
    """Build the file in memory: HDF5 crashes the process if a write fails or is interrupted."""
    import h5netcdf

    size = sum(values.nbytes for arrays in groups.values() for values in arrays.values())
    require_memory(size, "Saving this fit", "Free some, and save again.")
    text, buffer = json.dumps(metadata, default=lambda number: number.item()), io.BytesIO()
    with h5netcdf.File(buffer, "w") as file:
        file.attrs[_VERSION] = FORMAT_VERSION
        own = file.create_group(_OWN)
        _write_arrays(own, {"metadata": np.frombuffer(text.encode(), np.uint8)})
        for name, arrays in groups.items():
            _write_arrays(own.create_group(name), arrays, mappable)
        for name, variables in arviz.items():
            _write_labelled(file.create_group(name), variables)
    return buffer.getbuffer()


def _write_arrays(group: Any, arrays: Mapping[str, Array], mappable: bool = False) -> None:
    for name, values in arrays.items():
        # Shared where they can be, since each dimension is slow to write.
        dims = {f"axis_{axis}_of_{size}": size for axis, size in enumerate(values.shape)}
        group.dimensions.update({dim: n for dim, n in dims.items() if dim not in group.dimensions})
        _write_array(group, name, tuple(dims), values, mappable)


def _write_array(group: Any, name: str, dims: Dims, values: Array, mappable: bool = False) -> None:
    is_bool, checked = values.dtype == bool, bool(values.ndim and values.size)  # netCDF has no bool
    kind = np.int8 if is_bool else values.dtype
    variable = group.create_variable(name, dims, kind, fletcher32=checked and not mappable)
    if is_bool:
        variable.attrs["dtype"] = "bool"
    if values.size:
        variable[...] = values


def _write_labelled(group: Any, variables: Mapping[str, tuple[Dims, Array]]) -> None:
    import h5py

    group.attrs["inference_library"] = "imc_prob"
    for name, (dims, values) in variables.items():
        for dim, size in zip(dims, values.shape, strict=True):
            if dim not in group.dimensions:
                group.dimensions[dim] = size
                group.create_variable(dim, (dim,), data=np.arange(size))
        if values.dtype.kind in "OM":
            # Escaped, since HDF5 refuses some characters that Python's text may hold.
            texts = [str(x).encode(errors="backslashreplace").replace(b"\0", b"") for x in values]
            group.create_variable(name, dims, h5py.string_dtype())[:] = texts
        else:
            _write_array(group, name, dims, values)


def remove_drafts(folder: Path, pattern: str) -> None:
    """Delete what writers of the files that match left behind when they were killed."""
    for draft in folder.glob(f".{pattern}.{'[0-9a-f]' * 32}.draft"):
        with suppress(OSError):
            draft.unlink()


def read(path: FilePath) -> tuple[int, dict[str, Any], Groups]:
    """Give a file's version, metadata and groups; not ArviZ's, which follow from the rest."""
    import h5py  # many times faster here than h5netcdf, which looks up every dimension

    with Path(path).expanduser().open("rb") as stream:
        try:
            with h5py.File(stream, "r") as file:
                version = int(np.ravel(file.attrs.get(_VERSION, 0))[0])
                if 1 <= version <= FORMAT_VERSION:
                    own = file if version == 1 else file[_OWN]
                    metadata = json.loads(_read_arrays(own)["metadata"].tobytes())
                    names = [name for name in own if isinstance(own[name], h5py.Group)]
                    return version, metadata, {name: _read_arrays(own[name]) for name in names}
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


def extents(path: Path, group: str) -> dict[str, Extent]:
    """Find a group's arrays in a mappable file."""
    import h5py

    with path.open("rb") as stream, h5py.File(stream, "r") as file:
        return {
            name: (each.id.get_offset(), each.shape, each.dtype)
            for name, each in file[_OWN][group].items()
            if not each.is_scale
        }


def mapped(path: Path, extent: Extent) -> Array:
    """Give an array of which the system reads only the pages that are used."""
    offset, shape, dtype = extent
    if offset is None:  # it is empty
        return np.zeros(shape, dtype)
    with path.open("rb") as stream:
        return np.asarray(np.memmap(stream, dtype, "r", offset, shape))


def _read_arrays(group: Any) -> dict[str, Array]:
    import h5py

    return {
        name: np.asarray(each[...], dtype=bool if "dtype" in each.attrs else None)
        for name, each in group.items()
        if isinstance(each, h5py.Dataset) and not each.is_scale
    }
