"""The kernel for the blend's backward pass. docs/backward-pass.md has the derivation.

It runs front to back, as the blend does, so it needs only the finished frame and the squares of each intersection.
"""

import numpy as np

from splattrain.backends.cpu.binning import tiles_of
from splattrain.backends.cpu.hits import (
    ALPHAS_SIZE,
    FramePlanes,
    ellipse_of,
    next_batch,
    pixel_index,
    splat_colour,
    splat_of,
    square_position,
    whitened,
)
from splattrain.backends.cpu.jit import inlined, kernel
from splattrain.backends.cpu.lanes import LANES, Lanes, absolute, fill, lowest_bit, where
from splattrain.backends.cpu.layout import DEPTH, FIRST_SLOT, INTERSECTION_GRADIENT_SIZE, SQUARES, TILE, Splats, Tiles
from splattrain.backends.cpu.memory import Buffer, item, load, load_square, prefetch, scratch_floats, store
from splattrain.backends.cpu.scheduling import claims
from splattrain.backends.cpu.totals import accumulate, sums, zero_total
from splattrain.backends.cpu.viewpoint import Viewpoint
from splattrain.backends.rasterizer import LARGEST_ALPHA, SMALLEST_TRANSMITTANCE

# The state of a square. BEHIND is the pixel's gradient times all that is still to be blended into it. The gradients
# of the depth lie apart, so that they take no room in the cache unless they are given.
_D_RED, _D_GREEN, _D_BLUE, _ERROR, _TRANSMITTANCE, _BEHIND, _STATE_STRIDE = range(0, 7 * LANES, LANES)
_STATE_SIZE = SQUARES * _STATE_STRIDE
_D_DEPTHS_SIZE = SQUARES * LANES

_PREFETCH_INTERSECTIONS_AHEAD = 24


@inlined
def _start_tile(
    left: int, top: int, frame: FramePlanes, d_frame: FramePlanes, error: np.ndarray, state: Buffer, d_depths: Buffer
) -> None:
    stride = frame.colour.shape[2]
    plane_size = frame.colour.shape[1] * stride
    for square in range(SQUARES):
        here = square * _STATE_STRIDE
        x, y = square_position(left, top, square)
        corner = pixel_index(x, y, stride)
        behind = fill(0)
        for channel in range(3):
            d_colour = load_square(d_frame.colour, channel * plane_size + corner, stride)
            behind += d_colour * load_square(frame.colour, channel * plane_size + corner, stride)
            store(state, here + _D_RED + channel * LANES, d_colour)
        if len(d_frame.alpha):  # alpha - 1 is a channel in which the splats are 0 and the background is -1
            behind += load_square(d_frame.alpha, corner, stride) * (load_square(frame.alpha, corner, stride) - 1)
        if len(d_frame.depth):
            d_depth = load_square(d_frame.depth, corner, stride)
            behind += d_depth * load_square(frame.depth, corner, stride)
            store(d_depths, square * LANES, d_depth)
        store(state, here + _ERROR, load_square(error, corner, stride))
        store(state, here + _TRANSMITTANCE, 1)
        store(state, here + _BEHIND, behind)


