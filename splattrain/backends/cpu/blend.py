"""The kernel that sorts each tile's splats and blends them front to back."""

import numpy as np

from splattrain.backends.cpu.binning import SORT_COUNTERS, sort_by_depth
from splattrain.backends.cpu.hits import (
    PIXEL_X,
    PIXEL_Y,
    FramePlanes,
    new_batch,
    next_batch,
    pixel_index,
    splat_colour,
    splat_of,
    square_position,
)
from splattrain.backends.cpu.jit import inlined, kernel
from splattrain.backends.cpu.lanes import (
    LANES,
    Lanes,
    absolute,
    any_positive,
    floor,
    lowest_bit,
    maximum,
    minimum,
    pack,
    span_bits,
    sqrt,
    where,
)
from splattrain.backends.cpu.layout import (
    DEPTH,
    LOG_OPACITY,
    LOG_SMALLEST_ALPHA,
    SQUARES,
    SQUARES_ACROSS,
    TILE,
    UX,
    UY,
    VY,
    Tiles,
    Triple,
    X,
    Y,
)
from splattrain.backends.cpu.memory import (
    SQUARE,
    Buffer,
    item,
    load,
    prefetch,
    scratch_floats,
    scratch_ints,
    store,
    store_square,
)
from splattrain.backends.cpu.scheduling import claims
from splattrain.backends.cpu.viewpoint import Viewpoint
from splattrain.backends.rasterizer import SMALLEST_TRANSMITTANCE

# The state of a square. A pixel that has ended keeps its transmittance, negated. The depths lie apart, so that they
# take no room in the cache unless they are asked for.
_RED, _GREEN, _BLUE, _TRANSMITTANCE, _STATE_STRIDE = range(0, 5 * LANES, LANES)
_STATE_SIZE = SQUARES * _STATE_STRIDE
_DEPTHS_SIZE = SQUARES * LANES

_GROUP = 32  # splats between two looks at which squares have ended
_ENDS_SIZE = _GROUP * LANES

# For `_ends`, whose lanes find the left end of an ellipse in each row of squares, and then the right end.
_SIDES = (-1,) * SQUARES_ACROSS + (1,) * SQUARES_ACROSS
_ROW_TOPS = tuple(range(0, TILE, SQUARE)) * 2
_RADIUS_SLACK = np.float32(1e-3)  # these two keep rounding from losing a square
_END_SLACK = 1e-3
_HALF_SPAN = (SQUARE - 1) / 2 / SQUARE + _END_SLACK  # from a square's middle to its outer pixel centres, in squares


@inlined
def _ends(rows: np.ndarray, splat: int, left: int, top: int) -> Lanes:
    """The squares that a splat's ellipse reaches, as `span_bits` takes them."""
    side = pack(_SIDES)
    ux = item(rows, splat + UX)
    uy = item(rows, splat + UY)
    vy = item(rows, splat + VY)
    squared_radius = item(rows, splat + LOG_OPACITY) - LOG_SMALLEST_ALPHA + _RADIUS_SLACK
    first_dy = pack(_ROW_TOPS) + (top + 0.5) - item(rows, splat + Y)
    widest_dy = side * (-uy / vy * np.sqrt(squared_radius / (uy * uy + vy * vy)))
    dy = minimum(maximum(widest_dy, first_dy), first_dy + (SQUARE - 1))
    squared_u = squared_radius - (vy * dy) * (vy * dy)
    dx = (side * sqrt(maximum(squared_u, 0)) - uy * dy) * (np.float32(1) / ux)
    end = floor((dx + item(rows, splat + X) - left) * (1 / SQUARE) + (0.5 + side * _HALF_SPAN))
    return where(squared_u > 0, minimum(maximum(end, 0), SQUARES_ACROSS), 0)


@inlined
def _blend_batch(
    rows: np.ndarray,
    tiles: Tiles,
    first: int,
    stop: int,
    alphas: Buffer,
    state: Buffer,
    depths: Buffer,
    with_depth: bool,
    hidden_transmittance: float,
) -> int:
    """Blend a batch, and strike out the hits that coloured nothing or are all but hidden. Gives their squares."""
    hit = 0
    idle_in_batch = 0
    for intersection in range(first, stop):
        splat = splat_of(tiles, intersection)
        red, green, blue = splat_colour(rows, splat)
        depth = item(rows, splat + DEPTH)
        remaining = item(tiles.squares, intersection)
        idle = 0
        while remaining:
            square = lowest_bit(remaining)
            remaining &= remaining - 1
            here = square * _STATE_STRIDE
            transmittance = load(state, here + _TRANSMITTANCE)
            weight = load(alphas, hit * LANES) * transmittance
            hit += 1
            after = transmittance - weight
            goes_on = after > SMALLEST_TRANSMITTANCE
            weight = where(goes_on, weight, 0)
            store(state, here + _TRANSMITTANCE, where(goes_on, after, -absolute(transmittance)))
            store(state, here + _RED, load(state, here + _RED) + weight * red)
            store(state, here + _GREEN, load(state, here + _GREEN) + weight * green)
            store(state, here + _BLUE, load(state, here + _BLUE) + weight * blue)
            if with_depth:
                store(depths, square * LANES, load(depths, square * LANES) + weight * depth)
            idle |= np.int64(not any_positive(minimum(weight, transmittance - hidden_transmittance))) << square
        tiles.squares[intersection] &= ~idle
        idle_in_batch |= idle
    return idle_in_batch


