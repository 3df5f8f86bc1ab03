"""The instructions that several threads must reach together: shuffles, reductions and barriers."""

import numpy as np

from tests.support.ptx.arithmetic import EXACT_FUNCTIONS
from tests.support.ptx.call import WARP

_LANES = np.arange(WARP)


def require_whole_warps(threads):
    first_lanes = threads.active[::WARP]
    last_lanes = threads.active[WARP - 1 :: WARP]
    are_whole = len(threads.active) % WARP == 0 and (first_lanes // WARP == last_lanes // WARP).all()
    if threads.guard is not None or not are_whole:
        threads.fail("only a part of a warp takes part in an exchange")


def _by_warp(threads, operand, kind):
    """`[warps, lanes]`."""
    require_whole_warps(threads)
    return threads.get_for_each(operand, kind).reshape(-1, WARP)


def _shuffle(launch, options, target, source, lane, clamp, _members):
    threads = launch.threads
    values = _by_warp(threads, source, "b32")
    mode = options[1]
    if mode == "idx" and int(clamp) == WARP - 1:
        result = np.take_along_axis(values, _by_warp(threads, lane, "s32") % WARP, axis=1)
    elif mode == "bfly" and int(clamp) == WARP - 1:
        result = values.take(_LANES ^ int(lane), axis=1)
    elif mode == "up" and int(clamp) == 0:
        result = values.take(np.where(int(lane) > _LANES, _LANES, _LANES - int(lane)), axis=1)
    else:
        raise NotImplementedError(f"{threads.instruction}, with a clamp of {clamp}")
    threads.put(target, result.ravel())


def _reduce(launch, options, target, source, _members):
    values = _by_warp(launch.threads, source, options[-1])
    totals = EXACT_FUNCTIONS[options[1]].reduce(values, axis=1).astype(values.dtype)
    launch.threads.put(target, totals.repeat(WARP))


def _barrier(launch, options, *_operands):
    threads = launch.threads
    if "warp" in options:
        require_whole_warps(threads)
        return
    arrived = np.bincount(threads.active // threads.per_program, minlength=threads.program_count)
    running = threads.per_program - threads.has_ended.reshape(-1, threads.per_program).sum(1)
    is_at_barrier = arrived > 0
    if threads.guard is not None or (arrived != running)[is_at_barrier].any():
        threads.fail("only some of a program's threads reach a barrier")
    threads.barriers_passed += is_at_barrier


INSTRUCTIONS = {"shfl": _shuffle, "redux": _reduce, "bar": _barrier}
