"""Listing each tile's splats, nearest first, without waiting for the device.

The splats are sorted by depth, and their tile intersections are listed in that order. A stable sort by tile alone then
gives the lists. Only the device knows how many intersections there are, so the capacity of their buffer is predicted
from earlier frames.
"""

import math
from collections import defaultdict, deque
from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor

from splattrain.backends.flag import HostCopy
from splattrain.backends.gpu.triton import binning_kernels as kernels
from splattrain.backends.gpu.triton.layout import FOOTPRINT_ROWS, INTERSECTIONS, SPLAT_SIZE, TILE, warps_for_rows
from splattrain.backends.rasterizer import ScreenGaussians
from splattrain.geometry.camera import Camera

COUNTED_FRAMES = 16  # at a new size, so many frames wait for their own count
_REMEMBERED_FRAMES = 700  # a count is remembered for between one and two times so many
_HEADROOM = 1.5  # the capacity, over the largest count that is remembered
_MOST_INTERSECTIONS = 2**31 - 3  # they are counted in 32 bits, and the blend reads two ahead
_MOST_SHORT_TILES = torch.iinfo(torch.int16).max - 1  # with 16 bits for a tile, a radix sort takes half the passes


class TileLists(NamedTuple):
    splats: Tensor  # [N, SPLAT_SIZE]
    starts: Tensor  # int32 [tiles + 1]
    indices: Tensor  # int32 [capacity], of splats
    wanted: Tensor  # int64 [1]: the number of intersections. If that exceeds the capacity, the lists are cut short


def _capacity_for(intersections: int) -> int:
    if intersections > _MOST_INTERSECTIONS:
        raise torch.cuda.OutOfMemoryError(f"out of memory for {intersections} tile intersections")
    return max(1, intersections)


class _RecentCounts:
    """The intersections of the latest frames of one size."""

    def __init__(self) -> None:
        self.frames = 0
        self._most_before = 0  # in the last whole stretch of `_REMEMBERED_FRAMES`
        self._most_since = 0

    @property
    def most(self) -> int:
        return max(self._most_before, self._most_since)

    def add(self, count: int) -> None:
        self.frames += 1
        self._most_since = max(self._most_since, count)
        if self.frames % _REMEMBERED_FRAMES == 0:
            self._most_before = self._most_since
            self._most_since = 0


class _PendingFrame(NamedTuple):
    wanted: HostCopy
    capacity: int
    counts: _RecentCounts


class IntersectionCapacity:
    """Sizes the buffer of tile intersections in training. It learns a frame's count when that has arrived."""

    def __init__(self) -> None:
        self._counts_by_size: defaultdict[int, _RecentCounts] = defaultdict(_RecentCounts)
        self._pending: deque[_PendingFrame] = deque()
        self._overflows = 0

    def _settle(self, waiting: bool) -> None:
        while self._pending and (waiting or self._pending[0].wanted.has_arrived()):
            frame = self._pending.popleft()
            wanted = int(frame.wanted.read())
            frame.counts.add(wanted)
            self._overflows += wanted > frame.capacity

    def capacity(self, wanted: Tensor, tiles: int) -> int:
        self._settle(waiting=False)
        # Undistorted photos may each have a size of their own, so sizes within a factor of two share their counts.
        counts = self._counts_by_size[tiles.bit_length()]
        if counts.frames < COUNTED_FRAMES:
            count = int(wanted)
            counts.add(count)
            return _capacity_for(count)
        capacity = min(int(_HEADROOM * _capacity_for(counts.most)), _MOST_INTERSECTIONS)
        self._pending.append(_PendingFrame(HostCopy(wanted), capacity, counts))
        return capacity

    def take_overflows(self) -> int:
        self._settle(waiting=True)
        overflows = self._overflows
        self._overflows = 0
        return overflows

    def forget(self) -> None:
        self._settle(waiting=True)
        self._counts_by_size.clear()


def tile_grid(camera: Camera) -> tuple[int, int]:
    """The tiles across and down."""
    return math.ceil(camera.width / TILE.value), math.ceil(camera.height / TILE.value)


@lru_cache(maxsize=16)
def _tile_numbers(tiles: int, device: torch.device) -> Tensor:
    """With the one past the last, in the narrowest type that holds them."""
    return torch.arange(tiles + 1, dtype=torch.int16 if tiles <= _MOST_SHORT_TILES else torch.int32, device=device)


def sort_into_tiles(
    screen: ScreenGaussians, camera: Camera, lanes: int, predicted: IntersectionCapacity | None
) -> TileLists:
    """Without `predicted`, this waits for the count of intersections. `screen` is contiguous, and not empty."""
    count = screen.centres.shape[0]
    across, down = tile_grid(camera)
    tiles = across * down
    splats = screen.centres.new_empty(count, SPLAT_SIZE.value)
    shared = {
        "splats": splats,
        "count": count,
        "tiles_across": across,
        "tiles_down": down,
        "num_warps": warps_for_rows(lanes),
    }
    tile_counts = screen.radii.new_empty(count)
    sort_keys = torch.empty_like(screen.depths)
    kernels.count_tiles[(math.ceil(count / FOOTPRINT_ROWS.value),)](
        tile_counts=tile_counts, sort_keys=sort_keys, **screen._asdict(), **shared
    )
    nearest_first = sort_keys.argsort(stable=True)
    intersection_stops = tile_counts.gather(0, nearest_first).cumsum(0)
    wanted = intersection_stops[-1:]
    capacity = _capacity_for(int(wanted)) if predicted is None else predicted.capacity(wanted, tiles)

    tile_numbers = _tile_numbers(tiles, splats.device)
    intersection_tiles = tile_numbers.new_empty(capacity)
    intersection_splats = screen.radii.new_empty(capacity)
    kernels.list_intersections[(math.ceil(capacity / INTERSECTIONS.value),)](
        nearest_first=nearest_first,
        intersection_stops=intersection_stops,
        intersection_tiles=intersection_tiles,
        intersection_splats=intersection_splats,
        count_bits=count.bit_length(),
        capacity=capacity,
        **shared,
    )
    sorted_tiles, by_tile = intersection_tiles.sort(stable=True)
    starts = torch.searchsorted(sorted_tiles, tile_numbers, out_int32=True)
    return TileLists(splats, starts, intersection_splats.gather(0, by_tile), wanted)
