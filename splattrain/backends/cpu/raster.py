"""Blend each tile's splats front to back, and run that blend backward.

Image planes are `[channel, PAD + row, PAD + column]`, rounded up to whole tiles. A set of a tile's
squares is a 64-bit integer, eight bits to a row. A *hit* is one splat in one square.

Both passes take a batch of hits through several short loops. One long loop would be a single chain
of dependent instructions, too long for the processor to overlap with the next.
"""

from typing import NamedTuple

import numpy as np

from splattrain.backends.cpu import layout as at
from splattrain.backends.cpu.binning import sort_by_depth, tiles_of
from splattrain.backends.cpu.jit import inlined, kernel
from splattrain.backends.cpu.lanes import (
    Lanes,
    absolute,
    bits,
    exp2,
    fill,
    floor,
    lowest_bit,
    maximum,
    minimum,
    pack,
    span_bits,
    sqrt,
    where,
)
from splattrain.backends.cpu.layout import DARK, DENSEST, FAINTEST, PAD, TILE, Shot, Triple
from splattrain.backends.cpu.memory import (
    Buffer,
    claims,
    item,
    load,
    load_square,
    prefetch,
    scratch_floats,
    scratch_ints,
    store,
    store_square,
)
from splattrain.backends.cpu.totals import add, nothing, sums

