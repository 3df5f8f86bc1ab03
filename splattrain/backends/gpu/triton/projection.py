"""The kernel that takes Gaussians to the screen: activations, noise, projection, culling and colour."""

import triton
import triton.language as tl

from splattrain.backends import rasterizer
from splattrain.backends.gpu.triton.geometry import (
    CENTRE,
    FOCAL,
    NEAR,
    READOUT_ACROSS,
    READOUT_DOWN,
    SIZE,
    covariance_of,
    lens_of,
    opacity_of,
    ray_to,
    screen_axes,
    to_camera,
)
from splattrain.backends.gpu.triton.harmonics import CHANNELS, direction_and_length, factors_of
from splattrain.backends.gpu.triton.jit import any_of, kernel
from splattrain.backends.gpu.triton.layout import PROJECTED_ROWS, SH, STRIP

SMALLEST_ALPHA = tl.constexpr(rasterizer.SMALLEST_ALPHA)
LARGEST_FIELD = tl.constexpr(1e30)  # a splat whose fields add up to more is culled, like one with a NaN
LARGEST_RADIUS = tl.constexpr(2.0**30)  # pixels; it fits an int32


@triton.jit
def _in_pixels(camera: tl.tensor, tangent: tl.tensor, side: tl.constexpr) -> tl.tensor:
    return tangent * tl.load(camera + FOCAL + side) + tl.load(camera + CENTRE + side)


@triton.jit
def _motion_so_far(camera: tl.tensor, across: tl.tensor, down: tl.tensor, index: tl.constexpr) -> tl.tensor:
    return across * tl.load(camera + READOUT_ACROSS + index) + down * tl.load(camera + READOUT_DOWN + index)


@triton.jit
def _readout_shift(camera: tl.tensor, offset_x: tl.tensor, offset_y: tl.tensor, depth: tl.tensor) -> tuple:
    """Of the two tangents. `splattrain.backends.motion` has the definition."""
    _, x, _ = lens_of(camera, offset_x, depth, 0)
    _, y, _ = lens_of(camera, offset_y, depth, 1)
    across = _in_pixels(camera, x, 0) / tl.load(camera + SIZE) - 0.5
    down = _in_pixels(camera, y, 1) / tl.load(camera + SIZE + 1) - 0.5
    pitch = _motion_so_far(camera, across, down, 0)
    yaw = _motion_so_far(camera, across, down, 1)
    roll = _motion_so_far(camera, across, down, 2)
    move_x = _motion_so_far(camera, across, down, 3) / depth
    move_y = _motion_so_far(camera, across, down, 4) / depth
    move_z = _motion_so_far(camera, across, down, 5) / depth
    outward = y * pitch - x * yaw + move_z
    return x * outward - yaw + y * roll - move_x, y * outward + pitch - x * roll - move_y


@triton.jit
def _place(camera: tl.tensor, tangent: tl.tensor, squared_radius: tl.tensor, side: tl.constexpr) -> tuple:
    """For x or y: the centre, the radius in whole pixels, and whether a pixel's centre lies within the radius."""
    centre = _in_pixels(camera, tangent, side)
    radius = tl.sqrt(squared_radius)
    first_pixel = tl.maximum(tl.ceil(centre - radius - 0.5), 0.0)
    last_pixel = tl.minimum(tl.floor(centre + radius - 0.5), tl.load(camera + SIZE + side) - 1)
    return centre, tl.minimum(tl.ceil(radius), LARGEST_RADIUS), first_pixel <= last_pixel


