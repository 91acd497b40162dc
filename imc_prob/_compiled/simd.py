"""A vector of eight doubles for kernels.

The sampler's matrices are too small for LLVM's loop vectoriser or for BLAS. With this type a
kernel works on eight rows at once; LLVM maps it to whatever registers the processor has.
``+``, ``-``, ``*`` and ``/`` take two vectors, or a vector and a number.
"""

import math
import operator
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
    def __init__(self) -> None:
        super().__init__(name="Lanes")


LANES_TYPE = _LanesType()


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, VECTOR)


def as_vector(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    """Give a vector as it is, and a number in every lane."""
    if kind == LANES_TYPE:
        return value
    number = context.cast(builder, value, kind, types.float64)
    first = builder.insert_element(VECTOR(ir.Undefined), number, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, _INDICES(None))


def _address(context: Any, builder: Any, kinds: Any, values: Any) -> Any:
    array = context.make_array(kinds[0])(context, builder, values[0])
    index = [
        context.cast(builder, value, kind, types.intp)
        for value, kind in zip(cgutils.unpack_tuple(builder, values[1]), kinds[1], strict=True)
    ]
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
def store(typing: Any, array: Any, index: Any, value: Any) -> Any:
    """Write eight doubles from ``array[index]`` on; omitted trailing indices are 0."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = as_vector(context, builder, args[2], signature.args[2])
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
def splat(typing: Any, number: Any) -> Any:
    """Repeat a number in every lane."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return as_vector(context, builder, args[0], signature.args[0])

    return LANES_TYPE(number), build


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


@intrinsic
def root_at_least(typing: Any, vector: Any, floor: Any) -> Any:
    """Take ``sqrt(max(vector, floor))`` in each lane."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        low = as_vector(context, builder, args[1], signature.args[1])
        clipped = builder.select(builder.fcmp_ordered(">", args[0], low), args[0], low)
        root = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(VECTOR, [VECTOR]), f"llvm.sqrt.v{LANES}f64"
        )
        return builder.call(root, [clipped])

    return LANES_TYPE(vector, floor), build


def _define_arithmetic(instruction: str, *operators: Any) -> None:
    @intrinsic
    def apply(typing: Any, left: Any, right: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            operands = zip(args, signature.args, strict=True)
            vectors = [as_vector(context, builder, *operand) for operand in operands]
            return getattr(builder, instruction)(*vectors, flags=("contract",))

        return LANES_TYPE(left, right), build

    def select(left: Any, right: Any) -> Any:
        def implementation(left: Any, right: Any) -> Any:
            return apply(left, right)

        return implementation if LANES_TYPE in (left, right) else None

    for each in operators:
        overload(each)(select)


_define_arithmetic("fadd", operator.add, operator.iadd)
_define_arithmetic("fsub", operator.sub, operator.isub)
_define_arithmetic("fmul", operator.mul, operator.imul)
_define_arithmetic("fdiv", operator.truediv, operator.itruediv)
