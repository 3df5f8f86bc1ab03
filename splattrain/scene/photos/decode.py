"""From a photo's file to the pixels of its pinhole views, undistorted or cut from a wide lens."""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import grid_sample

from splattrain.photo import Photo
from splattrain.scene.lenses import Lens
from splattrain.scene.model import View
from splattrain.scene.photos.layers import Layers, read_layers
from splattrain.scene.warp import Warp, plan_views, source_pixels

_MOST_MAPS = 12  # in one cache of undistortion maps
_CACHE_BYTES = 2**28  # the same, unless one lens's maps need more
_MAP_BYTES_PER_PIXEL = 9  # two float32 and a bool
_STRIP_ROWS = 32  # a map is made in strips, to keep the float64 temporaries small
_MEAN_STRIDE = 4  # between the pixels that a photo's mean colour is taken from


class _SamplingMap(NamedTuple):
    grid: Tensor  # float32 [1, H, W, 2], from -1 to 1 across the photo, for `grid_sample`
    valid: Tensor  # bool [H, W]: which pixels have a source


def _sampling_map(warp: Warp) -> _SamplingMap:
    grid = np.empty((1, warp.height, warp.width, 2), np.float32)
    valid = np.empty((warp.height, warp.width), bool)
    for top in range(0, warp.height, _STRIP_ROWS):
        rows = slice(top, top + _STRIP_ROWS)
        source = source_pixels(warp, rows)
        normalised = np.stack([source.u / warp.lens.width, source.v / warp.lens.height], -1) * 2 - 1
        grid[0, rows] = np.where(source.valid[..., None], normalised, 0)
        valid[rows] = source.valid
    return _SamplingMap(torch.from_numpy(grid), torch.from_numpy(valid))


def _maps_to_keep(lens: Lens) -> int:
    """How many maps as large as this lens's fit in a cache."""
    warps = plan_views(lens)
    map_bytes = _MAP_BYTES_PER_PIXEL * max(warp.width * warp.height for warp in warps)
    return max(len(warps), min(_CACHE_BYTES // map_bytes, _MOST_MAPS))


def _new_map_cache(capacity: int) -> Callable[[Warp], _SamplingMap]:
    return lru_cache(maxsize=capacity)(_sampling_map)


def _sampled(planes: Tensor, grid: Tensor) -> Tensor:
    """uint8 planes, resampled one at a time so that only one is ever held as floats."""

    def sample(plane: Tensor) -> Tensor:
        batch = grid_sample(plane[None, None].float(), grid, padding_mode="border", align_corners=False)
        return batch[0, 0].round_().byte()

    return torch.stack([sample(plane) for plane in planes])


def _blanked(colour: Tensor, keep: Tensor) -> Tensor:
    """With the mean colour in place of what is ignored, so that none of it can bleed into a reduced copy."""
    sparse_colour = colour[:, ::_MEAN_STRIDE, ::_MEAN_STRIDE]
    sparse_keep = keep[::_MEAN_STRIDE, ::_MEAN_STRIDE]
    mean = sparse_colour[:, sparse_keep].float().mean(1).nan_to_num().byte()
    return torch.where(keep, colour, mean[:, None, None])


def _as_photo(colour: Tensor, keep: Tensor | None) -> Photo:
    alpha = colour[3] if len(colour) == 4 else None
    if keep is None:
        return Photo(colour[:3], alpha)
    return Photo(colour[:3], alpha, keep.to(torch.uint8), int(keep.count_nonzero()))


class Decoder:
    """Safe to share between threads. It keeps the maps of the lenses that it met last."""

    def __init__(self) -> None:
        # `lru_cache` counts items, not bytes, so maps of unlike sizes go to caches of unlike capacities.
        self._map_cache = lru_cache(maxsize=2)(_new_map_cache)

    def read(self, views: list[View]) -> list[Photo]:
        """The pixels of views that share one source. Raises UnreadablePhotoError."""
        layers = read_layers(views[0].source)
        return [self._cut(layers, view.warp) for view in views]

    def _map(self, warp: Warp) -> _SamplingMap:
        cached_map = self._map_cache(_maps_to_keep(warp.lens))
        return cached_map(warp)

    def _cut(self, layers: Layers, warp: Warp | None) -> Photo:
        if warp is None:
            colour = layers.colour
            keep = None if layers.keep is None else layers.keep == 255
        else:
            grid, keep = self._map(warp)
            colour = _sampled(layers.colour, grid)
            if layers.keep is not None:
                keep = keep & (_sampled(layers.keep[None], grid)[0] == 255)
        if keep is None or keep.all():
            return _as_photo(colour, None)
        if layers.keep is not None:
            colour = _blanked(colour, keep)
        return _as_photo(colour, keep)
