"""Listing each tile's splats, nearest first, without waiting for the device.

The splats are sorted by depth, and their pairs with tiles are listed in that order. A stable sort by tile alone then
gives the lists. Only the device knows how many pairs there are, so their room is forecast from earlier frames.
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
_HEADROOM = 1.5  # over the most pairs that they had
_MOST_PAIRS = 2**31 - 1  # that torch can sort


class TileLists(NamedTuple):
    starts: Tensor  # int64 [tiles + 1]
    splats: Tensor  # int32 [capacity]
    wanted: Tensor  # int64 [1]: the pairs that there are. If that is more than the capacity, the lists are cut short


def _room_for(pairs: int) -> int:
    if pairs > _MOST_PAIRS:
        raise torch.cuda.OutOfMemoryError(f"out of memory for {pairs} overlaps of Gaussians with tiles")
    return max(1, pairs)


class IntersectionCapacity:
    """The room for the pairs of training frames. It learns each frame's count when the next begins."""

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
            return _room_for(counts[-1])
        capacity = min(int(_HEADROOM * _room_for(max(counts))), _MOST_PAIRS)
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
    screen: ScreenGaussians, camera: Camera, blocks: Blocks, forecast: IntersectionCapacity | None
) -> TileLists:
    """With no forecast, this waits for the count of pairs. `screen` is contiguous, and has at least one row."""
    count = len(screen.centres)
    across, down = tile_grid(camera)
    tiles = across * down
    shared = {
        "centres": screen.centres,
        "radii": screen.radii,
        "count": count,
        "tiles_across": across,
        "tiles_down": down,
        "block_size": blocks.pairs,
    }
    tile_counts = screen.radii.new_empty(count)
    sort_keys = torch.empty_like(screen.depths)
    kernels.count_tiles[(math.ceil(count / blocks.pairs),)](
        depths=screen.depths, tile_counts=tile_counts, sort_keys=sort_keys, **shared
    )
    nearest_first = sort_keys.argsort(stable=True)
    pair_stops = tile_counts[nearest_first].cumsum(0)
    wanted = pair_stops[-1:]
    capacity = _room_for(int(wanted)) if forecast is None else forecast.capacity(wanted, tiles)

    pair_tiles, pair_splats = screen.radii.new_empty(2, capacity)
    kernels.list_pairs[(math.ceil(capacity / blocks.pairs),)](
        conics=screen.conics,
        opacities=screen.opacities,
        nearest_first=nearest_first,
        pair_stops=pair_stops,
        pair_tiles=pair_tiles,
        pair_splats=pair_splats,
        count_bits=count.bit_length(),
        capacity=capacity,
        **shared,
    )
    if tiles < torch.iinfo(torch.int16).max:
        pair_tiles = pair_tiles.short()  # a radix sort then takes half the passes
    sorted_tiles, by_tile = pair_tiles.sort(stable=True)
    starts = torch.searchsorted(sorted_tiles, torch.arange(tiles + 1, dtype=pair_tiles.dtype, device=wanted.device))
    return TileLists(starts, pair_splats[by_tile], wanted)
