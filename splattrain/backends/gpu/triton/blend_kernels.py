"""The kernels that blend a tile's splats front to back, and the backward pass, which also runs front to back.

A program is one warp, so its sums need no shared memory. It takes some rows of one tile, and walks the tile's list one
splat at a time, reading ahead of the splat that it blends. It skips a splat that misses all of its pixels that have
not ended. A tensor of pixels is `[pixels of a lane, lanes]`. Images are contiguous.
"""

import math

import triton
import triton.language as tl

from splattrain.backends import rasterizer
from splattrain.backends.gpu.triton.jit import kernel, load_vector
from splattrain.backends.gpu.triton.layout import (
    ERROR,
    PIXELS_PER_LANE,
    SPLAT_COLOUR,
    SPLAT_PLACE,
    SPLAT_REACH,
    SPLAT_SIZE,
    SUMS,
    TILE,
)

SMALLEST_ALPHA = tl.constexpr(rasterizer.SMALLEST_ALPHA)
LARGEST_ALPHA = tl.constexpr(rasterizer.LARGEST_ALPHA)
SMALLEST_TRANSMITTANCE = tl.constexpr(rasterizer.SMALLEST_TRANSMITTANCE)
NOT_A_NUMBER_BITS = tl.constexpr(0x7FC00000)
FALLOFF = tl.constexpr(-0.5 / math.log(2))  # from a squared distance to a power of two
GROUPS = tl.constexpr(8)  # of neighbouring lanes, for the backward pass's sums

# What a splat means to a pixel. The highest over a program's pixels decides what the program does with it.
ENDED, MISSED, HIT = map(tl.constexpr, range(3))


@triton.jit
def _my_pixels(width: tl.tensor, height: tl.tensor, lanes: tl.constexpr) -> tuple:
    """This program's tile; its lanes' x; its pixels' y; and which pixels are in the image."""
    rows: tl.constexpr = PIXELS_PER_LANE * lanes // TILE
    parts: tl.constexpr = TILE // rows
    tile = tl.program_id(0) // parts
    tiles_across = (width + TILE - 1) // TILE
    lane = tl.arange(0, lanes)[None, :]
    x = tile % tiles_across * TILE + lane % TILE
    top = tile // tiles_across * TILE + tl.program_id(0) % parts * rows
    y = top + lane // TILE * PIXELS_PER_LANE + tl.arange(0, PIXELS_PER_LANE)[:, None]
    return tile, x, y, (x < width) & (y < height)


@triton.jit
def _listed(tile_splats: tl.tensor, intersection: tl.tensor, stop: tl.tensor) -> tl.tensor:
    """A splat's index, or -1 past the end of the list."""
    return tl.load(tile_splats + intersection, intersection < stop, -1)


@triton.jit
def _load_part(splats: tl.tensor, index: tl.tensor, part: tl.constexpr) -> tuple:
    """One of a splat's vectors, as four scalars."""
    indices = index.to(tl.int64) + tl.zeros((1,), tl.int64)
    first, second, third, fourth = load_vector(splats, indices * SPLAT_SIZE + part, indices >= 0)
    return tl.sum(first), tl.sum(second), tl.sum(third), tl.sum(fourth)


@triton.jit
def _load_footprint(splats: tl.tensor, index: tl.tensor) -> tuple:
    centre_x, centre_y, xx, xy = _load_part(splats, index, SPLAT_PLACE)
    yy, opacity, _first_tile, _across = _load_part(splats, index, SPLAT_REACH)
    return centre_x, centre_y, xx, xy, yy, opacity


@triton.jit
def _alphas(dx: tl.tensor, dy: tl.tensor, xx: tl.tensor, xy: tl.tensor, yy: tl.tensor, opacity: tl.tensor) -> tl.tensor:
    """Before the limits. What depends on `dx` alone is worked out once for a lane."""
    return opacity * tl.exp2((FALLOFF * yy * dy + 2 * FALLOFF * xy * dx) * dy + FALLOFF * xx * dx * dx)


@triton.jit
def _verdict(alpha: tl.tensor, transmittance: tl.tensor) -> tl.tensor:
    if_going_on = tl.where(alpha >= SMALLEST_ALPHA, HIT, MISSED)
    return tl.max(tl.where(transmittance > SMALLEST_TRANSMITTANCE, if_going_on, ENDED))


@triton.jit
def _weights(alpha: tl.tensor, transmittance: tl.tensor) -> tuple:
    """The blend weights, and the pixels' new transmittances.

    A transmittance goes on falling after its pixel has ended, so the pixel stays ended.
    """
    weights = tl.where(alpha >= SMALLEST_ALPHA, tl.minimum(alpha, LARGEST_ALPHA), 0.0) * transmittance
    after = transmittance - weights
    return tl.where(after > SMALLEST_TRANSMITTANCE, weights, 0.0), after


