"""Adam, for a block of Gaussians at a time."""

import math
from typing import NamedTuple

import numpy as np

from splattrain.backends.cpu.geometry import LARGEST_EXPONENT, column, exp, three_columns
from splattrain.backends.cpu.jit import inlined, kernel
from splattrain.backends.cpu.lanes import LANES, Lanes, absolute, bits, exp2, fill, maximum, minimum, sqrt, where
from splattrain.backends.cpu.layout import Tables
from splattrain.backends.cpu.memory import Buffer, load, prefetch, store
from splattrain.backends.cpu.scheduling import claims
from splattrain.backends.model import ADAM_EPSILON, SIZE_FACTOR_RANGE
from splattrain.gaussians import SCALE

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


@inlined
def _size_factor(values: np.ndarray, start: int, adam: AdamStep) -> Lanes:
    a, b, c = three_columns(values, start, SCALE)
    log_factor = (maximum(maximum(a, b), c) - adam.log_size) * adam.size_power
    return exp(minimum(maximum(log_factor, -_LOG_SIZE_FACTOR_RANGE), _LOG_SIZE_FACTOR_RANGE))


@inlined
def _bias_corrections(steps: Lanes, adam: AdamStep) -> tuple[Lanes, Lanes]:
    """1 / (1 - beta ** steps), for each moment."""
    first_bias = 1 - exp2(maximum(steps * math.log2(adam.beta1), -LARGEST_EXPONENT))
    second_bias = 1 - exp2(maximum(steps * math.log2(adam.beta2), -LARGEST_EXPONENT))
    x = steps * math.log(adam.beta2)
    series = -x * (1 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24))))
    return 1 / first_bias, 1 / where(x > _SERIES_LIMIT, series, second_bias)


@inlined
def step_block(tables: Tables, block: int, adam: AdamStep, seen: Lanes, gradients: Buffer, gradient_start: int) -> None:
    """The block's gradients begin at element `gradient_start`. Only the lanes where `seen` is positive are read."""
    moves = (fill(1) if adam.is_dense else seen) > 0
    if bits(moves) == 0:
        return
    steps = fill(adam.dense_steps) if adam.is_dense else load(tables.steps, block * LANES) + where(moves, 1, 0)
    store(tables.steps, block * LANES, steps)
    first_correction, second_correction = _bias_corrections(steps, adam)
    block_size = tables.values.shape[1] * LANES
    start = block * block_size
    mean_correction = first_correction * _size_factor(tables.values, start, adam)
    for index in range(len(adam.learning_rates)):
        here = start + index * LANES
        prefetch(tables.values, here + block_size)
        prefetch(tables.first_moments, here + block_size)
        prefetch(tables.second_moments, here + block_size)
        gradient = where(seen > 0, column(gradients, gradient_start, index), 0)
        old_first_moment = load(tables.first_moments, here)
        old_second_moment = load(tables.second_moments, here)
        old_value = load(tables.values, here)
        first_moment = old_first_moment * adam.beta1 + gradient * (1 - adam.beta1)
        second_moment = old_second_moment * adam.beta2 + gradient * gradient * (1 - adam.beta2)
        first_moment = where(absolute(first_moment) > _SMALLEST_FIRST_MOMENT, first_moment, 0)
        second_moment = where(second_moment > _SMALLEST_SECOND_MOMENT, second_moment, 0)
        step_size = adam.learning_rates[index] * (mean_correction if index < SCALE else first_correction)
        value = old_value - step_size * first_moment / (sqrt(second_moment * second_correction) + ADAM_EPSILON)
        store(tables.first_moments, here, where(moves, first_moment, old_first_moment))
        store(tables.second_moments, here, where(moves, second_moment, old_second_moment))
        store(tables.values, here, where(moves, value, old_value))


@kernel
def adam_step(ticket: np.ndarray, tables: Tables, adam: AdamStep, gradients: np.ndarray, seen: np.ndarray) -> None:
    """`gradients` is `[block, column, lane]`, and `seen` is `[block, lane]`."""
    for first in claims(ticket, len(gradients), BLOCKS_PER_CLAIM):
        for block in range(first, min(first + BLOCKS_PER_CLAIM, len(gradients))):
            step_block(tables, block, adam, load(seen, block * LANES), gradients, block * gradients.shape[1] * LANES)
