"""Listing each tile's splats, nearest first, without waiting for the device.

The splats are sorted by depth, and their tile intersections are listed in that order. A stable sort by tile alone then
gives the lists. Only the device knows how many intersections there are, so the capacity of their buffer is predicted
from earlier frames.
"""

import math
from collections import deque
from typing import NamedTuple

import torch
from torch import Tensor

from splattrain.backends.flag import HostCopy
from splattrain.backends.gpu.triton import binning_kernels as kernels
from splattrain.backends.gpu.triton.layout import TILE, Blocks
from splattrain.backends.rasterizer import ScreenGaussians
from splattrain.geometry.camera import Camera

COUNTED_FRAMES = 16  # at a new size, so many frames wait for their own count
_REMEMBERED_FRAMES = 1000
_HEADROOM = 1.5  # the capacity, over the largest count of those frames
_MOST_INTERSECTIONS = 2**31 - 1  # that torch can sort


class TileLists(NamedTuple):
    starts: Tensor  # int64 [tiles + 1]
    splats: Tensor  # int32 [capacity]
    wanted: Tensor  # int64 [1]: the number of intersections. If that exceeds the capacity, the lists are cut short


def _capacity_for(intersections: int) -> int:
    if intersections > _MOST_INTERSECTIONS:
        raise torch.cuda.OutOfMemoryError(f"out of memory for {intersections} tile intersections")
    return max(1, intersections)


class IntersectionCapacity:
    """Sizes the buffer of tile intersections in training. It learns each frame's count when the next begins."""

    def __init__(self) -> None:
        self._counts_by_size: dict[int, deque[int]] = {}
        self._pending: tuple[HostCopy, int, deque[int]] | None = None
        self._overflows = 0

    def _settle(self) -> None:
        if self._pending is not None:
            wanted, capacity, counts = self._pending
            self._pending = None
            counts.append(int(wanted.read()))
            self._overflows += counts[-1] > capacity

    def capacity(self, wanted: Tensor, tiles: int) -> int:
        self._settle()
        # Undistorted photos may each have a size of their own, so sizes within a factor of two share their counts.
        counts = self._counts_by_size.setdefault(tiles.bit_length(), deque(maxlen=_REMEMBERED_FRAMES))
        if len(counts) < COUNTED_FRAMES:
            counts.append(int(wanted))
            return _capacity_for(counts[-1])
        capacity = min(int(_HEADROOM * _capacity_for(max(counts))), _MOST_INTERSECTIONS)
        self._pending = (HostCopy(wanted), capacity, counts)
        return capacity

    def take_overflows(self) -> int:
        self._settle()
        overflows = self._overflows
        self._overflows = 0
        return overflows

    def forget(self) -> None:
        self._settle()
        self._counts_by_size.clear()


def tile_grid(camera: Camera) -> tuple[int, int]:
    """The tiles across and down."""
    return math.ceil(camera.width / TILE.value), math.ceil(camera.height / TILE.value)


def sort_into_tiles(
    screen: ScreenGaussians, camera: Camera, blocks: Blocks, predicted: IntersectionCapacity | None
) -> TileLists:
    """Without `predicted`, this waits for the count of intersections. `screen` is contiguous, and not empty."""
    count = len(screen.centres)
    across, down = tile_grid(camera)
    tiles = across * down
    shared = {
        "centres": screen.centres,
        "radii": screen.radii,
        "count": count,
        "tiles_across": across,
        "tiles_down": down,
        "block_size": blocks.intersections,
    }
    tile_counts = screen.radii.new_empty(count)
    sort_keys = torch.empty_like(screen.depths)
    kernels.count_tiles[(math.ceil(count / blocks.intersections),)](
        depths=screen.depths, tile_counts=tile_counts, sort_keys=sort_keys, **shared
    )
    nearest_first = sort_keys.argsort(stable=True)
    intersection_stops = tile_counts[nearest_first].cumsum(0)
    wanted = intersection_stops[-1:]
    capacity = _capacity_for(int(wanted)) if predicted is None else predicted.capacity(wanted, tiles)

    intersection_tiles, intersection_splats = screen.radii.new_empty(2, capacity)
    kernels.list_intersections[(math.ceil(capacity / blocks.intersections),)](
        conics=screen.conics,
        opacities=screen.opacities,
        nearest_first=nearest_first,
        intersection_stops=intersection_stops,
        intersection_tiles=intersection_tiles,
        intersection_splats=intersection_splats,
        count_bits=count.bit_length(),
        capacity=capacity,
        **shared,
    )
    if tiles < torch.iinfo(torch.int16).max:
        intersection_tiles = intersection_tiles.short()  # a radix sort then takes half the passes
    sorted_tiles, by_tile = intersection_tiles.sort(stable=True)
    starts = torch.searchsorted(
        sorted_tiles, torch.arange(tiles + 1, dtype=intersection_tiles.dtype, device=wanted.device)
    )
    return TileLists(starts, intersection_splats[by_tile], wanted)
