"""From the pairs' gradients to the parameters': the backward pass of projection, and Adam."""

import math
from typing import NamedTuple

import numpy as np

from splattrain.backends import base
from splattrain.backends.cpu import layout as at
from splattrain.backends.cpu.binning import tiles_of
from splattrain.backends.cpu.geometry import (
    column,
    exp,
    footprint,
    footprint_backward,
    opacity_of,
    plus,
    ray_to,
    whitening,
)
from splattrain.backends.cpu.harmonics import colour_backward
from splattrain.backends.cpu.jit import inlined, kernel
from splattrain.backends.cpu.lanes import Lanes, absolute, bits, exp2, fill, lowest_bit, maximum, minimum, sqrt, where
from splattrain.backends.cpu.layout import Shot
from splattrain.backends.cpu.memory import Buffer, claims, item, load, prefetch, scratch_floats, store, store_transposed
from splattrain.gaussians import MEAN, OPACITY, ROTATION, SCALE, SH

_CHUNK = 32  # blocks in one work item
_TWO_LN2 = 2 * math.log(2)
_LOG_PACE = math.log(base.PACE_RANGE)


class Tables(NamedTuple):
    """`[block, column, lane]`, all of them."""

    values: np.ndarray
    first: np.ndarray  # Adam's moments
    second: np.ndarray
    steps: np.ndarray  # one column: how many Adam steps the row has taken
    statistics: np.ndarray


class Pass(NamedTuple):
    """What the rasterizer left behind."""

    shot: Shot
    splats: np.ndarray
    splat_bits: np.ndarray
    shown: np.ndarray
    pair_gradients: np.ndarray


class Adam(NamedTuple):
    rates: np.ndarray  # one for each column that steps
    beta1: float
    beta2: float
    dense_step: int  # the common step count under the dense rule; 0 under the visible rule
    size_power: float
    log_size: float


@inlined
def _gather(block: int, done: Pass, totals: Buffer) -> None:
    """Sum each Gaussian's pairs; `totals` gets one row of lanes for each field."""
    for row in range(16):
        store(totals, row * 16, 0)
    todo = done.shown[block]
    while todo:
        row = lowest_bit(todo)
        todo &= todo - 1
        left, right, top, bottom = tiles_of(done.splats, block * 16 + row)
        first, total = item(done.splat_bits, (block * 16 + row) * 16 + at.FIRST_SLOT), fill(0)
        for slot in range(first, first + (right - left) * (bottom - top)):
            total += load(done.pair_gradients, slot * 16)
        store(totals, row * 16, total)
    t = totals
    store_transposed(t, 0, (
        load(t, 0), load(t, 16), load(t, 32), load(t, 48), load(t, 64), load(t, 80), load(t, 96), load(t, 112),
        load(t, 128), load(t, 144), load(t, 160), load(t, 176), load(t, 192), load(t, 208), load(t, 224), load(t, 240),
    ))  # fmt: skip


@inlined
def _add(statistics: np.ndarray, block: int, index: int, seen: Lanes, value: Lanes) -> None:
    here = (block * statistics.shape[1] + index) * 16
    store(statistics, here, load(statistics, here) + where(seen > 0, value, 0))


@inlined
def _backward(tables: Tables, block: int, done: Pass, totals: Buffer, basis: Buffer, gradient: Buffer) -> Lanes:
    """Fill `gradient` and add to the statistics. Gives 1 in the lanes whose gradient is of use."""
    if done.shown[block] == 0:
        return fill(0)
    _gather(block, done, totals)
    d_colour = column(totals, 0, at.D_RED), column(totals, 0, at.D_GREEN), column(totals, 0, at.D_BLUE)
    reached = absolute(d_colour[0]) + absolute(d_colour[1]) + absolute(d_colour[2])
    if bits(reached > 0) == 0:
        return fill(0)
    shot, start = done.shot, block * tables.values.shape[1] * 16
    ray = ray_to(tables.values, start, shot)
    shape = footprint(tables.values, start, shot, ray)
    ux, uy, vy = whitening(shape)
    ux, uy, vy = ux * _TWO_LN2, uy * _TWO_LN2, vy * _TWO_LN2
    su, sv = column(totals, 0, at.SU), column(totals, 0, at.SV)
    suu, suv, svv = column(totals, 0, at.SUU), column(totals, 0, at.SUV), column(totals, 0, at.SVV)
    d_x, d_y, mixed = ux * su, uy * su + vy * sv, uy * suu + vy * suv
    d_covariance = ux * ux * suu, ux * mixed, uy * mixed + vy * (uy * suv + vy * svv)
    d_mean, d_scale, d_quaternion = footprint_backward(shape, shot, (d_x, d_y), d_covariance)
    d_mean = plus(d_mean, 1, colour_backward(tables.values, start, ray, shot.bands, d_colour, basis, gradient))
    for axis in range(3):
        store(gradient, (MEAN + axis) * 16, d_mean[axis])
        store(gradient, (SCALE + axis) * 16, d_scale[axis])
    for axis in range(4):
        store(gradient, (ROTATION + axis) * 16, d_quaternion[axis])
    store(gradient, OPACITY * 16, column(totals, 0, at.S) * (1 - opacity_of(tables.values, start, 0.0)))

    size = reached
    for index in range(SH):
        size += absolute(column(gradient, 0, index))
    seen = where((reached > 0) & (size < base.LARGEST_GRADIENT), 1, 0)  # NaN fails both tests
    half_width, half_height = shot.width / 2, shot.height / 2
    abs_x = column(totals, 0, at.ABS_X) * ux * half_width
    abs_y = column(totals, 0, at.ABS_Y) * vy * half_height
    d_x, d_y = d_x * half_width, d_y * half_height
    per_pixel = 1 / (shot.width * shot.height)
    _add(tables.statistics, block, base.VIEWS, seen, seen)
    _add(tables.statistics, block, base.ABSOLUTE_GRADIENT, seen, sqrt(abs_x * abs_x + abs_y * abs_y))
    _add(tables.statistics, block, base.SIGNED_GRADIENT, seen, sqrt(d_x * d_x + d_y * d_y))
    _add(tables.statistics, block, base.ERROR, seen, column(totals, 0, at.ERROR) * per_pixel)
    return seen


