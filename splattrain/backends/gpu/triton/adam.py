"""Adam for a block of rows: the parts that the backward kernel calls, and a kernel that takes a table of gradients.

`values`, `first_moments` and `second_moments` point to a block's first row, and `starts` are its rows' offsets.
"""

import math

import numpy as np
import triton
import triton.language as tl

from splattrain.backends import model
from splattrain.backends.gpu.triton.geometry import direction_of, load_three
from splattrain.backends.gpu.triton.jit import any_of, clamp, kernel
from splattrain.backends.gpu.triton.layout import MEAN, SCALE, SH, STRIP
from splattrain.geometry import gaussians

ADAM_EPSILON = tl.constexpr(model.ADAM_EPSILON)
LOG_SIZE_FACTOR_RANGE = tl.constexpr(math.log(model.SIZE_FACTOR_RANGE))
LARGEST_LOG_THINNESS = tl.constexpr(model.LARGEST_LOG_THINNESS)
VIEW_DEPENDENT = tl.constexpr(gaussians.column_count(0))  # the first such column

# The numbers of a step. DENSE_STEPS counts this one, and is 0 under the visible rule. Each column has a rate.
ONE_MINUS_BETA1, ONE_MINUS_BETA2, LOG_BETA1, LOG_BETA2, DENSE_STEPS = map(tl.constexpr, range(5))
SIZE_POWER, LOG_SIZE, AXIS_POWER, SH_DECAY, LEARNING_RATES = map(tl.constexpr, range(5, 10))


def adam_numbers(adam: model.AdamSettings, dense_steps: int) -> np.ndarray:
    betas = np.array(adam.betas)
    scalars = [dense_steps, adam.size_power, math.log(adam.size), adam.axis_power, adam.sh_decay]
    return np.concatenate([1 - betas, np.log(betas), scalars, adam.learning_rates.by_column()])


@triton.jit
def rows_that_move(adam: tl.tensor, is_taken: tl.tensor, exists: tl.tensor, seen: tl.tensor) -> tl.tensor:
    """`is_taken` points to whether there is a step at all."""
    is_dense = tl.load(adam + DENSE_STEPS) > 0
    return tl.where(is_dense, exists, seen) & (tl.load(is_taken).to(tl.int32) != 0)


@triton.jit
def count_step(adam: tl.tensor, row_steps: tl.tensor, moves: tl.tensor) -> tuple:
    """Gives the two bias corrections, 1 / (1 - beta ** steps)."""
    dense_steps = tl.load(adam + DENSE_STEPS)
    steps = tl.where(dense_steps > 0, dense_steps, tl.load(row_steps, moves, 0.0) + 1)
    tl.debug_barrier()  # the compiler may let several threads read a count that one writes
    tl.store(row_steps, steps, moves)
    first_bias = 1 - tl.exp(steps * tl.load(adam + LOG_BETA1))
    second_bias = 1 - tl.exp(steps * tl.load(adam + LOG_BETA2))
    return 1 / first_bias, 1 / second_bias


@triton.jit
def _direction(
    adam: tl.tensor,
    first_moments: tl.tensor,
    second_moments: tl.tensor,
    moves: tl.tensor,
    gradient: tl.tensor,
    first_correction: tl.tensor,
    second_correction: tl.tensor,
) -> tl.tensor:
    """Update the moments that are pointed to, and give the step for a learning rate of 1."""
    first_moment = tl.load(first_moments, moves, 0.0)
    second_moment = tl.load(second_moments, moves, 0.0)
    first_moment += tl.load(adam + ONE_MINUS_BETA1) * (gradient - first_moment)
    second_moment += tl.load(adam + ONE_MINUS_BETA2) * (gradient * gradient - second_moment)
    tl.debug_barrier()  # as in `count_step`
    tl.store(first_moments, first_moment, moves)
    tl.store(second_moments, second_moment, moves)
    return first_moment * first_correction / (tl.sqrt(second_moment * second_correction) + ADAM_EPSILON)


@triton.jit
def step_strip(
    adam: tl.tensor,
    values: tl.tensor,
    first_moments: tl.tensor,
    second_moments: tl.tensor,
    starts: tl.tensor,
    columns: tl.tensor,
    moves: tl.tensor,
    seen: tl.tensor,
    old_values: tl.tensor,
    gradient: tl.tensor,
    first_correction: tl.tensor,
    second_correction: tl.tensor,
) -> None:
    """`moves`, `old_values` and `gradient` are `[rows, strip]`. The gradient is ignored in rows that were not seen."""
    offsets = starts[:, None] + columns
    direction = _direction(
        adam,
        first_moments + offsets,
        second_moments + offsets,
        moves,
        tl.where(seen[:, None], gradient, 0.0),
        first_correction[:, None],
        second_correction[:, None],
    )
    decay = tl.where(seen[:, None] & (columns >= VIEW_DEPENDENT), tl.load(adam + SH_DECAY), 0.0)
    learning_rates = tl.load(adam + LEARNING_RATES + columns)
    tl.store(values + offsets, old_values * (1 - decay) - learning_rates * direction, moves)


