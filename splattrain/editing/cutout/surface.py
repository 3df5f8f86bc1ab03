"""The surfaces that the photos show, as voxels. They come from depth maps, so faint haze is no part of them."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import cv2
import numpy as np
from scipy import ndimage

from splattrain.editing.cutout.stage import Sight
from splattrain.events import ShowProgress
from splattrain.geometry.camera import Camera, project, shrunk, unproject
from splattrain.rendering.surface_depth import SurfaceDepth

VOXEL = 0.02
REACH = 2.5  # from the origin, along each axis
_VOXELS_ALONG = round(2 * REACH / VOXEL)
_PIXELS_PER_VOXEL = 2.5  # along a side, in a depth map
_SAME_DEPTH = 1.5 * VOXEL
_FEWEST_PIXELS = 4
_FEWEST_WITNESSES = 2  # views whose depth agrees with a voxel
_AIM_SPREAD = 0.3  # a standard deviation about a picture's middle, over half its side
_AIM_POWER = 4  # of a voxel's `framed`, since what is behind the object also passes through the middle of a picture


@dataclass(frozen=True, eq=False)
class Surface:
    """Each field has a row for each voxel."""

    points: np.ndarray  # the mean of the pixels' points in it
    pixels: np.ndarray  # its share of those that show any surface, near or far
    framed: np.ndarray  # the share of the pictures that it lies in, hidden or not
    aim: np.ndarray  # how much the photos are aimed at it
    mask_votes: np.ndarray  # the masks that hold it, less those that show it and do not

    def __len__(self) -> int:
        return len(self.points)

    def select(self, rows: np.ndarray) -> "Surface":
        return Surface(*(values[rows] for values in vars(self).values()))


class _DepthMap(NamedTuple):
    camera: Camera
    depths: np.ndarray  # infinite where the splat is clear
    mask: np.ndarray | None


def voxels_of(points: np.ndarray) -> np.ndarray:
    return np.asarray(np.floor(points / VOXEL), np.int32)


def resized_mask(mask: np.ndarray, camera: Camera) -> np.ndarray:
    size = (camera.width, camera.height)
    return np.asarray(cv2.resize(mask.astype(np.float32), size, interpolation=cv2.INTER_AREA) > 0.5)


def points_of(camera: Camera, depths: np.ndarray) -> np.ndarray:
    """`[H, W, 3]`."""
    v, u = np.indices(depths.shape) + 0.5
    return unproject(camera, u, v, depths)


def _depth_map(depth: SurfaceDepth, sight: Sight) -> _DepthMap:
    camera = sight.camera
    factor = np.sqrt(camera.width * camera.height) / (2 / VOXEL * _PIXELS_PER_VOXEL)
    camera = camera.resized(*shrunk(camera.width, camera.height, factor))
    mask = None if sight.mask is None else resized_mask(sight.mask, camera)
    return _DepthMap(camera, np.nan_to_num(depth.draw(camera), nan=np.inf), mask)


def _samples(depth_map: _DepthMap) -> tuple[np.ndarray, np.ndarray]:
    """The points of its pixels that are within reach, and how near each is to the picture's middle, from 0 to 1."""
    camera, depths, _ = depth_map
    is_solid = np.isfinite(depths)
    points = points_of(camera, np.where(is_solid, depths, 0))
    v, u = np.indices(depths.shape) + 0.5
    squared_radii = ((u - camera.width / 2) ** 2 + (v - camera.height / 2) ** 2) / (depths.size / 4)
    is_near = is_solid & (np.abs(points).max(-1) < REACH)
    return points[is_near], np.exp(-squared_radii[is_near] / (2 * _AIM_SPREAD**2))


def _checked(points: np.ndarray, pixels: np.ndarray, centrality: np.ndarray, maps: list[_DepthMap]) -> Surface:
    """Without the voxels that one view alone has a surface at, or that most views see through."""
    framed, agreeing, seeing_through, mask_votes = np.zeros((4, len(points)))
    for camera, depths, mask in maps:
        u, v, own_depths, in_view = project(camera, points)
        pixel = (v[in_view].astype(int), u[in_view].astype(int))
        own_depths = own_depths[in_view]
        agrees = np.abs(depths[pixel] - own_depths) < _SAME_DEPTH
        nearest = ndimage.minimum_filter(depths, 3)  # a thin part may fall just beside its pixel
        framed += in_view / len(maps)
        agreeing[in_view] += agrees
        seeing_through[in_view] += nearest[pixel] > own_depths + 2 * _SAME_DEPTH
        if mask is not None:
            is_visible = depths[pixel] > own_depths - _SAME_DEPTH
            mask_votes[in_view] += np.where(mask[pixel], agrees, -1 * is_visible)
    surface = Surface(points, pixels, framed, centrality * framed**_AIM_POWER, mask_votes)
    return surface.select((pixels >= _FEWEST_PIXELS) & (agreeing >= _FEWEST_WITNESSES) & (agreeing >= seeing_through))


def surface_seen(depth: SurfaceDepth, sights: list[Sight], progress: ShowProgress) -> Surface:
    maps = []
    for sight in sights:
        maps.append(_depth_map(depth, sight))
        progress("Looking for the object", len(maps), len(sights), "view")
    points, centrality = map(np.concatenate, zip(*map(_samples, maps), strict=True))
    keys = np.ravel_multi_index((voxels_of(points) + _VOXELS_ALONG // 2).T, (_VOXELS_ALONG,) * 3, mode="clip")
    _, voxel_of, pixels = np.unique(keys, return_inverse=True, return_counts=True)
    means = np.stack([np.bincount(voxel_of, coordinate) / pixels for coordinate in points.T], 1)
    surface = _checked(means, pixels, np.bincount(voxel_of, centrality), maps)
    far_pixels = sum(np.isfinite(each.depths).sum() for each in maps) - len(points)
    return replace(surface, pixels=surface.pixels / (surface.pixels.sum() + far_pixels))
