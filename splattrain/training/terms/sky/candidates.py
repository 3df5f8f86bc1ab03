"""The regions of one photo that may be sky. Other photos then decide which are.

A candidate is a smooth region of any colour that lies above the horizon, and has none of the scene's points in it,
behind it or above it.
"""

import math
from dataclasses import dataclass

import cv2
import numpy as np
from scipy import ndimage

from splattrain.geometry import extent
from splattrain.geometry.camera import Camera, project
from splattrain.geometry.vertical import stated_or_true_up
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
_SECTOR_SPACING = 4  # more than the range of elevations, so that one sort orders each sector's points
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
        up = stated_or_true_up(scene.world, cameras, points)
        level_axes = np.linalg.svd(up[None])[2][1:]
        distance = extent.subject_distance(cameras, points)
        reach = _CLOUD_DISTANCE * distance + extent.camera_radius(cameras)
        centre = np.median([camera.position for camera in cameras], axis=0)
        is_near = np.linalg.norm(points - centre, axis=1) < reach
        return Surroundings(np.vstack([level_axes, up]), points[is_near], distance)

    def angles(self, directions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The bearings as shares of a full turn, from 0 to 1, and the elevations in radians."""
        x, y, z = np.moveaxis(directions @ self.axes.T, -1, 0)
        return 0.5 + np.arctan2(-y, -x) / (2 * np.pi), np.arctan2(z, np.sqrt(x * x + y * y))

    def is_open(self, position: np.ndarray, bearings: np.ndarray, elevations: np.ndarray) -> np.ndarray:
        """Which rays from that position pass above the points that lie on their side."""
        point_bearings, point_elevations = self.angles(self.points - position)
        sectors = _sectors(point_bearings)
        counts = np.bincount(sectors, minlength=_BEARINGS)
        by_sector = np.sort(point_elevations + sectors * _SECTOR_SPACING)
        occupied = np.flatnonzero(counts)
        ranks = counts.cumsum() - 1 - _STRAY_SHARE * (counts - 1)
        skyline = np.full(_BEARINGS, HORIZON)
        if len(occupied):
            heights = np.interp(ranks[occupied], np.arange(len(by_sector)), by_sector) - occupied * _SECTOR_SPACING
            skyline[occupied] = heights.clip(min=HORIZON)
        return np.asarray(elevations > skyline[_sectors(bearings)])


def _sectors(bearings: np.ndarray) -> np.ndarray:
    return (bearings * _BEARINGS).astype(int) % _BEARINGS


def point_counts(camera: Camera, points: np.ndarray) -> np.ndarray:
    """`[H, W]`: how many points fall in each pixel, hidden or not."""
    x, y, _, in_view = project(camera, points)
    pixels = y[in_view].astype(int) * camera.width + x[in_view].astype(int)
    return np.bincount(pixels, minlength=camera.height * camera.width).reshape(camera.height, camera.width)


def means_by_region(regions: np.ndarray, *planes: np.ndarray) -> np.ndarray:
    """`[plane, region]`."""
    areas = np.maximum(np.bincount(regions.ravel()), 1)
    return np.array([np.bincount(regions.ravel(), plane.ravel()) / areas for plane in planes])


def candidate_regions(
    colours: np.ndarray, usable: np.ndarray, elevations: np.ndarray, is_open: np.ndarray, points: np.ndarray
) -> np.ndarray:
    """`[H, W]`: a number for each candidate, and 0 elsewhere. `colours` go from 0 to 1, and `points` are counts."""
    steps = cv2.morphologyEx(colours, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
    is_smooth = np.maximum.reduce(cv2.split(steps)) < _LARGEST_STEP
    regions, _ = ndimage.label(is_smooth & usable)
    below_horizon, point_density, open_share = means_by_region(regions, elevations <= HORIZON, points, is_open)
    is_candidate = (
        (np.bincount(regions.ravel()) >= _SMALLEST_SHARE * regions.size)
        & (below_horizon <= _MOST_BELOW_HORIZON)
        & (point_density <= _MOST_POINT_DENSITY * points.mean())
        & (open_share >= _LEAST_OPEN_SHARE)
    )
    return np.where(is_candidate[regions] & (elevations > HORIZON), regions, 0)
