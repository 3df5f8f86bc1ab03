"""How much surface a capture's photos cover, and how finely, from its cameras and points alone."""

from dataclasses import dataclass

import numpy as np

from splattrain.geometry import extent
from splattrain.geometry.camera import Camera, project, unproject
from splattrain.scene.model import FEW_POINTS
from splattrain.support.sampling import spaced

_MOST_CAMERAS = 64  # that are probed
_POINTS_FOR_EACH_CAMERA = 50
_FEWEST_POINTS = 20_000  # in the sample, if the scene has as many
_CELLS = 4  # along each side of a picture
_FEWEST_IN_A_CELL = 4
_FRONT = 0.25  # the quantile of a cell's depths that is taken for its surface, since some of its points are hidden


@dataclass(frozen=True)
class Site:
    photos: float = 1.0  # how many would cover it with no overlap
    pixel_size: float = 0.0  # of a typical pixel on its surface, in the scene's units


def _cell_depths(camera: Camera, points: np.ndarray) -> np.ndarray | None:
    """The depth of the surface in each cell of the picture. None if the camera faces no points."""
    seen = project(camera, points)
    depths = seen.depth[seen.in_view]
    if not len(depths):
        return None
    columns = (seen.u[seen.in_view] * _CELLS / camera.width).astype(int)
    rows = (seen.v[seen.in_view] * _CELLS / camera.height).astype(int)
    by_cell = [depths[rows * _CELLS + columns == cell] for cell in range(_CELLS**2)]
    usual = np.median(depths)
    return np.array([np.quantile(own, _FRONT) if len(own) >= _FEWEST_IN_A_CELL else usual for own in by_cell])


def _probes(camera: Camera, depths: np.ndarray) -> np.ndarray:
    """A place on the surface in the middle of each cell."""
    down, across = (np.indices((_CELLS, _CELLS)).reshape(2, -1) + 0.5) / _CELLS
    return unproject(camera, across * camera.width, down * camera.height, depths)


def _overlaps(cameras: list[Camera], probes: np.ndarray) -> np.ndarray:
    """How many photos show each place. One that shows it with few pixels, from far away, counts for little."""
    total = np.zeros(len(probes))
    squares = np.zeros(len(probes))
    for camera in cameras:
        seen = project(camera, probes)
        density = camera.fx * camera.fy / seen.depth[seen.in_view] ** 2
        total[seen.in_view] += density
        squares[seen.in_view] += density**2
    return np.asarray(total**2 / squares)


def measure_site(cameras: list[Camera], points: np.ndarray) -> Site:
    """Each photo adds its area, divided by the number of photos that show the same surface."""
    sample = [cameras[index] for index in spaced(len(cameras), _MOST_CAMERAS)]
    depths = {}
    if len(points) >= FEW_POINTS:
        some = points[spaced(len(points), max(_FEWEST_POINTS, _POINTS_FOR_EACH_CAMERA * len(cameras)))]
        depths = {camera: found for camera in sample if (found := _cell_depths(camera, some)) is not None}
    if not depths:
        depths = dict.fromkeys(sample, np.full(_CELLS**2, extent.focus_distance(cameras)))
    probes = np.concatenate([_probes(camera, own) for camera, own in depths.items()])
    photos = len(cameras) * np.mean(1 / _overlaps(cameras, probes))
    pixel_size = np.median([own / camera.fx for camera, own in depths.items()])
    return Site(max(1.0, float(photos)), float(pixel_size))
