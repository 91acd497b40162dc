"""The decorators that compile kernels, with a cache that cannot go stale."""

import hashlib
import pickle
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core import serialize
from numba.core.caching import CompileResultCacheImpl, FunctionCache
from numba.core.sigutils import normalize_signature
from numba.extending import register_jitable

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


class _Checksummed(CompileResultCacheImpl):
    """Damaged machine code may still unpickle, and would then crash or miscalculate."""

    def reduce(self, result: Any) -> tuple[bytes, bytes]:
        content = serialize.dumps(super().reduce(result))
        return hashlib.sha256(content).digest(), content

    def rebuild(self, target_context: Any, payload: tuple[bytes, bytes]) -> Any:
        checksum, content = payload
        if hashlib.sha256(content).digest() != checksum:
            raise ValueError("The cached kernel is damaged.")
        return super().rebuild(target_context, pickle.loads(content))


class ForgivingCache(FunctionCache):
    """Numba's cache on disk, in which a fault costs a compilation and nothing else."""

    _impl_class = _Checksummed

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            found = super().load_overload(sig, target_context)
        except Exception:  # unpickling damaged bytes can raise anything
            with suppress(OSError):
                self.flush()  # a new index, so that the next process finds the cache whole
            return None
        # The index is written before the code, so after a failed write it may name other code.
        wanted = tuple(normalize_signature(sig)[0])
        return found if found is not None and found.signature.args == wanted else None

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(Exception):  # this reads the index too
            super().save_overload(sig, data)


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