@kernel
def blend(
    splats: tl.tensor,
    tile_starts: tl.tensor,
    tile_splats: tl.tensor,
    wanted_intersections: tl.tensor,
    image: tl.tensor,
    alpha_image: tl.tensor,
    depth_image: tl.tensor,
    with_depth: tl.tensor,
    capacity: tl.tensor,
    width: tl.tensor,
    height: tl.tensor,
    background_red: tl.tensor,
    background_green: tl.tensor,
    background_blue: tl.tensor,
    lanes: tl.constexpr,
) -> None:
    """If the lists were cut short, the image is NaN, so that nothing can learn from it."""
    tile, x, y, inside = _my_pixels(width, height, lanes)
    transmittance = tl.where(inside, 1.0, 0.0)
    red = tl.zeros_like(transmittance)
    green = tl.zeros_like(transmittance)
    blue = tl.zeros_like(transmittance)
    depth = tl.zeros_like(transmittance)
    coverage = tl.zeros_like(transmittance)

    intersection = tl.load(tile_starts + tile)
    stop = tl.load(tile_starts + tile + 1)
    index = _listed(tile_splats, intersection, stop)
    next_index = _listed(tile_splats, intersection + 1, stop)
    centre_x, centre_y, xx, xy, yy, opacity = _load_footprint(splats, index)
    while index >= 0:
        splat_red, splat_green, splat_blue, splat_depth = _load_part(splats, index, SPLAT_COLOUR)
        next_x, next_y, next_xx, next_xy, next_yy, next_opacity = _load_footprint(splats, next_index)
        later_index = _listed(tile_splats, intersection + 2, stop)
        alpha = _alphas(x + 0.5 - centre_x, y + 0.5 - centre_y, xx, xy, yy, opacity)
        verdict = _verdict(alpha, transmittance)
        if verdict == HIT:
            weights, transmittance = _weights(alpha, transmittance)
            red += weights * splat_red
            green += weights * splat_green
            blue += weights * splat_blue
            depth += weights * splat_depth
            coverage += weights
        intersection += 1
        index = tl.where(verdict == ENDED, -1, next_index)
        next_index = later_index
        centre_x, centre_y, xx, xy, yy, opacity = next_x, next_y, next_xx, next_xy, next_yy, next_opacity

    not_a_number = tl.full(coverage.shape, NOT_A_NUMBER_BITS, tl.int32).to(tl.float32, bitcast=True)
    clear = tl.where(tl.load(wanted_intersections) > capacity, not_a_number, 1 - coverage)
    pixels = y * width + x
    plane_size = width * height
    tl.store(image + pixels, red + clear * background_red, inside)
    tl.store(image + plane_size + pixels, green + clear * background_green, inside)
    tl.store(image + 2 * plane_size + pixels, blue + clear * background_blue, inside)
    tl.store(alpha_image + pixels, coverage, inside)
    tl.store(depth_image + pixels, depth, inside & (with_depth != 0))


@triton.jit
def _load_colours(planes: tl.tensor, plane_size: tl.tensor, inside: tl.tensor) -> tuple:
    red = tl.load(planes, inside, 0.0)
    return red, tl.load(planes + plane_size, inside, 0.0), tl.load(planes + 2 * plane_size, inside, 0.0)


@triton.jit
def _of_lane(by_pixel: tl.tensor) -> tl.tensor:
    return tl.sum(by_pixel, 0, keep_dims=True)


