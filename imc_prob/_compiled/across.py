"""Read a vector across an array's first axis, which turns stored draws into lanes."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from imc_prob._compiled.simd import LANES, LANES_TYPE, indices


@intrinsic
def load_across(typing: Any, array: Any, index: Any) -> Any:
    """Read ``array[i : i + 8, j, k]`` as doubles, with zeros past the end of the axis."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = context.make_array(array)(context, builder, args[0])
        first, *rest = indices(context, builder, args[1], index)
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
        return builder.fpext(vector, context.get_value_type(LANES_TYPE))

    return (LANES_TYPE(array, index), build) if array.dtype in types.real_domain else None
