"""Adam for a block of rows: the parts that the backward kernel calls, and a kernel that takes a table of gradients.

`values`, `first_moments` and `second_moments` point to a block's first row, and `starts` are its rows' offsets.
"""

import math

import triton
import triton.language as tl

from splattrain.backends import model
from splattrain.backends.gpu.triton.geometry import direction_of, load_three
from splattrain.backends.gpu.triton.jit import any_of, clamp, kernel, one_of_three
from splattrain.backends.gpu.triton.layout import MEAN, OPACITY, ROTATION, SCALE, SH, STEPPED_ROWS, STRIP
from splattrain.geometry import gaussians

ADAM_EPSILON = tl.constexpr(model.ADAM_EPSILON)
LOG_SIZE_FACTOR_RANGE = tl.constexpr(math.log(model.SIZE_FACTOR_RANGE))
LARGEST_LOG_THINNESS = tl.constexpr(model.LARGEST_LOG_THINNESS)
VIEW_DEPENDENT = tl.constexpr(gaussians.column_count(0))  # the first such column

# The numbers of a step. The learning rates are the fields of `LearningRates`.
ONE_MINUS_BETA1, ONE_MINUS_BETA2, LOG_BETA1, LOG_BETA2, IS_DENSE = map(tl.constexpr, range(5))
SIZE_POWER, LOG_SIZE, AXIS_POWER, SH_DECAY, LEARNING_RATES = map(tl.constexpr, range(5, 10))


def adam_numbers(adam: model.AdamSettings, rule: model.AdamRule) -> list[float]:
    beta1, beta2 = adam.betas
    of_moments = [1 - beta1, 1 - beta2, _log(beta1), _log(beta2), rule == "dense"]
    return [*of_moments, adam.size_power, math.log(adam.size), adam.axis_power, adam.sh_decay, *adam.learning_rates]


def _log(beta: float) -> float:
    return math.log(beta) if beta else -math.inf


@triton.jit
def rows_that_move(adam: tl.tensor, is_taken: tl.tensor, exists: tl.tensor, seen: tl.tensor) -> tl.tensor:
    """`is_taken` points to whether there is a step at all."""
    is_dense = tl.load(adam + IS_DENSE) > 0
    return tl.where(is_dense, exists, seen) & (tl.load(is_taken).to(tl.int32) != 0)


@triton.jit
def count_step(adam: tl.tensor, dense_steps: tl.tensor, row_steps: tl.tensor, moves: tl.tensor) -> tuple:
    """Gives the two bias corrections, 1 / (1 - beta ** steps)."""
    is_dense = tl.load(adam + IS_DENSE) > 0
    steps = tl.where(is_dense, tl.load(dense_steps).to(tl.float32), tl.load(row_steps, moves, 0.0)) + 1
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
    """Update the moments that are pointed to, and give the step for a learning rate of 1.

    They are a whole strip, of which no two threads hold the same cell.
    """
    first_moment = tl.load(first_moments, moves, 0.0)
    second_moment = tl.load(second_moments, moves, 0.0)
    first_moment += tl.load(adam + ONE_MINUS_BETA1) * (gradient - first_moment)
    second_moment += tl.load(adam + ONE_MINUS_BETA2) * (gradient * gradient - second_moment)
    tl.store(first_moments, first_moment, moves)
    tl.store(second_moments, second_moment, moves)
    return first_moment * first_correction / (tl.sqrt(second_moment * second_correction) + ADAM_EPSILON)


@triton.jit
def _group_of(columns: tl.tensor) -> tl.tensor:
    """Which of the learning rates is theirs, for columns after the mean's."""
    group = 1 + (columns >= ROTATION).to(tl.int32) + (columns >= OPACITY).to(tl.int32)
    return group + (columns >= SH).to(tl.int32) + (columns >= VIEW_DEPENDENT).to(tl.int32)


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
    learning_rates = tl.load(adam + LEARNING_RATES + _group_of(columns))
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
    log_a, log_b, log_c = load_three(rows + SCALE, moves)
    longest = tl.maximum(tl.maximum(log_a, log_b), log_c)
    by_size = tl.load(adam + SIZE_POWER) * (longest - tl.load(adam + LOG_SIZE))
    by_size = clamp(by_size, -LOG_SIZE_FACTOR_RANGE, LOG_SIZE_FACTOR_RANGE)

    # The first three columns of a strip take the mean's step along the Gaussian's three axes.
    strip = tl.arange(0, STRIP)[None, :]
    in_mean = moves[:, None] & (strip < 3)
    axis_power = tl.load(adam + AXIS_POWER)
    turns = moves & (axis_power != 0)  # the other rows get the world's axes
    ax, ay, az = direction_of(rows, turns, 0)
    bx, by, bz = direction_of(rows, turns, 1)
    cx, cy, cz = direction_of(rows, turns, 2)
    along_x = one_of_three(strip, ax, bx, cx)
    along_y = one_of_three(strip, ay, by, cy)
    along_z = one_of_three(strip, az, bz, cz)
    gradient = d_x[:, None] * along_x + d_y[:, None] * along_y + d_z[:, None] * along_z
    offsets = starts[:, None] + MEAN + strip
    direction = _direction(
        adam,
        first_moments + offsets,
        second_moments + offsets,
        in_mean,
        tl.where(seen[:, None], gradient, 0.0),
        first_correction[:, None],
        second_correction[:, None],
    )
    log_thinness = tl.minimum(longest[:, None] - one_of_three(strip, log_a, log_b, log_c), LARGEST_LOG_THINNESS)
    learning_rate = tl.load(adam + LEARNING_RATES) * tl.exp(by_size[:, None] - axis_power * log_thinness)
    move = tl.where(in_mean, learning_rate * direction, 0.0)
    in_world = one_of_three(strip, tl.sum(move * along_x, 1), tl.sum(move * along_y, 1), tl.sum(move * along_z, 1))

    columns = SCALE + strip
    mean = tl.load(values + offsets, in_mean, 0.0)
    shape = tl.load(rows[:, None] + columns, moves[:, None], 0.0)
    tl.debug_barrier()  # every thread has now read the old geometry
    tl.store(values + offsets, mean - in_world, in_mean)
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
    dense_steps: tl.tensor,
    adam: tl.tensor,
    is_taken: tl.tensor,
    gradients: tl.tensor,
    seen_rows: tl.tensor,
    count: tl.tensor,
    row_width: tl.tensor,
) -> None:
    """The second half of a step, for gradients that several processes have summed."""
    first_row = tl.program_id(0).to(tl.int64) * STEPPED_ROWS
    indices = first_row + tl.arange(0, STEPPED_ROWS)
    exists = indices < count
    seen = tl.load(seen_rows + indices, exists, 0.0) > 0
    moves = rows_that_move(adam, is_taken, exists, seen)
    if any_of(moves):
        values += first_row * row_width
        first_moments += first_row * row_width
        second_moments += first_row * row_width
        starts = tl.arange(0, STEPPED_ROWS) * row_width
        gradient_rows = gradients + first_row * row_width + starts
        first_correction, second_correction = count_step(adam, dense_steps, row_steps + indices, moves)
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
