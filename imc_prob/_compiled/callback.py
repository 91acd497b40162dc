"""Functions that a kernel calls by address, so that one compiled sampler serves them all."""

import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core.ccallback import CFunc
from numba.extending import intrinsic

from imc_prob._compiled.jit import OPTIONS, ForgivingCache, mark_with_source
from imc_prob._compiled.pinned import Pinned

_COMPILING = threading.Lock()


class _CacheByName(ForgivingCache):
    """Numba keys on a pickle of the closure, which differs by process. The name says enough."""

    def _index_key(self, sig: Any, codegen: Any) -> Any:
        return sig, codegen.magic_tuple()


class Callback:
    """A function of one `Pinned` and two integers. It is compiled when first needed."""

    def __init__(self, function: Callable[[Any, int, int], None]) -> None:
        mark_with_source(function)
        self._function, self._compiled = function, dict[Any, Any]()

    def address(self, argument: Pinned) -> int:
        """Give the machine code for arguments of this one's type."""
        signature = (numba.typeof(argument), types.intp, types.intp), types.none
        with _COMPILING:
            if signature not in self._compiled:
                options = {name: OPTIONS[name] for name in ("fastmath", "error_model")}
                compiled: Any = CFunc(self._function, signature, {}, options | {"_nrt": False})
                with suppress(RuntimeError):  # no writable cache folder
                    compiled._cache = _CacheByName(self._function)  # noqa: SLF001  (no hook)
                compiled.compile()
                self._compiled[signature] = compiled
        return int(self._compiled[signature].address)


@intrinsic
def call(typing: Any, address: Any, argument: Any, first: Any, second: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(ir.VoidType(), [each.type for each in args[1:]])
        builder.call(builder.inttoptr(args[0], kind.as_pointer()), args[1:])
        return context.get_dummy_value()

    return types.none(types.intp, argument, types.intp, types.intp), build
