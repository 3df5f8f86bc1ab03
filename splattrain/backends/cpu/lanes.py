"""Sixteen float32 lanes, and a mask over them, as Numba value types.

LLVM lowers both to AVX-512, AVX2, SSE or NEON on the machine that runs them. Arithmetic and
comparisons are Python's operators, and a number beside lanes is spread over all sixteen.
A comparison with NaN is false. `splattrain.backends.cpu.memory` moves lanes in and out of arrays.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

Lanes = Any  # inside a kernel: sixteen floats
Mask = Any  # inside a kernel: sixteen booleans

LANE_BITS = 4
LANES = 2**LANE_BITS
LANE_NUMBERS = tuple(range(LANES))

I32 = ir.IntType(32)
I64 = ir.IntType(64)
FLOATS = ir.VectorType(ir.FloatType(), LANES)
INTS = ir.VectorType(I32, LANES)
_BOOLS = ir.VectorType(ir.IntType(1), LANES)
_FUSE = ["contract"]
_MANTISSA_BITS = 23
_SQRT_HALF_BITS = 0x3F3504F3  # of the float32


class _LanesType(types.Type):
    pass


class _MaskType(types.Type):
    pass


lanes_type = _LanesType("Lanes")
mask_type = _MaskType("LaneMask")
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, FLOATS))
register_model(_MaskType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _BOOLS))


def shuffle(builder: Any, a: Any, b: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(I32, len(order)), order))


def widen(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    if kind in (lanes_type, mask_type):
        return value
    value = context.cast(builder, value, kind, types.float32)
    first = builder.insert_element(FLOATS(None), value, I32(0))
    return shuffle(builder, first, first, [0] * LANES)


def call(builder: Any, name: str, *args: Any, returns: Any = FLOATS) -> Any:
    kind = ir.FunctionType(returns, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)


def _floats(value: float) -> Any:
    return FLOATS([value] * LANES)


def ints(value: int) -> Any:
    return INTS([value] * LANES)


def _lanewise(emit: Callable[..., Any]) -> Callable[..., Any]:
    """Code generator that calls `emit(builder, *operands)` with every number widened."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        typed_args = zip(signature.args, args, strict=True)
        return emit(builder, *(widen(context, builder, kind, value) for kind, value in typed_args))

    return generate


def _unary(emit: Callable[..., Any], returns: Any = lanes_type) -> Any:
    return intrinsic(lambda _, a: (returns(a), _lanewise(emit)))


def _binary(emit: Callable[..., Any], returns: Any = lanes_type) -> Any:
    return intrinsic(lambda _, a, b: (returns(a, b), _lanewise(emit)))


def _polynomial(builder: Any, x: Any, coefficients: tuple[float, ...]) -> Any:
    total = _floats(coefficients[0])
    for coefficient in coefficients[1:]:
        total = builder.fadd(builder.fmul(total, x, flags=_FUSE), _floats(coefficient), flags=_FUSE)
    return total


def _exp2(builder: Any, x: Any) -> Any:
    """2**x for x in [-125, 127], to a relative error of 4e-6."""
    magic = _floats(1.5 * 2**_MANTISSA_BITS)  # adding it leaves the nearest integer in the low bits
    shifted = builder.fadd(x, magic)
    part = builder.fsub(x, builder.fsub(shifted, magic))
    power = _polynomial(builder, part, (0.00957010, 0.05591786, 0.24024745, 0.69312181, 0.99999926))
    exponent = builder.shl(builder.bitcast(shifted, INTS), ints(_MANTISSA_BITS))
    return builder.bitcast(builder.add(builder.bitcast(power, INTS), exponent), FLOATS)


def _log2(builder: Any, x: Any) -> Any:
    """For positive, normal x: the exponent, plus the artanh series of a mantissa near 1."""
    pattern = builder.bitcast(x, INTS)
    exponent = builder.ashr(builder.sub(pattern, ints(_SQRT_HALF_BITS)), ints(_MANTISSA_BITS))
    mantissa = builder.bitcast(builder.sub(pattern, builder.shl(exponent, ints(_MANTISSA_BITS))), FLOATS)
    t = builder.fdiv(builder.fsub(mantissa, _floats(1)), builder.fadd(mantissa, _floats(1)))
    series = _polynomial(builder, builder.fmul(t, t), (0.41219858, 0.57707802, 0.96179669, 2.88539008))
    return builder.fadd(builder.sitofp(exponent, FLOATS), builder.fmul(t, series))


def _any_positive(builder: Any, x: Any) -> Any:
    """Without AVX-512, a mask of sixteen lanes is slow to gather. So this first takes the larger of the two halves."""
    half = LANES // 2
    low, high = (shuffle(builder, x, x, list(range(start, start + half))) for start in (0, half))
    larger = builder.select(builder.fcmp_ordered(">", low, high), low, high)
    mask = builder.bitcast(builder.fcmp_ordered(">", larger, larger.type(None)), ir.IntType(half))
    return builder.icmp_unsigned("!=", mask, mask.type(0))


