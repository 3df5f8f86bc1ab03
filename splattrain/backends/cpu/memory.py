"""Loads, stores, scratch space and work tickets for the kernels.

A `buffer` is a C-contiguous array or stack scratch, and an index counts its elements from the
start, whatever its shape. Nothing here checks bounds.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.imputils import RefType, iternext_impl
from numba.extending import intrinsic, lower_builtin, models, register_model

from splattrain.backends.cpu.lanes import FLOATS, I32, I64, WIDTH, call, lanes_type, shuffle, widen

Buffer = Any  # inside a kernel: an array, or a pointer to scratch
_QUAD = ir.VectorType(ir.FloatType(), 4)


def aligned(*shape: int) -> np.ndarray:
    """float32 zeros that start on a cache line. Pages cost no memory until they are written."""
    size = int(np.prod(shape, dtype=np.int64))
    memory = np.zeros(size + WIDTH, np.float32)
    skip = -memory.ctypes.data % 64 // 4
    return memory[skip : skip + size].reshape(shape)


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    kind, data = signature.args[0], args[0]
    if isinstance(kind, types.Array):
        data = context.make_array(kind)(context, builder, data).data
    return builder.gep(data, [context.cast(builder, args[1], signature.args[1], types.intp)])


def _vector(builder: Any, address: Any, kind: Any = FLOATS) -> Any:
    return builder.bitcast(address, kind.as_pointer())


@intrinsic
def load(_: Any, buffer: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_vector(builder, _address(context, builder, signature, args)), align=4)

    return lanes_type(buffer, index), generate


@intrinsic
def store(_: Any, buffer: Any, index: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _vector(builder, _address(context, builder, signature, args))
        builder.store(widen(context, builder, value, args[2]), address, align=4)
        return context.get_dummy_value()

    return types.none(buffer, index, value), generate


@intrinsic
def item(_: Any, buffer: Any, index: Any) -> Any:
    """One element."""
    return buffer.dtype(buffer, index), lambda c, b, s, args: b.load(_address(c, b, s, args))


def _square_rows(context: Any, builder: Any, signature: Any, args: Any) -> list[Any]:
    corner = _address(context, builder, signature, args)
    return [_vector(builder, builder.gep(corner, [builder.mul(args[2], I64(row))]), _QUAD) for row in range(4)]


@intrinsic
def load_square(_: Any, buffer: Any, index: Any, stride: Any) -> Any:
    """4x4 pixels of a plane whose rows are `stride` apart."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        a, b, c, d = (builder.load(row, align=4) for row in _square_rows(context, builder, signature, args))
        top, bottom = shuffle(builder, a, b, list(range(8))), shuffle(builder, c, d, list(range(8)))
        return shuffle(builder, top, bottom, list(range(WIDTH)))

    return lanes_type(buffer, index, types.int64), generate


@intrinsic
def store_square(_: Any, buffer: Any, index: Any, stride: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        for j, row in enumerate(_square_rows(context, builder, signature, args)):
            builder.store(shuffle(builder, args[3], args[3], list(range(4 * j, 4 * j + 4))), row, align=4)
        return context.get_dummy_value()

    return types.none(buffer, index, types.int64, lanes_type), generate


@intrinsic
def store_transposed(_: Any, buffer: Any, index: Any, rows: Any) -> Any:
    """Write a tuple of up to 16 lanes as the columns of a 16x16 matrix."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        level = cgutils.unpack_tuple(builder, args[2])
        level += [FLOATS(None)] * (WIDTH - len(level))
        low = [i // 2 + i % 2 * WIDTH for i in range(WIDTH)]
        for _round in range(4):  # four perfect shuffles make a transposition
            level = [
                shuffle(builder, level[row], level[row + 8], [i + half for i in low])
                for row in range(8)
                for half in (0, 8)
            ]
        start = _address(context, builder, signature, args)
        for j, value in enumerate(level):
            builder.store(value, _vector(builder, builder.gep(start, [I64(j * WIDTH)])), align=4)
        return context.get_dummy_value()

    return types.none(buffer, index, rows), generate


@intrinsic
def prefetch(_: Any, buffer: Any, index: Any) -> Any:
    """Start loading a cache line. An address outside the buffer is harmless."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = builder.bitcast(_address(context, builder, signature, args), cgutils.voidptr_t)
        call(builder, "llvm.prefetch.p0", address, I32(0), I32(3), I32(1), returns=ir.VoidType())
        return context.get_dummy_value()

    return types.none(buffer, index), generate


def _scratch(element: Any) -> Any:
    def define(_: Any, size: Any) -> Any:
        if not isinstance(size, types.IntegerLiteral):
            return None

        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            with builder.goto_entry_block():
                space = builder.alloca(context.get_value_type(element), size.literal_value)
            space.align = 64
            return space

        return types.CPointer(element)(size), generate

    return intrinsic(prefer_literal=True)(define)


# Uninitialised space on the calling thread's stack; the size must be a constant.
scratch_floats = _scratch(types.float32)
scratch_ints = _scratch(types.int32)


class _ClaimsType(types.SimpleIteratorType):
    pass


_claims_type = _ClaimsType("Claims", types.int64)
_FIELDS = [("counter", types.CPointer(types.int64)), ("stop", types.int64), ("step", types.int64)]
register_model(_ClaimsType)(lambda manager, kind: models.StructModel(manager, kind, _FIELDS))


@intrinsic
def claims(_: Any, ticket: Any, stop: Any, step: Any) -> Any:
    """`range(0, stop, step)`, shared among the threads that hold `ticket`: each item goes to one."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        state = context.make_helper(builder, _claims_type)
        state.counter = context.make_array(ticket)(context, builder, args[0]).data
        state.stop, state.step = args[1:]
        return state._getvalue()

    return _claims_type(ticket, types.int64, types.int64), generate


@lower_builtin("iternext", _ClaimsType)
@iternext_impl(RefType.UNTRACKED)
def _next_claim(context: Any, builder: Any, signature: Any, args: Any, result: Any) -> None:
    state = context.make_helper(builder, _claims_type, args[0])
    claimed = builder.atomic_rmw("add", state.counter, state.step, "monotonic")
    result.set_valid(builder.icmp_signed("<", claimed, state.stop))
    result.yield_(claimed)
