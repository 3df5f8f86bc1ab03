"""Running sums over lanes.

Without AVX-512 sixteen lanes fill two or more registers, and a loop with a dozen such sums spills
them all. So there a total has eight lanes, and takes each addend in two halves.
"""

from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, models, register_model

from splattrain.backends.cpu.lanes import LANES, lanes_type, shuffle, widen


def register_lanes() -> int:
    """How many floats one vector register of Numba's target holds."""
    features = (get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES).split(",")
    if "+avx512f" in features:
        return 16
    return 8 if "+avx" in features else 4


_SIZE = max(register_lanes(), LANES // 2)
_TOTAL = ir.VectorType(ir.FloatType(), _SIZE)


class _TotalType(types.Type):
    pass


_total_type = _TotalType("LaneTotal")
register_model(_TotalType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _TOTAL))


@intrinsic
def zero_total(_: Any) -> Any:
    return _total_type(), lambda *_: _TOTAL(None)


@intrinsic
def accumulate(_: Any, total: Any, a: Any, b: Any) -> Any:
    """total + a * b."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        result = args[0]
        factors = (widen(context, builder, a, args[1]), widen(context, builder, b, args[2]))
        for start in range(0, LANES, _SIZE):
            x, y = (shuffle(builder, each, each, list(range(start, start + _SIZE))) for each in factors)
            result = builder.fadd(result, builder.fmul(x, y, flags=["contract"]), flags=["contract"])
        return result

    return _total_type(_total_type, a, b), generate


@intrinsic
def sums(_: Any, totals: Any) -> Any:
    """Lane i holds the sum of totals[i]: one shuffle tree, not one reduction each."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        level = cgutils.unpack_tuple(builder, args[0])
        # The first two rounds stay within groups of four lanes, where shuffles are cheapest.
        within = [group + i for group in range(0, _SIZE, 4) for i in (0, 2, _SIZE, _SIZE + 2)]
        across = [group + i for group in range(0, 2 * _SIZE, 8) for i in range(4)]
        for order, gap in [(within, 1)] * 2 + [(across, 4)] * (_SIZE // 8):
            if len(level) % 2:
                level.append(_TOTAL(None))
            partner = [i + gap for i in order]
            level = [
                builder.fadd(shuffle(builder, a, b, order), shuffle(builder, a, b, partner))
                for a, b in zip(level[::2], level[1::2], strict=True)
            ]
        upper_half = level[1] if len(level) > 1 else _TOTAL(None)
        return shuffle(builder, level[0], upper_half, list(range(LANES)))

    return lanes_type(totals), generate
