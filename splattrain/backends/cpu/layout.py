"""Where the kernels find things.

Gaussians lie in *blocks* of 16, one to a lane: a table is `[block, column, lane]`, with the columns of
`splattrain.gaussians`. An image is cut into *tiles* of 32x32 pixels, and a tile into 8x8 *squares* of 4x4 pixels,
one pixel to a lane. A *splat* is a projected Gaussian, and a *tile intersection* is one splat in one tile.
"""

import math
from typing import NamedTuple

import numpy as np

from splattrain.backends.cpu.lanes import LANES
from splattrain.backends.cpu.memory import SQUARE
from splattrain.backends.rasterizer import SMALLEST_ALPHA

SQUARES_ACROSS = 8  # of a tile, so that a set of its squares is a 64-bit integer, with a byte for each row
SQUARES = SQUARES_ACROSS**2
TILE = SQUARES_ACROSS * SQUARE
PAD = LANES  # the margin of zeros around image planes; it keeps their rows aligned

# The fields of a splat. At an offset (dx, dy) from its centre, alpha = 2 ** (LOG_OPACITY - u*u - v*v), where
# u = UX*dx + UY*dy and v = VY*dy are the *whitened* offsets.
X, Y, UX, UY, VY, LOG_OPACITY, RED, GREEN, BLUE, DEPTH = range(10)
LEFT, RIGHT, TOP, BOTTOM = range(DEPTH + 1, DEPTH + 5)  # its tiles, inclusive
FIRST_SLOT = BOTTOM + 1  # an int32: where its intersections' gradients start
SPLAT_SIZE = LANES

# The fields of an intersection's gradient, which are sums over its pixels. With s = alpha * d_alpha, they are: s, s*u,
# s*v, s*u*u, s*u*v and s*v*v; the gradient of the colour; |s*u| and |s*(u*UY/VY + v)|, for the absolute gradient of
# the centre; the blend weight times the pixel's error; and the gradient of the depth.
S, SU, SV, SUU, SUV, SVV, D_RED, D_GREEN, D_BLUE, ABS_X, ABS_Y, ERROR, D_DEPTH = range(13)
INTERSECTION_GRADIENT_SIZE = LANES

LOG_SMALLEST_ALPHA = np.float32(math.log2(SMALLEST_ALPHA))
LOG2_E = np.float32(math.log2(math.e))
TWO_LN2 = 2 * math.log(2)  # the squared Mahalanobis distance is this times (u*u + v*v)

# An intersection's sort key is the bits of its depth, above the index of its Gaussian.
INDEX_BITS = 32
INDEX_MASK = 2**INDEX_BITS - 1

Triple = tuple[np.float32, np.float32, np.float32]


class Tables(NamedTuple):
    """A model. All are `[block, column, lane]`, with the types and the columns of `splattrain.backends.compact`."""

    values: np.ndarray
    first_moments: np.ndarray
    second_moments: np.ndarray
    steps: np.ndarray
    statistics: np.ndarray


class Splats(NamedTuple):
    rows: np.ndarray  # [Gaussian, SPLAT_SIZE]; only those that are visible hold anything
    int_rows: np.ndarray  # the same memory, as int32
    visible: np.ndarray  # int64 [block]: a bit for each splat that may touch a pixel
    intersection_counts: np.ndarray  # int32 [chunk, tile]; see `binning`


class Tiles(NamedTuple):
    """The intersections, listed by tile."""

    order: np.ndarray  # of the tiles, fullest first, so that threads finish together
    starts: np.ndarray  # [tiles + 1]: where each tile's intersections begin
    stops: np.ndarray  # [tiles]: the end of those that the backward pass needs. The blend moves them to the front
    keys: np.ndarray  # int64 [intersection]
    squares: np.ndarray  # int64 [intersection]: the set of squares in which it was blended


class IntersectionGradients(NamedTuple):
    """Each intersection has its own *slot*, so no two threads add to one number. Slots are in the splats' order."""

    rows: np.ndarray  # [slot, INTERSECTION_GRADIENT_SIZE]
    is_filled: np.ndarray  # uint8 [slot]. The other slots hold anything, and stand for zeros
    slot_ranges: np.ndarray  # int32 [Gaussian, 2]: start and stop, for the visible ones
    visible: np.ndarray  # as in `Splats`


def triple(values: "np.ndarray | tuple[float, ...]") -> Triple:
    return np.float32(values[0]), np.float32(values[1]), np.float32(values[2])


def block_count(gaussians: int) -> int:
    return math.ceil(gaussians / LANES)


def tile_count(pixels: int) -> int:
    """Along one side of an image."""
    return math.ceil(pixels / TILE)
