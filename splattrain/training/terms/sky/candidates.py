"""The regions of one photo that may be sky. Other photos then decide which are.

A candidate is a smooth region of any colour that lies above the horizon, and has none of the scene's points in it,
behind it or above it.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from splattrain.geometry import extent
from splattrain.geometry.camera import Camera, project
from splattrain.geometry.vertical import true_up
from splattrain.scene.scene import Scene
from splattrain.support.sampling import spaced

HORIZON = math.radians(-4)  # a little low, as the up direction is only roughly known

_MOST_POINTS = 20_000
_CLOUD_DISTANCE = 20  # viewing distances. Points farther away than this may be on clouds
_LARGEST_STEP = 0.08  # between the brightest and the darkest of 3x3 pixels, from 0 to 1
_SMALLEST_SHARE = 0.002  # of the photo
_MOST_BELOW_HORIZON = 0.15
_MOST_POINT_DENSITY = 0.15  # over the whole photo's
_LEAST_OPEN_SHARE = 0.1  # of a region: what is higher than the points on its side
_BEARINGS = 24  # sectors of the compass
_STRAY_SHARE = 0.01  # of the points in a sector may be above the skyline


@dataclass(frozen=True)
class Surroundings:
    axes: np.ndarray  # [3, 3]: two level directions, and up
    points: np.ndarray
    viewing_distance: float

    @staticmethod
    def of(scene: Scene) -> "Surroundings":
        cameras = [view.camera for view in scene.training_views]
        points = scene.points.positions[spaced(len(scene.points.positions), _MOST_POINTS)]
        up = true_up(cameras, points) if scene.world.up is None else np.array(scene.world.up)
        level_axes = np.linalg.svd(up[None])[2][1:]
        distance = extent.viewing_distance(cameras, points) or extent.focus_distance(cameras)
        reach = _CLOUD_DISTANCE * distance + extent.camera_radius(cameras)
        centre = np.median([camera.position for camera in cameras], axis=0)
        is_near = np.linalg.norm(points - centre, axis=1) < reach
        return Surroundings(np.vstack([level_axes, up]), points[is_near], distance)

    def angles(self, directions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The bearings as shares of a full turn, from 0 up to 1, and the elevations in radians."""
        x, y, z = np.moveaxis(directions @ self.axes.T, -1, 0)
        return np.arctan2(y, x) / (2 * np.pi) % 1, np.arctan2(z, np.hypot(x, y))

    def is_open(self, position: np.ndarray, bearings: np.ndarray, elevations: np.ndarray) -> np.ndarray:
        """Which rays from that position pass above the points that lie on their side."""
        point_bearings, point_elevations = self.angles(self.points - position)
        sectors = _sectors(point_bearings)
        skyline = np.full(_BEARINGS, HORIZON)
        for sector in np.unique(sectors):
            skyline[sector] = max(HORIZON, np.quantile(point_elevations[sectors == sector], 1 - _STRAY_SHARE))
        return np.asarray(elevations > skyline[_sectors(bearings)])


def _sectors(bearings: np.ndarray) -> np.ndarray:
    return (bearings * _BEARINGS).astype(int) % _BEARINGS


def point_counts(camera: Camera, points: np.ndarray) -> np.ndarray:
    """`[H, W]`: how many points fall in each pixel, hidden or not."""
    x, y, _, in_view = project(camera, points)
    counts = np.zeros((camera.height, camera.width))
    np.add.at(counts, (y[in_view].astype(int), x[in_view].astype(int)), 1)
    return counts


def mean_by_region(regions: np.ndarray, plane: np.ndarray) -> np.ndarray:
    """`[H, W]`: at each pixel, the plane's mean over that pixel's region."""
    areas = np.bincount(regions.ravel())
    return np.asarray((np.bincount(regions.ravel(), plane.ravel()) / np.maximum(areas, 1))[regions])


def candidate_regions(
    colours: np.ndarray, usable: np.ndarray, elevations: np.ndarray, is_open: np.ndarray, points: np.ndarray
) -> np.ndarray:
    """`[H, W]`: a number for each candidate, and 0 elsewhere. `colours` go from 0 to 1, and `points` are counts."""
    is_smooth = ndimage.morphological_gradient(colours, size=(3, 3, 1)).max(-1) < _LARGEST_STEP
    regions, _ = ndimage.label(is_smooth & usable)
    is_candidate = (
        (elevations > HORIZON)
        & (np.bincount(regions.ravel())[regions] >= _SMALLEST_SHARE * regions.size)
        & (mean_by_region(regions, elevations <= HORIZON) <= _MOST_BELOW_HORIZON)
        & (mean_by_region(regions, points) <= _MOST_POINT_DENSITY * points.mean())
        & (mean_by_region(regions, is_open) >= _LEAST_OPEN_SHARE)
    )
    return np.where(is_candidate, regions, 0)