fill = _unary(lambda b, x: x)
exp2 = _unary(_exp2)
log2 = _unary(_log2)
sqrt = _unary(lambda b, x: call(b, "llvm.sqrt.v16f32", x))
floor = _unary(lambda b, x: call(b, "llvm.floor.v16f32", x))
ceil = _unary(lambda b, x: call(b, "llvm.ceil.v16f32", x))
absolute = _unary(lambda b, x: call(b, "llvm.fabs.v16f32", x))
# Where the first argument is NaN, these two give the second.
minimum = _binary(lambda b, x, y: b.select(b.fcmp_ordered("<", x, y), x, y))
maximum = _binary(lambda b, x, y: b.select(b.fcmp_ordered(">", x, y), x, y))
# A mask as an integer, lane 0 in the lowest bit.
bits = _unary(lambda b, mask: b.zext(b.bitcast(mask, ir.IntType(LANES)), I64), types.int64)
any_positive = _unary(_any_positive, types.boolean)


def _define(
    operators: tuple[Any, ...], emit: Callable[..., Any], operand: Any = lanes_type, returns: Any = lanes_type
) -> None:
    """With `overload`, each use would be a call to inline, and the kernels would take far longer to compile."""
    for each in operators:
        type_callable(each)(lambda _: lambda a, b: returns if operand in (a, b) else None)
        for kinds in ((operand, operand), (operand, types.Number), (types.Number, operand)):
            lower_builtin(each, *kinds)(_lanewise(emit))


_define((operator.add, operator.iadd), lambda b, x, y: b.fadd(x, y, flags=_FUSE))
_define((operator.sub, operator.isub), lambda b, x, y: b.fsub(x, y, flags=_FUSE))
_define((operator.mul, operator.imul), lambda b, x, y: b.fmul(x, y, flags=_FUSE))
_define((operator.truediv,), lambda b, x, y: b.fdiv(x, y))
_define((operator.gt,), lambda b, x, y: b.fcmp_ordered(">", x, y), returns=mask_type)
_define((operator.ge,), lambda b, x, y: b.fcmp_ordered(">=", x, y), returns=mask_type)
_define((operator.lt,), lambda b, x, y: b.fcmp_ordered("<", x, y), returns=mask_type)
_define((operator.le,), lambda b, x, y: b.fcmp_ordered("<=", x, y), returns=mask_type)
_define((operator.and_, operator.iand), lambda b, x, y: b.and_(x, y), mask_type, returns=mask_type)
type_callable(operator.neg)(lambda _: lambda a: lanes_type if a == lanes_type else None)
lower_builtin(operator.neg, lanes_type)(_lanewise(lambda b, x: b.fneg(x)))


@intrinsic
def where(_: Any, mask: Any, yes: Any, no: Any) -> Any:
    return lanes_type(mask_type, yes, no), _lanewise(lambda b, *operands: b.select(*operands))


@intrinsic
def pack(_: Any, values: Any) -> Any:
    """A tuple of up to 16 numbers as lanes, padded with zeros."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        packed = FLOATS(None)
        for i, value in enumerate(cgutils.unpack_tuple(builder, args[0])):
            number = context.cast(builder, value, values[i], types.float32)
            packed = builder.insert_element(packed, number, I32(i))
        return packed

    return lanes_type(values), generate


@intrinsic
def lane(_: Any, value: Any, index: Any) -> Any:
    return types.float32(lanes_type, types.intp), lambda c, b, s, args: b.extract_element(*args)


@intrinsic
def span_bits(_: Any, ends: Any) -> Any:
    """Eight bytes; byte j has the bits from ends[j] up to, but without, ends[8 + j].

    The ends are whole numbers from 0 to 8.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        from_end_up = builder.shl(ints(255), builder.fptosi(args[0], INTS))
        narrow = builder.trunc(from_end_up, ir.VectorType(ir.IntType(8), LANES))
        halves = builder.bitcast(narrow, ir.VectorType(I64, 2))
        first, beyond = (builder.extract_element(halves, I32(i)) for i in range(2))
        return builder.and_(first, builder.not_(beyond))

    return types.int64(lanes_type), generate


@intrinsic
def lowest_bit(_: Any, value: Any) -> Any:
    """The index of the lowest set bit of a non-zero integer."""
    return types.int64(types.int64), lambda c, b, s, args: b.cttz(args[0], ir.IntType(1)(1))


@intrinsic
def bit_count(_: Any, value: Any) -> Any:
    return types.int64(types.int64), lambda c, b, s, args: b.ctpop(args[0])
