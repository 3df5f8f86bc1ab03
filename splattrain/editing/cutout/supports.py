"""The flat things that an object stands on or leans against: floors, tables, walls and pedestals."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np
from scipy.spatial import KDTree

from splattrain.editing.cutout.surface import VOXEL, Surface

_SAMPLES = 4000
_TRIALS = 600
_MOST_PLANES = 4
_LEAST_SHARE = 0.08  # of the weight of all voxels, that a plane must have
_REFINEMENTS = (2 * VOXEL, VOXEL, VOXEL, VOXEL / 2, VOXEL / 2)  # the spreads of the weights, round by round
_LEVEL_COSINE = math.cos(math.radians(20))
_NEARNESS = 1.2  # a standard deviation about the origin, by which voxels count in a plane's fit
_HALF_NORMAL_MEDIAN = 0.6745
_ROUGHNESS = (0.05 * VOXEL, 1.5 * VOXEL)
_FIRST_ROUGHNESS = 0.25 * VOXEL
_CLEARANCE = 4  # times the roughness
_LEAST_CLEARANCE = 0.75 * VOXEL

_FRAMED = 0.8  # of the photos. What lies in fewer is at the edge of the scene
_LEAST_SHARE_UNFRAMED = 0.1  # of the pixels of a floor or a wall
_LEAST_SHARE_IN_FRONT = 0.95  # of the cameras
_MOST_AIM_BEHIND = 0.2

_LEAST_PEDESTAL_AREA = 2  # over the ground plan of what stands on it
_LEAST_AIM_ABOVE = 0.7  # of that at what is above or beneath a pedestal's top
_LEAST_AIM_IN_ALL = 0.2  # the same, with that at the top itself
_STRAY_SHARE = 0.02


class Support(NamedTuple):
    normal: np.ndarray  # toward the cameras
    offset: float
    roughness: float  # the standard deviation of its heights
    clearance: float  # the height above which a point is surely no part of it

    def heights(self, points: np.ndarray) -> np.ndarray:
        return np.asarray(points @ self.normal - self.offset)

    def flattened(self, points: np.ndarray) -> np.ndarray:
        """The nearest points of it."""
        return np.asarray(points - np.outer(self.heights(points), self.normal))

    @property
    def is_level(self) -> bool:
        return bool(self.normal[2] > _LEVEL_COSINE)


def _likeliest_plane(points: np.ndarray, weights: np.ndarray, only_level: bool) -> tuple[np.ndarray, float] | None:
    """By RANSAC."""
    random = np.random.default_rng(0)
    sample = points[random.choice(len(points), _SAMPLES, p=weights / weights.sum())]
    first, second, third = sample[random.integers(_SAMPLES, size=(3, _TRIALS))]
    normals = np.cross(second - first, third - first)
    lengths = np.linalg.norm(normals, axis=1)
    is_usable = (lengths > 0) & (np.abs(normals[:, 2]) >= only_level * _LEVEL_COSINE * lengths)
    if not is_usable.any():
        return None
    normals = normals[is_usable] / lengths[is_usable, None]
    offsets = np.sum(normals * first[is_usable], 1)
    best = np.sum(np.abs(sample @ normals.T - offsets) < VOXEL, 0).argmax()
    return normals[best], float(offsets[best])


def _refined(normal: np.ndarray, offset: float, surface: Surface, viewpoint: np.ndarray) -> Support:
    """Fitted where the object is. A splat's surface has pits but few peaks, so its roughness is that of the front."""
    points = surface.points
    near = surface.pixels * np.exp(-np.sum(points**2, 1) / (2 * _NEARNESS**2))
    for spread in _REFINEMENTS:
        weights = near * np.exp(-((points @ normal - offset) ** 2) / (2 * spread**2))
        middle = np.average(points, 0, weights)
        normal = np.linalg.eigh((points - middle).T @ ((points - middle) * weights[:, None]))[1][:, 0]
        normal = normal if normal @ (viewpoint - middle) > 0 else -normal
        offset = float(normal @ middle)
    heights = points @ normal - offset
    roughness = _FIRST_ROUGHNESS
    for _ in _REFINEMENTS:
        rows = np.flatnonzero((heights >= 0) & (heights < _CLEARANCE * roughness))
        rows = rows[heights[rows].argsort()]
        totals = np.cumsum(near[rows])
        median = heights[rows[np.searchsorted(totals, totals[-1] / 2)]] if len(rows) else 0
        roughness = float(np.clip(median / _HALF_NORMAL_MEDIAN, *_ROUGHNESS))
    return Support(normal, offset, roughness, max(_CLEARANCE * roughness, _LEAST_CLEARANCE))