@triton.jit
def _in_groups(by_lane: tl.tensor) -> tl.tensor:
    """From `[1, lanes]` to an axis for each of the three bits of a group's number, and one within the group."""
    return tl.reshape(by_lane, (2, 2, 2, by_lane.shape[1] // GROUPS))


@triton.jit
def _merged(first: tl.tensor, second: tl.tensor, is_first: tl.tensor, axis: tl.constexpr) -> tl.tensor:
    """Both summed along the axis of one bit, which then holds the two results."""
    return tl.where(is_first, tl.sum(first, axis, keep_dims=True), tl.sum(second, axis, keep_dims=True))


@triton.jit
def _totals_by_group(
    a: tl.tensor, b: tl.tensor, c: tl.tensor, d: tl.tensor, e: tl.tensor, f: tl.tensor, g: tl.tensor
) -> tl.tensor:
    """The lanes of group 0 get the total of `a` over all lanes, those of group 1 that of `b`, and so on.

    Each round halves the number of tensors, so this takes far fewer exchanges between lanes than seven sums would.
    """
    lanes: tl.constexpr = a.shape[1]
    group = _in_groups(tl.arange(0, lanes)[None, :] // (lanes // GROUPS))
    ab = _merged(_in_groups(a), _in_groups(b), group & 1 == 0, 2)
    cd = _merged(_in_groups(c), _in_groups(d), group & 1 == 0, 2)
    ef = _merged(_in_groups(e), _in_groups(f), group & 1 == 0, 2)
    gg = _merged(_in_groups(g), _in_groups(g), group & 1 == 0, 2)
    all_seven = _merged(_merged(ab, cd, group & 2 == 0, 1), _merged(ef, gg, group & 2 == 0, 1), group & 4 == 0, 0)
    return tl.reshape(tl.broadcast_to(tl.sum(all_seven, 3, keep_dims=True), group.shape), (1, lanes))


@kernel
def blend_backward(
    splats: tl.tensor,
    tile_starts: tl.tensor,
    tile_splats: tl.tensor,
    image: tl.tensor,
    alpha_image: tl.tensor,
    depth_image: tl.tensor,
    d_image: tl.tensor,
    d_alpha_image: tl.tensor,
    d_depth_image: tl.tensor,
    error_image: tl.tensor,
    screen_sums: tl.tensor,
    width: tl.tensor,
    height: tl.tensor,
    has_d_alpha: tl.tensor,
    has_d_depth: tl.tensor,
    with_statistics: tl.tensor,
    lanes: tl.constexpr,
) -> None:
    """Add to `screen_sums`. A plane that is switched off is never read."""
    tile, x, y, inside = _my_pixels(width, height, lanes)
    pixels = y * width + x
    red, green, blue = _load_colours(image + pixels, width * height, inside)
    d_red, d_green, d_blue = _load_colours(d_image + pixels, width * height, inside)
    d_alpha = tl.load(d_alpha_image + pixels, inside & (has_d_alpha != 0), 0.0)
    d_depth = tl.load(d_depth_image + pixels, inside & (has_d_depth != 0), 0.0)
    error = tl.load(error_image + pixels, inside & (with_statistics != 0), 0.0)
    # A pixel's gradient, times all that is still to be blended into it.
    behind = d_red * red + d_green * green + d_blue * blue
    behind += d_alpha * (tl.load(alpha_image + pixels, inside, 0.0) - 1)
    behind += d_depth * tl.load(depth_image + pixels, inside & (has_d_depth != 0), 0.0)
    transmittance = tl.where(inside, 1.0, 0.0)
    lane = tl.arange(0, lanes)[None, :]
    within_group = lane % (lanes // GROUPS)
    columns = 2 * (lane // (lanes // GROUPS)) + within_group  # each group's first two lanes add to `screen_sums`
    has_column = (within_group < 2) & (columns <= ERROR)

    intersection = tl.load(tile_starts + tile)
    stop = tl.load(tile_starts + tile + 1)
    index = _listed(tile_splats, intersection, stop)
    next_index = _listed(tile_splats, intersection + 1, stop)
    centre_x, centre_y, xx, xy, yy, opacity = _load_footprint(splats, index)
    while index >= 0:
        splat_red, splat_green, splat_blue, splat_depth = _load_part(splats, index, SPLAT_COLOUR)
        next_x, next_y, next_xx, next_xy, next_yy, next_opacity = _load_footprint(splats, next_index)
        later_index = _listed(tile_splats, intersection + 2, stop)
        dx = x + 0.5 - centre_x
        dy = y + 0.5 - centre_y
        alpha = _alphas(dx, dy, xx, xy, yy, opacity)
        verdict = _verdict(alpha, transmittance)
        if verdict == HIT:
            weights, transmittance = _weights(alpha, transmittance)
            blended = weights * (
                d_red * splat_red + d_green * splat_green + d_blue * splat_blue + d_depth * splat_depth
            )
            behind -= blended
            has_gradient = (weights > 0) & (alpha < LARGEST_ALPHA)  # a capped alpha has none
            s = tl.where(has_gradient, blended - weights / transmittance * behind, 0.0)

            by_one = _of_lane(s)
            by_dx = by_one * dx
            by_dy = _of_lane(s * dy)
            absolute_x = tl.zeros_like(by_one)
            absolute_y = tl.zeros_like(by_one)
            weighted_error = tl.zeros_like(by_one)
            if with_statistics != 0:
                absolute_x = _of_lane(tl.abs(s * (xx * dx + xy * dy)))
                absolute_y = _of_lane(tl.abs(s * (xy * dx + yy * dy)))
                weighted_error = _of_lane(weights * error)
            even_columns = _totals_by_group(
                xx * by_dx + xy * by_dy,  # D_X
                -0.5 * by_dx * dx,  # D_XX
                -0.5 * _of_lane(s * dy * dy),  # D_YY
                _of_lane(weights * d_red),  # D_RED
                _of_lane(weights * d_blue),  # D_BLUE
                absolute_x,
                weighted_error,
            )
            odd_columns = _totals_by_group(
                xy * by_dx + yy * by_dy,  # D_Y
                -by_dy * dx,  # D_XY
                by_one / opacity,  # D_OPACITY
                _of_lane(weights * d_green),  # D_GREEN
                _of_lane(weights * d_depth),  # D_DEPTH
                absolute_y,
                absolute_y,  # for a column that is not used
            )
            sums = tl.where(within_group == 0, even_columns, odd_columns)
            tl.atomic_add(
                screen_sums + index.to(tl.int64) * SUMS + columns, sums, has_column & (sums != 0), sem="relaxed"
            )
        intersection += 1
        index = tl.where(verdict == ENDED, -1, next_index)
        next_index = later_index
        centre_x, centre_y, xx, xy, yy, opacity = next_x, next_y, next_xx, next_xy, next_yy, next_opacity
