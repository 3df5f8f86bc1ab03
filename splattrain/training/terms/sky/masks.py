"""Which pixels of a photo are sky, with no neural network.

Sky is a smooth region that is blue or bright, lies above the horizon, and has none of the scene's points
in it, behind it or above it. The tests are strict: what they miss trains as it would without them.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from splattrain.geometry import extent
from splattrain.geometry.camera import Camera, pixel_rays, project, upward
from splattrain.support.sampling import spaced

_MOST_POINTS = 20_000
_CLOUD_DISTANCE = 20  # viewing distances. Points farther away than this may be on clouds

# Colours, from 0 to 1.
_LARGEST_STEP = 0.08  # between the brightest and the darkest of 3x3 pixels
_DARKEST_BLUE = 0.45
_LEAST_BLUENESS = 0.14  # blue minus red
_DARKEST_WHITE = 0.75
_DARKEST_DAYLIGHT_GREY = 0.5
_MOST_REDNESS = 0.05  # red minus blue, of a white or grey

# Regions.
_SMALLEST_SHARE = 0.002  # of the photo
_HORIZON = math.sin(math.radians(-4))  # a little low, as the up direction is only roughly known
_MOST_BELOW_HORIZON = 0.15
_MOST_POINT_DENSITY = 0.15  # over the whole photo's
_LEAST_OPEN_SHARE = 0.1  # of a region: what is higher than the points on its side
_BEARINGS = 24  # sectors of the compass
_STRAY_SHARE = 0.01  # of the points in a sector may be above the skyline


def horizontal_axes(up: np.ndarray) -> np.ndarray:
    """`[2, 3]`: unit vectors at right angles to `up` and to each other."""
    _, _, axes = np.linalg.svd(up[None])
    return np.asarray(axes[1:])


@dataclass(frozen=True)
class Surroundings:
    up: np.ndarray
    points: np.ndarray

    @staticmethod
    def of(cameras: list[Camera], points: np.ndarray) -> "Surroundings":
        points = points[spaced(len(points), _MOST_POINTS)]
        reach = _CLOUD_DISTANCE * (extent.viewing_distance(cameras, points) or 0) + extent.camera_radius(cameras)
        centre = np.median([camera.position for camera in cameras], axis=0)
        return Surroundings(upward(cameras), points[np.linalg.norm(points - centre, axis=1) < reach])

    def _sectors(self, directions: np.ndarray) -> np.ndarray:
        east, north = horizontal_axes(self.up)
        turns = np.arctan2(directions @ north, directions @ east) / (2 * np.pi)
        return np.asarray(np.floor(turns * _BEARINGS).astype(int) % _BEARINGS)

    def is_open(self, position: np.ndarray, rays: np.ndarray) -> np.ndarray:
        """Which unit rays pass above the points that lie on their side."""
        directions = self.points - position
        heights = directions @ self.up / np.maximum(np.linalg.norm(directions, axis=1), 1e-30)
        sectors = self._sectors(directions)
        skyline = np.full(_BEARINGS, _HORIZON)
        for sector in np.unique(sectors):
            skyline[sector] = max(_HORIZON, np.quantile(heights[sectors == sector], 1 - _STRAY_SHARE))
        return np.asarray(rays @ self.up > skyline[self._sectors(rays)])


def _looks_like_sky(colours: np.ndarray, in_daylight: bool | None) -> np.ndarray:
    red, green, blue = np.moveaxis(colours, -1, 0)
    is_blue = (blue > _DARKEST_BLUE) & (blue - red > _LEAST_BLUENESS) & (blue >= green - _MOST_REDNESS)
    darkest = _DARKEST_DAYLIGHT_GREY if in_daylight else _DARKEST_WHITE
    is_white = (np.minimum(green, blue) > darkest) & (red - blue < _MOST_REDNESS)
    if in_daylight is False:  # a white ceiling
        is_white[:] = False
    steps = ndimage.morphological_gradient(colours, size=(3, 3, 1)).max(-1)
    return np.asarray((is_blue | is_white) & (steps < _LARGEST_STEP))


def _point_counts(camera: Camera, points: np.ndarray) -> np.ndarray:
    """`[H, W]`: how many points fall in each pixel, hidden or not."""
    x, y, _, in_view = project(camera, points)
    counts = np.zeros((camera.height, camera.width))
    np.add.at(counts, (y[in_view].astype(int), x[in_view].astype(int)), 1)
    return counts


def sky_mask(
    camera: Camera, colours: np.ndarray, usable: np.ndarray, surroundings: Surroundings, in_daylight: bool | None
) -> np.ndarray:
    """`colours` is a thumbnail, `[H, W, 3]` from 0 to 1. `in_daylight` is None if the photo's EXIF does not tell."""
    candidates = _looks_like_sky(colours, in_daylight) & usable
    rays = pixel_rays(camera)
    above_horizon = rays @ surroundings.up > _HORIZON
    smallest = _SMALLEST_SHARE * candidates.size
    if np.count_nonzero(candidates & above_horizon) < smallest:
        return np.zeros_like(candidates)

    regions, region_count = ndimage.label(candidates)
    areas = np.bincount(regions.ravel(), minlength=region_count + 1)

    def mean_by_region(plane: np.ndarray) -> np.ndarray:
        return np.asarray(np.bincount(regions.ravel(), plane.ravel(), region_count + 1) / np.maximum(areas, 1))

    points = _point_counts(camera, surroundings.points)
    is_sky = (
        (areas >= smallest)
        & (mean_by_region(~above_horizon) <= _MOST_BELOW_HORIZON)
        & (mean_by_region(points) <= _MOST_POINT_DENSITY * points.mean())
        & (mean_by_region(surroundings.is_open(camera.position, rays)) >= _LEAST_OPEN_SHARE)
    )
    return np.asarray(is_sky[regions] & candidates & above_horizon)
