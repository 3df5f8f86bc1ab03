"""Project the Gaussians and list, for each tile, those that touch it, nearest first.

Blocks are shared out in chunks. Each chunk counts its pairs by tile, and later writes them to the
places that a prefix sum gave it, so a tile's list is the same for any number of chunks or threads.
A pair is a 64-bit key: the depth's bits above the Gaussian's index.
"""

import numpy as np

from splattrain.backends.cpu import layout as at
from splattrain.backends.cpu.geometry import BLUR, column, dot, footprint, opacity_of, ray_to, whitening
from splattrain.backends.cpu.harmonics import colour
from splattrain.backends.cpu.jit import inlined, kernel
from splattrain.backends.cpu.lanes import absolute, bits, ceil, floor, log2, lowest_bit, maximum, minimum, pack, sqrt
from splattrain.backends.cpu.layout import FAINTEST, LOG2E, TILE, Shot
from splattrain.backends.cpu.memory import Buffer, claims, item, load, prefetch, scratch_floats, store_transposed
from splattrain.gaussians import OPACITY, SCALE

_HUGE = 1e30


@inlined
def _project_block(
    table: np.ndarray, noise: np.ndarray, block: int, count: int, shot: Shot, splats: np.ndarray, basis: Buffer
) -> int:
    """Write the block's splats, and return a bit for each that may touch a pixel."""
    start = block * table.shape[1] * 16
    ray = ray_to(table, start, shot)
    shown = pack((0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15)) < min(count - block * 16, 16)
    shown &= dot(ray, shot.forward) >= shot.near
    if bits(shown) == 0:
        return 0
    shape = footprint(table, start, shot, ray)
    x, y = shape.slope_x * shot.fx + shot.cx, shape.slope_y * shot.fy + shot.cy
    level = log2(opacity_of(table, start, load(noise, block * 16)))
    reach = (level - FAINTEST) * (2 / LOG2E)  # squared, in standard deviations
    half_x = sqrt(reach * (dot(shape.in_x, shape.in_x) + BLUR))
    half_y = sqrt(reach * (dot(shape.in_y, shape.in_y) + BLUR))
    left, right = maximum(ceil(x - half_x - 0.5), 0), minimum(floor(x + half_x - 0.5), shot.width - 1)
    top, bottom = maximum(ceil(y - half_y - 0.5), 0), minimum(floor(y + half_y - 0.5), shot.height - 1)
    shown &= (reach > 0) & (left <= right) & (top <= bottom)
    if bits(shown) == 0:
        return 0
    ux, uy, vy = whitening(shape)
    red, green, blue = colour(table, start, ray, shot.bands, basis)
    everything = x + y + half_x + half_y + ux + uy + shape.depth + red + green + blue + column(table, start, OPACITY)
    for axis in range(3):
        everything += column(table, start, SCALE + axis)
    shown &= (absolute(everything) < _HUGE) & (ux > 0)  # false for NaN
    store_transposed(splats, block * 256, (
        x, y, ux, uy, vy, level, maximum(red, 0), maximum(green, 0), maximum(blue, 0), shape.depth,
        floor(left * (1 / TILE)), floor(right * (1 / TILE)), floor(top * (1 / TILE)), floor(bottom * (1 / TILE)),
    ))  # fmt: skip
    return bits(shown)


@inlined
def tiles_of(splats: np.ndarray, gaussian: int) -> tuple[int, int, int, int]:
    """The splat's tile columns and rows, as two half-open ranges."""
    row = gaussian * 16
    left, right = int(item(splats, row + at.LEFT)), int(item(splats, row + at.RIGHT))
    return left, right + 1, int(item(splats, row + at.TOP)), int(item(splats, row + at.BOTTOM)) + 1


@inlined
def _blocks_of(chunk: int, chunks: int, blocks: int) -> range:
    return range(chunk * blocks // chunks, (chunk + 1) * blocks // chunks)


@kernel
def project(
    ticket: np.ndarray, table: np.ndarray, noise: np.ndarray, count: int, shot: Shot, splats: np.ndarray,
    shown: np.ndarray, tally: np.ndarray,
) -> None:  # fmt: skip
    """Fill `splats`, `shown[block]` and `tally[chunk, tile]`."""
    basis = scratch_floats(256)
    for chunk in claims(ticket, len(tally), 1):
        for tile in range(tally.shape[1]):
            tally[chunk, tile] = 0
        for block in _blocks_of(chunk, len(tally), len(shown)):
            for ahead in range(OPACITY + 4):
                prefetch(table, ((block + 2) * table.shape[1] + ahead) * 16)
            shown[block] = todo = _project_block(table, noise, block, count, shot, splats, basis)
            while todo:
                left, right, top, bottom = tiles_of(splats, block * 16 + lowest_bit(todo))
                todo &= todo - 1
                for j in range(top, bottom):
                    for i in range(left, right):
                        tally[chunk, j * shot.across + i] += 1


@kernel
def place(tally: np.ndarray, starts: np.ndarray, first_slots: np.ndarray) -> int:
    """Turn the tally into offsets within each tile, fill the two prefix sums, and count the pairs."""
    for tile in range(len(starts)):
        starts[tile] = 0
    pairs = 0
    for chunk in range(len(tally)):
        first_slots[chunk] = pairs
        for tile in range(tally.shape[1]):
            here = tally[chunk, tile]
            tally[chunk, tile] = starts[tile + 1]
            starts[tile + 1] += here
            pairs += here
    for tile in range(tally.shape[1]):
        starts[tile + 1] += starts[tile]
    return pairs


@kernel
def scatter(
    ticket: np.ndarray, shot: Shot, splats: np.ndarray, splat_bits: np.ndarray, shown: np.ndarray,
    tally: np.ndarray, starts: np.ndarray, first_slots: np.ndarray, keys: np.ndarray,
) -> None:  # fmt: skip
    """Write each pair's key into its tile's list. `splat_bits` is `splats` seen as int32."""
    for chunk in claims(ticket, len(tally), 1):
        slot = first_slots[chunk]
        for block in _blocks_of(chunk, len(tally), len(shown)):
            todo = shown[block]
            while todo:
                gaussian = block * 16 + lowest_bit(todo)
                todo &= todo - 1
                left, right, top, bottom = tiles_of(splats, gaussian)
                splat_bits[gaussian, at.FIRST_SLOT] = slot
                slot += (right - left) * (bottom - top)
                key = np.int64(splat_bits[gaussian, at.DEPTH]) << 32 | gaussian
                for j in range(top, bottom):
                    for tile in range(j * shot.across + left, j * shot.across + right):
                        keys[starts[tile] + tally[chunk, tile]] = key
                        tally[chunk, tile] += 1


@inlined
def sort_by_depth(keys: np.ndarray, spare: np.ndarray, start: int, end: int, counters: Buffer) -> None:
    """A stable radix sort of keys[start:end]. `counters` holds 1024 integers."""
    for n in range(1024):
        counters[n] = 0
    for n in range(start, end):
        for digit in range(4):
            counters[digit * 256 + (keys[n] >> (32 + 8 * digit) & 255)] += 1
    for digit in range(4):
        position = start
        for n in range(digit * 256, digit * 256 + 256):
            counters[n], position = position, position + counters[n]
        for n in range(start, end):
            bucket = digit * 256 + (keys[n] >> (32 + 8 * digit) & 255)
            spare[counters[bucket]] = keys[n]
            counters[bucket] += 1
        keys, spare = spare, keys
