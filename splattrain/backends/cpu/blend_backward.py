"""The kernel for the blend's backward pass. docs/backward-pass.md has the derivation.

It runs front to back, as the blend does, so it needs only the finished frame and the squares of each intersection.
"""

import numpy as np

from splattrain.backends.cpu.binning import tiles_of
from splattrain.backends.cpu.hits import (
    HIT_LANES_SIZE,
    MOST_HITS,
    Batch,
    FramePlanes,
    new_batch,
    next_batch,
    pixel_index,
    splat_colour,
    splat_of,
    square_position,
)
from splattrain.backends.cpu.jit import inlined, kernel
from splattrain.backends.cpu.lanes import LANES, Lanes, absolute, bit_count, fill, where
from splattrain.backends.cpu.layout import (
    DEPTH,
    FIRST_SLOT,
    INTERSECTION_GRADIENT_SIZE,
    SPLAT_SIZE,
    SQUARES,
    TILE,
    UY,
    VY,
    IntersectionGradients,
    Splats,
    Tiles,
)
from splattrain.backends.cpu.memory import (
    Buffer,
    item,
    load,
    load_square,
    prefetch,
    scratch_floats,
    scratch_ints,
    store,
)
from splattrain.backends.cpu.scheduling import claims
from splattrain.backends.cpu.totals import accumulate, sums, zero_total
from splattrain.backends.cpu.viewpoint import Viewpoint
from splattrain.backends.rasterizer import LARGEST_ALPHA, SMALLEST_TRANSMITTANCE

# The state of a square. BEHIND is the pixel's gradient times all that is still to be blended into it. The gradients
# of the depth lie apart, so that they take no room in the cache unless they are given.
_D_RED, _D_GREEN, _D_BLUE, _ERROR, _TRANSMITTANCE, _BEHIND, _STATE_STRIDE = range(0, 7 * LANES, LANES)
_STATE_SIZE = SQUARES * _STATE_STRIDE
_D_DEPTHS_SIZE = SQUARES * LANES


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
def _slot_of(splats: Splats, splat: int, tile_x: int, tile_y: int) -> int:
    first_x, stop_x, first_y, _ = tiles_of(splats.rows, splat)
    return item(splats.int_rows, splat + FIRST_SLOT) + (tile_y - first_y) * (stop_x - first_x) + tile_x - first_x


@inlined
def _take_back_hits(
    rows: np.ndarray, batch: Batch, hits: int, weights: Buffer, state: Buffer, d_depths: Buffer, with_depth: bool
) -> None:
    """Write each hit's blend weights, and its s in place of its alpha."""
    for hit in range(hits):
        square = np.int64(batch.squares[hit])
        splat = batch.gaussians[hit] * SPLAT_SIZE
        here = square * _STATE_STRIDE
        red, green, blue = splat_colour(rows, splat)
        own = load(state, here + _D_RED) * red + load(state, here + _D_GREEN) * green
        own += load(state, here + _D_BLUE) * blue
        if with_depth:
            own += load(d_depths, square * LANES) * item(rows, splat + DEPTH)
        alpha = load(batch.alphas, hit * LANES)
        transmittance = load(state, here + _TRANSMITTANCE)
        behind = load(state, here + _BEHIND)
        odds = where(alpha < LARGEST_ALPHA, alpha / (1 - alpha), 0)  # a capped alpha has no gradient
        weight = alpha * transmittance
        after = transmittance - weight
        goes_on = after > SMALLEST_TRANSMITTANCE
        weight = where(goes_on, weight, 0)
        store(state, here + _TRANSMITTANCE, after)
        store(state, here + _BEHIND, behind - weight * own)
        store(weights, hit * LANES, weight)
        store(batch.alphas, hit * LANES, where(goes_on, transmittance * own - behind, 0) * odds)


@inlined
def _sum_hits(
    shear: float, batch: Batch, hits: range, weights: Buffer, state: Buffer, d_depths: Buffer, with_depth: bool
) -> Lanes:
    """An intersection's row of sums. One loop would need more registers than there are."""
    d_red = d_green = d_blue = d_depth = error = sum_s = zero_total()
    for hit in hits:
        square = np.int64(batch.squares[hit])
        here = square * _STATE_STRIDE
        weight = load(weights, hit * LANES)
        d_red = accumulate(d_red, weight, load(state, here + _D_RED))
        d_green = accumulate(d_green, weight, load(state, here + _D_GREEN))
        d_blue = accumulate(d_blue, weight, load(state, here + _D_BLUE))
        error = accumulate(error, weight, load(state, here + _ERROR))
        sum_s = accumulate(sum_s, load(batch.alphas, hit * LANES), 1)
        if with_depth:
            d_depth = accumulate(d_depth, weight, load(d_depths, square * LANES))

    su = sv = suu = suv = svv = abs_x = abs_y = zero_total()
    for hit in hits:
        u = load(batch.u, hit * LANES)
        v = load(batch.v, hit * LANES)
        s = load(batch.alphas, hit * LANES)
        s_times_u = s * u
        s_times_v = s * v
        su = accumulate(su, s_times_u, 1)
        sv = accumulate(sv, s_times_v, 1)
        suu = accumulate(suu, s_times_u, u)
        suv = accumulate(suv, s_times_u, v)
        svv = accumulate(svv, s_times_v, v)
        abs_x = accumulate(abs_x, absolute(s_times_u), 1)
        abs_y = accumulate(abs_y, absolute(shear * s_times_u + s_times_v), 1)
    return sums((sum_s, su, sv, suu, suv, svv, d_red, d_green, d_blue, abs_x, abs_y, error, d_depth))


@kernel
def blend_backward(
    ticket: np.ndarray,
    view: Viewpoint,
    splats: Splats,
    tiles: Tiles,
    frame: FramePlanes,
    d_frame: FramePlanes,
    error: np.ndarray,
    gradients: IntersectionGradients,
) -> None:
    """Fill the slots of the intersections that the blend kept. `d_frame` and `error` are zero beyond the image."""
    state = scratch_floats(_STATE_SIZE)
    d_depths = scratch_floats(_D_DEPTHS_SIZE)
    batch = new_batch()
    weights = scratch_floats(HIT_LANES_SIZE)
    slots = scratch_ints(MOST_HITS)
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
        while first < tiles.stops[tile]:
            stop, hits = next_batch(rows, tiles, first, tiles.stops[tile], left, top, batch)
            for intersection in range(first, stop):
                slot = _slot_of(splats, splat_of(tiles, intersection), tile_x, tile_y)
                prefetch(gradients.rows, slot * INTERSECTION_GRADIENT_SIZE)
                slots[intersection - first] = slot
            _take_back_hits(rows, batch, hits, weights, state, d_depths, with_depth)
            hit = 0
            for intersection in range(first, stop):
                splat = splat_of(tiles, intersection)
                shear = item(rows, splat + UY) / item(rows, splat + VY)
                own_hits = range(hit, hit + bit_count(item(tiles.squares, intersection)))
                gradient = _sum_hits(shear, batch, own_hits, weights, state, d_depths, with_depth)
                slot = slots[intersection - first]
                store(gradients.rows, slot * INTERSECTION_GRADIENT_SIZE, gradient)
                gradients.is_filled[slot] = 1
                hit = own_hits.stop
            first = stop
