"""Adam, for a block of Gaussians at a time."""

import math
from typing import NamedTuple

import numpy as np

from splattrain.backends.compact import CHANNELS, VIEW_DEPENDENT
from splattrain.backends.cpu.geometry import LARGEST_EXPONENT, column, directions_of, exp, quaternion_of, three_columns
from splattrain.backends.cpu.jit import inlined, kernel
from splattrain.backends.cpu.lanes import LANES, Lanes, absolute, bits, exp2, fill, maximum, minimum, sqrt, where
from splattrain.backends.cpu.layout import Tables
from splattrain.backends.cpu.memory import Buffer, load, prefetch, store
from splattrain.backends.cpu.moments import dither_of, load_moments, store_moments
from splattrain.backends.cpu.scheduling import claims
from splattrain.backends.cpu.vectors import Vector, combine, dot
from splattrain.backends.model import ADAM_EPSILON, LARGEST_LOG_THINNESS, SIZE_FACTOR_RANGE
from splattrain.geometry.gaussians import MEAN, SCALE

BLOCKS_PER_CLAIM = 32
_LOG_SIZE_FACTOR_RANGE = math.log(SIZE_FACTOR_RANGE)
_SERIES_LIMIT = -0.2  # above this, four terms of the series of 1 - exp(x) are more exact than `exp2`

# Smaller moments become zero, since denormal numbers are a hundred times slower on some processors.
_SMALLEST_FIRST_MOMENT = 1e-25
_SMALLEST_SECOND_MOMENT = 1e-36


class AdamStep(NamedTuple):
    """`AdamSettings`, in the types that the kernels take."""

    learning_rates: np.ndarray  # one for each column that steps
    beta1: float
    beta2: float
    is_dense: bool
    dense_steps: int  # with this one
    size_power: float
    log_size: float
    axis_power: float
    sh_decay: float


class _Block(NamedTuple):
    """What all the columns of a block share in a step."""

    start: int  # its first element in the values, and in the first moments
    size: int  # elements
    second_start: int  # in the second moments, which have fewer columns
    second_size: int
    seen: Lanes
    dither: Lanes
    # A lane that does not step has betas of 1 and a first correction of 0. Masked stores are slow on AMD's processors.
    beta1: Lanes
    beta2: Lanes
    first_correction: Lanes
    second_correction: Lanes


@inlined
def _mean_factors(log_scales: Vector, adam: AdamStep) -> Vector:
    """What the mean's learning rate is multiplied by, along each axis."""
    a, b, c = log_scales
    longest = maximum(maximum(a, b), c)
    by_size = (longest - adam.log_size) * adam.size_power
    by_size = minimum(maximum(by_size, -_LOG_SIZE_FACTOR_RANGE), _LOG_SIZE_FACTOR_RANGE)
    return (
        exp(by_size - minimum(longest - a, LARGEST_LOG_THINNESS) * adam.axis_power),
        exp(by_size - minimum(longest - b, LARGEST_LOG_THINNESS) * adam.axis_power),
        exp(by_size - minimum(longest - c, LARGEST_LOG_THINNESS) * adam.axis_power),
    )


@inlined
def _bias_corrections(steps: Lanes, adam: AdamStep) -> tuple[Lanes, Lanes]:
    """1 / (1 - beta ** steps), for each moment."""
    first_bias = 1 - exp2(maximum(steps * math.log2(adam.beta1), -LARGEST_EXPONENT))
    second_bias = 1 - exp2(maximum(steps * math.log2(adam.beta2), -LARGEST_EXPONENT))
    x = steps * math.log(adam.beta2)
    series = -x * (1 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24))))
    return 1 / first_bias, 1 / where(x > _SERIES_LIMIT, series, second_bias)


@inlined
def _denominator(tables: Tables, block: _Block, index: int, squared_gradient: Lanes, adam: AdamStep) -> Lanes:
    """Update a column of second moments, and give what a step is divided by."""
    here = block.second_start + index * LANES
    prefetch(tables.second_moments, here + block.second_size)
    moment = load_moments(tables.second_moments, here) * block.beta2 + squared_gradient * (1 - adam.beta2)
    moment = where(moment > _SMALLEST_SECOND_MOMENT, moment, 0)
    store_moments(tables.second_moments, here, moment, block.dither)
    return sqrt(moment * block.second_correction) + ADAM_EPSILON


@inlined
def _numerator(tables: Tables, block: _Block, index: int, gradient: Lanes, adam: AdamStep) -> Lanes:
    """Update a column of first moments, and give them times the learning rate."""
    here = block.start + index * LANES
    prefetch(tables.first_moments, here + block.size)
    moment = load_moments(tables.first_moments, here) * block.beta1 + gradient * (1 - adam.beta1)
    moment = where(absolute(moment) > _SMALLEST_FIRST_MOMENT, moment, 0)
    store_moments(tables.first_moments, here, moment, block.dither)
    return adam.learning_rates[index] * moment


