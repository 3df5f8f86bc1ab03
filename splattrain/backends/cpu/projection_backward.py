"""The kernels that take the intersections' gradients to the Gaussians and the camera. See docs/backward-pass.md."""

import numpy as np

from splattrain.backends import model
from splattrain.backends.cpu import layout
from splattrain.backends.cpu.adam import BLOCKS_PER_CLAIM, AdamStep, step_block
from splattrain.backends.cpu.geometry import (
    column,
    compensation_backward,
    covariance_of,
    footprint_backward,
    footprint_of,
    opacity_of,
    quaternion_gradient,
    ray_to,
    three_columns,
    whitening,
)
from splattrain.backends.cpu.harmonics import BASIS_SIZE, MOST_HARMONICS, colour_backward
from splattrain.backends.cpu.jit import inlined, kernel
from splattrain.backends.cpu.lanes import LANES, Lanes, absolute, bits, fill, lowest_bit, sqrt, where
from splattrain.backends.cpu.layout import INTERSECTION_GRADIENT_SIZE, TWO_LN2, IntersectionGradients, Tables
from splattrain.backends.cpu.memory import Buffer, item, load, load_if, scratch_floats, store, transpose
from splattrain.backends.cpu.scheduling import claims
from splattrain.backends.cpu.vectors import add, add_scaled, cross, scaled
from splattrain.backends.cpu.viewpoint import Viewpoint
from splattrain.geometry.gaussians import MEAN, OPACITY, ROTATION, SCALE, SH

# The camera's gradient is summed in a table `[claim, column, lane]`. A claim is always the same blocks, which one
# thread takes in order, so the sums do not depend on the number of threads.
CAMERA_POSITION, CAMERA_ROTATION, CAMERA_COLUMNS = 0, 3, 6

_SUMS_SIZE = LANES * INTERSECTION_GRADIENT_SIZE
_GRADIENT_SIZE = (SH + 3 * MOST_HARMONICS) * LANES


@inlined
def _sum_intersections(intersections: IntersectionGradients, block: int, sums: Buffer) -> None:
    """Add up the gradients of each Gaussian's intersections. `sums` becomes a block, with a column for each field."""
    for lane in range(LANES):
        store(sums, lane * INTERSECTION_GRADIENT_SIZE, 0)
    remaining = intersections.visible[block]
    while remaining:
        lane = lowest_bit(remaining)
        remaining &= remaining - 1
        gaussian = block * LANES + lane
        total = fill(0)
        for slot in range(intersections.slot_ranges[gaussian, 0], intersections.slot_ranges[gaussian, 1]):
            is_filled = item(intersections.is_filled, slot) != 0
            total += load_if(is_filled, intersections.rows, slot * INTERSECTION_GRADIENT_SIZE)
        store(sums, lane * INTERSECTION_GRADIENT_SIZE, total)
    transpose(sums, 0)


@inlined
def _add_where_seen(table: np.ndarray, block: int, index: int, seen: Lanes, value: Lanes) -> None:
    here = (block * table.shape[1] + index) * LANES
    store(table, here, load(table, here) + where(seen > 0, value, 0))


