"""A vector of eight doubles for kernels.

The sampler's matrices are too small for LLVM's loop vectoriser or for BLAS. With this type a
kernel works on eight rows at once; LLVM maps it to whatever registers the processor has.
``+``, ``-``, ``*`` and ``/`` take two vectors, or a vector and a number.
"""

import math
import operator
from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model
from numba.np.arrayobj import populate_array

from imc_prob._support.types import Array

LANES = 8
VECTOR = ir.VectorType(ir.DoubleType(), LANES)
_INDICES = ir.VectorType(ir.IntType(32), LANES)


def padded(size: int) -> int:
    """Round up to a whole number of vectors."""
    return -(-size // LANES) * LANES


def aligned_zeros(*shape: int) -> Array:
    """Allocate doubles on a cache line's boundary, so that no vector straddles two lines."""
    size = math.prod(shape)
    memory = np.zeros(size + LANES)
    start = -memory.ctypes.data // 8 % LANES
    return memory[start : start + size].reshape(shape)


class _LanesType(types.Type):
    """Numba's type for the vector."""


LANES_TYPE = _LanesType("Lanes")


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, VECTOR)


def _as_vector(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    """Give a vector as it is, and a number in every lane."""
    if kind == LANES_TYPE:
        return value
    number = context.cast(builder, value, kind, types.float64)
    first = builder.insert_element(VECTOR(ir.Undefined), number, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, _INDICES(None))


def _indices(context: Any, builder: Any, index: Any, kinds: Any) -> list[Any]:
    """Unpack a tuple of integers, as machine words."""
    pairs = zip(cgutils.unpack_tuple(builder, index), kinds, strict=True)
    return [context.cast(builder, value, kind, types.intp) for value, kind in pairs]


def _address(context: Any, builder: Any, kinds: Any, values: Any) -> Any:
    array = context.make_array(kinds[0])(context, builder, values[0])
    index = _indices(context, builder, values[1], kinds[1])
    index += [context.get_constant(types.intp, 0)] * (kinds[0].ndim - len(index))
    pointer = cgutils.get_item_pointer(context, builder, kinds[0], array, index)
    return builder.bitcast(pointer, VECTOR.as_pointer())


def _holds_doubles(array: Any) -> bool:
    return array.dtype == types.float64 and array.layout == "C"


@intrinsic
def load(typing: Any, array: Any, index: Any) -> Any:
    """Read eight doubles from ``array[index]`` on; omitted trailing indices are 0."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, signature.args, args), align=8)

    return (LANES_TYPE(array, index), build) if _holds_doubles(array) else None


@intrinsic
def load_across(typing: Any, array: Any, index: Any) -> Any:
    """Read ``array[i : i + 8, j, k]`` as doubles, with zeros past the end of the axis."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = context.make_array(array)(context, builder, args[0])
        first, *rest = _indices(context, builder, args[1], index)
        length = builder.extract_value(values.shape, 0)
        vector = ir.VectorType(context.get_value_type(array.dtype), LANES)(None)
        present = ir.VectorType(ir.IntType(1), LANES)(None)
        for lane in range(LANES):
            line = builder.add(first, first.type(lane))
            inside = builder.icmp_signed("<", line, length)
            place = [builder.select(inside, line, first), *rest]
            number = builder.load(cgutils.get_item_pointer(context, builder, array, values, place))
            vector = builder.insert_element(vector, number, cgutils.int32_t(lane))
            present = builder.insert_element(present, inside, cgutils.int32_t(lane))
        vector = builder.select(present, vector, vector.type(None))
        if array.dtype == types.float64:
            return vector
        return builder.fpext(vector, VECTOR)

    return (LANES_TYPE(array, index), build) if array.dtype in types.real_domain else None


@intrinsic
def store(typing: Any, array: Any, index: Any, value: Any) -> Any:
    """Write eight doubles from ``array[index]`` on; omitted trailing indices are 0."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = _as_vector(context, builder, args[2], signature.args[2])
        builder.store(vector, _address(context, builder, signature.args, args), align=8)
        return context.get_dummy_value()

    return (types.none(array, index, value), build) if _holds_doubles(array) else None


@intrinsic
def prefetch(typing: Any, array: Any, index: Any) -> Any:
    """Start to bring the vector at ``array[index]`` into the cache."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _address(context, builder, signature.args, args)
        reading, near, data = (cgutils.int32_t(flag) for flag in (0, 3, 1))
        values = [builder.bitcast(address, cgutils.voidptr_t), reading, near, data]
        kind = ir.FunctionType(ir.VoidType(), [value.type for value in values])
        hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(hint, values)
        return context.get_dummy_value()

    return (types.none(array, index), build) if _holds_doubles(array) else None


@intrinsic
def flat(typing: Any, array: Any) -> Any:
    """View a C-ordered array as one line. Numba's ``reshape`` is far slower to compile."""
    kind = array.copy(ndim=1)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        whole = context.make_array(array)(context, builder, args[0])
        line = context.make_array(kind)(context, builder)
        populate_array(line, whole.data, [whole.nitems], [whole.itemsize], whole.itemsize, None)
        return line._getvalue()  # noqa: SLF001  (Numba's documented way)

    return (kind(array), build) if array.layout == "C" else None


@intrinsic
def total(typing: Any, vector: Any) -> Any:
    """Add up the lanes."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value = args[0]
        for shift in (4, 2, 1):
            order = _INDICES([lane ^ shift for lane in range(LANES)])
            value = builder.fadd(value, builder.shuffle_vector(value, value, order))
        return builder.extract_element(value, ir.IntType(32)(0))

    return types.float64(vector), build


def lanewise(build: Callable[..., Any]) -> Any:
    """Give kernels a function of vectors or numbers, which ``build(builder, *vectors)`` emits."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return build(builder, *map(partial(_as_vector, context, builder), args, signature.args))

    return intrinsic(wraps(build)(lambda typing, *kinds: (LANES_TYPE(*kinds), lower)))


def call_llvm(builder: Any, name: str, *vectors: Any) -> Any:
    kind = ir.FunctionType(VECTOR, [VECTOR] * len(vectors))
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{LANES}f64")
    return builder.call(function, vectors)


@lanewise
def splat(builder: Any, number: Any) -> Any:
    """Repeat a number in every lane."""
    return number


@lanewise
def magnitude(builder: Any, x: Any) -> Any:
    return call_llvm(builder, "fabs", x)


@lanewise
def root_at_least(builder: Any, x: Any, floor: Any) -> Any:
    """Take ``sqrt(max(x, floor))`` in each lane."""
    return call_llvm(builder, "sqrt", builder.select(builder.fcmp_ordered(">", x, floor), x, floor))


def _define_arithmetic(instruction: str, *operators: Any) -> None:
    @lanewise
    def apply(builder: Any, left: Any, right: Any) -> Any:
        return getattr(builder, instruction)(left, right, flags=("contract",))

    def select(left: Any, right: Any) -> Any:
        return (lambda left, right: apply(left, right)) if LANES_TYPE in (left, right) else None

    for each in operators:
        overload(each, strict=False)(select)  # a lambda has no annotations to match


_define_arithmetic("fadd", operator.add, operator.iadd)
_define_arithmetic("fsub", operator.sub, operator.isub)
_define_arithmetic("fmul", operator.mul, operator.imul)
_define_arithmetic("fdiv", operator.truediv, operator.itruediv)
