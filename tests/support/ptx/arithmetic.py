"""The instructions that compute on each thread's own registers. The last option is the type of the operands."""

import functools

import numpy as np

from tests.support.ptx.threads import TYPES

_SMALLEST_NORMAL = np.finfo(np.float32).tiny
_MANTISSA = 2**23 - 1
_ROUNDINGS = {"rmi": np.floor, "rpi": np.ceil, "rzi": np.trunc, "rni": np.rint}
_COMPARISONS = {
    "eq": np.equal,
    "ne": lambda a, b: (a < b) | (a > b),  # false for NaN
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}
EXACT_FUNCTIONS = {
    "add": np.add,
    "sub": np.subtract,
    "neg": np.negative,
    "abs": np.abs,
    "min": np.fmin,
    "max": np.fmax,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "not": np.invert,
    "fma": lambda a, b, c: (a.astype(np.float64) * b + c).astype(a.dtype),
    "rem": np.fmod,
}
_APPROXIMATE_FUNCTIONS = {
    "ex2": np.exp2,
    "lg2": np.log2,
    "sqrt": np.sqrt,
    "rcp": np.reciprocal,
    "rsqrt": lambda x: x**-0.5,
}
_UNKNOWN_OPTIONS = {"NaN", "sat", "cc"}


def flush_denormals(values):
    return np.where(np.abs(values) < _SMALLEST_NORMAL, values * np.float32(0), values)


def _roughen(values):
    """By up to two units in the last place, as a function of the value. Powers of two stay exact."""
    bits = values.view(np.int32)
    is_ordinary = np.isfinite(values) & (np.abs(values) > _SMALLEST_NORMAL) & (bits & _MANTISSA != 0)
    error = (bits >> 3) % 5 - 2
    return np.where(is_ordinary, bits + error, bits).view(np.float32)


def _apply(function, launch, options, target, *sources):
    threads = launch.threads
    if not _UNKNOWN_OPTIONS.isdisjoint(options):
        raise NotImplementedError(threads.instruction)
    inputs = [threads.get(source, options[-1]) for source in sources]
    if "ftz" in options:
        threads.put(target, flush_denormals(function(*map(flush_denormals, inputs))))
    else:
        threads.put(target, function(*inputs))


def _approximate(function, launch, options, target, source):
    def roughly(values):
        return _roughen(function(np.atleast_1d(values)))

    _apply(roughly if "approx" in options else function, launch, options, target, source)


def _quotient_towards_zero(a, b):
    return (a - np.fmod(a, b)) // b


def _quotient_by_reciprocal(a, b):
    has_normal_reciprocal = (np.abs(b) > _SMALLEST_NORMAL) & (np.abs(b) < 1 / _SMALLEST_NORMAL)
    return np.where(has_normal_reciprocal, a * np.reciprocal(b), a / b)


def _divide(launch, options, target, a, b):
    if not options[-1].startswith("f"):
        quotient = _quotient_towards_zero
    elif "rn" in options:
        quotient = np.divide
    else:
        quotient = _quotient_by_reciprocal
    _apply(quotient, launch, options, target, a, b)


def _product(threads, options, a, b):
    kind = options[-1]
    a, b = threads.get(a, kind), threads.get(b, kind)
    if options[0] not in ("wide", "hi"):
        return a * b
    bits = int(kind[1:])
    wide = a.astype(TYPES[f"{kind[0]}{2 * bits}"]) * b
    return wide if options[0] == "wide" else (wide >> bits).astype(TYPES[kind])


def _multiply(launch, options, target, a, b):
    launch.threads.put(target, _product(launch.threads, options, a, b))


def _multiply_add(launch, options, target, a, b, c):
    threads = launch.threads
    product = _product(threads, options, a, b)
    kind_of_product = f"{options[-1][0]}{8 * product.itemsize}"
    threads.put(target, product + threads.get(c, kind_of_product))


def _shift(function, launch, options, target, source, distance):
    threads = launch.threads
    values = threads.get(source, options[-1])
    distances = np.minimum(threads.get(distance, "u32"), 64).astype(values.dtype)
    threads.put(target, function(values, distances))


