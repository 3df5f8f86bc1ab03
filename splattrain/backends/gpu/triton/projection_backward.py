"""The kernel for the projection's and the harmonics' backward pass, the growth statistics and Adam."""

import triton
import triton.language as tl

from splattrain.backends import model
from splattrain.backends.gpu.triton.adam import count_step, rows_that_move, step_geometry, step_strip
from splattrain.backends.gpu.triton.geometry import (
    SIZE,
    axis_backward,
    cross,
    load_three,
    offset_backward,
    opacity_of,
    quaternion_gradient,
    ray_to,
    screen_axes,
    screen_axes_backward,
    to_camera,
    to_world,
)
from splattrain.backends.gpu.triton.harmonics import CHANNELS, direction_and_length, factors_backward, factors_of
from splattrain.backends.gpu.triton.jit import any_of, kernel
from splattrain.backends.gpu.triton.layout import (
    ABS_X,
    ABS_Y,
    D_DEPTH,
    D_OPACITY,
    D_RED,
    D_X,
    D_XX,
    D_Y,
    ERROR,
    MEAN,
    OPACITY,
    ROTATION,
    SCALE,
    SH,
    STRIP,
    SUMS,
)

LARGEST_GRADIENT = tl.constexpr(model.LARGEST_GRADIENT)
STATISTICS = tl.constexpr(model.STATISTICS)
VIEWS = tl.constexpr(model.VIEWS)
ABSOLUTE_GRADIENT = tl.constexpr(model.ABSOLUTE_GRADIENT)
SIGNED_GRADIENT = tl.constexpr(model.SIGNED_GRADIENT)


@triton.jit
def _footprint_backward(
    camera: tl.tensor, rows: tl.tensor, sums: tl.tensor, mask: tl.tensor, d_log_compensation: tl.tensor
) -> tuple:
    """The gradients of the ray and of the log scales, and the torque. The vectors are in world axes."""
    ray_x, ray_y, ray_z = ray_to(camera, rows, mask)
    x, y, z = to_camera(camera, ray_x, ray_y, ray_z)
    ax, bx, cx, ay, by, cy = screen_axes(camera, rows, mask, x, y, z)
    d_xx, d_xy, d_yy = load_three(sums + D_XX, mask)
    d_ax, d_bx, d_cx, d_ay, d_by, d_cy = screen_axes_backward(
        camera, ax, bx, cx, ay, by, cy, d_xx, d_xy, d_yy, d_log_compensation
    )
    d_log_a, a_torque_x, a_torque_y, a_torque_z, a_clamped_x, a_clamped_y = axis_backward(
        camera, rows, mask, x, y, z, d_ax, d_ay, 0
    )
    d_log_b, b_torque_x, b_torque_y, b_torque_z, b_clamped_x, b_clamped_y = axis_backward(
        camera, rows, mask, x, y, z, d_bx, d_by, 1
    )
    d_log_c, c_torque_x, c_torque_y, c_torque_z, c_clamped_x, c_clamped_y = axis_backward(
        camera, rows, mask, x, y, z, d_cx, d_cy, 2
    )
    torque_x, torque_y, torque_z = to_world(
        camera,
        a_torque_x + b_torque_x + c_torque_x,
        a_torque_y + b_torque_y + c_torque_y,
        a_torque_z + b_torque_z + c_torque_z,
    )

    d_clamped_x = a_clamped_x + b_clamped_x + c_clamped_x
    d_clamped_y = a_clamped_y + b_clamped_y + c_clamped_y
    d_x, d_z_by_x = offset_backward(camera, x, z, tl.load(sums + D_X, mask, 0.0), d_clamped_x, 0)
    d_y, d_z_by_y = offset_backward(camera, y, z, tl.load(sums + D_Y, mask, 0.0), d_clamped_y, 1)
    d_z = tl.load(sums + D_DEPTH, mask, 0.0) + d_z_by_x + d_z_by_y
    d_z -= (d_log_a + d_log_b + d_log_c) / z  # moving away shrinks the footprint as shrinking all three axes would
    d_ray_x, d_ray_y, d_ray_z = to_world(camera, d_x, d_y, d_z)
    return d_ray_x, d_ray_y, d_ray_z, d_log_a, d_log_b, d_log_c, torque_x, torque_y, torque_z


@triton.jit
def _magnitude(x: tl.tensor, y: tl.tensor, z: tl.tensor) -> tl.tensor:
    return tl.abs(x) + tl.abs(y) + tl.abs(z)


