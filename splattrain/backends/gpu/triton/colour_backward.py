"""The second kernel of the projection's backward pass: the harmonics' gradients, and Adam's step.

It moves most of a step's memory. So it keeps few values in registers, and many warps can wait for memory at once.
"""

import triton.language as tl

from splattrain.backends.gpu.triton.adam import count_step, rows_that_move, second_rows_of, step_geometry, step_strip
from splattrain.backends.gpu.triton.geometry import load_three, ray_to, subtract_sums
from splattrain.backends.gpu.triton.harmonics import CHANNELS, direction_and_length, factors_backward, factors_of
from splattrain.backends.gpu.triton.jit import any_of, kernel, one_of_three
from splattrain.backends.gpu.triton.layout import (
    D_COLOUR,
    D_MEAN,
    D_SHAPE,
    FOOTPRINT_SIZE,
    MEAN,
    SCALE,
    SH,
    STEPPED_ROWS,
    STRIP,
)


@kernel
def colour_backward(
    values: tl.tensor,
    camera: tl.tensor,
    factor_table: tl.tensor,
    d_footprints: tl.tensor,
    seen_rows: tl.tensor,
    d_camera: tl.tensor,
    gradients: tl.tensor,
    first_moments: tl.tensor,
    second_moments: tl.tensor,
    row_steps: tl.tensor,
    dense_steps: tl.tensor,
    adam: tl.tensor,
    is_taken: tl.tensor,
    count: tl.tensor,
    row_width: tl.tensor,
    colour_columns: tl.tensor,
    with_camera: tl.tensor,
) -> None:
    """Given `adam`, this steps the model, and `gradients` is None.

    Otherwise it writes the seen rows of `gradients`, which end with the last colour column, and Adam's other
    arguments are None.
    """
    first_row = tl.program_id(0).to(tl.int64) * STEPPED_ROWS
    indices = first_row + tl.arange(0, STEPPED_ROWS)
    exists = indices < count
    seen = tl.load(seen_rows + indices, exists, 0.0) > 0
    moves = seen
    if adam is not None:
        moves = rows_that_move(adam, is_taken, exists, seen)
    if not any_of(moves):
        return

    values += first_row * row_width
    starts = tl.arange(0, STEPPED_ROWS) * row_width
    strip = tl.arange(0, STRIP)[None, :]
    footprints = d_footprints + indices * FOOTPRINT_SIZE
    d_red, d_green, d_blue = load_three(footprints + D_COLOUR, seen)
    if adam is not None:
        first_moments += first_row * row_width
        second_rows = second_rows_of(second_moments, indices, row_width)
        first_correction, second_correction, dither = count_step(adam, dense_steps, row_steps + indices, moves)
        mean_square = (d_red * d_red + d_green * d_green + d_blue * d_blue) / CHANNELS
    else:
        gradient_rows = gradients + indices * (SH + colour_columns)

    ray_x, ray_y, ray_z = ray_to(camera, values + starts, seen)
    x, y, z, length = direction_and_length(ray_x, ray_y, ray_z)
    shares_x = tl.zeros((STEPPED_ROWS, STRIP), tl.float32)  # of the direction's gradient
    shares_y = shares_x
    shares_z = shares_x
    for start in range(0, colour_columns, STRIP):
        table_rows = start + tl.arange(0, STRIP)
        columns = table_rows[None, :]
        in_strip = moves[:, None] & (columns < colour_columns)
        coefficients = tl.load(values + starts[:, None] + SH + columns, in_strip, 0.0)
        d_colour = one_of_three(columns % CHANNELS, d_red, d_green, d_blue)
        first, second, third = factors_of(factor_table, table_rows, x, y, z)
        d_basis = d_colour * coefficients
        d_first = d_basis * second * third
        d_second = d_basis * first * third
        d_third = d_basis * first * second
        more_x, more_y, more_z = factors_backward(factor_table, table_rows, d_first, d_second, d_third)
        shares_x += more_x
        shares_y += more_y
        shares_z += more_z
        basis = first * second * third
        d_coefficients = d_colour * basis
        if adam is not None:
            step_strip(
                adam,
                values,
                first_moments,
                second_rows,
                starts,
                SH + columns,
                in_strip,
                seen,
                coefficients,
                d_coefficients,
                basis * basis * mean_square[:, None],
                first_correction,
                second_correction,
                dither,
            )
        else:
            tl.store(gradient_rows[:, None] + SH + columns, d_coefficients, in_strip)

    d_direction_x = tl.sum(shares_x, 1)
    d_direction_y = tl.sum(shares_y, 1)
    d_direction_z = tl.sum(shares_z, 1)
    along_ray = d_direction_x * x + d_direction_y * y + d_direction_z * z  # this part changes no direction
    d_x, d_y, d_z = load_three(footprints + D_MEAN, seen)
    d_x += (d_direction_x - along_ray * x) / length
    d_y += (d_direction_y - along_ray * y) / length
    d_z += (d_direction_z - along_ray * z) / length
    if with_camera != 0:
        subtract_sums(d_camera, seen, d_x, d_y, d_z)

    d_shape = tl.load(footprints[:, None] + D_SHAPE + strip, seen[:, None], 0.0)
    if adam is not None:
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
    else:
        d_mean = one_of_three(strip, d_x, d_y, d_z)
        tl.store(gradient_rows[:, None] + MEAN + strip, d_mean, seen[:, None] & (strip < 3))
        tl.store(gradient_rows[:, None] + SCALE + strip, d_shape, seen[:, None])
