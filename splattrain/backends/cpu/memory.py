"""Loads, stores and scratch space for the kernels.

A `buffer` is a C-contiguous array or stack scratch, and an index counts its elements from the
start, whatever its shape. Nothing here checks bounds.
"""

import math
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from splattrain.backends.cpu.lanes import FLOATS, I32, I64, LANE_BITS, LANES, call, lanes_type, shuffle, widen

Buffer = Any  # inside a kernel: an array, or a pointer to scratch

FLOAT_BYTES = 4
CACHE_LINE_BYTES = 64
SQUARE = math.isqrt(LANES)  # the side of a square of pixels that fills the lanes
_SQUARE_ROW = ir.VectorType(ir.FloatType(), SQUARE)


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    kind = signature.args[0]
    data = args[0]
    if isinstance(kind, types.Array):
        data = context.make_array(kind)(context, builder, data).data
    return builder.gep(data, [context.cast(builder, args[1], signature.args[1], types.intp)])


def _vector(builder: Any, address: Any, kind: Any = FLOATS) -> Any:
    return builder.bitcast(address, kind.as_pointer())


def vector_address(context: Any, builder: Any, signature: Any, args: Any, kind: Any = FLOATS) -> Any:
    """For an intrinsic whose first two arguments are a buffer and an index."""
    return _vector(builder, _address(context, builder, signature, args), kind)


@intrinsic
def load(_: Any, buffer: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(vector_address(context, builder, signature, args), align=FLOAT_BYTES)

    return lanes_type(buffer, index), generate


@intrinsic
def load_if(_: Any, condition: Any, buffer: Any, index: Any) -> Any:
    """Or else zeros, with no branch and without touching the buffer."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        zeros = cgutils.global_constant(builder, "zero_lanes", FLOATS(None))
        address = vector_address(context, builder, lanes_type(buffer, index), args[1:])
        return builder.load(builder.select(args[0], address, zeros), align=FLOAT_BYTES)

    return lanes_type(types.boolean, buffer, index), generate


@intrinsic
def store(_: Any, buffer: Any, index: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = vector_address(context, builder, signature, args)
        builder.store(widen(context, builder, value, args[2]), address, align=FLOAT_BYTES)
        return context.get_dummy_value()

    return types.none(buffer, index, value), generate


@intrinsic
def item(_: Any, buffer: Any, index: Any) -> Any:
    """One element."""
    return buffer.dtype(buffer, index), lambda c, b, s, args: b.load(_address(c, b, s, args))


def _square_rows(context: Any, builder: Any, signature: Any, args: Any) -> list[Any]:
    corner = _address(context, builder, signature, args)
    starts = [builder.gep(corner, [builder.mul(args[2], I64(row))]) for row in range(SQUARE)]
    return [_vector(builder, start, _SQUARE_ROW) for start in starts]


@intrinsic
def load_square(_: Any, buffer: Any, index: Any, stride: Any) -> Any:
    """4x4 pixels of a plane whose rows are `stride` apart."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        a, b, c, d = (builder.load(row, align=FLOAT_BYTES) for row in _square_rows(context, builder, signature, args))
        top = shuffle(builder, a, b, list(range(2 * SQUARE)))
        bottom = shuffle(builder, c, d, list(range(2 * SQUARE)))
        return shuffle(builder, top, bottom, list(range(LANES)))

    return lanes_type(buffer, index, types.int64), generate


@intrinsic
def store_square(_: Any, buffer: Any, index: Any, stride: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        for row, address in enumerate(_square_rows(context, builder, signature, args)):
            pixels = shuffle(builder, args[3], args[3], list(range(row * SQUARE, (row + 1) * SQUARE)))
            builder.store(pixels, address, align=FLOAT_BYTES)
        return context.get_dummy_value()

    return types.none(buffer, index, types.int64, lanes_type), generate


def _store_columns(builder: Any, start: Any, vectors: list[Any]) -> None:
    half = LANES // 2
    interleaved = [lane + operand for lane in range(half) for operand in (0, LANES)]
    for _round in range(LANE_BITS):  # so many perfect shuffles make a transposition
        vectors = [
            shuffle(builder, vectors[row], vectors[row + half], [lane + offset for lane in interleaved])
            for row in range(half)
            for offset in (0, half)
        ]
    for row, vector in enumerate(vectors):
        builder.store(vector, _vector(builder, builder.gep(start, [I64(row * LANES)])), align=FLOAT_BYTES)


@intrinsic
def store_transposed(_: Any, buffer: Any, index: Any, columns: Any) -> Any:
    """Write a tuple of up to 16 lanes as the columns of a 16x16 matrix. The other columns are zeros."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vectors = cgutils.unpack_tuple(builder, args[2])
        vectors += [FLOATS(None)] * (LANES - len(vectors))
        _store_columns(builder, _address(context, builder, signature, args), vectors)
        return context.get_dummy_value()

    return types.none(buffer, index, columns), generate


@intrinsic
def transpose(_: Any, buffer: Any, index: Any) -> Any:
    """Transpose a 16x16 matrix in place."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        start = _address(context, builder, signature, args)
        addresses = [_vector(builder, builder.gep(start, [I64(row * LANES)])) for row in range(LANES)]
        _store_columns(builder, start, [builder.load(address, align=FLOAT_BYTES) for address in addresses])
        return context.get_dummy_value()

    return types.none(buffer, index), generate


@intrinsic
def prefetch(_: Any, buffer: Any, index: Any) -> Any:
    """Start loading a cache line. An address outside the buffer is harmless."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = builder.bitcast(_address(context, builder, signature, args), cgutils.voidptr_t)
        for_reading = I32(0)
        into_every_cache = I32(3)
        as_data = I32(1)
        call(builder, "llvm.prefetch.p0", address, for_reading, into_every_cache, as_data, returns=ir.VoidType())
        return context.get_dummy_value()

    return types.none(buffer, index), generate


def _scratch(element: Any) -> Any:
    def define(_: Any, size: Any) -> Any:
        if not isinstance(size, types.IntegerLiteral):
            return None

        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            with builder.goto_entry_block():
                space = builder.alloca(context.get_value_type(element), size.literal_value)
            space.align = CACHE_LINE_BYTES
            return space

        return types.CPointer(element)(size), generate

    return intrinsic(prefer_literal=True)(define)


# Uninitialised space on the calling thread's stack; the size must be a constant.
scratch_floats = _scratch(types.float32)
scratch_ints = _scratch(types.int32)
