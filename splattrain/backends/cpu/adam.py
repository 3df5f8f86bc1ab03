"""Adam, for a block of Gaussians at a time."""

import math
from typing import NamedTuple

import numpy as np

from splattrain.backends.cpu.geometry import LARGEST_EXPONENT, column, directions_of, exp, quaternion_of, three_columns
from splattrain.backends.cpu.jit import inlined, kernel
from splattrain.backends.cpu.lanes import LANES, Lanes, absolute, bits, exp2, fill, maximum, minimum, sqrt, where
from splattrain.backends.cpu.layout import Tables
from splattrain.backends.cpu.memory import Buffer, load, prefetch, store
from splattrain.backends.cpu.scheduling import claims
from splattrain.backends.cpu.vectors import Vector, combine, dot
from splattrain.backends.model import ADAM_EPSILON, LARGEST_LOG_THINNESS, SIZE_FACTOR_RANGE
from splattrain.geometry.gaussians import MEAN, SCALE, column_count

BLOCKS_PER_CLAIM = 32
_LOG_SIZE_FACTOR_RANGE = math.log(SIZE_FACTOR_RANGE)
_VIEW_DEPENDENT = column_count(0)  # the first such column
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

    start: int  # its first element in a table
    size: int  # elements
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
def _move(tables: Tables, block: _Block, index: int, gradient: Lanes, adam: AdamStep) -> Lanes:
    """Update a column's moments, and give what is to be taken from its values."""
    here = block.start + index * LANES
    prefetch(tables.values, here + block.size)
    prefetch(tables.first_moments, here + block.size)
    prefetch(tables.second_moments, here + block.size)
    first_moment = load(tables.first_moments, here) * block.beta1 + gradient * (1 - adam.beta1)
    second_moment = load(tables.second_moments, here) * block.beta2 + gradient * gradient * (1 - adam.beta2)
    first_moment = where(absolute(first_moment) > _SMALLEST_FIRST_MOMENT, first_moment, 0)
    second_moment = where(second_moment > _SMALLEST_SECOND_MOMENT, second_moment, 0)
    store(tables.first_moments, here, first_moment)
    store(tables.second_moments, here, second_moment)
    step_size = adam.learning_rates[index] * block.first_correction
    return step_size * first_moment / (sqrt(second_moment * block.second_correction) + ADAM_EPSILON)


@inlined
def _subtract(tables: Tables, block: _Block, index: int, kept_share: Lanes, move: Lanes) -> None:
    here = block.start + index * LANES
    store(tables.values, here, load(tables.values, here) * kept_share - move)


@inlined
def _step_mean(tables: Tables, block: _Block, adam: AdamStep, seen: Lanes, gradient: Vector) -> None:
    a, b, c = directions_of(quaternion_of(tables.values, block.start))
    if adam.axis_power:
        gradient = dot(gradient, a), dot(gradient, b), dot(gradient, c)
    factors = _mean_factors(three_columns(tables.values, block.start, SCALE), adam)
    move = (
        factors[0] * _move(tables, block, MEAN, where(seen > 0, gradient[0], 0), adam),
        factors[1] * _move(tables, block, MEAN + 1, where(seen > 0, gradient[1], 0), adam),
        factors[2] * _move(tables, block, MEAN + 2, where(seen > 0, gradient[2], 0), adam),
    )
    if adam.axis_power:
        move = combine(move, a, b, c)
    for axis in range(3):
        move_if_stepping = where(block.first_correction > 0, move[axis], 0)  # a broken rotation would make it NaN
        _subtract(tables, block, MEAN + axis, fill(1), move_if_stepping)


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
    beta1 = where(moves > 0, adam.beta1, 1)
    beta2 = where(moves > 0, adam.beta2, 1)
    block = _Block(block_index * size, size, beta1, beta2, first_correction * moves, second_correction)

    _step_mean(tables, block, adam, seen, three_columns(gradients, gradient_start, MEAN))
    sh_kept = where(seen > 0, 1 - adam.sh_decay, 1)
    for index in range(SCALE, len(adam.learning_rates)):
        gradient = where(seen > 0, column(gradients, gradient_start, index), 0)
        move = _move(tables, block, index, gradient, adam)
        _subtract(tables, block, index, sh_kept if index >= _VIEW_DEPENDENT else fill(1), move)


@kernel
def adam_step(ticket: np.ndarray, tables: Tables, adam: AdamStep, gradients: np.ndarray, seen: np.ndarray) -> None:
    """`gradients` is `[block, column, lane]`, and `seen` is `[block, lane]`."""
    for first in claims(ticket, len(gradients), BLOCKS_PER_CLAIM):
        for block in range(first, min(first + BLOCKS_PER_CLAIM, len(gradients))):
            step_block(tables, block, adam, load(seen, block * LANES), gradients, block * gradients.shape[1] * LANES)