_SQUARE_X = (np.arange(64) % 8 * 4).astype(np.float32)
_SQUARE_Y = (np.arange(64) // 8 * 4).astype(np.float32)
_INDEX = 0xFFFFFFFF  # the part of a key that names the Gaussian
_GROUP = 32  # splats between two looks at which squares have gone dark
_BATCH = 48  # hits, give or take one splat's 64; the scratch space below holds 128


class Tiles(NamedTuple):
    order: np.ndarray  # fullest first, so that threads finish together
    starts: np.ndarray  # where each tile's pairs begin
    keys: np.ndarray
    squares: np.ndarray  # for each pair, the squares in which it was blended


class _Shape(NamedTuple):
    u: Lanes  # at the pixels of the tile's first square
    v: Lanes
    ux: float
    uy: float
    vy: float


@inlined
def _shape_of(splats: np.ndarray, row: int, left: int, top: int) -> _Shape:
    dx = pack((0, 1, 2, 3, 0, 1, 2, 3, 0, 1, 2, 3, 0, 1, 2, 3)) + (left + 0.5) - item(splats, row + at.X)
    dy = pack((0, 0, 0, 0, 1, 1, 1, 1, 2, 2, 2, 2, 3, 3, 3, 3)) + (top + 0.5) - item(splats, row + at.Y)
    ux, uy, vy = item(splats, row + at.UX), item(splats, row + at.UY), item(splats, row + at.VY)
    return _Shape(ux * dx + uy * dy, vy * dy, ux, uy, vy)


@inlined
def _whitened(shape: _Shape, square: int) -> tuple[Lanes, Lanes]:
    x, y = fill(item(_SQUARE_X, square)), fill(item(_SQUARE_Y, square))
    return shape.u + shape.uy * y + shape.ux * x, shape.v + shape.vy * y


@inlined
def _colour_of(splats: np.ndarray, row: int) -> tuple[float, float, float]:
    return item(splats, row + at.RED), item(splats, row + at.GREEN), item(splats, row + at.BLUE)


@inlined
def _row_of(tiles: Tiles, pair: int) -> int:
    return (item(tiles.keys, pair) & _INDEX) * 16


@inlined
def _next_batch(splats: np.ndarray, tiles: Tiles, first: int, end: int, left: int, top: int, alphas: Buffer) -> int:
    """Write the alpha of each hit of the pairs from `first` on. Gives the pair after the batch."""
    hits, pair = 0, first
    while pair < end and hits < _BATCH:
        todo, row = item(tiles.squares, pair), _row_of(tiles, pair)
        pair += 1
        if todo:
            shape, level = _shape_of(splats, row, left, top), item(splats, row + at.LEVEL)
            while todo:
                u, v = _whitened(shape, lowest_bit(todo))
                todo &= todo - 1
                store(alphas, hits * 16, level - v * v - u * u)
                hits += 1
    for hit in range(0, hits, 2):
        one, other = load(alphas, hit * 16), load(alphas, hit * 16 + 16)
        store(alphas, hit * 16, where(one >= FAINTEST, minimum(exp2(one), DENSEST), 0))
        store(alphas, hit * 16 + 16, where(other >= FAINTEST, minimum(exp2(other), DENSEST), 0))
    return pair


@inlined
def _squares_touched(splats: np.ndarray, row: int, left: int, top: int) -> int:
    """The squares that the splat's ellipse reaches.

    Lanes 0-7 find its left end in each row of squares, and lanes 8-15 its right end.
    """
    side = pack((-1, -1, -1, -1, -1, -1, -1, -1, 1, 1, 1, 1, 1, 1, 1, 1))
    ux, uy, vy = item(splats, row + at.UX), item(splats, row + at.UY), item(splats, row + at.VY)
    radius2 = item(splats, row + at.LEVEL) - FAINTEST + np.float32(1e-3)
    upper = pack((0, 4, 8, 12, 16, 20, 24, 28, 0, 4, 8, 12, 16, 20, 24, 28)) + (top + 0.5) - item(splats, row + at.Y)
    widest = side * (-uy / vy * np.sqrt(radius2 / (uy * uy + vy * vy)))
    dy = minimum(maximum(widest, upper), upper + 3)
    room = radius2 - (vy * dy) * (vy * dy)
    end = (side * sqrt(maximum(room, 0)) - uy * dy) * (np.float32(1) / ux) + item(splats, row + at.X) - left
    # A square's pixel centres lie 0.5 to 3.5 from its left edge.
    end = floor(end * 0.25 + (0.5 + side * 0.376))
    return span_bits(where(room > 0, minimum(maximum(end, 0), 8), 0))


@inlined
def _corner(planes: np.ndarray, left: int, top: int, square: int) -> int:
    return (PAD + top + (square >> 3) * 4) * planes.shape[2] + PAD + left + (square & 7) * 4


@inlined
def _blend(splats: np.ndarray, tiles: Tiles, first: int, last: int, alphas: Buffer, state: Buffer) -> int:
    """Blend a batch, and strike out the hits that coloured nothing. Gives the squares of those."""
    hit = missed = 0
    for pair in range(first, last):
        todo, idle = item(tiles.squares, pair), 0
        red, green, blue = _colour_of(splats, _row_of(tiles, pair))
        while todo:
            square = lowest_bit(todo)
            todo &= todo - 1
            here = square * 64
            light = load(state, here + 48)
            weight = load(alphas, hit * 16) * light
            hit += 1
            weight, light = (
                where(light - weight > DARK, weight, 0),
                where(light - weight > DARK, light - weight, -absolute(light)),
            )
            store(state, here + 48, light)  # a pixel that has ended keeps its light, negated
            store(state, here, load(state, here) + weight * red)
            store(state, here + 16, load(state, here + 16) + weight * green)
            store(state, here + 32, load(state, here + 32) + weight * blue)
            idle |= np.int64(bits(weight > 0) == 0) << square
        tiles.squares[pair] &= ~idle
        missed |= idle
    return missed


@kernel
def composite(
    ticket: np.ndarray, shot: Shot, splats: np.ndarray, tiles: Tiles, background: Triple, image: np.ndarray
) -> None:
    """Sort each tile and blend it into `image`: red, green, blue over the background, and alpha."""
    state = scratch_floats(4096)  # for each square: red, green, blue, and the light that is left
    alphas, counters = scratch_floats(2048), scratch_ints(1024)
    stride, plane = image.shape[2], image.shape[1] * image.shape[2]
    for turn in claims(ticket, len(tiles.order), 1):
        tile = tiles.order[turn]
        left, top = tile % shot.across * TILE, tile // shot.across * TILE
        start, end = tiles.starts[tile], tiles.starts[tile + 1]
        sort_by_depth(tiles.keys, tiles.squares, start, end, counters)
        lit = 0
        for square in range(64):
            for channel in range(3):
                store(state, square * 64 + channel * 16, 0)
            store(state, square * 64 + 48, 1)
            if left + (square & 7) * 4 < shot.width and top + (square >> 3) * 4 < shot.height:
                lit |= 1 << square

        for group in range(start, end, _GROUP):
            first, beyond, missed = group, min(group + _GROUP, end), 0
            for pair in range(first, beyond):
                prefetch(splats, _row_of(tiles, min(pair + _GROUP, end - 1)))
                tiles.squares[pair] = _squares_touched(splats, _row_of(tiles, pair), left, top) & lit if lit else 0
            while lit and first < beyond:
                last = _next_batch(splats, tiles, first, beyond, left, top, alphas)
                missed |= _blend(splats, tiles, first, last, alphas, state)
                first = last
            while missed:
                square = lowest_bit(missed)
                missed &= missed - 1
                lit &= ~(np.int64(bits(load(state, square * 64 + 48) > 0) == 0) << square)

        for square in range(64):
            corner, light = _corner(image, left, top, square), absolute(load(state, square * 64 + 48))
            for channel in range(3):
                value = load(state, square * 64 + channel * 16) + light * background[channel]
                store_square(image, channel * plane + corner, stride, value)
            store_square(image, 3 * plane + corner, stride, 1 - light)


@inlined
def _pair_gradient(
    splats: np.ndarray, row: int, squares: int, left: int, top: int, alphas: Buffer, first_hit: int, state: Buffer
) -> tuple[Lanes, int]:
    """A pair's row of gradient sums, and the hit after its last."""
    colour = _colour_of(splats, row)
    d_red = d_green = d_blue = error = nothing()
    todo, hit = squares, first_hit
    while todo:
        here = lowest_bit(todo) * 96
        todo &= todo - 1
        alpha, light, behind = load(alphas, hit * 16), load(state, here + 64), load(state, here + 80)
        odds = where(alpha < DENSEST, alpha / (1 - alpha), 0)  # a capped alpha has no slope
        red, green, blue = load(state, here), load(state, here + 16), load(state, here + 32)
        own = red * colour[0] + green * colour[1] + blue * colour[2]
        weight = alpha * light
        goes_on = light - weight > DARK
        store(state, here + 64, light - weight)
        store(alphas, hit * 16, where(goes_on, light * own - behind, 0) * odds)  # alpha * dLoss/dAlpha
        weight = where(goes_on, weight, 0)
        store(state, here + 80, behind - weight * own)
        d_red, d_green, d_blue = add(d_red, weight, red), add(d_green, weight, green), add(d_blue, weight, blue)
        error = add(error, weight, load(state, here + 48))
        hit += 1

    shape = _shape_of(splats, row, left, top)
    s = su = sv = suu = suv = svv = abs_x = abs_y = nothing()
    todo, hit, lean = squares, first_hit, shape.uy / shape.vy
    while todo:
        u, v = _whitened(shape, lowest_bit(todo))
        todo &= todo - 1
        push = load(alphas, hit * 16)
        push_u, push_v = push * u, push * v
        s, su, sv = add(s, push, 1), add(su, push_u, 1), add(sv, push_v, 1)
        suu, suv, svv = add(suu, push_u, u), add(suv, push_u, v), add(svv, push_v, v)
        abs_x, abs_y = add(abs_x, absolute(push_u), 1), add(abs_y, absolute(lean * push_u + push_v), 1)
        hit += 1
    return sums((s, su, sv, suu, suv, svv, d_red, d_green, d_blue, abs_x, abs_y, error)), hit


@kernel
def composite_backward(
    ticket: np.ndarray, shot: Shot, splats: np.ndarray, splat_bits: np.ndarray, tiles: Tiles, image: np.ndarray,
    slope: np.ndarray, pair_gradients: np.ndarray,
) -> None:  # fmt: skip
    """Fill each pair's slot. This also runs front to back, so it stores nothing from the blend.

    `slope` holds dLoss/dColour and then the error of each pixel.
    """
    # For each square: the four planes of `slope`, the light, and slope . (colour still to come).
    state, alphas = scratch_floats(6144), scratch_floats(2048)
    stride, plane = image.shape[2], image.shape[1] * image.shape[2]
    for turn in claims(ticket, len(tiles.order), 1):
        tile = tiles.order[turn]
        column, line = tile % shot.across, tile // shot.across
        left, top = column * TILE, line * TILE
        for square in range(64):
            corner, behind = _corner(image, left, top, square), fill(0)
            for channel in range(3):
                value = load_square(slope, channel * plane + corner, stride)
                behind += value * load_square(image, channel * plane + corner, stride)
                store(state, square * 96 + channel * 16, value)
            store(state, square * 96 + 48, load_square(slope, 3 * plane + corner, stride))
            store(state, square * 96 + 64, 1)
            store(state, square * 96 + 80, behind)

        first, end = tiles.starts[tile], tiles.starts[tile + 1]
        while first < end:
            last, hit = _next_batch(splats, tiles, first, end, left, top, alphas), 0
            for pair in range(first, last):
                prefetch(splats, _row_of(tiles, min(pair + 24, end - 1)))
                row, squares, gradient = _row_of(tiles, pair), item(tiles.squares, pair), fill(0)
                first_column, beyond, first_line, _ = tiles_of(splats, row >> 4)
                slot = item(splat_bits, row + at.FIRST_SLOT)
                slot += (line - first_line) * (beyond - first_column) + column - first_column
                if squares:
                    prefetch(pair_gradients, slot * 16)
                    gradient, hit = _pair_gradient(splats, row, squares, left, top, alphas, hit, state)
                store(pair_gradients, slot * 16, gradient)
            first = last
