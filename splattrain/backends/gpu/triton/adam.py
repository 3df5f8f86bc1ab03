"""Adam for a block of rows: the parts that the backward kernel calls, and a kernel that takes a table of gradients.

`values` and `first_moments` point to a block's first row, and `starts` are its rows' offsets. `second_rows` points to
each row's second moments, which are fewer. `splattrain.backends.compact` describes how the moments are stored.
"""

import math

import triton
import triton.language as tl

from splattrain.backends import compact, model
from splattrain.backends.gpu.triton.geometry import direction_of, load_three
from splattrain.backends.gpu.triton.harmonics import CHANNELS
from splattrain.backends.gpu.triton.jit import any_of, clamp, kernel, one_of_three
from splattrain.backends.gpu.triton.layout import MEAN, OPACITY, ROTATION, SCALE, SH, STEPPED_ROWS, STRIP

ADAM_EPSILON = tl.constexpr(model.ADAM_EPSILON)
LOG_SIZE_FACTOR_RANGE = tl.constexpr(math.log(model.SIZE_FACTOR_RANGE))
LARGEST_LOG_THINNESS = tl.constexpr(model.LARGEST_LOG_THINNESS)
VIEW_DEPENDENT = tl.constexpr(compact.VIEW_DEPENDENT)
DROPPED_BITS = tl.constexpr(compact.DROPPED_BITS)
DITHER_MASK = tl.constexpr(compact.DITHER_MASK)
DITHER_STRIDE = tl.constexpr(compact.DITHER_STRIDE)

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
    """Gives the two bias corrections, 1 / (1 - beta ** steps), and the dither."""
    is_dense = tl.load(adam + IS_DENSE) > 0
    steps = tl.where(is_dense, tl.load(dense_steps).to(tl.float32), tl.load(row_steps, moves, 0.0)) + 1
    tl.debug_barrier()  # the compiler may let several threads read a count that one writes
    tl.store(row_steps, steps, moves)
    first_bias = 1 - tl.exp(steps * tl.load(adam + LOG_BETA1))
    second_bias = 1 - tl.exp(steps * tl.load(adam + LOG_BETA2))
    return 1 / first_bias, 1 / second_bias, (steps.to(tl.int32) * DITHER_STRIDE) & DITHER_MASK


@triton.jit
def _second_column(column: tl.tensor) -> tl.tensor:
    """Where a column's second moment is."""
    return tl.where(column < VIEW_DEPENDENT, column, VIEW_DEPENDENT + (column - VIEW_DEPENDENT) // CHANNELS)


@triton.jit
def second_rows_of(second_moments: tl.tensor, indices: tl.tensor, row_width: tl.tensor) -> tl.tensor:
    return second_moments + indices * _second_column(row_width)


@triton.jit
def _load_moments(cells: tl.tensor, mask: tl.tensor) -> tl.tensor:
    return (tl.load(cells, mask, 0).to(tl.int32) << DROPPED_BITS).to(tl.float32, bitcast=True)


@triton.jit
def _store_moments(cells: tl.tensor, moments: tl.tensor, mask: tl.tensor, dither: tl.tensor) -> None:
    tl.store(cells, ((moments.to(tl.int32, bitcast=True) + dither) >> DROPPED_BITS).to(tl.int16), mask)


@triton.jit
def _direction(
    adam: tl.tensor,
    first_moments: tl.tensor,
    second_rows: tl.tensor,
    starts: tl.tensor,
    columns: tl.tensor,
    moves: tl.tensor,
    seen: tl.tensor,
    gradient: tl.tensor,
    square: tl.tensor,
    first_correction: tl.tensor,
    second_correction: tl.tensor,
    dither: tl.tensor,
) -> tl.tensor:
    """Update the moments of a strip, and give the step for a learning rate of 1.

    Each channel of a harmonic works out their shared moment. The last one stores it, since a strip may end among them.
    """
    first_cells = first_moments + starts[:, None] + columns
    second_cells = second_rows[:, None] + _second_column(columns)
    first = _load_moments(first_cells, moves)
    second = _load_moments(second_cells, moves)
    first += tl.load(adam + ONE_MINUS_BETA1) * (tl.where(seen[:, None], gradient, 0.0) - first)
    second += tl.load(adam + ONE_MINUS_BETA2) * (tl.where(seen[:, None], square, 0.0) - second)
    tl.debug_barrier()  # every channel has now read the shared moment
    is_last_user = _second_column(columns + 1) != _second_column(columns)
    _store_moments(first_cells, first, moves, dither[:, None])
    _store_moments(second_cells, second, moves & is_last_user, dither[:, None])
    return first * first_correction[:, None] / (tl.sqrt(second * second_correction[:, None]) + ADAM_EPSILON)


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
    second_rows: tl.tensor,
    starts: tl.tensor,
    columns: tl.tensor,
    moves: tl.tensor,
    seen: tl.tensor,
    old_values: tl.tensor,
    gradient: tl.tensor,
    mean_square: tl.tensor,
    first_correction: tl.tensor,
    second_correction: tl.tensor,
    dither: tl.tensor,
) -> None:
    """`moves`, `old_values` and `gradient` are `[rows, strip]`. The gradient is ignored in rows that were not seen.

    `mean_square` is of the gradient over a harmonic's channels, and counts only in the view-dependent columns.
    """
    direction = _direction(
        adam,
        first_moments,
        second_rows,
        starts,
        columns,
        moves,
        seen,
        gradient,
        tl.where(columns < VIEW_DEPENDENT, gradient * gradient, mean_square),
        first_correction,
        second_correction,
        dither,
    )
    decay = tl.where(seen[:, None] & (columns >= VIEW_DEPENDENT), tl.load(adam + SH_DECAY), 0.0)
    learning_rates = tl.load(adam + LEARNING_RATES + _group_of(columns))
    tl.store(values + starts[:, None] + columns, old_values * (1 - decay) - learning_rates * direction, moves)


