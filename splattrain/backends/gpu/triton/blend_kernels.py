"""The kernels that blend a tile's splats front to back, and the backward pass, which also runs front to back.

A program takes some rows of one tile. Its tensors are `[splats, pixels]`, so each thread holds a few pixels through
a short run of splats. Images are contiguous.
"""

import triton
import triton.language as tl

from splattrain.backends import rasterizer
from splattrain.backends.gpu.triton.geometry import load_three
from splattrain.backends.gpu.triton.jit import kernel
from splattrain.backends.gpu.triton.layout import (
    ABS_X,
    ABS_Y,
    D_BLUE,
    D_DEPTH,
    D_GREEN,
    D_OPACITY,
    D_RED,
    D_X,
    D_XX,
    D_XY,
    D_Y,
    D_YY,
    ERROR,
    SUMS,
    TILE,
)

SMALLEST_ALPHA = tl.constexpr(rasterizer.SMALLEST_ALPHA)
LARGEST_ALPHA = tl.constexpr(rasterizer.LARGEST_ALPHA)
SMALLEST_TRANSMITTANCE = tl.constexpr(rasterizer.SMALLEST_TRANSMITTANCE)
NOT_A_NUMBER_BITS = tl.constexpr(0x7FC00000)


@triton.jit
def _my_pixels(width: tl.tensor, height: tl.tensor, block_pixels: tl.constexpr) -> tuple:
    """This program's tile; its pixels' x and y; and which of them are in the image."""
    parts: tl.constexpr = TILE * TILE // block_pixels
    tile = tl.program_id(0) // parts
    within_tile = tl.program_id(0) % parts * block_pixels + tl.arange(0, block_pixels)
    tiles_across = (width + TILE - 1) // TILE
    x = tile % tiles_across * TILE + within_tile % TILE
    y = tile // tiles_across * TILE + within_tile // TILE
    return tile, x, y, (x < width) & (y < height)


@triton.jit
def _load_splats(tile_splats: tl.tensor, first: tl.tensor, stop: tl.tensor, block_splats: tl.constexpr) -> tuple:
    """`[splats, 1]`: the next rows of a tile's list, and which of them exist."""
    intersections = first + tl.arange(0, block_splats)[:, None]
    return tl.load(tile_splats + intersections, intersections < stop, 0).to(tl.int64), intersections < stop


@triton.jit
def _alphas(
    centres: tl.tensor, conics: tl.tensor, opacities: tl.tensor, exists: tl.tensor, x: tl.tensor, y: tl.tensor
) -> tuple:
    """Each splat's alpha at each pixel; the pixel's offset from the splat; and the conic times that offset."""
    dx = (x[None, :] + 0.5) - tl.load(centres, exists, 0.0)
    dy = (y[None, :] + 0.5) - tl.load(centres + 1, exists, 0.0)
    xx, xy, yy = load_three(conics, exists)
    pull_x = xx * dx + xy * dy
    pull_y = xy * dx + yy * dy
    alpha = tl.load(opacities, exists, 0.0) * tl.exp(-0.5 * (pull_x * dx + pull_y * dy))
    return tl.where(alpha >= SMALLEST_ALPHA, tl.minimum(alpha, LARGEST_ALPHA), 0.0), dx, dy, pull_x, pull_y


@triton.jit
def _weights(alpha: tl.tensor, transmittance: tl.tensor) -> tuple:
    """The blend weights; alpha / (1 - alpha), or 0 once a pixel has ended; and the pixels' new transmittances.

    A transmittance goes on falling after its pixel has ended, so the pixel stays ended.
    """
    after = transmittance[None, :] * tl.cumprod(1 - alpha, 0)
    odds = tl.where(after > SMALLEST_TRANSMITTANCE, alpha / (1 - alpha), 0.0)
    return odds * after, odds, tl.min(after, 0)


@kernel
def blend(
    centres: tl.tensor,
    conics: tl.tensor,
    opacities: tl.tensor,
    colours: tl.tensor,
    depths: tl.tensor,
    tile_starts: tl.tensor,
    tile_splats: tl.tensor,
    wanted_intersections: tl.tensor,
    image: tl.tensor,
    alpha_image: tl.tensor,
    depth_image: tl.tensor,
    capacity: tl.tensor,
    width: tl.tensor,
    height: tl.tensor,
    background_red: tl.tensor,
    background_green: tl.tensor,
    background_blue: tl.tensor,
    block_pixels: tl.constexpr,
    block_splats: tl.constexpr,
) -> None:
    """`depth_image` may be None. If the lists were cut short, the image is NaN, so that nothing can learn from it."""
    tile, x, y, inside = _my_pixels(width, height, block_pixels)
    transmittance = tl.where(inside, 1.0, 0.0)
    red = tl.zeros_like(transmittance)
    green = tl.zeros_like(transmittance)
    blue = tl.zeros_like(transmittance)
    depth = tl.zeros_like(transmittance)
    coverage = tl.zeros_like(transmittance)

    first = tl.load(tile_starts + tile)
    stop = tl.load(tile_starts + tile + 1)
    while (first < stop) & (tl.max(transmittance) > SMALLEST_TRANSMITTANCE):
        splats, exists = _load_splats(tile_splats, first, stop, block_splats)
        alpha, _, _, _, _ = _alphas(centres + 2 * splats, conics + 3 * splats, opacities + splats, exists, x, y)
        weights, _, transmittance = _weights(alpha, transmittance)
        splat_red, splat_green, splat_blue = load_three(colours + 3 * splats, exists)
        red += tl.sum(weights * splat_red, 0)
        green += tl.sum(weights * splat_green, 0)
        blue += tl.sum(weights * splat_blue, 0)
        coverage += tl.sum(weights, 0)
        if depth_image is not None:
            depth += tl.sum(weights * tl.load(depths + splats, exists, 0.0), 0)
        first += block_splats

    not_a_number = tl.full((block_pixels,), NOT_A_NUMBER_BITS, tl.int32).to(tl.float32, bitcast=True)
    clear = tl.where(tl.load(wanted_intersections) > capacity, not_a_number, 1 - coverage)
    pixels = y * width + x
    plane_size = width * height
    tl.store(image + pixels, red + clear * background_red, inside)
    tl.store(image + plane_size + pixels, green + clear * background_green, inside)
    tl.store(image + 2 * plane_size + pixels, blue + clear * background_blue, inside)
    tl.store(alpha_image + pixels, coverage, inside)
    if depth_image is not None:
        tl.store(depth_image + pixels, depth, inside)