@triton.jit
def _colour(
    factor_table: tl.tensor,
    rows: tl.tensor,
    mask: tl.tensor,
    colour_columns: tl.tensor,
    ray_x: tl.tensor,
    ray_y: tl.tensor,
    ray_z: tl.tensor,
) -> tuple:
    """Red, green and blue before the clamp at zero."""
    x, y, z, _length = direction_and_length(ray_x, ray_y, ray_z)
    red = tl.zeros((PROJECTED_ROWS, STRIP), tl.float32)
    green = red
    blue = red
    for start in range(0, colour_columns, STRIP):
        columns = start + tl.arange(0, STRIP)[None, :]
        first, second, third = factors_of(factor_table, start + tl.arange(0, STRIP), x, y, z)
        coefficients = tl.load(rows[:, None] + SH + columns, mask[:, None] & (columns < colour_columns), 0.0)
        shares = coefficients * first * second * third
        red += tl.where(columns % CHANNELS == 0, shares, 0.0)
        green += tl.where(columns % CHANNELS == 1, shares, 0.0)
        blue += tl.where(columns % CHANNELS == 2, shares, 0.0)
    return tl.sum(red, 1) + 0.5, tl.sum(green, 1) + 0.5, tl.sum(blue, 1) + 0.5


@kernel
def project(
    values: tl.tensor,
    noise: tl.tensor,
    camera: tl.tensor,
    factor_table: tl.tensor,
    centres: tl.tensor,
    conics: tl.tensor,
    opacities: tl.tensor,
    colours: tl.tensor,
    depths: tl.tensor,
    radii: tl.tensor,
    count: tl.tensor,
    row_width: tl.tensor,
    colour_columns: tl.tensor,
    has_noise: tl.tensor,
    has_readout: tl.tensor,
    antialiased: tl.tensor,
) -> None:
    """Fills the fields of `ScreenGaussians`. Of a culled row, only the radii are written, and no colour is read."""
    indices = tl.program_id(0).to(tl.int64) * PROJECTED_ROWS + tl.arange(0, PROJECTED_ROWS)
    rows = values + indices * row_width
    exists = indices < count
    ray_x, ray_y, ray_z = ray_to(camera, rows, exists)
    x, y, z = to_camera(camera, ray_x, ray_y, ray_z)
    visible = exists & (z >= tl.load(camera + NEAR))

    ax, bx, cx, ay, by, cy = screen_axes(camera, rows, visible, x, y, z)
    xx, xy, yy, sharp_determinant, added_determinant = covariance_of(camera, ax, bx, cx, ay, by, cy)
    determinant = sharp_determinant + added_determinant
    opacity = opacity_of(rows, visible, tl.load(noise + indices, visible & (has_noise != 0), 0.0))
    opacity *= tl.where(antialiased != 0, tl.sqrt(sharp_determinant / determinant), 1.0)
    squared_reach = 2 * tl.log(opacity / SMALLEST_ALPHA)  # in standard deviations
    tangent_x = x / z
    tangent_y = y / z
    if has_readout != 0:
        shift_x, shift_y = _readout_shift(camera, x, y, z)
        tangent_x += shift_x
        tangent_y += shift_y
    centre_x, radius_x, is_within_x = _place(camera, tangent_x, squared_reach * xx, 0)
    centre_y, radius_y, is_within_y = _place(camera, tangent_y, squared_reach * yy, 1)
    visible = visible & (squared_reach > 0) & is_within_x & is_within_y
    visible = visible & (tl.abs(centre_x + centre_y + z + determinant) < LARGEST_FIELD)

    if any_of(visible):
        red, green, blue = _colour(factor_table, rows, visible, colour_columns, ray_x, ray_y, ray_z)
        visible = visible & (tl.abs(red + green + blue) < LARGEST_FIELD)
        tl.store(centres + 2 * indices, centre_x, visible)
        tl.store(centres + 2 * indices + 1, centre_y, visible)
        tl.store(conics + 3 * indices, yy / determinant, visible)
        tl.store(conics + 3 * indices + 1, -xy / determinant, visible)
        tl.store(conics + 3 * indices + 2, xx / determinant, visible)
        tl.store(opacities + indices, opacity, visible)
        tl.store(colours + 3 * indices, tl.maximum(red, 0.0), visible)
        tl.store(colours + 3 * indices + 1, tl.maximum(green, 0.0), visible)
        tl.store(colours + 3 * indices + 2, tl.maximum(blue, 0.0), visible)
        tl.store(depths + indices, z, visible)
    tl.store(radii + 2 * indices, tl.where(visible, radius_x, 0.0).to(tl.int32), exists)
    tl.store(radii + 2 * indices + 1, tl.where(visible, radius_y, 0.0).to(tl.int32), exists)
