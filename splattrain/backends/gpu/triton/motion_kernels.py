"""Triton kernels for the methods of `MotionKernels`."""

import triton
import triton.language as tl

from splattrain.backends import exposure, motion
from splattrain.backends.gpu.triton.jit import VECTOR, clamp, kernel, store_vector

SMEAR_TILE = tl.constexpr(motion.SMEAR_TILE)
LONGEST_SMEAR = tl.constexpr(motion.LONGEST_SMEAR)
SHORTEST_SMEAR = tl.constexpr(motion.SHORTEST_SMEAR)
NEAREST_DEPTH = tl.constexpr(motion.NEAREST_DEPTH)
BLUR_FACTOR = tl.constexpr(motion.BLUR_FACTOR)
ACROSS = tl.constexpr(motion.ACROSS)
DOWN = tl.constexpr(motion.DOWN)
BLUR = tl.constexpr(motion.BLUR)
COLUMNS = tl.constexpr(motion.COLUMNS)
TYPICAL_ERROR = tl.constexpr(exposure.TYPICAL_ERROR)

CHANNELS = tl.constexpr(3)
FITTED_PIXELS = tl.constexpr(128)  # at once


@triton.jit
def _flows_by_turn(
    column: tl.tensor, row: tl.tensor, fx: tl.tensor, fy: tl.tensor, cx: tl.tensor, cy: tl.tensor
) -> tuple:
    """Along x and y: for a pitch, a yaw and a roll."""
    x = (column - cx) / fx
    y = (row - cy) / fy
    return fx * x * y, fy * (1 + y * y), -fx * (1 + x * x), -fy * x * y, fx * y, -fy * x


@triton.jit
def _tap(
    planes: tl.tensor,
    row_stride: tl.tensor,
    pixel_stride: tl.tensor,
    x: tl.tensor,
    y: tl.tensor,
    width: tl.tensor,
    height: tl.tensor,
    is_light: tl.tensor,
) -> tl.tensor:
    """Beyond the edge, the picture's edge is repeated."""
    values = tl.load(planes + clamp(y, 0, height - 1) * row_stride + clamp(x, 0, width - 1) * pixel_stride)
    return tl.where(is_light != 0, values * values, values)


@kernel
def smear(
    image: tl.tensor,
    channel_stride: tl.tensor,
    row_stride: tl.tensor,
    pixel_stride: tl.tensor,
    smeared: tl.tensor,
    width: tl.tensor,
    height: tl.tensor,
    fx: tl.tensor,
    fy: tl.tensor,
    cx: tl.tensor,
    cy: tl.tensor,
    pitch: tl.tensor,
    yaw: tl.tensor,
    roll: tl.tensor,
    is_light: tl.tensor,
) -> None:
    """A program takes one channel of one tile."""
    left = tl.program_id(0) * SMEAR_TILE
    top = tl.program_id(1) * SMEAR_TILE
    channel = tl.program_id(2)
    pitch_x, pitch_y, yaw_x, yaw_y, roll_x, roll_y = _flows_by_turn(
        left + SMEAR_TILE / 2, top + SMEAR_TILE / 2, fx, fy, cx, cy
    )
    line_x = pitch * pitch_x + yaw * yaw_x + roll * roll_x
    line_y = pitch * pitch_y + yaw * yaw_y + roll * roll_y
    length = tl.maximum(tl.maximum(tl.abs(line_x), tl.abs(line_y)), SHORTEST_SMEAR)
    variance = tl.minimum(length, LONGEST_SMEAR) * tl.minimum(length, LONGEST_SMEAR) / 12
    whole = tl.maximum(tl.floor(tl.sqrt(1 + 12 * variance) / 2 - 0.5), 0.0)
    end_weight = (whole + 0.5) * (variance - whole * (whole + 1) / 3) / ((whole + 1) * (whole + 1) - variance)
    is_flat = tl.abs(line_x) >= tl.abs(line_y)
    along_x = tl.where(is_flat, 1, 0)  # and sideways is the other axis
    along_y = 1 - along_x
    slope = tl.where(is_flat, line_y, line_x) / tl.where(tl.where(is_flat, line_x, line_y) < 0, -length, length)

    pixels = tl.arange(0, SMEAR_TILE * SMEAR_TILE)
    x = left + pixels % SMEAR_TILE
    y = top + pixels // SMEAR_TILE
    plane = image + channel * channel_stride
    total = _tap(plane, row_stride, pixel_stride, x, y, width, height, is_light)
    for step in range(1, whole.to(tl.int32) + 2):
        weight = tl.where(step <= whole, 1.0, end_weight)
        lower = tl.floor(step * slope)
        for is_upper in tl.static_range(2):
            sideways = lower.to(tl.int32) + is_upper
            right = step * along_x + sideways * along_y
            down = step * along_y + sideways * along_x
            ahead = _tap(plane, row_stride, pixel_stride, x + right, y + down, width, height, is_light)
            behind = _tap(plane, row_stride, pixel_stride, x - right, y - down, width, height, is_light)
            total += weight * (1 - tl.abs(step * slope - sideways)) * (ahead + behind)
    mean = total / (1 + 2 * (whole + end_weight))
    if is_light != 0:
        mean = tl.sqrt(tl.abs(mean))
    tl.store(smeared + (channel * height + y) * width + x, mean, (x < width) & (y < height))


@triton.jit
def _brightness(pixels: tl.tensor, channel_stride: tl.tensor) -> tl.tensor:
    red = tl.load(pixels).to(tl.float32)
    green = tl.load(pixels + channel_stride).to(tl.float32)
    blue = tl.load(pixels + 2 * channel_stride).to(tl.float32)
    return (red + green + blue) / CHANNELS