@triton.jit
def _load_colours(planes: tl.tensor, plane_size: tl.tensor, inside: tl.tensor) -> tuple:
    red = tl.load(planes, inside, 0.0)
    return red, tl.load(planes + plane_size, inside, 0.0), tl.load(planes + 2 * plane_size, inside, 0.0)


@triton.jit
def _with_sum(sums: tl.tensor, column: tl.constexpr, by_pixel: tl.tensor) -> tl.tensor:
    return tl.where(tl.arange(0, SUMS)[None, :] == column, tl.sum(by_pixel, 1)[:, None], sums)


@kernel
def blend_backward(
    centres: tl.tensor,
    conics: tl.tensor,
    opacities: tl.tensor,
    colours: tl.tensor,
    depths: tl.tensor,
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
    block_pixels: tl.constexpr,
    block_splats: tl.constexpr,
) -> None:
    """Add to `screen_sums`. The two depth images may be None. So may the errors, if no statistics are wanted."""
    tile, x, y, inside = _my_pixels(width, height, block_pixels)
    pixels = y * width + x
    red, green, blue = _load_colours(image + pixels, width * height, inside)
    d_red, d_green, d_blue = _load_colours(d_image + pixels, width * height, inside)
    # A pixel's gradient, times all that is still to be blended into it.
    behind = d_red * red + d_green * green + d_blue * blue
    d_alpha = tl.load(d_alpha_image + pixels, inside & (has_d_alpha != 0), 0.0)
    behind += d_alpha * (tl.load(alpha_image + pixels, inside, 0.0) - 1)
    if d_depth_image is not None:
        d_depth = tl.load(d_depth_image + pixels, inside, 0.0)
        behind += d_depth * tl.load(depth_image + pixels, inside, 0.0)
    if error_image is not None:
        error = tl.load(error_image + pixels, inside, 0.0)
    transmittance = tl.where(inside, 1.0, 0.0)

    first = tl.load(tile_starts + tile)
    stop = tl.load(tile_starts + tile + 1)
    while (first < stop) & (tl.max(transmittance) > SMALLEST_TRANSMITTANCE):
        splats, exists = _load_splats(tile_splats, first, stop, block_splats)
        alpha, dx, dy, pull_x, pull_y = _alphas(
            centres + 2 * splats, conics + 3 * splats, opacities + splats, exists, x, y
        )
        weights, odds, transmittance = _weights(alpha, transmittance)
        splat_red, splat_green, splat_blue = load_three(colours + 3 * splats, exists)
        own = d_red[None, :] * splat_red + d_green[None, :] * splat_green + d_blue[None, :] * splat_blue
        if d_depth_image is not None:
            own += d_depth[None, :] * tl.load(depths + splats, exists, 0.0)
        blended = weights * own
        behind_each = behind[None, :] - tl.cumsum(blended, 0)
        behind -= tl.sum(blended, 0)
        s = tl.where(alpha < LARGEST_ALPHA, blended - odds * behind_each, 0.0)  # a capped alpha has no gradient

        sums = tl.zeros((block_splats, SUMS), tl.float32)
        sums = _with_sum(sums, D_OPACITY, s) / tl.load(opacities + splats, exists, 1.0)
        sums = _with_sum(sums, D_X, s * pull_x)
        sums = _with_sum(sums, D_Y, s * pull_y)
        sums = _with_sum(sums, D_XX, -0.5 * s * dx * dx)
        sums = _with_sum(sums, D_XY, -s * dx * dy)
        sums = _with_sum(sums, D_YY, -0.5 * s * dy * dy)
        sums = _with_sum(sums, D_RED, weights * d_red[None, :])
        sums = _with_sum(sums, D_GREEN, weights * d_green[None, :])
        sums = _with_sum(sums, D_BLUE, weights * d_blue[None, :])
        if d_depth_image is not None:
            sums = _with_sum(sums, D_DEPTH, weights * d_depth[None, :])
        if error_image is not None:
            sums = _with_sum(sums, ABS_X, tl.abs(s * pull_x))
            sums = _with_sum(sums, ABS_Y, tl.abs(s * pull_y))
            sums = _with_sum(sums, ERROR, weights * error[None, :])
        cells = screen_sums + splats * SUMS + tl.arange(0, SUMS)[None, :]
        tl.atomic_add(cells, sums, exists & (sums != 0), sem="relaxed")
        first += block_splats