@inlined
def _keep(tiles: Tiles, intersection: int, squares: int, place: int) -> int:
    """Move an intersection forward to `place`, if it has any squares. Gives the next free place."""
    tiles.keys[place] = item(tiles.keys, intersection)
    tiles.squares[place] = squares
    return place + (squares != 0)


@inlined
def _still_live(live: int, idle: int, state: Buffer, least_transmittance: float) -> int:
    """`live`, without those of the `idle` squares in which no pixel lets more than that through."""
    while idle:
        square = lowest_bit(idle)
        idle &= idle - 1
        has_ended = not any_positive(load(state, square * _STATE_STRIDE + _TRANSMITTANCE) - least_transmittance)
        live &= ~(np.int64(has_ended) << square)
    return live


@inlined
def _start_tile(view: Viewpoint, left: int, top: int, state: Buffer, depths: Buffer, with_depth: bool) -> int:
    """Clear the state, and give the set of squares that lie in the image."""
    in_image = 0
    for square in range(SQUARES):
        here = square * _STATE_STRIDE
        for channel in range(3):
            store(state, here + _RED + channel * LANES, 0)
        store(state, here + _TRANSMITTANCE, 1)
        if with_depth:
            store(depths, square * LANES, 0)
        x, y = square_position(left, top, square)
        if x < view.width and y < view.height:
            in_image |= 1 << square
    return in_image


@inlined
def _write_tile(
    view: Viewpoint, left: int, top: int, state: Buffer, depths: Buffer, background: Triple, frame: FramePlanes
) -> None:
    """Pixels beyond the image's edge get zeros, so the loss can take the planes as they are."""
    stride = frame.colour.shape[2]
    plane_size = frame.colour.shape[1] * stride
    for square in range(SQUARES):
        here = square * _STATE_STRIDE
        x, y = square_position(left, top, square)
        corner = pixel_index(x, y, stride)
        inside = (pack(PIXEL_X) < view.width - x) & (pack(PIXEL_Y) < view.height - y)
        transmittance = absolute(load(state, here + _TRANSMITTANCE))
        for channel in range(3):
            colour = load(state, here + _RED + channel * LANES) + transmittance * background[channel]
            store_square(frame.colour, channel * plane_size + corner, stride, where(inside, colour, 0))
        store_square(frame.alpha, corner, stride, where(inside, 1 - transmittance, 0))
        if len(frame.depth):
            store_square(frame.depth, corner, stride, where(inside, load(depths, square * LANES), 0))


@kernel
def blend(
    ticket: np.ndarray, view: Viewpoint, rows: np.ndarray, tiles: Tiles, background: Triple, frame: FramePlanes
) -> None:
    """Sort `tiles.keys`, and fill `tiles.squares`, `tiles.stops` and `frame`. `rows` are the splats'."""
    state = scratch_floats(_STATE_SIZE)
    depths = scratch_floats(_DEPTHS_SIZE)
    batch = new_batch()
    alphas = batch.alphas
    ends = scratch_floats(_ENDS_SIZE)
    counters = scratch_ints(SORT_COUNTERS)
    with_depth = len(frame.depth) > 0
    hidden = view.hidden_transmittance
    for turn in claims(ticket, len(tiles.order), 1):
        tile = tiles.order[turn]
        left = tile % view.tiles_across * TILE
        top = tile // view.tiles_across * TILE
        start = tiles.starts[tile]
        stop = tiles.starts[tile + 1]
        sort_by_depth(tiles.keys, tiles.squares, start, stop, counters)
        live = _start_tile(view, left, top, state, depths, with_depth)  # the squares with a pixel that has not ended

        kept = start
        for group_start in range(start, stop, _GROUP):
            group = range(group_start, min(group_start + _GROUP, stop))
            for intersection in group:
                prefetch(rows, splat_of(tiles, min(intersection + _GROUP, stop - 1)))
                store(ends, (intersection - group_start) * LANES, _ends(rows, splat_of(tiles, intersection), left, top))
            touching = kept
            for intersection in group:
                squares = span_bits(load(ends, (intersection - group_start) * LANES)) & live
                touching = _keep(tiles, intersection, squares, touching)
            first = kept
            idle = 0
            while first < touching:
                batch_stop, _ = next_batch(rows, tiles, first, touching, left, top, batch)
                if with_depth:  # a constant in each inlined copy takes the test out of its inner loop
                    idle |= _blend_batch(rows, tiles, first, batch_stop, alphas, state, depths, True, hidden)
                else:
                    idle |= _blend_batch(rows, tiles, first, batch_stop, alphas, state, depths, False, hidden)
                first = batch_stop
            for intersection in range(kept, touching):
                kept = _keep(tiles, intersection, item(tiles.squares, intersection), kept)
            live = _still_live(live, idle, state, hidden * hidden)
            if not live:
                break

        tiles.stops[tile] = kept
        _write_tile(view, left, top, state, depths, background, frame)
