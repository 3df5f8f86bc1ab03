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
_LEVEL_WINDOW = 200  # of the samples, in the order of their heights
_MOST_PLANES = 4
_LEAST_SHARE = 0.05  # of the weight of all voxels, that a plane must have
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

_LEAST_PEDESTAL_AREA = 2.5  # over the ground plan of what stands on it
_BASE_HEIGHT = 3 * VOXEL
_LEAST_MARGIN = 0.04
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
    """By RANSAC. The points of a trial for a level plane have about the same height, so that a small one is found."""
    random = np.random.default_rng(0)
    sample = points[random.choice(len(points), _SAMPLES, p=weights / weights.sum())]
    sample = sample[sample[:, 2].argsort()]
    window = _LEVEL_WINDOW if only_level else _SAMPLES
    starts = random.integers(_SAMPLES - window + 1, size=_TRIALS)
    first, second, third = sample[starts + random.integers(window, size=(3, _TRIALS))]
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


def _outline(points: np.ndarray) -> np.ndarray:
    """The convex hull of their ground plan, without strays."""
    plan = points[:, :2]
    distances = np.linalg.norm(plan - np.median(plan, 0), axis=1)
    return cv2.convexHull(plan[distances <= np.quantile(distances, 1 - _STRAY_SHARE)].astype(np.float32))


def _margin(inner: np.ndarray, outer: np.ndarray) -> float:
    """The narrowest gap between two outlines, over the size of the outer one."""
    gap = min(cv2.pointPolygonTest(outer, corner, measureDist=True) for corner in inner[:, 0].tolist())
    return gap / (math.sqrt(cv2.contourArea(outer)) or 1)


def _is_pedestal(plane: Support, piece: Surface) -> bool:
    """A seat is not, since its back is at its edge. Nor is the soil in a pot, since the photos are also of the pot.

    A figure's own base is little wider than the figure. So may a table be, but then the photos cut its foot off.
    """
    heights = plane.heights(piece.points)
    is_on = np.abs(heights) < plane.clearance
    is_above = heights > plane.clearance + VOXEL
    is_beneath = heights < -plane.clearance
    aim = piece.aim[is_above].sum()
    least_aim = max(_LEAST_AIM_ABOVE * (aim + piece.aim[is_beneath].sum()), _LEAST_AIM_IN_ALL * piece.aim.sum())
    if not plane.is_level or aim <= least_aim:
        return False
    top = _outline(piece.points[is_on])
    base = _outline(piece.points[is_above & (heights < heights[is_above].min() + _BASE_HEIGHT)])
    is_cut_off = piece.framed[heights <= np.quantile(heights, _STRAY_SHARE)].mean() < _FRAMED
    least_area = (1 if is_cut_off else _LEAST_PEDESTAL_AREA) * cv2.contourArea(_outline(piece.points[is_above]))
    return _margin(base, top) > _LEAST_MARGIN and cv2.contourArea(top) > least_area


def pedestal_in(piece: Surface, cameras: np.ndarray) -> Support | None:
    """The top of a small table, a plinth or a turntable, which the photos show whole."""
    tops = _planes(piece, piece.pixels, cameras.mean(0), only_level=True)
    return next((top for top in tops if _is_pedestal(top, piece)), None)
