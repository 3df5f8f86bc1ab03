"""The kernels that list the tile intersections: each splat in each tile that it touches."""

import triton
import triton.language as tl

from splattrain.backends import rasterizer
from splattrain.backends.gpu.triton.geometry import load_three
from splattrain.backends.gpu.triton.jit import clamp, kernel
from splattrain.backends.gpu.triton.layout import TILE

SMALLEST_ALPHA = tl.constexpr(rasterizer.SMALLEST_ALPHA)
CULLED_DEPTH = tl.constexpr(3e38)
REACH_SLACK = tl.constexpr(0.05)  # in the logarithm of alpha. It keeps rounding from losing a tile


@triton.jit
def _tile_range(centres: tl.tensor, radii: tl.tensor, visible: tl.tensor, tiles: tl.tensor) -> tuple:
    """Along x or y: the first tile that a splat's box reaches, and how many it reaches."""
    centre = tl.load(centres, visible, 0.0)
    radius = tl.load(radii, visible, 0).to(tl.float32)
    first = clamp(tl.floor((centre - radius) / TILE), 0.0, tiles.to(tl.float32)).to(tl.int32)
    stop = clamp(tl.ceil((centre + radius) / TILE), 0.0, tiles.to(tl.float32)).to(tl.int32)
    return first, stop - first


@kernel
def count_tiles(
    centres: tl.tensor,
    radii: tl.tensor,
    depths: tl.tensor,
    tile_counts: tl.tensor,
    sort_keys: tl.tensor,
    count: tl.tensor,
    tiles_across: tl.tensor,
    tiles_down: tl.tensor,
    block_size: tl.constexpr,
) -> None:
    """For each splat: the tiles in its box, and a depth to sort by."""
    splats = tl.program_id(0).to(tl.int64) * block_size + tl.arange(0, block_size)
    exists = splats < count
    visible = tl.load(radii + 2 * splats, exists, 0) > 0
    _, across = _tile_range(centres + 2 * splats, radii + 2 * splats, visible, tiles_across)
    _, down = _tile_range(centres + 2 * splats + 1, radii + 2 * splats + 1, visible, tiles_down)
    tl.store(tile_counts + splats, across * down, exists)
    tl.store(sort_keys + splats, tl.load(depths + splats, visible, CULLED_DEPTH), exists)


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
    centres: tl.tensor, conics: tl.tensor, opacities: tl.tensor, mask: tl.tensor, tile_x: tl.tensor, tile_y: tl.tensor
) -> tl.tensor:
    """Whether a splat's ellipse reaches a tile. It comes nearest on the column or the row that is nearest."""
    left = tile_x * TILE + 0.5 - tl.load(centres, mask, 0.0)
    top = tile_y * TILE + 0.5 - tl.load(centres + 1, mask, 0.0)
    xx, xy, yy = load_three(conics, mask)
    on_column = _least_along_edge(clamp(0.0, left, left + (TILE - 1)), top, xx, xy, yy)
    on_row = _least_along_edge(clamp(0.0, top, top + (TILE - 1)), left, yy, xy, xx)
    reach = tl.log(tl.load(opacities, mask, 1.0) / SMALLEST_ALPHA) + REACH_SLACK
    return mask & (tl.minimum(on_column, on_row) < 2 * reach)


@kernel
def list_intersections(
    centres: tl.tensor,
    conics: tl.tensor,
    opacities: tl.tensor,
    radii: tl.tensor,
    nearest_first: tl.tensor,
    intersection_stops: tl.tensor,
    intersection_tiles: tl.tensor,
    intersection_splats: tl.tensor,
    count: tl.tensor,
    count_bits: tl.tensor,
    capacity: tl.tensor,
    tiles_across: tl.tensor,
    tiles_down: tl.tensor,
    block_size: tl.constexpr,
) -> None:
    """Fill the buffer, nearest first. Spare entries, and ellipses that miss their tile, get a tile past the last.

    `intersection_stops` is the running sum of the tile counts of `nearest_first`. Each intersection finds its splat
    there by bisection, so a splat that fills the screen holds up no thread.
    """
    first_intersection = tl.program_id(0).to(tl.int64) * block_size
    intersections = first_intersection + tl.arange(0, block_size)
    total = tl.load(intersection_stops + count - 1)
    tiles = tl.zeros((block_size,), tl.int32) + tiles_across * tiles_down
    splats = tl.zeros((block_size,), tl.int64)
    if first_intersection < total:
        is_used = intersections < total
        ranks = tl.zeros((block_size,), tl.int32)  # how many splats end at or before the intersection
        starts = tl.zeros((block_size,), tl.int64)
        for bit in range(count_bits):
            tried = tl.minimum(ranks + (1 << (count_bits - 1 - bit)), count)
            stops = tl.load(intersection_stops + tried - 1)
            ranks = tl.where(stops <= intersections, tried, ranks)
            starts = tl.where(stops <= intersections, stops, starts)
        splats = tl.load(nearest_first + ranks, is_used, 0)
        first_x, across = _tile_range(centres + 2 * splats, radii + 2 * splats, is_used, tiles_across)
        first_y, _ = _tile_range(centres + 2 * splats + 1, radii + 2 * splats + 1, is_used, tiles_down)
        within_box = (intersections - starts).to(tl.int32)
        tile_x = first_x + within_box % tl.maximum(across, 1)
        tile_y = first_y + within_box // tl.maximum(across, 1)
        touches = _touches(centres + 2 * splats, conics + 3 * splats, opacities + splats, is_used, tile_x, tile_y)
        tiles = tl.where(touches, tile_y * tiles_across + tile_x, tiles)
    tl.store(intersection_tiles + intersections, tiles, intersections < capacity)
    tl.store(intersection_splats + intersections, splats.to(tl.int32), intersections < capacity)
