"""Bundles of arrays that kernels take by one pointer.

A named tuple is unpacked at every call from Python, and copied field by field at every call between
kernels. For the sampler's hundred arrays that code takes longer to compile than the sampler itself.
"""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, fields
from itertools import count
from typing import Any, dataclass_transform

import numba
import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate
from numba.np.arrayobj import populate_array

_WORD = ir.IntType(64)


class _PinnedType(types.Type):
    def __init__(self, title: str, members: dict[str, tuple[Any, int]]) -> None:
        self.members = members  # each one's type, and its first word
        super().__init__(f"{title}({', '.join(f'{k}: {v[0]}' for k, v in members.items())})")

    @property
    def mangling_args(self) -> tuple[str, tuple[()]]:
        return hashlib.sha256(self.name.encode()).hexdigest()[:16], ()  # symbols stay short


@dataclass_transform(frozen_default=True)
class Pinned:
    """A frozen dataclass of C-ordered arrays, numbers, tuples of numbers and others of its kind.

    Kernels read the fields by name, and may write into the arrays, but must not return them.
    """

    address: int

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True, eq=False)(cls)

    def __post_init__(self) -> None:
        words: list[int] = []
        members = {}
        for name, value in self._members().items():
            members[name] = numba.typeof(value), len(words)
            words += _words(value)
        table = np.array(words, dtype=np.int64)
        kind = _PinnedType(type(self).__name__, members)
        vars(self).update(_table=table, address=table.ctypes.data, _numba_type_=kind)

    def _members(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self)}  # type: ignore[arg-type]

    def __reduce__(self) -> tuple[Any, ...]:  # a copy's arrays lie elsewhere
        return type(self), tuple(self._members().values())


def _words(value: Any) -> list[int]:
    if isinstance(value, Pinned):
        return [value.address]
    if isinstance(value, tuple):
        return [word for each in value for word in _words(each)]
    if isinstance(value, np.ndarray):
        assert value.flags.c_contiguous
        return [value.ctypes.data, *value.shape]
    return [int(np.float64(value).view(np.int64) if isinstance(value, float) else value)]


def _read(context: Any, builder: Any, table: Any, kind: Any, places: Iterator[int]) -> Any:
    """Undo `_words`, in a kernel."""

    def word() -> Any:
        value = builder.load(builder.gep(table, [_WORD(next(places))]))
        value.set_metadata("invariant.load", builder.module.add_metadata([]))
        return value

    if isinstance(kind, _PinnedType):
        return builder.inttoptr(word(), _WORD.as_pointer())
    if isinstance(kind, types.BaseTuple):
        parts = [_read(context, builder, table, each, places) for each in kind]
        return context.make_tuple(builder, kind, parts)
    if isinstance(kind, types.Array):
        array = context.make_array(kind)(context, builder)
        data, shape = builder.inttoptr(word(), array.data.type), [word() for _ in range(kind.ndim)]
        strides = [_WORD(context.get_abi_sizeof(context.get_data_type(kind.dtype)))]
        for size in shape[:0:-1]:
            strides.insert(0, builder.mul(strides[0], size))
        populate_array(array, data, shape, strides, strides[-1], meminfo=None)
        return array._getvalue()  # noqa: SLF001  (Numba's documented way)
    if kind == types.float64:
        return builder.bitcast(word(), ir.DoubleType())
    return context.cast(builder, word(), types.int64, kind)


@extending.register_model(_PinnedType)
class _PinnedModel(extending.models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _WORD.as_pointer())


@extending.infer_getattr
class _Members(AttributeTemplate):
    key = _PinnedType

    def generic_resolve(self, kind: _PinnedType, name: str) -> Any:
        return kind.members[name][0] if name in kind.members else None


@extending.lower_getattr_generic(_PinnedType)
def _member(context: Any, builder: Any, kind: _PinnedType, table: Any, name: str) -> Any:
    member, first = kind.members[name]
    return _read(context, builder, table, member, count(first))


@extending.unbox(_PinnedType)
def _unbox(kind: _PinnedType, pinned: Any, boxing: Any) -> extending.NativeValue:
    python, builder = boxing.pyapi, boxing.builder
    address = python.object_getattr_string(pinned, "address")
    table = builder.bitcast(python.long_as_voidptr(address), _WORD.as_pointer())
    python.decref(address)
    return extending.NativeValue(table, is_error=cgutils.false_bit)
