"""How much surface a capture's photos cover, and how finely, from its cameras and points alone."""

from dataclasses import dataclass

import numpy as np

from splattrain.geometry import extent
from splattrain.geometry.camera import Camera, project, unproject
from splattrain.scene.model import FEW_POINTS
from splattrain.support.sampling import spaced

_MOST_CAMERAS = 150  # that are probed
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
    cells = rows * _CELLS + columns
    by_cell = [np.sort(depths[cells == cell]) for cell in range(_CELLS**2)]
    usual = np.median(depths)
    return np.array([own[int(_FRONT * len(own))] if len(own) >= _FEWEST_IN_A_CELL else usual for own in by_cell])


def _probes(camera: Camera, depths: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """A place on the surface in each cell. It is random, or the cells would keep in step with a flight's grid."""
    down, across = (np.indices((_CELLS, _CELLS)).reshape(2, -1) + random.uniform(0.01, 0.99, (2, _CELLS**2))) / _CELLS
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
    random = np.random.default_rng(0)
    count = min(len(cameras), _MOST_CAMERAS)
    places = (np.arange(count) + random.random(count)) * len(cameras) / count  # one in each equal stretch
    sample = [cameras[int(place)] for place in places]
    probed = []
    if len(points) >= FEW_POINTS:
        some = points[spaced(len(points), max(_FEWEST_POINTS, _POINTS_FOR_EACH_CAMERA * len(cameras)))]
        probed = [(camera, depths) for camera in sample if (depths := _cell_depths(camera, some)) is not None]
    if not probed:
        guessed = np.full(_CELLS**2, extent.focus_distance(cameras))
        probed = [(camera, guessed) for camera in sample]
    probes = np.concatenate([_probes(camera, depths, random) for camera, depths in probed])
    photos = len(cameras) * np.mean(1 / _overlaps(cameras, probes))
    pixel_size = np.median([depths / camera.fx for camera, depths in probed])
    return Site(max(1.0, float(photos)), float(pixel_size))
