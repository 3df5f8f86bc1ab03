"""List, for each tile, the splats that touch it, nearest first.

Blocks are shared out in *chunks*. Each chunk counts its intersections by tile, and later writes them to the places
that a prefix sum gave it, so a tile's list is the same for any number of chunks or threads.
"""

import numpy as np

from splattrain.backends.cpu.jit import inlined, kernel
from splattrain.backends.cpu.lanes import LANES, lowest_bit
from splattrain.backends.cpu.layout import BOTTOM, DEPTH, FIRST_SLOT, INDEX_BITS, LEFT, RIGHT, SPLAT_SIZE, TOP, Splats
from splattrain.backends.cpu.memory import Buffer, item
from splattrain.backends.cpu.scheduling import claims

CHUNKS_PER_THREAD = 8

_DIGIT_BITS = 8
_DIGITS = 32 // _DIGIT_BITS  # of a float32; an even number, so the sorted keys end where they began
_BUCKETS = 2**_DIGIT_BITS
SORT_COUNTERS = _DIGITS * _BUCKETS


@inlined
def tiles_of(rows: np.ndarray, splat: int) -> tuple[int, int, int, int]:
    """The tile columns and rows of the splat that begins at element `splat`, as two half-open ranges."""
    left = int(item(rows, splat + LEFT))
    right = int(item(rows, splat + RIGHT))
    top = int(item(rows, splat + TOP))
    bottom = int(item(rows, splat + BOTTOM))
    return left, right + 1, top, bottom + 1


@inlined
def blocks_of(chunk: int, splats: Splats) -> range:
    chunks = len(splats.intersection_counts)
    blocks = len(splats.visible)
    return range(chunk * blocks // chunks, (chunk + 1) * blocks // chunks)


@inlined
def count_block(splats: Splats, chunk: int, block: int, tiles_across: int) -> None:
    """Add a block's intersections to its chunk's counts."""
    remaining = splats.visible[block]
    while remaining:
        gaussian = block * LANES + lowest_bit(remaining)
        remaining &= remaining - 1
        left, right, top, bottom = tiles_of(splats.rows, gaussian * SPLAT_SIZE)
        for row in range(top, bottom):
            for tile in range(row * tiles_across + left, row * tiles_across + right):
                splats.intersection_counts[chunk, tile] += 1


@kernel
def count_intersections(ticket: np.ndarray, splats: Splats, tiles_across: int) -> None:
    """For splats from another projector. Ours counts each block while it is in the cache."""
    for chunk in claims(ticket, len(splats.intersection_counts), 1):
        for block in blocks_of(chunk, splats):
            count_block(splats, chunk, block, tiles_across)


@kernel
def prefix_sums(
    intersection_counts: np.ndarray, offsets: np.ndarray, starts: np.ndarray, first_slots: np.ndarray
) -> int:
    """Fill `offsets[chunk, tile]` within a tile's list, `starts[tile]` and `first_slots[chunk]`. Gives the total."""
    chunks, tiles = intersection_counts.shape
    for tile in range(tiles + 1):
        starts[tile] = 0
    intersections = 0
    for chunk in range(chunks):
        first_slots[chunk] = intersections
        for tile in range(tiles):
            offsets[chunk, tile] = starts[tile + 1]
            starts[tile + 1] += intersection_counts[chunk, tile]
            intersections += intersection_counts[chunk, tile]
    for tile in range(tiles):
        starts[tile + 1] += starts[tile]
    return intersections


@kernel
def scatter(
    ticket: np.ndarray,
    splats: Splats,
    tiles_across: int,
    offsets: np.ndarray,
    starts: np.ndarray,
    first_slots: np.ndarray,
    keys: np.ndarray,
    slot_ranges: np.ndarray,
) -> None:
    """Write each intersection's key into its tile's list, and give each splat its slots. This uses up `offsets`."""
    for chunk in claims(ticket, len(offsets), 1):
        slot = first_slots[chunk]
        for block in blocks_of(chunk, splats):
            remaining = splats.visible[block]
            while remaining:
                gaussian = block * LANES + lowest_bit(remaining)
                remaining &= remaining - 1
                left, right, top, bottom = tiles_of(splats.rows, gaussian * SPLAT_SIZE)
                splats.int_rows[gaussian, FIRST_SLOT] = slot
                slot_ranges[gaussian, 0] = slot
                slot += (right - left) * (bottom - top)
                slot_ranges[gaussian, 1] = slot
                key = np.int64(splats.int_rows[gaussian, DEPTH]) << INDEX_BITS | gaussian
                for row in range(top, bottom):
                    for tile in range(row * tiles_across + left, row * tiles_across + right):
                        keys[starts[tile] + offsets[chunk, tile]] = key
                        offsets[chunk, tile] += 1


@inlined
def _bucket_of(key: int, digit: int) -> int:
    return digit * _BUCKETS + ((key >> (INDEX_BITS + digit * _DIGIT_BITS)) & (_BUCKETS - 1))


@inlined
def sort_by_depth(keys: np.ndarray, spare: np.ndarray, start: int, stop: int, counters: Buffer) -> None:
    """A stable radix sort of `keys[start:stop]`. `counters` is scratch for SORT_COUNTERS integers."""
    for bucket in range(SORT_COUNTERS):
        counters[bucket] = 0
    for intersection in range(start, stop):
        for digit in range(_DIGITS):
            counters[_bucket_of(keys[intersection], digit)] += 1
    for digit in range(_DIGITS):
        position = start
        for bucket in range(digit * _BUCKETS, (digit + 1) * _BUCKETS):
            size = counters[bucket]
            counters[bucket] = position
            position += size
        for intersection in range(start, stop):
            bucket = _bucket_of(keys[intersection], digit)
            spare[counters[bucket]] = keys[intersection]
            counters[bucket] += 1
        keys, spare = spare, keys
