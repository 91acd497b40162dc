"""Numba's cache on disk, made so that a fault in it costs a compilation and nothing else."""

import hashlib
import pickle
from contextlib import suppress
from typing import Any

from numba.core import serialize
from numba.core.caching import CompileResultCacheImpl, FunctionCache
from numba.core.sigutils import normalize_signature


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
    """Treats what it cannot read as missing, and skips what it cannot write."""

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