@triton.jit
def _with_three(strip: tl.tensor, columns: tl.tensor, x: tl.tensor, y: tl.tensor, z: tl.tensor) -> tl.tensor:
    """The strip, with x, y and z where `columns` is 0, 1 and 2."""
    strip = tl.where(columns == 0, x[:, None], strip)
    strip = tl.where(columns == 1, y[:, None], strip)
    return tl.where(columns == 2, z[:, None], strip)


@triton.jit
def _length_in_half_images(camera: tl.tensor, x: tl.tensor, y: tl.tensor) -> tl.tensor:
    x *= tl.load(camera + SIZE) / 2
    y *= tl.load(camera + SIZE + 1) / 2
    return tl.sqrt(x * x + y * y)


@triton.jit
def _add_statistics(statistics: tl.tensor, camera: tl.tensor, sums: tl.tensor, seen: tl.tensor) -> None:
    signed = _length_in_half_images(camera, tl.load(sums + D_X, seen, 0.0), tl.load(sums + D_Y, seen, 0.0))
    absolute = _length_in_half_images(camera, tl.load(sums + ABS_X, seen, 0.0), tl.load(sums + ABS_Y, seen, 0.0))
    error = tl.load(sums + ERROR, seen, 0.0) / (tl.load(camera + SIZE) * tl.load(camera + SIZE + 1))
    columns = tl.arange(0, STATISTICS)[None, :]
    added = tl.where(columns == VIEWS, 1.0, error[:, None])
    added = tl.where(columns == ABSOLUTE_GRADIENT, absolute[:, None], added)
    added = tl.where(columns == SIGNED_GRADIENT, signed[:, None], added)
    cells = statistics[:, None] + columns
    tl.store(cells, tl.load(cells, seen[:, None], 0.0) + added, seen[:, None])


@triton.jit
def _subtract_sums(totals: tl.tensor, seen: tl.tensor, x: tl.tensor, y: tl.tensor, z: tl.tensor) -> None:
    tl.atomic_add(totals, -tl.sum(tl.where(seen, x, 0.0)), sem="relaxed")
    tl.atomic_add(totals + 1, -tl.sum(tl.where(seen, y, 0.0)), sem="relaxed")
    tl.atomic_add(totals + 2, -tl.sum(tl.where(seen, z, 0.0)), sem="relaxed")