@inlined
def _pace(values: np.ndarray, start: int, adam: Adam) -> Lanes:
    longest = maximum(column(values, start, SCALE), column(values, start, SCALE + 1))
    longest = maximum(longest, column(values, start, SCALE + 2))
    return exp(minimum(maximum((longest - adam.log_size) * adam.size_power, -_LOG_PACE), _LOG_PACE))


@inlined
def _step(tables: Tables, block: int, adam: Adam, seen: Lanes, gradient: Buffer, source: int) -> None:
    moves = (fill(1) if adam.dense_step else seen) > 0
    if bits(moves) == 0:
        return
    steps = fill(adam.dense_step) if adam.dense_step else load(tables.steps, block * 16) + where(moves, 1, 0)
    store(tables.steps, block * 16, steps)
    fix1 = 1 / (1 - exp2(maximum(steps * math.log2(adam.beta1), -60)))
    # Near zero the series is more exact than 1 - exp2.
    decay = steps * math.log(adam.beta2)
    series = -decay * (1 + decay * (0.5 + decay * (1 / 6 + decay * (1 / 24))))
    fix2 = 1 / where(decay > -0.2, series, 1 - exp2(maximum(steps * math.log2(adam.beta2), -60)))
    start = block * tables.values.shape[1] * 16
    paced = fix1 * _pace(tables.values, start, adam)
    for index in range(len(adam.rates)):
        here = start + index * 16
        ahead = here + tables.values.shape[1] * 16
        prefetch(tables.values, ahead)
        prefetch(tables.first, ahead)
        prefetch(tables.second, ahead)
        slope = where(seen > 0, column(gradient, source, index), 0)
        old_first, old_second, old = load(tables.first, here), load(tables.second, here), load(tables.values, here)
        first = old_first * adam.beta1 + slope * (1 - adam.beta1)
        second = old_second * adam.beta2 + slope * slope * (1 - adam.beta2)
        # Denormal numbers are a hundred times slower on some processors.
        first, second = where(absolute(first) > 1e-25, first, 0), where(second > 1e-36, second, 0)
        rate = adam.rates[index] * (paced if index < SCALE else fix1)
        new = old - rate * first / (sqrt(second * fix2) + base.ADAM_EPSILON)
        store(tables.first, here, where(moves, first, old_first))
        store(tables.second, here, where(moves, second, old_second))
        store(tables.values, here, where(moves, new, old))


@kernel
def update(ticket: np.ndarray, tables: Tables, done: Pass, adam: Adam) -> None:
    """Backward and Adam in one pass, with no gradient table in between."""
    totals, basis, gradient = scratch_floats(256), scratch_floats(256), scratch_floats(1024)
    for first in claims(ticket, len(done.shown), _CHUNK):
        for block in range(first, min(first + _CHUNK, len(done.shown))):
            _step(tables, block, adam, _backward(tables, block, done, totals, basis, gradient), gradient, 0)


@kernel
def write_gradients(ticket: np.ndarray, tables: Tables, done: Pass, gradients: np.ndarray, seen: np.ndarray) -> None:
    """The first half of `update`."""
    totals, basis, gradient = scratch_floats(256), scratch_floats(256), scratch_floats(1024)
    columns = gradients.shape[1]
    for first in claims(ticket, len(gradients), _CHUNK):
        for block in range(first, min(first + _CHUNK, len(gradients))):
            useful = _backward(tables, block, done, totals, basis, gradient)
            store(seen, block * 16, useful)
            for index in range(columns):
                store(gradients, (block * columns + index) * 16, where(useful > 0, column(gradient, 0, index), 0))


@kernel
def apply_gradients(ticket: np.ndarray, tables: Tables, adam: Adam, gradients: np.ndarray, seen: np.ndarray) -> None:
    """The second half of `update`."""
    for first in claims(ticket, len(gradients), _CHUNK):
        for block in range(first, min(first + _CHUNK, len(gradients))):
            _step(tables, block, adam, load(seen, block * 16), gradients, block * gradients.shape[1] * 16)
