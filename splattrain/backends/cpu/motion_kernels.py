"""The kernels that smear a render and fit a camera's motion. `splattrain.backends.motion` has the definitions."""

import math
from typing import NamedTuple

import numpy as np

from splattrain.backends.cpu.jit import inlined, kernel
from splattrain.backends.cpu.lanes import LANES, fill, pack, sqrt
from splattrain.backends.cpu.layout import PAD, Triple
from splattrain.backends.cpu.loss_kernels import PhotoArrays
from splattrain.backends.cpu.memory import Buffer, item, load, scratch_floats, scratch_ints, store
from splattrain.backends.cpu.scheduling import claims
from splattrain.backends.exposure import TYPICAL_ERROR, PixelGrid
from splattrain.backends.motion import (
    BLUR_FACTOR,
    COLUMNS,
    FIT_MARGIN,
    LONGEST_SMEAR,
    NEAREST_DEPTH,
    SHORTEST_SMEAR,
    SMEAR_TILE,
)

assert SMEAR_TILE == COLUMNS == LANES  # a tile's row, and a pixel's equation, are each stored at once
_MOST_TAPS = 2 * int(LONGEST_SMEAR) + 5
_OPAQUE = 255
Flow = tuple[float, float]


class Lens(NamedTuple):
    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float


@inlined
def _flows_by_turn(lens: Lens, column: float, row: float) -> tuple[Flow, Flow, Flow]:
    x = (column - lens.cx) / lens.fx
    y = (row - lens.cy) / lens.fy
    by_pitch = lens.fx * x * y, lens.fy * (1 + y * y)
    by_yaw = -lens.fx * (1 + x * x), -lens.fy * x * y
    by_roll = lens.fx * y, -lens.fy * x
    return by_pitch, by_yaw, by_roll


@kernel
def extend(ticket: np.ndarray, image: np.ndarray, lens: Lens, margin: int, is_light: bool, wide: np.ndarray) -> None:
    """Copy the padded `image` into `wide`, with its edges repeated over the margin and beyond. Light is squared."""
    _, rows, stride = wide.shape
    for first in claims(ticket, rows, SMEAR_TILE):
        for channel in range(3):
            for row in range(first, min(first + SMEAR_TILE, rows)):
                source = (channel * image.shape[1] + PAD + min(max(row - margin, 0), lens.height - 1)) * image.shape[2]
                start = (channel * rows + row) * stride + margin
                for x in range(0, lens.width, LANES):
                    values = load(image, source + PAD + x)
                    store(wide, start + x, values * values if is_light else values)
                wide[channel, row, :margin] = wide[channel, row, margin]
                wide[channel, row, margin + lens.width :] = wide[channel, row, margin + lens.width - 1]


@inlined
def _list_taps(line_x: float, line_y: float, stride: int, offsets: Buffer, weights: Buffer) -> int:
    """The pixels along a line, as offsets in memory, and their weights. Gives how many there are."""
    length = max(abs(line_x), abs(line_y), SHORTEST_SMEAR)
    variance = min(length, LONGEST_SMEAR) ** 2 / 12
    whole = math.floor(math.sqrt(1 + 12 * variance) / 2 - 0.5)
    end_weight = (whole + 0.5) * (variance - whole * (whole + 1) / 3) / ((whole + 1) ** 2 - variance)
    share = 1 / (1 + 2 * (whole + end_weight))
    is_flat = abs(line_x) >= abs(line_y)
    along, sideways = (1, stride) if is_flat else (stride, 1)
    slope = (line_y * math.copysign(1, line_x) if is_flat else line_x * math.copysign(1, line_y)) / length
    offsets[0] = 0
    weights[0] = share
    count = 1
    for step in range(1, whole + 2):
        weight = share if step <= whole else share * end_weight
        lower = math.floor(step * slope)
        upper_share = step * slope - lower
        for side in (1, -1):
            offsets[count] = side * (step * along + lower * sideways)
            offsets[count + 1] = offsets[count] + side * sideways
            weights[count] = weight * (1 - upper_share)
            weights[count + 1] = weight * upper_share
            count += 2
    return count