def _extract_bit_field(launch, options, target, source, start, length):
    values = launch.threads.get(source, options[-1])
    bits = 8 * values.itemsize
    at_the_top = values << (bits - int(start) - int(length))
    launch.threads.put(target, at_the_top >> (bits - int(length)))


def _permute_bytes(launch, options, target, low, high, selector):
    """Each four bits of the selector pick one of eight bytes. The highest of them asks for that byte's sign."""
    threads = launch.threads
    if options != ["b32"]:
        raise NotImplementedError(threads.instruction)
    eight_bytes = threads.get(high, "b32").astype(np.uint64) << np.uint64(32) | threads.get(low, "b32")
    result = np.uint64(0)
    for place in range(4):
        choice = (threads.get(selector, "b32") >> 4 * place & 0b1111).astype(np.uint64)
        byte = eight_bytes >> 8 * (choice & 0b111) & 0xFF
        sign = 0xFF * (byte >> 7)
        result = result | np.where(choice & 0b1000, sign, byte) << 8 * place
    threads.put(target, result.astype(np.uint32))


def _select(launch, options, target, a, b, takes_a):
    threads = launch.threads
    kind = options[-1]
    threads.put(target, np.where(threads.get(takes_a, "pred"), threads.get(a, kind), threads.get(b, kind)))


def _compare(launch, options, target, a, b):
    threads = launch.threads
    a, b = threads.get(a, options[-1]), threads.get(b, options[-1])
    test = options[0]
    if test in _COMPARISONS:
        result = _COMPARISONS[test](a, b)
    elif test == "nan":
        result = np.isnan(a) | np.isnan(b)
    elif test == "num":
        result = ~(np.isnan(a) | np.isnan(b))
    else:  # unordered: "ltu" is also true for NaN
        result = _COMPARISONS[test.removesuffix("u")](a, b) | np.isnan(a) | np.isnan(b)
    threads.put(target, result)


def _convert(launch, options, target, source):
    dtype = TYPES[options[-2]]
    values = launch.threads.get(source, options[-1])
    if "ftz" in options:
        values = flush_denormals(values)
    if options[0] in _ROUNDINGS:
        values = _ROUNDINGS[options[0]](values)
        if dtype.kind != "f":
            values = np.nan_to_num(values.astype(np.float64)).clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
    launch.threads.put(target, values.astype(dtype))


def _pack(threads, kind, target, sources):
    kind_of_part = f"b{int(kind[1:]) // len(sources)}"
    columns = np.stack([threads.get_for_each(source, kind_of_part) for source in sources], axis=1)
    threads.put(target, columns.view(TYPES[kind])[:, 0])


def _unpack(threads, kind, targets, source):
    kind_of_part = f"b{int(kind[1:]) // len(targets)}"
    columns = threads.get(source, kind)[:, None].view(TYPES[kind_of_part]).T
    for target, column in zip(targets, columns, strict=True):
        if target != "_":
            threads.put(target, column.copy())


def _move(launch, options, target, source):
    threads = launch.threads
    kind = options[-1]
    if isinstance(source, list):
        _pack(threads, kind, target, source)
    elif isinstance(target, list):
        _unpack(threads, kind, target, source)
    elif source in launch.parameters:  # the address of a parameter is its index here
        threads.put(target, np.uint64(list(launch.parameters).index(source)))
    else:
        threads.put(target, threads.get(source, kind))


INSTRUCTIONS = {
    **{name: functools.partial(_apply, function) for name, function in EXACT_FUNCTIONS.items()},
    **{name: functools.partial(_approximate, function) for name, function in _APPROXIMATE_FUNCTIONS.items()},
    "div": _divide,
    "mul": _multiply,
    "mad": _multiply_add,
    "shl": functools.partial(_shift, np.left_shift),
    "shr": functools.partial(_shift, np.right_shift),
    "bfe": _extract_bit_field,
    "prmt": _permute_bytes,
    "selp": _select,
    "setp": _compare,
    "cvt": _convert,
    "mov": _move,
}