@triton.jit
def step_geometry(
    adam: tl.tensor,
    values: tl.tensor,
    first_moments: tl.tensor,
    second_moments: tl.tensor,
    starts: tl.tensor,
    moves: tl.tensor,
    seen: tl.tensor,
    d_x: tl.tensor,
    d_y: tl.tensor,
    d_z: tl.tensor,
    d_shape: tl.tensor,
    first_correction: tl.tensor,
    second_correction: tl.tensor,
) -> None:
    """`d_shape` is the gradient of the strip of scales, quaternion and opacity."""
    rows = values + starts
    x, y, z = load_three(rows + MEAN, moves)
    log_a, log_b, log_c = load_three(rows + SCALE, moves)
    longest = tl.maximum(tl.maximum(log_a, log_b), log_c)
    by_size = tl.load(adam + SIZE_POWER) * (longest - tl.load(adam + LOG_SIZE))
    by_size = clamp(by_size, -LOG_SIZE_FACTOR_RANGE, LOG_SIZE_FACTOR_RANGE)
    axis_power = tl.load(adam + AXIS_POWER)
    for axis in tl.static_range(3):
        along_x, along_y, along_z = direction_of(rows, moves, axis)
        along_x = tl.where(axis_power == 0, 1.0 * (axis == 0), along_x)
        along_y = tl.where(axis_power == 0, 1.0 * (axis == 1), along_y)
        along_z = tl.where(axis_power == 0, 1.0 * (axis == 2), along_z)
        gradient = tl.where(seen, d_x * along_x + d_y * along_y + d_z * along_z, 0.0)
        offsets = starts + MEAN + axis
        direction = _direction(
            adam,
            first_moments + offsets,
            second_moments + offsets,
            moves,
            gradient,
            first_correction,
            second_correction,
        )
        log_thinness = tl.minimum(longest - tl.load(rows + SCALE + axis, moves, 0.0), LARGEST_LOG_THINNESS)
        move = tl.load(adam + LEARNING_RATES + MEAN) * tl.exp(by_size - axis_power * log_thinness) * direction
        x -= move * along_x
        y -= move * along_y
        z -= move * along_z

    columns = SCALE + tl.arange(0, STRIP)[None, :]
    shape = tl.load(rows[:, None] + columns, moves[:, None], 0.0)
    tl.debug_barrier()  # every thread has now read the old geometry
    tl.store(rows + MEAN, x, moves)
    tl.store(rows + MEAN + 1, y, moves)
    tl.store(rows + MEAN + 2, z, moves)
    step_strip(
        adam,
        values,
        first_moments,
        second_moments,
        starts,
        columns,
        moves[:, None],
        seen,
        shape,
        d_shape,
        first_correction,
        second_correction,
    )


@kernel
def adam_step(
    values: tl.tensor,
    first_moments: tl.tensor,
    second_moments: tl.tensor,
    row_steps: tl.tensor,
    adam: tl.tensor,
    is_taken: tl.tensor,
    gradients: tl.tensor,
    seen_rows: tl.tensor,
    count: tl.tensor,
    row_width: tl.tensor,
    block_rows: tl.constexpr,
) -> None:
    """The second half of a step, for gradients that several processes have summed."""
    first_row = tl.program_id(0).to(tl.int64) * block_rows
    indices = first_row + tl.arange(0, block_rows)
    exists = indices < count
    seen = tl.load(seen_rows + indices, exists, 0.0) > 0
    moves = rows_that_move(adam, is_taken, exists, seen)
    if any_of(moves):
        values += first_row * row_width
        first_moments += first_row * row_width
        second_moments += first_row * row_width
        starts = tl.arange(0, block_rows) * row_width
        gradient_rows = gradients + first_row * row_width + starts
        first_correction, second_correction = count_step(adam, row_steps + indices, moves)
        for start in range(SH, row_width, STRIP):
            columns = start + tl.arange(0, STRIP)[None, :]
            in_strip = moves[:, None] & (columns < row_width)
            step_strip(
                adam,
                values,
                first_moments,
                second_moments,
                starts,
                columns,
                in_strip,
                seen,
                tl.load(values + starts[:, None] + columns, in_strip, 0.0),
                tl.load(gradient_rows[:, None] + columns, in_strip, 0.0),
                first_correction,
                second_correction,
            )
        d_x, d_y, d_z = load_three(gradient_rows + MEAN, seen)
        d_shape = tl.load(gradient_rows[:, None] + SCALE + tl.arange(0, STRIP)[None, :], seen[:, None], 0.0)
        step_geometry(
            adam,
            values,
            first_moments,
            second_moments,
            starts,
            moves,
            seen,
            d_x,
            d_y,
            d_z,
            d_shape,
            first_correction,
            second_correction,
        )
