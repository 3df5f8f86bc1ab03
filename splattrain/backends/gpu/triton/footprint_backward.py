"""The first kernel of the projection's backward pass: the footprint's gradients, and the growth statistics.

It has much arithmetic and moves little memory. `colour_backward.py` has the second, which is the other way round.
"""

import triton
import triton.language as tl

from splattrain.backends import model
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
    subtract_sums,
    to_camera,
    to_world,
)
from splattrain.backends.gpu.triton.jit import VECTOR, any_of, kernel, load_vector, store_vector
from splattrain.backends.gpu.triton.layout import (
    D_BLUE,
    D_COLOUR,
    D_MEAN,
    D_SHAPE,
    D_X,
    D_YY,
    ERROR,
    FOOTPRINT_ROWS,
    FOOTPRINT_SIZE,
    SUMS,
)

LARGEST_GRADIENT = tl.constexpr(model.LARGEST_GRADIENT)
STATISTICS = tl.constexpr(model.STATISTICS)
assert tuple(range(VECTOR.value)) == (model.VIEWS, model.ABSOLUTE_GRADIENT, model.SIGNED_GRADIENT, model.ERROR)


@triton.jit
def _shape_backward(
    camera: tl.tensor,
    rows: tl.tensor,
    mask: tl.tensor,
    d_centre_x: tl.tensor,
    d_centre_y: tl.tensor,
    d_xx: tl.tensor,
    d_xy: tl.tensor,
    d_yy: tl.tensor,
    d_depth: tl.tensor,
    d_log_compensation: tl.tensor,
) -> tuple:
    """The gradients of the ray and of the log scales, and the torque. The vectors are in world axes."""
    ray_x, ray_y, ray_z = ray_to(camera, rows, mask)
    x, y, z = to_camera(camera, ray_x, ray_y, ray_z)
    ax, bx, cx, ay, by, cy = screen_axes(camera, rows, mask, x, y, z)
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
    d_x, d_z_by_x = offset_backward(camera, x, z, d_centre_x, d_clamped_x, 0)
    d_y, d_z_by_y = offset_backward(camera, y, z, d_centre_y, d_clamped_y, 1)
    d_z = d_depth + d_z_by_x + d_z_by_y
    d_z -= (d_log_a + d_log_b + d_log_c) / z  # moving away shrinks the footprint as shrinking all three axes would
    d_ray_x, d_ray_y, d_ray_z = to_world(camera, d_x, d_y, d_z)
    return d_ray_x, d_ray_y, d_ray_z, d_log_a, d_log_b, d_log_c, torque_x, torque_y, torque_z


@triton.jit
def _magnitude(x: tl.tensor, y: tl.tensor, z: tl.tensor) -> tl.tensor:
    return tl.abs(x) + tl.abs(y) + tl.abs(z)


@triton.jit
def _length_in_half_images(camera: tl.tensor, x: tl.tensor, y: tl.tensor) -> tl.tensor:
    x *= tl.load(camera + SIZE) / 2
    y *= tl.load(camera + SIZE + 1) / 2
    return tl.sqrt(x * x + y * y)


@kernel
def footprint_backward(
    values: tl.tensor,
    camera: tl.tensor,
    opacities: tl.tensor,
    colours: tl.tensor,
    radii: tl.tensor,
    screen_sums: tl.tensor,
    statistics: tl.tensor,
    d_camera: tl.tensor,
    d_footprints: tl.tensor,
    seen_rows: tl.tensor,
    count: tl.tensor,
    row_width: tl.tensor,
    antialiased: tl.tensor,
    with_statistics: tl.tensor,
    with_camera: tl.tensor,
) -> None:
    """Writes all of `seen_rows`, and the seen rows of `d_footprints`.

    `d_camera` sums the gradients of the position and of the rotation.
    """
    indices = tl.program_id(0).to(tl.int64) * FOOTPRINT_ROWS + tl.arange(0, FOOTPRINT_ROWS)
    exists = indices < count
    visible = tl.load(radii + 2 * indices, exists, 0) > 0
    d_yy, d_opacity, d_red, d_green = load_vector(screen_sums, indices * SUMS + D_YY, visible)
    d_blue, d_depth, absolute_x, absolute_y = load_vector(screen_sums, indices * SUMS + D_BLUE, visible)
    d_log_opacity = d_opacity * tl.load(opacities + indices, visible, 0.0)
    received = _magnitude(d_red, d_green, d_blue) + tl.abs(d_log_opacity) + tl.abs(d_depth)
    seen = received > 0
    if any_of(seen):
        rows = values + indices * row_width
        d_centre_x, d_centre_y, d_xx, d_xy = load_vector(screen_sums, indices * SUMS + D_X, seen)
        d_log_compensation = tl.where(antialiased != 0, d_log_opacity, 0.0)
        d_x, d_y, d_z, d_log_a, d_log_b, d_log_c, torque_x, torque_y, torque_z = _shape_backward(
            camera, rows, seen, d_centre_x, d_centre_y, d_xx, d_xy, d_yy, d_depth, d_log_compensation
        )
        d_qw, d_qx, d_qy, d_qz = quaternion_gradient(rows, seen, torque_x, torque_y, torque_z)
        d_logit = d_log_opacity * (1 - opacity_of(rows, seen, 0.0))
        ray_x, ray_y, ray_z = ray_to(camera, rows, seen)
        red, green, blue = load_three(colours + 3 * indices, seen)
        magnitude = received + _magnitude(d_x, d_y, d_z) + _magnitude(d_log_a, d_log_b, d_log_c)
        magnitude += tl.abs(d_qw) + _magnitude(d_qx, d_qy, d_qz)
        seen = seen & (magnitude < LARGEST_GRADIENT)  # false for NaN

        if with_statistics != 0:
            signed = _length_in_half_images(camera, d_centre_x, d_centre_y)
            absolute = _length_in_half_images(camera, absolute_x, absolute_y)
            pixel_count = tl.load(camera + SIZE) * tl.load(camera + SIZE + 1)
            error = tl.load(screen_sums + indices * SUMS + ERROR, seen, 0.0) / pixel_count
            cells = indices * STATISTICS
            views, absolute_sum, signed_sum, error_sum = load_vector(statistics, cells, seen)
            store_vector(
                statistics, cells, seen, views + 1, absolute_sum + absolute, signed_sum + signed, error_sum + error
            )
        if with_camera != 0:  # to move the camera is to move the scene the other way
            turn_x, turn_y, turn_z = cross(ray_x, ray_y, ray_z, d_x, d_y, d_z)
            subtract_sums(d_camera + 3, seen, turn_x + torque_x, turn_y + torque_y, turn_z + torque_z)

        d_red = tl.where(red > 0, d_red, 0.0)  # a channel that was clamped passes no gradient
        d_green = tl.where(green > 0, d_green, 0.0)
        d_blue = tl.where(blue > 0, d_blue, 0.0)
        padding = tl.zeros_like(d_x)
        starts = indices * FOOTPRINT_SIZE
        store_vector(d_footprints, starts + D_SHAPE, seen, d_log_a, d_log_b, d_log_c, d_qw)
        store_vector(d_footprints, starts + D_SHAPE + VECTOR, seen, d_qx, d_qy, d_qz, d_logit)
        store_vector(d_footprints, starts + D_MEAN, seen, d_x, d_y, d_z, padding)
        store_vector(d_footprints, starts + D_COLOUR, seen, d_red, d_green, d_blue, padding)
    tl.store(seen_rows + indices, tl.where(seen, 1.0, 0.0), exists)