@triton.jit
def step_geometry(
    adam: tl.tensor,
    values: tl.tensor,
    first_moments: tl.tensor,
    second_rows: tl.tensor,
    starts: tl.tensor,
    moves: tl.tensor,
    seen: tl.tensor,
    d_x: tl.tensor,
    d_y: tl.tensor,
    d_z: tl.tensor,
    d_shape: tl.tensor,
    first_correction: tl.tensor,
    second_correction: tl.tensor,
    dither: tl.tensor,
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
        first_moments,
        second_rows,
        starts,
        MEAN + strip,
        in_mean,
        seen,
        gradient,
        gradient * gradient,
        first_correction,
        second_correction,
        dither,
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
        second_rows,
        starts,
        columns,
        moves[:, None],
        seen,
        shape,
        d_shape,
        0.0,
        first_correction,
        second_correction,
        dither,
    )


@triton.jit
def _mean_square_of_channels(gradient_rows: tl.tensor, columns: tl.tensor, mask: tl.tensor) -> tl.tensor:
    """For each colour column, that of its harmonic."""
    red, green, blue = load_three(gradient_rows[:, None] + columns - (columns - SH) % CHANNELS, mask)
    return (red * red + green * green + blue * blue) / CHANNELS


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
    gradient_width: tl.tensor,
) -> None:
    """The second half of a step, for gradients that several processes have summed. Only their columns step."""
    first_row = tl.program_id(0).to(tl.int64) * STEPPED_ROWS
    indices = first_row + tl.arange(0, STEPPED_ROWS)
    exists = indices < count
    seen = tl.load(seen_rows + indices, exists, 0.0) > 0
    moves = rows_that_move(adam, is_taken, exists, seen)
    if any_of(moves):
        values += first_row * row_width
        first_moments += first_row * row_width
        second_rows = second_rows_of(second_moments, indices, row_width)
        starts = tl.arange(0, STEPPED_ROWS) * row_width
        gradient_rows = gradients + indices * gradient_width
        first_correction, second_correction, dither = count_step(adam, dense_steps, row_steps + indices, moves)
        for start in range(SH, gradient_width, STRIP):
            columns = start + tl.arange(0, STRIP)[None, :]
            in_strip = moves[:, None] & (columns < gradient_width)
            step_strip(
                adam,
                values,
                first_moments,
                second_rows,
                starts,
                columns,
                in_strip,
                seen,
                tl.load(values + starts[:, None] + columns, in_strip, 0.0),
                tl.load(gradient_rows[:, None] + columns, in_strip, 0.0),
                _mean_square_of_channels(gradient_rows, columns, in_strip),
                first_correction,
                second_correction,
                dither,
            )
        d_x, d_y, d_z = load_three(gradient_rows + MEAN, seen)
        d_shape = tl.load(gradient_rows[:, None] + SCALE + tl.arange(0, STRIP)[None, :], seen[:, None], 0.0)
        step_geometry(
            adam,
            values,
            first_moments,
            second_rows,
            starts,
            moves,
            seen,
            d_x,
            d_y,
            d_z,
            d_shape,
            first_correction,
            second_correction,
            dither,
        )