@kernel
def backward(
    values: tl.tensor,
    camera: tl.tensor,
    factor_table: tl.tensor,
    opacities: tl.tensor,
    colours: tl.tensor,
    radii: tl.tensor,
    screen_sums: tl.tensor,
    statistics: tl.tensor,
    d_camera: tl.tensor,
    gradients: tl.tensor,
    seen_rows: tl.tensor,
    first_moments: tl.tensor,
    second_moments: tl.tensor,
    row_steps: tl.tensor,
    adam: tl.tensor,
    is_taken: tl.tensor,
    count: tl.tensor,
    row_width: tl.tensor,
    colour_columns: tl.tensor,
    antialiased: tl.tensor,
    with_statistics: tl.tensor,
    with_camera: tl.tensor,
    block_rows: tl.constexpr,
) -> None:
    """Given `adam`, this steps the model, and `gradients` and `seen_rows` are None.

    Otherwise it writes the seen rows of those two, which start as zeros, and Adam's other arguments are None.
    `d_camera` sums the gradients of the position and of the rotation.
    """
    first_row = tl.program_id(0).to(tl.int64) * block_rows
    indices = first_row + tl.arange(0, block_rows)
    exists = indices < count
    visible = tl.load(radii + 2 * indices, exists, 0) > 0
    sums = screen_sums + indices * SUMS
    d_red, d_green, d_blue = load_three(sums + D_RED, visible)
    d_log_opacity = tl.load(sums + D_OPACITY, visible, 0.0) * tl.load(opacities + indices, visible, 0.0)
    received = (
        _magnitude(d_red, d_green, d_blue) + tl.abs(d_log_opacity) + tl.abs(tl.load(sums + D_DEPTH, visible, 0.0))
    )
    seen = received > 0
    moves = seen
    if adam is not None:
        moves = rows_that_move(adam, is_taken, exists, seen)
    if not any_of(moves):
        return

    values += first_row * row_width
    starts = tl.arange(0, block_rows) * row_width
    rows = values + starts
    d_x, d_y, d_z, d_log_a, d_log_b, d_log_c, torque_x, torque_y, torque_z = _footprint_backward(
        camera, rows, sums, seen, tl.where(antialiased != 0, d_log_opacity, 0.0)
    )
    d_qw, d_qx, d_qy, d_qz = quaternion_gradient(rows, seen, torque_x, torque_y, torque_z)
    d_logit = d_log_opacity * (1 - opacity_of(rows, seen, 0.0))
    magnitude = received + _magnitude(d_x, d_y, d_z) + _magnitude(d_log_a, d_log_b, d_log_c)
    magnitude += tl.abs(d_qw) + _magnitude(d_qx, d_qy, d_qz)
    seen = seen & (magnitude < LARGEST_GRADIENT)  # false for NaN

    ray_x, ray_y, ray_z = ray_to(camera, rows, seen)
    if with_statistics != 0:
        _add_statistics(statistics + indices * STATISTICS, camera, sums, seen)
    if with_camera != 0:  # to move the camera is to move the scene the other way
        turn_x, turn_y, turn_z = cross(ray_x, ray_y, ray_z, d_x, d_y, d_z)
        _subtract_sums(d_camera + 3, seen, turn_x + torque_x, turn_y + torque_y, turn_z + torque_z)
    if adam is not None:
        first_moments += first_row * row_width
        second_moments += first_row * row_width
        moves = rows_that_move(adam, is_taken, exists, seen)
        first_correction, second_correction = count_step(adam, row_steps + indices, moves)
    else:
        gradients += first_row * row_width
        moves = seen

    red, green, blue = load_three(colours + 3 * indices, seen)
    d_red = tl.where(red > 0, d_red, 0.0)  # a channel that was clamped passes no gradient
    d_green = tl.where(green > 0, d_green, 0.0)
    d_blue = tl.where(blue > 0, d_blue, 0.0)
    x, y, z, length = direction_and_length(ray_x, ray_y, ray_z)
    d_direction_x = tl.zeros_like(x)
    d_direction_y = tl.zeros_like(x)
    d_direction_z = tl.zeros_like(x)
    for start in range(0, colour_columns, STRIP):
        columns = start + tl.arange(0, STRIP)[None, :]
        in_strip = moves[:, None] & (columns < colour_columns)
        coefficients = tl.load(rows[:, None] + SH + columns, in_strip, 0.0)
        d_colour = _with_three(coefficients, columns % CHANNELS, d_red, d_green, d_blue)
        first, second, third = factors_of(factor_table, columns, x, y, z)
        d_basis = d_colour * coefficients
        d_first = d_basis * second * third
        d_second = d_basis * first * third
        d_third = d_basis * first * second
        d_direction_x += factors_backward(factor_table, columns, d_first, d_second, d_third, 0)
        d_direction_y += factors_backward(factor_table, columns, d_first, d_second, d_third, 1)
        d_direction_z += factors_backward(factor_table, columns, d_first, d_second, d_third, 2)
        d_coefficients = d_colour * first * second * third
        if adam is not None:
            step_strip(
                adam,
                values,
                first_moments,
                second_moments,
                starts,
                SH + columns,
                in_strip,
                seen,
                coefficients,
                d_coefficients,
                first_correction,
                second_correction,
            )
        else:
            tl.store(gradients + starts[:, None] + SH + columns, d_coefficients, in_strip)

    along_ray = d_direction_x * x + d_direction_y * y + d_direction_z * z  # this part changes no direction
    d_x += (d_direction_x - along_ray * x) / length
    d_y += (d_direction_y - along_ray * y) / length
    d_z += (d_direction_z - along_ray * z) / length
    if with_camera != 0:
        _subtract_sums(d_camera, seen, d_x, d_y, d_z)

    shape_columns = SCALE + tl.arange(0, STRIP)[None, :]
    d_shape = tl.where(shape_columns == OPACITY, d_logit[:, None], d_qw[:, None])
    d_shape = _with_three(d_shape, shape_columns - SCALE, d_log_a, d_log_b, d_log_c)
    d_shape = _with_three(d_shape, shape_columns - ROTATION - 1, d_qx, d_qy, d_qz)
    if adam is not None:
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
    else:
        tl.store(gradients + starts + MEAN, d_x, seen)
        tl.store(gradients + starts + MEAN + 1, d_y, seen)
        tl.store(gradients + starts + MEAN + 2, d_z, seen)
        tl.store(gradients + starts[:, None] + shape_columns, d_shape, seen[:, None])
        tl.store(seen_rows + indices, 1.0, seen)
