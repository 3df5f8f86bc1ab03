"""How fine a grid the views deserve, and how wide a band about a surface they need."""

import math

import numpy as np

from splattrain.geometry.regions import Box
from splattrain.meshing.evidence import Evidence
from splattrain.meshing.fusion import Grid
from splattrain.meshing.region import longest_side

_FINEST_VOXEL = 1.25  # in pixels, and in the views' disagreement
_FEWEST_VOXELS = 32  # along the longest side
_MOST_VOXELS = 40_000_000  # of a closed surface, whose whole grid is in memory
_FUSED_FACES = (300_000, 4_000_000)  # the fewest and the most, before they are simplified
_FUSED_PER_FACE = 12
_TRUNCATION = (2.5, 8.0)  # the least and the most, in voxels
_TRUNCATION_PER_DISAGREEMENT = 5
_PIT_PER_DISAGREEMENT = 2.5
_PIT_PER_GAUSSIAN = 0.6  # of its usual standard deviation
_OPEN_PIT = 0.7  # in truncations

_CELL = 4  # voxels along the side of the cells that are counted to measure a surface
_FACES_PER_CELL = 32  # that marching cubes gives
_ROUNDS = 3
_MOST_CELLS_ALONG = 2**20  # so that a cell's three indices fit in one number


def distinct(numbers: np.ndarray) -> np.ndarray:
    """As `np.unique`, which in newer releases is many times as slow for integers. None may be negative."""
    numbers = np.sort(numbers)
    return np.asarray(numbers[np.diff(numbers, prepend=-1) != 0])


def _voxel_for_faces(points: np.ndarray, box: Box, finest: float, faces: int) -> float:
    """The finest voxel at which the surface through these points has about so many faces."""
    places = points @ box.axes.T - box.low
    voxel = max(finest, float(places.max()) / _MOST_CELLS_ALONG)
    for _ in range(_ROUNDS):
        cells = (places / (_CELL * voxel)).astype(np.int64) @ _MOST_CELLS_ALONG ** np.arange(3)
        voxel = max(finest, voxel * math.sqrt(_FACES_PER_CELL * len(distinct(cells)) / faces))
    return voxel


def first_voxel(box: Box, evidence: Evidence, max_faces: int, closed: bool) -> float:
    finest = min(_FINEST_VOXEL * max(evidence.pixel_size, evidence.disagreement), longest_side(box) / _FEWEST_VOXELS)
    if closed:
        finest = max(finest, float(np.cbrt(np.prod(box.high - box.low) / _MOST_VOXELS)))
    return _voxel_for_faces(evidence.points, box, finest, int(np.clip(_FUSED_PER_FACE * max_faces, *_FUSED_FACES)))


def grid_of(box: Box, voxel: float, evidence: Evidence) -> Grid:
    truncation = np.clip(_TRUNCATION_PER_DISAGREEMENT * evidence.disagreement, *np.multiply(_TRUNCATION, voxel))
    return Grid(box, voxel, float(truncation))


def widest_pit(grid: Grid, evidence: Evidence, closed: bool, gaussian_size: float) -> float:
    """That is filled in the depth maps. Few views see each part of an open surface, so they cannot outvote one."""
    if not closed:
        return _OPEN_PIT * grid.truncation
    return max(_PIT_PER_DISAGREEMENT * evidence.disagreement, min(_PIT_PER_GAUSSIAN * gaussian_size, grid.truncation))