def refitted_beside(support: Support, surface: Surface, body: Surface) -> Support:
    """Without what is under the object, since its foot and its low parts pass for roughness."""
    near = surface.select(np.abs(support.heights(surface.points)) < _CLEARANCE * _ROUGHNESS[1])
    gaps, _ = KDTree(support.flattened(body.points)).query(support.flattened(near.points), distance_upper_bound=VOXEL)
    beside = near.select(np.isinf(gaps))
    if not np.any(np.abs(support.heights(beside.points)) < VOXEL):
        return support
    return _refined(support.normal, support.offset, beside, (support.offset + 1) * support.normal)


def _planes(surface: Surface, weights: np.ndarray, viewpoint: np.ndarray, only_level: bool) -> Iterator[Support]:
    """The largest first."""
    least = _LEAST_SHARE * weights.sum()
    for _ in range(_MOST_PLANES):
        found = _likeliest_plane(surface.points, weights, only_level) if weights.sum() > least else None
        if found is None:
            return
        plane = _refined(*found, surface, viewpoint)
        distances = np.abs(plane.heights(surface.points))
        if weights[distances < VOXEL].sum() > least:
            yield plane
        weights = np.where(distances < plane.clearance + VOXEL, 0, weights)


def _is_floor_or_wall(plane: Support, surface: Surface, cameras: np.ndarray) -> bool:
    """It runs out of the pictures, and neither the cameras nor what they are aimed at lie behind it."""
    heights = plane.heights(surface.points)
    is_on = np.abs(heights) < plane.clearance
    return bool(
        surface.pixels[is_on & (surface.framed < _FRAMED)].sum() > _LEAST_SHARE_UNFRAMED * surface.pixels[is_on].sum()
        and np.mean(plane.heights(cameras) > 0) >= _LEAST_SHARE_IN_FRONT
        and surface.aim[heights < -plane.clearance - 2 * VOXEL].sum() < _MOST_AIM_BEHIND * surface.aim.sum()
    )


def floors_and_walls(surface: Surface, cameras: np.ndarray) -> list[Support]:
    """`cameras` are their positions."""
    weights = surface.pixels * (1 - _FRAMED * surface.framed)
    planes = _planes(surface, weights, cameras.mean(0), only_level=False)
    return [plane for plane in planes if _is_floor_or_wall(plane, surface, cameras)]


def _plan_area(points: np.ndarray) -> float:
    plan = points[:, :2] - np.median(points[:, :2], 0)
    distances = np.linalg.norm(plan, axis=1)
    plan = plan[distances <= np.quantile(distances, 1 - _STRAY_SHARE)]
    return float(cv2.contourArea(cv2.convexHull(plan.astype(np.float32))))


def _is_pedestal(plane: Support, piece: Surface) -> bool:
    """A seat, a lid or a pot's soil is not: what is above it is as wide, or the photos are also of what is below."""
    heights = plane.heights(piece.points)
    is_on = np.abs(heights) < plane.clearance
    is_above = heights > plane.clearance + VOXEL
    above = piece.aim[is_above].sum()
    beneath = piece.aim[heights < -plane.clearance].sum()
    return bool(
        plane.is_level
        and above > max(_LEAST_AIM_ABOVE * (above + beneath), _LEAST_AIM_IN_ALL * piece.aim.sum())
        and _plan_area(piece.points[is_on]) > _LEAST_PEDESTAL_AREA * _plan_area(piece.points[is_above])
    )


def pedestal_in(piece: Surface, cameras: np.ndarray) -> Support | None:
    """The top of a small table, a plinth or a turntable, which the photos show whole."""
    tops = _planes(piece, piece.pixels, cameras.mean(0), only_level=True)
    return next((top for top in tops if _is_pedestal(top, piece)), None)
