"""Fusing depth maps into a truncated signed distance field (Curless and Levoy, 1996).

The field is positive in empty space and negative behind a surface. It is sampled in cubic blocks of voxels, so that
space which is far from every surface costs next to nothing.
"""

from typing import NamedTuple

import numpy as np

from splattrain.backends.cpu.jit import kernel
from splattrain.geometry.regions import Box
from splattrain.meshing.views import Views, projected
from splattrain.support.system import thread_count
from splattrain.support.threads import in_order

BLOCK = 8  # voxels along a side
_DOUBT = 0.5  # the share of its weight that a vote loses at the far end of the band behind a surface
_BLOCKS_PER_TASK = 512


class Grid(NamedTuple):
    """Its outer voxels lie half a voxel within the box's high sides, and at least that within the others."""

    box: Box
    voxel: float
    truncation: float  # the distance from a surface at which the field is 1 or -1

    @property
    def shape(self) -> np.ndarray:
        """How many voxels lie in the box along each axis."""
        return np.maximum((self.box.high - self.box.low) // self.voxel, 1).astype(np.int64)

    @property
    def _origin(self) -> np.ndarray:
        return np.asarray(self.box.high - self.voxel * (self.shape - 0.5))

    def points_at(self, indices: np.ndarray) -> np.ndarray:
        return np.asarray((self._origin + self.voxel * indices) @ self.box.axes)

    def indices_of(self, points: np.ndarray) -> np.ndarray:
        return np.asarray((points @ self.box.axes.T - self._origin) / self.voxel)


class Votes(NamedTuple):
    """Of the views that see each voxel, or see a surface just before it."""

    distances: np.ndarray  # the sum of their weighted distances, each from -1 to 1
    weights: np.ndarray


@kernel
def _vote(
    views: np.ndarray, depths: np.ndarray, voxel: float, truncation: float, corners: np.ndarray, votes: Votes
) -> None:
    """The views' projections take the indices of voxels, and give depths in the splat's units."""
    _, side, _, _ = votes.weights.shape
    for view in views:
        for block in range(len(corners)):
            x, y, z = corners[block, 0], corners[block, 1], corners[block, 2]
            column, row, depth = projected(view, x + side / 2, y + side / 2, z + side / 2)
            radius = side * voxel
            margin = 2 * radius * view.focal / depth
            is_in_picture = -margin < column < view.width + margin and -margin < row < view.height + margin
            if depth < radius or not is_in_picture:
                continue
            # A view counts for less where its pixels are wider than the band about a surface.
            weight = view.weight * min(truncation * view.focal / depth, 1.0) ** 2
            for i in range(side):
                for j in range(side):
                    for k in range(side):
                        column, row, depth = projected(view, x + i, y + j, z + k)
                        if not (0 <= column < view.width and 0 <= row < view.height):
                            continue
                        distance = (depths[view.start + int(row) * view.width + int(column)] - depth) / truncation
                        if distance > -1:
                            vote = weight * min(1 + _DOUBT * distance, 1.0)
                            votes.distances[block, i, j, k] += vote * min(distance, 1.0)
                            votes.weights[block, i, j, k] += vote


def fuse(views: Views, grid: Grid, blocks: np.ndarray, side: int = BLOCK) -> Votes:
    """Each `[len(blocks), side, side, side]`, from the first voxel of each of these blocks on."""
    from_indices = np.eye(4)
    from_indices[:3, :3] = grid.voxel * grid.box.axes.T
    from_indices[:3, 3] = grid.points_at(np.zeros(3))
    table = views.table.copy()
    table["projection"] = table["projection"] @ from_indices
    corners = np.ascontiguousarray(BLOCK * blocks, float)
    votes = Votes(*np.zeros((2, len(blocks), side, side, side), np.float32))

    def vote_from(first: int) -> None:
        span = slice(first, first + _BLOCKS_PER_TASK)
        part = Votes(votes.distances[span], votes.weights[span])
        _vote(table, views.depths, grid.voxel, grid.truncation, corners[span], part)

    list(in_order(vote_from, range(0, len(blocks), _BLOCKS_PER_TASK), thread_count()))
    return votes
