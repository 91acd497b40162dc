"""The decorators that compile kernels, with a cache that cannot go stale."""

import hashlib
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.extending import register_jitable

from imc_prob._compiled.cache import ForgivingCache

_PACKAGE_IMPORT = re.compile(rb"^from (imc_prob\.[\w.]+) import", re.MULTILINE)
OPTIONS = {
    # Sums may be reordered so that they vectorise; infinities and NaN keep their meaning.
    "fastmath": {"reassoc", "contract", "arcp", "nsz"},
    "error_model": "numpy",
    # Unless callees are inlined, a process that compiles them runs other machine code than one
    # that loads their caller from the cache, and the two round differently.
    "forceinline": True,
    "no_cfunc_wrapper": True,
}


@cache
def _source_digest(module: str) -> str:
    """Hash a module's source with all that it can take kernels or constants from."""
    source = Path(str(sys.modules[module].__file__)).read_bytes()
    digest = hashlib.sha256(source)
    if b"imc_prob._compiled" in source:  # other modules hold no kernels, so the search ends there
        for imported in _PACKAGE_IMPORT.findall(source):
            digest.update(_source_digest(imported.decode()).encode())
    return digest.hexdigest()[:12]


def mark_with_source(function: Callable[..., Any]) -> None:
    """Put the digest into the name, from which the cache's file name comes.

    Numba watches only the function's own file, so an edited callee would go unnoticed.
    """
    function.__qualname__ += "_" + _source_digest(function.__module__)


def _needs_compiler(*arguments: Any, **options: Any) -> None:
    raise RuntimeError(
        "imc_prob's samplers and solvers run only when compiled, but NUMBA_DISABLE_JIT is set. "
        "Unset it, or set it to 0, and start Python again."
    )


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function for Python to call, with the GIL released, and cache it on disk."""
    if numba.config.DISABLE_JIT:
        return _needs_compiler
    mark_with_source(function)
    compiled = numba.njit(nogil=True, **OPTIONS)(function)
    with suppress(RuntimeError):  # no writable cache folder anywhere: compile in each process
        compiled._cache = ForgivingCache(function)  # noqa: SLF001  (Numba has no hook for this)
    return compiled


def subroutine(function: Callable[..., Any]) -> Any:
    """Compile a function into the kernels that call it. It may not allocate.

    It gets no entry from Python, which is slow to compile, and no reference counts.
    """
    return register_jitable(_nrt=False, **OPTIONS)(function)
