"""The length of a unit in a phone's scan, by its LiDAR.

A phone's tracking is in metres only to a few percent, and its LiDAR is the better ruler. Two depth maps put a surface
in the same place only if the way between their cameras is measured in the same metres as they are.
"""

import contextlib
from itertools import permutations

import numpy as np

from splattrain.geometry.camera import project, unproject
from splattrain.scene.model import View
from splattrain.scene.photos.depth_files import DepthMap, read_depth_map
from splattrain.scene.photos.photo_files import UnreadablePhotoError
from splattrain.support.errors import SplatTrainError
from splattrain.support.sampling import spaced

_MOST_MAPS = 10
_STRIDE = 10  # pixels between the points that are compared
_UNITS = np.arange(-20, 21) / 200 + 1  # in metres: those that are tried
_AS_TRACKED = len(_UNITS) // 2
_AGREEMENT = 0.01  # a standard deviation, over the depth
_FEWEST_AGREEING = 500  # points
_LEAST_GAIN = 1.03  # in agreement, over that of the tracking's own metres
_MILLIMETRE = 1e-3


def _maps_in_metres(views: list[View]) -> list[DepthMap]:
    """Training tells of a map that cannot be read."""
    stated = [(view.source.depth, view) for view in views if view.source.depth is not None]
    maps = []
    for index in spaced(len(stated), _MOST_MAPS):
        with contextlib.suppress(UnreadablePhotoError, SplatTrainError):
            found = read_depth_map(*stated[index])
            maps.append(found if found.bits is None else found._replace(values=_MILLIMETRE * found.values))
    return maps


def _points(depth_map: DepthMap) -> np.ndarray:
    """`[units, N, 3]`."""
    v, u = (np.indices(depth_map.values.shape) + 0.5)[:, ::_STRIDE, ::_STRIDE].reshape(2, -1)
    return unproject(depth_map.camera, u, v, depth_map.values[::_STRIDE, ::_STRIDE].ravel() / _UNITS[:, None])


def _agreeing(points: np.ndarray, other: DepthMap) -> np.ndarray:
    """For each unit, how many points lie on the other map's surface. Only those count that it always shows."""
    u, v, depths, in_view = (each.reshape(len(_UNITS), -1) for each in project(other.camera, points.reshape(-1, 3)))
    shown = in_view.all(0)
    measured = other.values[v[:, shown].astype(int), u[:, shown].astype(int)] / _UNITS[:, None]
    return np.asarray(np.nansum(np.exp(-(((depths[:, shown] / measured - 1) / _AGREEMENT) ** 2) / 2), 1))


def lidar_unit(views: list[View]) -> float:
    """The metres in a unit of the cameras' positions. It is 1 unless the depth maps plainly tell otherwise."""
    maps = _maps_in_metres(views)
    points = [_points(depth_map) for depth_map in maps]
    counts = np.zeros(len(_UNITS))
    for first, second in permutations(range(len(maps)), 2):
        counts += _agreeing(points[first], maps[second])
    best = int(counts.argmax())
    is_peak = 0 < best < len(_UNITS) - 1
    if is_peak and counts[best] > max(_FEWEST_AGREEING, _LEAST_GAIN * counts[_AS_TRACKED]):
        return float(_UNITS[best])
    return 1.0