@inlined
def _intersection_gradient(
    rows: np.ndarray,
    splat: int,
    squares: int,
    left: int,
    top: int,
    alphas: Buffer,
    first_hit: int,
    state: Buffer,
    d_depths: Buffer,
    with_depth: bool,
) -> tuple[Lanes, int]:
    """An intersection's row of sums, and the hit after its last.

    The first loop leaves each hit's s in place of its alpha.
    """
    red, green, blue = splat_colour(rows, splat)
    depth = item(rows, splat + DEPTH)
    d_red = d_green = d_blue = d_depth = error = zero_total()
    remaining = squares
    hit = first_hit
    while remaining:
        square = lowest_bit(remaining)
        remaining &= remaining - 1
        here = square * _STATE_STRIDE
        alpha = load(alphas, hit * LANES)
        transmittance = load(state, here + _TRANSMITTANCE)
        behind = load(state, here + _BEHIND)
        odds = where(alpha < LARGEST_ALPHA, alpha / (1 - alpha), 0)  # a capped alpha has no gradient
        d_pixel_red = load(state, here + _D_RED)
        d_pixel_green = load(state, here + _D_GREEN)
        d_pixel_blue = load(state, here + _D_BLUE)
        own = d_pixel_red * red + d_pixel_green * green + d_pixel_blue * blue
        weight = alpha * transmittance
        after = transmittance - weight
        goes_on = after > SMALLEST_TRANSMITTANCE
        weight = where(goes_on, weight, 0)
        if with_depth:
            d_pixel_depth = load(d_depths, square * LANES)
            own += d_pixel_depth * depth
            d_depth = accumulate(d_depth, weight, d_pixel_depth)
        store(state, here + _TRANSMITTANCE, after)
        store(alphas, hit * LANES, where(goes_on, transmittance * own - behind, 0) * odds)
        store(state, here + _BEHIND, behind - weight * own)
        d_red = accumulate(d_red, weight, d_pixel_red)
        d_green = accumulate(d_green, weight, d_pixel_green)
        d_blue = accumulate(d_blue, weight, d_pixel_blue)
        error = accumulate(error, weight, load(state, here + _ERROR))
        hit += 1

    ellipse = ellipse_of(rows, splat, left, top)
    shear = ellipse.uy / ellipse.vy
    sum_s = su = sv = suu = suv = svv = abs_x = abs_y = zero_total()
    remaining = squares
    hit = first_hit
    while remaining:
        u, v = whitened(ellipse, lowest_bit(remaining))
        remaining &= remaining - 1
        s = load(alphas, hit * LANES)
        s_times_u = s * u
        s_times_v = s * v
        sum_s = accumulate(sum_s, s, 1)
        su = accumulate(su, s_times_u, 1)
        sv = accumulate(sv, s_times_v, 1)
        suu = accumulate(suu, s_times_u, u)
        suv = accumulate(suv, s_times_u, v)
        svv = accumulate(svv, s_times_v, v)
        abs_x = accumulate(abs_x, absolute(s_times_u), 1)
        abs_y = accumulate(abs_y, absolute(shear * s_times_u + s_times_v), 1)
        hit += 1
    return sums((sum_s, su, sv, suu, suv, svv, d_red, d_green, d_blue, abs_x, abs_y, error, d_depth)), hit


@kernel
def blend_backward(
    ticket: np.ndarray,
    view: Viewpoint,
    splats: Splats,
    tiles: Tiles,
    frame: FramePlanes,
    d_frame: FramePlanes,
    error: np.ndarray,
    intersection_gradients: np.ndarray,
) -> None:
    """Fill each intersection's slot with its gradient. `d_frame` and `error` hold zeros beyond the image's edge."""
    state = scratch_floats(_STATE_SIZE)
    d_depths = scratch_floats(_D_DEPTHS_SIZE)
    alphas = scratch_floats(ALPHAS_SIZE)
    with_depth = len(d_frame.depth) > 0
    rows = splats.rows
    for turn in claims(ticket, len(tiles.order), 1):
        tile = tiles.order[turn]
        tile_x = tile % view.tiles_across
        tile_y = tile // view.tiles_across
        left = tile_x * TILE
        top = tile_y * TILE
        _start_tile(left, top, frame, d_frame, error, state, d_depths)

        first = tiles.starts[tile]
        stop = tiles.starts[tile + 1]
        while first < stop:
            batch_stop = next_batch(rows, tiles, first, stop, left, top, alphas)
            hit = 0
            for intersection in range(first, batch_stop):
                prefetch(rows, splat_of(tiles, min(intersection + _PREFETCH_INTERSECTIONS_AHEAD, stop - 1)))
                splat = splat_of(tiles, intersection)
                first_x, stop_x, first_y, _ = tiles_of(rows, splat)
                slot = item(splats.int_rows, splat + FIRST_SLOT)
                slot += (tile_y - first_y) * (stop_x - first_x) + tile_x - first_x
                squares = item(tiles.squares, intersection)
                gradient = fill(0)
                if squares:
                    prefetch(intersection_gradients, slot * INTERSECTION_GRADIENT_SIZE)
                    gradient, hit = _intersection_gradient(
                        rows, splat, squares, left, top, alphas, hit, state, d_depths, with_depth
                    )
                store(intersection_gradients, slot * INTERSECTION_GRADIENT_SIZE, gradient)
            first = batch_stop