@inlined
def _backward_block(
    tables: Tables,
    view: Viewpoint,
    intersections: IntersectionGradients,
    block: int,
    camera_sums: np.ndarray,
    gradient: Buffer,
) -> Lanes:
    """Fill `gradient`, and add to the statistics and the camera's sums. Gives 1 in the lanes that were seen."""
    if intersections.visible[block] == 0:
        return fill(0)
    sums = scratch_floats(_SUMS_SIZE)
    _sum_intersections(intersections, block, sums)
    s, su, sv = three_columns(sums, 0, layout.S)
    suu, suv, svv = three_columns(sums, 0, layout.SUU)
    d_colour = three_columns(sums, 0, layout.D_RED)
    d_depth = column(sums, 0, layout.D_DEPTH)
    received = absolute(d_colour[0]) + absolute(d_colour[1]) + absolute(d_colour[2]) + absolute(d_depth) + absolute(s)
    if bits(received > 0) == 0:
        return fill(0)

    values = tables.values
    start = block * values.shape[1] * LANES
    ray = ray_to(values, start, view)
    footprint = footprint_of(values, start, view, ray)
    screen_x = footprint.screen_x
    screen_y = footprint.screen_y
    covariance = covariance_of(screen_x, screen_y, view.blur)

    # From the whitened sums to the centre and the covariance. d_xx, d_xy and d_yy are twice the matrix's gradient.
    kux, kuy, kvy = scaled(fill(TWO_LN2), whitening(covariance))
    d_x = kux * su
    d_y = kuy * su + kvy * sv
    mixed = kuy * suu + kvy * suv
    d_xx = kux * kux * suu
    d_xy = kux * mixed
    d_yy = kuy * mixed + kvy * (kuy * suv + kvy * svv)
    d_screen_x = add_scaled(scaled(d_xx, screen_x), d_xy, screen_y)
    d_screen_y = add_scaled(scaled(d_xy, screen_x), d_yy, screen_y)
    if view.antialiased:
        through_opacity = compensation_backward(screen_x, screen_y, covariance, view.blur, s)
        d_screen_x = add(d_screen_x, through_opacity[0])
        d_screen_y = add(d_screen_y, through_opacity[1])

    d_ray, d_log_scales, torque = footprint_backward(footprint, view, (d_x, d_y, d_depth), d_screen_x, d_screen_y)
    d_quaternion = quaternion_gradient(footprint.quaternion, torque)
    basis = scratch_floats(BASIS_SIZE)
    d_mean = add(d_ray, colour_backward(values, start, ray, view.harmonics, d_colour, basis, gradient))
    for axis in range(3):
        store(gradient, (MEAN + axis) * LANES, d_mean[axis])
        store(gradient, (SCALE + axis) * LANES, d_log_scales[axis])
    for part in range(4):
        store(gradient, (ROTATION + part) * LANES, d_quaternion[part])
    store(gradient, OPACITY * LANES, s * (1 - opacity_of(values, start, fill(0))))

    magnitude = received
    for index in range(SH):
        magnitude += absolute(column(gradient, 0, index))
    seen = where((received > 0) & (magnitude < model.LARGEST_GRADIENT), 1, 0)  # NaN fails both tests

    half_width = view.width / 2
    half_height = view.height / 2
    absolute_x = column(sums, 0, layout.ABS_X) * kux * half_width
    absolute_y = column(sums, 0, layout.ABS_Y) * kvy * half_height
    signed_x = d_x * half_width
    signed_y = d_y * half_height
    absolute_gradient = sqrt(absolute_x * absolute_x + absolute_y * absolute_y)
    signed_gradient = sqrt(signed_x * signed_x + signed_y * signed_y)
    error = column(sums, 0, layout.ERROR) * (1 / (view.width * view.height))
    _add_where_seen(tables.statistics, block, model.VIEWS, seen, seen)
    _add_where_seen(tables.statistics, block, model.ABSOLUTE_GRADIENT, seen, absolute_gradient)
    _add_where_seen(tables.statistics, block, model.SIGNED_GRADIENT, seen, signed_gradient)
    _add_where_seen(tables.statistics, block, model.ERROR, seen, error)

    if len(camera_sums):  # to move the camera is to move the scene the other way
        claim = block // BLOCKS_PER_CLAIM
        torque_about_camera = add(cross(ray, d_ray), torque)
        for axis in range(3):
            _add_where_seen(camera_sums, claim, CAMERA_POSITION + axis, seen, -d_mean[axis])
            _add_where_seen(camera_sums, claim, CAMERA_ROTATION + axis, seen, -torque_about_camera[axis])
    return seen


@kernel
def backward_and_step(
    ticket: np.ndarray,
    tables: Tables,
    view: Viewpoint,
    intersections: IntersectionGradients,
    camera_sums: np.ndarray,
    adam: AdamStep,
) -> None:
    """The backward pass and Adam, with no table of gradients in between. `camera_sums` is zeros, or empty."""
    gradient = scratch_floats(_GRADIENT_SIZE)
    blocks = len(intersections.visible)
    for first in claims(ticket, blocks, BLOCKS_PER_CLAIM):
        for block in range(first, min(first + BLOCKS_PER_CLAIM, blocks)):
            seen = _backward_block(tables, view, intersections, block, camera_sums, gradient)
            step_block(tables, block, adam, seen, gradient, 0)


@kernel
def backward(
    ticket: np.ndarray,
    tables: Tables,
    view: Viewpoint,
    intersections: IntersectionGradients,
    camera_sums: np.ndarray,
    gradients: np.ndarray,
    seen: np.ndarray,
) -> None:
    """The backward pass alone. It fills `gradients`, `[block, column, lane]`, and `seen`, `[block, lane]`."""
    gradient = scratch_floats(_GRADIENT_SIZE)
    blocks, columns, _ = gradients.shape
    for first in claims(ticket, blocks, BLOCKS_PER_CLAIM):
        for block in range(first, min(first + BLOCKS_PER_CLAIM, blocks)):
            block_seen = _backward_block(tables, view, intersections, block, camera_sums, gradient)
            store(seen, block * LANES, block_seen)
            for index in range(columns):
                value = where(block_seen > 0, column(gradient, 0, index), 0)
                store(gradients, (block * columns + index) * LANES, value)