@kernel
def smear(
    ticket: np.ndarray, wide: np.ndarray, lens: Lens, margin: int, blur: Triple, is_light: bool, smeared: np.ndarray
) -> None:
    """From what `extend` wrote to the padded `smeared`, whose margin stays zeros."""
    offsets = scratch_ints(_MOST_TAPS)
    weights = scratch_floats(_MOST_TAPS)
    _, rows, stride = wide.shape
    plane = rows * stride
    smeared_plane = smeared.shape[1] * smeared.shape[2]
    for top in claims(ticket, lens.height, SMEAR_TILE):
        bottom = min(top + SMEAR_TILE, lens.height)
        for left in range(0, lens.width, SMEAR_TILE):
            by_pitch, by_yaw, by_roll = _flows_by_turn(lens, left + SMEAR_TILE / 2, top + SMEAR_TILE / 2)
            line_x = blur[0] * by_pitch[0] + blur[1] * by_yaw[0] + blur[2] * by_roll[0]
            line_y = blur[0] * by_pitch[1] + blur[1] * by_yaw[1] + blur[2] * by_roll[1]
            taps = _list_taps(line_x, line_y, stride, offsets, weights)
            for y in range(top, bottom):
                start = (margin + y) * stride + margin + left
                red = green = blue = fill(0)
                for tap in range(taps):
                    at = start + item(offsets, tap)
                    weight = item(weights, tap)
                    red += weight * load(wide, at)
                    green += weight * load(wide, at + plane)
                    blue += weight * load(wide, at + 2 * plane)
                at = (PAD + y) * smeared.shape[2] + PAD + left
                for channel, mean in enumerate((red, green, blue)):
                    store(smeared, at + channel * smeared_plane, sqrt(mean) if is_light else mean)
        smeared[:, PAD + top : PAD + bottom, PAD + lens.width : PAD + lens.width + LANES] = 0


@inlined
def _brightness(image: np.ndarray, x: int, y: int) -> float:
    return float(image[0, PAD + y, PAD + x] + image[1, PAD + y, PAD + x] + image[2, PAD + y, PAD + x]) * (1 / 3)


@inlined
def _by_blur(xx: float, xy: float, yy: float, first: Flow, second: Flow) -> float:
    return BLUR_FACTOR * (first[0] * (xx * second[0] + xy * second[1]) + first[1] * (xy * second[0] + yy * second[1]))


@kernel
def motion_equations(
    ticket: np.ndarray,
    image: np.ndarray,
    alpha: np.ndarray,
    depth: np.ndarray,
    photo: PhotoArrays,
    lens: Lens,
    turn: Triple,
    move: Triple,
    grid: PixelGrid,
    equations: np.ndarray,
) -> None:
    """Fill `equations[row, column, COLUMNS]` for the grid's pixels. `turn` and `move` are one unit of travel."""
    for row in claims(ticket, len(equations), 1):
        y = grid.first_row + row * grid.spacing
        for column, x in enumerate(range(grid.first_column, lens.width - FIT_MARGIN, grid.spacing)):
            here = _brightness(image, x, y)
            left = _brightness(image, x - 1, y)
            right = _brightness(image, x + 1, y)
            above = _brightness(image, x, y - 1)
            below = _brightness(image, x, y + 1)
            falling = _brightness(image, x + 1, y + 1) + _brightness(image, x - 1, y - 1)
            rising = _brightness(image, x + 1, y - 1) + _brightness(image, x - 1, y + 1)
            by_x = (left - right) / 2  # how the brightness changes as the picture moves
            by_y = (above - below) / 2
            xx = left + right - 2 * here
            xy = (falling - rising) / 4
            yy = above + below - 2 * here

            pitch, yaw, roll = _flows_by_turn(lens, x + 0.5, y + 0.5)
            by_pitch = by_x * pitch[0] + by_y * pitch[1]
            by_yaw = by_x * yaw[0] + by_y * yaw[1]
            by_roll = by_x * roll[0] + by_y * roll[1]
            inverse_depth = alpha[0, PAD + y, PAD + x] / max(depth[0, PAD + y, PAD + x], NEAREST_DEPTH)
            moved_x = move[2] * (x + 0.5 - lens.cx) - move[0] * lens.fx
            moved_y = move[2] * (y + 0.5 - lens.cy) - move[1] * lens.fy
            by_travel = inverse_depth * (by_x * moved_x + by_y * moved_y)
            by_travel += turn[0] * by_pitch + turn[1] * by_yaw + turn[2] * by_roll

            levels = float(photo.pixels[0, y, x]) + photo.pixels[1, y, x] + photo.pixels[2, y, x]
            residual = levels * (1 / (3 * 255)) - here
            root_weight = 1 / math.sqrt(1 + (residual * (1 / TYPICAL_ERROR)) ** 2)
            if (len(photo.keep) and not photo.keep[y, x]) or (len(photo.alpha) and photo.alpha[y, x] < _OPAQUE):
                root_weight = 0.0
            across = (x + 0.5) / lens.width - 0.5
            down = (y + 0.5) / lens.height - 0.5
            equation = (
                across * by_pitch,
                across * by_yaw,
                across * by_roll,
                across * by_travel,
                down * by_pitch,
                down * by_yaw,
                down * by_roll,
                down * by_travel,
                _by_blur(xx, xy, yy, pitch, pitch),
                _by_blur(xx, xy, yy, pitch, yaw),
                _by_blur(xx, xy, yy, pitch, roll),
                _by_blur(xx, xy, yy, yaw, yaw),
                _by_blur(xx, xy, yy, yaw, roll),
                _by_blur(xx, xy, yy, roll, roll),
                here,
                residual,
            )
            store(equations, (row * equations.shape[1] + column) * COLUMNS, pack(equation) * root_weight)
