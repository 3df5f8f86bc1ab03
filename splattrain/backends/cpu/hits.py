"""What the blend and its backward pass share. A *hit* is one splat in one square.

Both passes take a batch of hits through several short loops. One long loop would be a single chain of dependent
instructions, too long for the processor to overlap with the next, and would need more registers than it has.
"""

from typing import NamedTuple

import numpy as np

from splattrain.backends.cpu.jit import expanded, inlined
from splattrain.backends.cpu.lanes import LANES, Lanes, exp2, lowest_bit, minimum, where
from splattrain.backends.cpu.layout import (
    BLUE,
    GREEN,
    INDEX_MASK,
    LOG_OPACITY,
    LOG_SMALLEST_ALPHA,
    PAD,
    RED,
    SPLAT_SIZE,
    SQUARES,
    SQUARES_ACROSS,
    TILE,
    UX,
    UY,
    VY,
    Tiles,
    X,
    Y,
)
from splattrain.backends.cpu.memory import SQUARE, Buffer, item, load, prefetch, scratch_floats, scratch_ints, store
from splattrain.backends.rasterizer import LARGEST_ALPHA

# Each lane's pixel within a square, and each square's first pixel within a tile.
PIXEL_X = tuple(lane % SQUARE for lane in range(LANES))
PIXEL_Y = tuple(lane // SQUARE for lane in range(LANES))
SQUARE_X = (np.arange(SQUARES) % SQUARES_ACROSS * SQUARE).astype(np.float32)
SQUARE_Y = (np.arange(SQUARES) // SQUARES_ACROSS * SQUARE).astype(np.float32)
# `[column or row of squares, lane]`: the centres of a square's pixels within a tile.
_CENTRES_X = np.add.outer(np.arange(0.5, TILE, SQUARE), PIXEL_X).astype(np.float32)
_CENTRES_Y = np.add.outer(np.arange(0.5, TILE, SQUARE), PIXEL_Y).astype(np.float32)
_COLUMN_MASK = SQUARES_ACROSS - 1  # these two give a square's column and row
_ROW_SHIFT = SQUARES_ACROSS.bit_length() - 1

_BATCH = 32  # a batch takes no further splat once it has so many hits
MOST_HITS = _BATCH + SQUARES
HIT_LANES_SIZE = MOST_HITS * LANES
_PREFETCH_INTERSECTIONS_AHEAD = 24


class FramePlanes(NamedTuple):
    """A render, or its gradients, as `[channel, PAD + y, PAD + x]`. Those that are absent have no channels."""

    colour: np.ndarray
    alpha: np.ndarray
    depth: np.ndarray


class Ellipse(NamedTuple):
    u: float  # at the tile's corner
    v: float
    ux: float
    uy: float
    vy: float


class Batch(NamedTuple):
    """Scratch, with an entry for each hit."""

    alphas: Buffer  # these three hold lanes
    u: Buffer
    v: Buffer
    squares: Buffer
    gaussians: Buffer


@inlined
def splat_of(tiles: Tiles, intersection: int) -> int:
    """The element of `Splats.rows` at which an intersection's splat begins."""
    return (item(tiles.keys, intersection) & INDEX_MASK) * SPLAT_SIZE


@inlined
def splat_colour(rows: np.ndarray, splat: int) -> tuple[float, float, float]:
    return item(rows, splat + RED), item(rows, splat + GREEN), item(rows, splat + BLUE)


@inlined
def ellipse_of(rows: np.ndarray, splat: int, left: int, top: int) -> Ellipse:
    """`left` and `top` are the tile's first pixel."""
    dx = np.float32(left) - item(rows, splat + X)
    dy = np.float32(top) - item(rows, splat + Y)
    ux = item(rows, splat + UX)
    uy = item(rows, splat + UY)
    vy = item(rows, splat + VY)
    return Ellipse(ux * dx + uy * dy, vy * dy, ux, uy, vy)


@inlined
def whitened(ellipse: Ellipse, square: int) -> tuple[Lanes, Lanes]:
    """u and v at the pixels of a square."""
    x = load(_CENTRES_X, (square & _COLUMN_MASK) * LANES)
    y = load(_CENTRES_Y, (square >> _ROW_SHIFT) * LANES)
    return ellipse.u + ellipse.uy * y + ellipse.ux * x, ellipse.v + ellipse.vy * y


@inlined
def square_position(left: int, top: int, square: int) -> tuple[int, int]:
    """A square's first pixel in the image."""
    return left + int(item(SQUARE_X, square)), top + int(item(SQUARE_Y, square))


@inlined
def pixel_index(x: int, y: int, stride: int) -> int:
    return (PAD + y) * stride + PAD + x


@inlined
def _alpha(log_alpha: Lanes) -> Lanes:
    return where(log_alpha >= LOG_SMALLEST_ALPHA, minimum(exp2(log_alpha), LARGEST_ALPHA), 0)


@expanded
def new_batch() -> Batch:
    return Batch(
        scratch_floats(HIT_LANES_SIZE),
        scratch_floats(HIT_LANES_SIZE),
        scratch_floats(HIT_LANES_SIZE),
        scratch_ints(MOST_HITS),
        scratch_ints(MOST_HITS),
    )


@inlined
def next_batch(
    rows: np.ndarray, tiles: Tiles, first: int, stop: int, left: int, top: int, batch: Batch
) -> tuple[int, int]:
    """List the hits of the intersections from `first` on. Gives the intersection after the batch, and the count."""
    alphas = batch.alphas
    hits = 0
    intersection = first
    while intersection < stop and hits < _BATCH:
        prefetch(rows, splat_of(tiles, min(intersection + _PREFETCH_INTERSECTIONS_AHEAD, stop - 1)))
        remaining = item(tiles.squares, intersection)
        splat = splat_of(tiles, intersection)
        intersection += 1
        ellipse = ellipse_of(rows, splat, left, top)
        log_opacity = item(rows, splat + LOG_OPACITY)
        while remaining:
            square = lowest_bit(remaining)
            remaining &= remaining - 1
            u, v = whitened(ellipse, square)
            store(alphas, hits * LANES, log_opacity - v * v - u * u)
            store(batch.u, hits * LANES, u)
            store(batch.v, hits * LANES, v)
            batch.squares[hits] = square
            batch.gaussians[hits] = splat // SPLAT_SIZE
            hits += 1
    for hit in range(0, hits, 2):  # two at a time overlap better; the scratch has room for an odd one more
        one = load(alphas, hit * LANES)
        other = load(alphas, (hit + 1) * LANES)
        store(alphas, hit * LANES, _alpha(one))
        store(alphas, (hit + 1) * LANES, _alpha(other))
    return intersection, hits
