"""Loads and stores of Adam's moments, which are bfloat16 in tables of int16. See `splattrain.backends.compact`."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from splattrain.backends.compact import DITHER_MASK, DITHER_STRIDE, DROPPED_BITS
from splattrain.backends.cpu.lanes import FLOATS, INTS, LANES, ints, lanes_type
from splattrain.backends.cpu.memory import vector_address

_STORED = ir.VectorType(ir.IntType(16), LANES)
_STORED_BYTES = 2


@intrinsic
def dither_of(_: Any, steps: Any) -> Any:
    """For rows that have taken so many steps. These lanes hold integers, and serve only `store_moments`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        product = builder.mul(builder.fptosi(args[0], INTS), ints(DITHER_STRIDE))
        return builder.bitcast(builder.and_(product, ints(DITHER_MASK)), FLOATS)

    return lanes_type(lanes_type), generate


@intrinsic
def load_moments(_: Any, table: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        stored = builder.load(vector_address(context, builder, signature, args, _STORED), align=_STORED_BYTES)
        return builder.bitcast(builder.shl(builder.zext(stored, INTS), ints(DROPPED_BITS)), FLOATS)

    return lanes_type(table, index), generate


@intrinsic
def store_moments(_: Any, table: Any, index: Any, moments: Any, dither: Any) -> Any:
    """A moment that is stored as it was loaded stays the same, with any dither."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        dithered = builder.add(builder.bitcast(args[2], INTS), builder.bitcast(args[3], INTS))
        stored = builder.trunc(builder.lshr(dithered, ints(DROPPED_BITS)), _STORED)
        builder.store(stored, vector_address(context, builder, signature, args, _STORED), align=_STORED_BYTES)
        return context.get_dummy_value()

    return types.none(table, index, lanes_type, lanes_type), generate
