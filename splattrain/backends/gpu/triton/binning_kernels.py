"""The kernels that list the tile intersections: each splat in each tile that it touches."""

import triton
import triton.language as tl

from splattrain.backends import rasterizer
from splattrain.backends.gpu.triton.geometry import load_three
from splattrain.backends.gpu.triton.jit import clamp, kernel, load_vector, store_vector
from splattrain.backends.gpu.triton.layout import (
    FOOTPRINT_ROWS,
    INTERSECTIONS,
    SPLAT_COLOUR,
    SPLAT_PLACE,
    SPLAT_REACH,
    SPLAT_SIZE,
    TILE,
)

SMALLEST_ALPHA = tl.constexpr(rasterizer.SMALLEST_ALPHA)
CULLED_DEPTH = tl.constexpr(3e38)
REACH_SLACK = tl.constexpr(0.05)  # in the logarithm of alpha. It keeps rounding from losing a tile


@triton.jit
def _tile_range(centre: tl.tensor, radius: tl.tensor, tiles: tl.tensor) -> tuple:
    """Along x or y: the first tile that a splat's box reaches, and how many it reaches. Both are floats."""
    first = clamp(tl.floor((centre - radius) / TILE), 0.0, tiles.to(tl.float32))
    stop = clamp(tl.ceil((centre + radius) / TILE), 0.0, tiles.to(tl.float32))
    return first, stop - first


@kernel
def count_tiles(
    centres: tl.tensor,
    conics: tl.tensor,
    opacities: tl.tensor,
    colours: tl.tensor,
    depths: tl.tensor,
    radii: tl.tensor,
    splats: tl.tensor,
    tile_counts: tl.tensor,
    sort_keys: tl.tensor,
    count: tl.tensor,
    tiles_across: tl.tensor,
    tiles_down: tl.tensor,
) -> None:
    """For each splat: the tiles in its box, a depth to sort by, and its row of `splats` if it is visible."""
    indices = tl.program_id(0).to(tl.int64) * FOOTPRINT_ROWS + tl.arange(0, FOOTPRINT_ROWS)
    exists = indices < count
    radius_x = tl.load(radii + 2 * indices, exists, 0)
    visible = radius_x > 0
    x = tl.load(centres + 2 * indices, visible, 0.0)
    y = tl.load(centres + 2 * indices + 1, visible, 0.0)
    first_x, across = _tile_range(x, radius_x, tiles_across)
    first_y, down = _tile_range(y, tl.load(radii + 2 * indices + 1, visible, 0), tiles_down)
    xx, xy, yy = load_three(conics + 3 * indices, visible)
    red, green, blue = load_three(colours + 3 * indices, visible)
    opacity = tl.load(opacities + indices, visible, 0.0)
    depth = tl.load(depths + indices, visible, CULLED_DEPTH)

    tl.store(tile_counts + indices, (across * down).to(tl.int32), exists)
    tl.store(sort_keys + indices, depth, exists)
    rows = indices * SPLAT_SIZE
    store_vector(splats, rows + SPLAT_PLACE, visible, x, y, xx, xy)
    store_vector(splats, rows + SPLAT_REACH, visible, yy, opacity, first_y * tiles_across + first_x, across)
    store_vector(splats, rows + SPLAT_COLOUR, visible, red, green, blue, depth)


@triton.jit
def _least_along_edge(
    across: tl.tensor, first: tl.tensor, conic_across: tl.tensor, conic_xy: tl.tensor, conic_along: tl.tensor
) -> tl.tensor:
    """The least squared distance from a splat, over a line of a tile's pixels that begins at `first`."""
    nearest = -conic_xy * across / conic_along
    beside = clamp(nearest, first, first + (TILE - 1)) - nearest
    return conic_along * beside * beside + across * (conic_across * across + conic_xy * nearest)


@triton.jit
def _touches(
    left: tl.tensor, top: tl.tensor, xx: tl.tensor, xy: tl.tensor, yy: tl.tensor, opacity: tl.tensor
) -> tl.tensor:
    """Whether a splat's ellipse reaches the tile whose first pixel is at that offset from it.

    It comes nearest on the column or the row that is nearest.
    """
    on_column = _least_along_edge(clamp(0.0, left, left + (TILE - 1)), top, xx, xy, yy)
    on_row = _least_along_edge(clamp(0.0, top, top + (TILE - 1)), left, yy, xy, xx)
    return tl.minimum(on_column, on_row) < 2 * (tl.log(opacity / SMALLEST_ALPHA) + REACH_SLACK)


@kernel
def list_intersections(
    splats: tl.tensor,
    nearest_first: tl.tensor,
    intersection_stops: tl.tensor,
    intersection_tiles: tl.tensor,
    intersection_splats: tl.tensor,
    count: tl.tensor,
    count_bits: tl.tensor,
    capacity: tl.tensor,
    tiles_across: tl.tensor,
    tiles_down: tl.tensor,
) -> None:
    """Fill the buffer, nearest first. Spare entries, and ellipses that miss their tile, get a tile past the last.

    `intersection_stops` is the running sum of the tile counts of `nearest_first`. Each intersection finds its splat
    there by bisection, so a splat that fills the screen holds up no thread.
    """
    first_intersection = tl.program_id(0).to(tl.int64) * INTERSECTIONS
    intersections = first_intersection + tl.arange(0, INTERSECTIONS)
    total = tl.load(intersection_stops + count - 1)
    tiles = tl.zeros((INTERSECTIONS,), tl.int32) + tiles_across * tiles_down
    indices = tl.zeros((INTERSECTIONS,), tl.int64)
    if first_intersection < total:
        is_used = intersections < total
        ranks = tl.zeros((INTERSECTIONS,), tl.int32)  # how many splats end at or before the intersection
        starts = tl.zeros((INTERSECTIONS,), tl.int64)
        for bit in range(count_bits):
            tried = tl.minimum(ranks + (1 << (count_bits - 1 - bit)), count)
            stops = tl.load(intersection_stops + tried - 1)
            ranks = tl.where(stops <= intersections, tried, ranks)
            starts = tl.where(stops <= intersections, stops, starts)
        indices = tl.load(nearest_first + ranks, is_used, 0)
        x, y, xx, xy = load_vector(splats, indices * SPLAT_SIZE + SPLAT_PLACE, is_used)
        yy, opacity, first_tile, across = load_vector(splats, indices * SPLAT_SIZE + SPLAT_REACH, is_used)
        box_width = tl.maximum(across.to(tl.int32), 1)
        within_box = (intersections - starts).to(tl.int32)
        tile = first_tile.to(tl.int32) + within_box // box_width * tiles_across + within_box % box_width
        left = tile % tiles_across * TILE + 0.5 - x
        top = tile // tiles_across * TILE + 0.5 - y
        tiles = tl.where(is_used & _touches(left, top, xx, xy, yy, opacity), tile, tiles)
    tl.store(intersection_tiles + intersections, tiles, intersections < capacity)
    tl.store(intersection_splats + intersections, indices.to(tl.int32), intersections < capacity)