@inlined
def _move(tables: Tables, block: _Block, index: int, gradient: Lanes, adam: AdamStep) -> Lanes:
    """Update a column's own two moments, and give what is to be taken from its values."""
    gradient = where(block.seen > 0, gradient, 0)
    numerator = _numerator(tables, block, index, gradient, adam) * block.first_correction
    return numerator / _denominator(tables, block, index, gradient * gradient, adam)


@inlined
def _subtract(tables: Tables, block: _Block, index: int, kept_share: Lanes, move: Lanes) -> None:
    here = block.start + index * LANES
    prefetch(tables.values, here + block.size)
    store(tables.values, here, load(tables.values, here) * kept_share - move)


@inlined
def _step_mean(tables: Tables, block: _Block, adam: AdamStep, gradient: Vector) -> None:
    a, b, c = directions_of(quaternion_of(tables.values, block.start))
    if adam.axis_power:
        gradient = dot(gradient, a), dot(gradient, b), dot(gradient, c)
    factors = _mean_factors(three_columns(tables.values, block.start, SCALE), adam)
    move = (
        factors[0] * _move(tables, block, MEAN, gradient[0], adam),
        factors[1] * _move(tables, block, MEAN + 1, gradient[1], adam),
        factors[2] * _move(tables, block, MEAN + 2, gradient[2], adam),
    )
    if adam.axis_power:
        move = combine(move, a, b, c)
    for axis in range(3):
        move_if_stepping = where(block.first_correction > 0, move[axis], 0)  # a broken rotation would make it NaN
        _subtract(tables, block, MEAN + axis, fill(1), move_if_stepping)


@inlined
def _step_view_dependent(tables: Tables, block: _Block, adam: AdamStep, gradients: Buffer, gradient_start: int) -> None:
    """The channels of a harmonic share one second moment."""
    kept_share = where(block.seen > 0, 1 - adam.sh_decay, 1)
    for harmonic in range((len(adam.learning_rates) - VIEW_DEPENDENT) // CHANNELS):
        first = VIEW_DEPENDENT + CHANNELS * harmonic
        colour = three_columns(gradients, gradient_start, first)
        mean_square = where(block.seen > 0, dot(colour, colour) * (1 / CHANNELS), 0)
        factor = block.first_correction / _denominator(tables, block, VIEW_DEPENDENT + harmonic, mean_square, adam)
        for channel in range(CHANNELS):
            gradient = where(block.seen > 0, column(gradients, gradient_start, first + channel), 0)
            move = factor * _numerator(tables, block, first + channel, gradient, adam)
            _subtract(tables, block, first + channel, kept_share, move)


@inlined
def step_block(
    tables: Tables, block_index: int, adam: AdamStep, seen: Lanes, gradients: Buffer, gradient_start: int
) -> None:
    """The block's gradients begin at element `gradient_start`. Only the lanes where `seen` is positive are read."""
    moves = fill(1) if adam.is_dense else where(seen > 0, 1, 0)
    if bits(moves > 0) == 0:
        return
    steps = fill(adam.dense_steps) if adam.is_dense else load(tables.steps, block_index * LANES) + moves
    store(tables.steps, block_index * LANES, steps)
    first_correction, second_correction = _bias_corrections(maximum(steps, 1), adam)
    size = tables.values.shape[1] * LANES
    second_size = tables.second_moments.shape[1] * LANES
    block = _Block(
        start=block_index * size,
        size=size,
        second_start=block_index * second_size,
        second_size=second_size,
        seen=seen,
        dither=dither_of(steps),
        beta1=where(moves > 0, adam.beta1, 1),
        beta2=where(moves > 0, adam.beta2, 1),
        first_correction=first_correction * moves,
        second_correction=second_correction,
    )

    _step_mean(tables, block, adam, three_columns(gradients, gradient_start, MEAN))
    for index in range(SCALE, VIEW_DEPENDENT):
        move = _move(tables, block, index, column(gradients, gradient_start, index), adam)
        _subtract(tables, block, index, fill(1), move)
    _step_view_dependent(tables, block, adam, gradients, gradient_start)


@kernel
def adam_step(ticket: np.ndarray, tables: Tables, adam: AdamStep, gradients: np.ndarray, seen: np.ndarray) -> None:
    """`gradients` is `[block, column, lane]`, and `seen` is `[block, lane]`."""
    for first in claims(ticket, len(gradients), BLOCKS_PER_CLAIM):
        for block in range(first, min(first + BLOCKS_PER_CLAIM, len(gradients))):
            step_block(tables, block, adam, load(seen, block * LANES), gradients, block * gradients.shape[1] * LANES)
