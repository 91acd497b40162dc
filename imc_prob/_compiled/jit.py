"""The decorator that compiles kernels, with a cache that cannot go stale."""

import hashlib
import re
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba

_PACKAGE_IMPORT = re.compile(rb"^from (imc_prob\.[\w.]+) import", re.MULTILINE)
# Sums may be reordered so that they vectorise; infinities and NaN keep their meaning.
_FASTMATH = {"reassoc", "contract", "arcp", "nsz"}


@cache
def _source_digest(module: str) -> str:
    """Hash a module's source with all that it can take kernels or constants from."""
    source = Path(str(sys.modules[module].__file__)).read_bytes()
    digest = hashlib.sha256(source)
    if b"imc_prob._compiled" in source:  # other modules hold no kernels, so the search ends there
        for imported in _PACKAGE_IMPORT.findall(source):
            digest.update(_source_digest(imported.decode()).encode())
    return digest.hexdigest()[:12]


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that releases the GIL and allocates nothing.

    The caller passes in every output and scratch array, which lets Numba drop reference counts.
    Python must therefore not pass it a Generator, whose reference would never be returned.
    """
    return _compile(function, _nrt=False)


def allocating_kernel(function: Callable[..., Any]) -> Any:
    """Compile a function as `kernel` does, but it may create arrays and be passed a Generator."""
    return _compile(function, _nrt=True)


def _compile(function: Callable[..., Any], **options: bool) -> Any:
    # Numba watches only the function's own file, so an edited callee would go unnoticed. The
    # cache's file name comes from this name.
    function.__qualname__ += "_" + _source_digest(function.__module__)
    # Unless callees are inlined, a process that compiles them runs other machine code than one
    # that loads their caller from the cache, and the two round differently.
    options |= {"nogil": True, "forceinline": True, "no_cfunc_wrapper": True}
    compiled = numba.njit(fastmath=_FASTMATH, error_model="numpy", **options)(function)
    try:
        compiled.enable_caching()
    except RuntimeError:
        return compiled  # no writable cache folder anywhere: compile in each process
    return compiled