@triton.jit
def _by_blur(
    xx: tl.tensor, xy: tl.tensor, yy: tl.tensor, ax: tl.tensor, ay: tl.tensor, bx: tl.tensor, by: tl.tensor
) -> tl.tensor:
    return BLUR_FACTOR * (ax * (xx * bx + xy * by) + ay * (xy * bx + yy * by))


@triton.jit
def _store_scaled(
    table: tl.tensor,
    offsets: tl.tensor,
    mask: tl.tensor,
    factor: tl.tensor,
    first: tl.tensor,
    second: tl.tensor,
    third: tl.tensor,
    fourth: tl.tensor,
) -> None:
    store_vector(table, offsets, mask, factor * first, factor * second, factor * third, factor * fourth)


@kernel
def motion_equations(
    image: tl.tensor,
    channel_stride: tl.tensor,
    row_stride: tl.tensor,
    pixel_stride: tl.tensor,
    frame_alpha: tl.tensor,
    frame_depth: tl.tensor,
    pixels: tl.tensor,
    alpha: tl.tensor,
    keep: tl.tensor,
    has_alpha: tl.tensor,
    has_keep: tl.tensor,
    equations: tl.tensor,
    count: tl.tensor,
    columns: tl.tensor,
    first_row: tl.tensor,
    first_column: tl.tensor,
    spacing: tl.tensor,
    width: tl.tensor,
    height: tl.tensor,
    fx: tl.tensor,
    fy: tl.tensor,
    cx: tl.tensor,
    cy: tl.tensor,
    pitch: tl.tensor,
    yaw: tl.tensor,
    roll: tl.tensor,
    move_x: tl.tensor,
    move_y: tl.tensor,
    move_z: tl.tensor,
) -> None:
    """The last six arguments are the motion of one unit of travel."""
    indices = tl.program_id(0) * FITTED_PIXELS + tl.arange(0, FITTED_PIXELS)
    exists = indices < count
    samples = tl.minimum(indices, count - 1)
    x = first_column + samples % columns * spacing
    y = first_row + samples // columns * spacing
    at = image + y * row_stride + x * pixel_stride
    here = _brightness(at, channel_stride)
    left = _brightness(at - pixel_stride, channel_stride)
    right = _brightness(at + pixel_stride, channel_stride)
    above = _brightness(at - row_stride, channel_stride)
    below = _brightness(at + row_stride, channel_stride)
    falling = _brightness(at + row_stride + pixel_stride, channel_stride)
    falling += _brightness(at - row_stride - pixel_stride, channel_stride)
    rising = _brightness(at - row_stride + pixel_stride, channel_stride)
    rising += _brightness(at + row_stride - pixel_stride, channel_stride)
    by_x = (left - right) / 2  # how the brightness changes as the picture moves
    by_y = (above - below) / 2
    xx = left + right - 2 * here
    xy = (falling - rising) / 4
    yy = above + below - 2 * here

    offsets = y * width + x
    pitch_x, pitch_y, yaw_x, yaw_y, roll_x, roll_y = _flows_by_turn(x + 0.5, y + 0.5, fx, fy, cx, cy)
    by_pitch = by_x * pitch_x + by_y * pitch_y
    by_yaw = by_x * yaw_x + by_y * yaw_y
    by_roll = by_x * roll_x + by_y * roll_y
    inverse_depth = tl.load(frame_alpha + offsets) / tl.maximum(tl.load(frame_depth + offsets), NEAREST_DEPTH)
    moved_x = move_z * (x + 0.5 - cx) - move_x * fx
    moved_y = move_z * (y + 0.5 - cy) - move_y * fy
    by_travel = inverse_depth * (by_x * moved_x + by_y * moved_y) + pitch * by_pitch + yaw * by_yaw + roll * by_roll

    residual = _brightness(pixels + offsets, width * height) / 255 - here
    is_kept = tl.load(keep + offsets, exists & (has_keep != 0), 1) != 0
    is_opaque = tl.load(alpha + offsets, exists & (has_alpha != 0), 255) == 255
    outlying = residual / TYPICAL_ERROR
    root_weight = tl.where(is_kept & is_opaque, 1 / tl.sqrt(1 + outlying * outlying), 0.0)
    across = root_weight * ((x + 0.5) / width - 0.5)
    down = root_weight * ((y + 0.5) / height - 0.5)
    starts = indices * COLUMNS
    _store_scaled(equations, starts + ACROSS, exists, across, by_pitch, by_yaw, by_roll, by_travel)
    _store_scaled(equations, starts + DOWN, exists, down, by_pitch, by_yaw, by_roll, by_travel)
    pitch_pitch = _by_blur(xx, xy, yy, pitch_x, pitch_y, pitch_x, pitch_y)
    pitch_yaw = _by_blur(xx, xy, yy, pitch_x, pitch_y, yaw_x, yaw_y)
    pitch_roll = _by_blur(xx, xy, yy, pitch_x, pitch_y, roll_x, roll_y)
    yaw_yaw = _by_blur(xx, xy, yy, yaw_x, yaw_y, yaw_x, yaw_y)
    yaw_roll = _by_blur(xx, xy, yy, yaw_x, yaw_y, roll_x, roll_y)
    roll_roll = _by_blur(xx, xy, yy, roll_x, roll_y, roll_x, roll_y)
    _store_scaled(equations, starts + BLUR, exists, root_weight, pitch_pitch, pitch_yaw, pitch_roll, yaw_yaw)
    _store_scaled(equations, starts + BLUR + VECTOR, exists, root_weight, yaw_roll, roll_roll, here, residual)
