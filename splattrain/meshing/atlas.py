"""Laying a mesh out flat in a square texture.

A chart is a connected patch whose faces all look much the same way along one axis, and it is projected along that.
"""

import math
from typing import NamedTuple

import cv2
import numpy as np
from scipy import sparse

from splattrain.backends.cpu.jit import inlined, kernel
from splattrain.geometry.mesh import Mesh, area_vectors, faces_across, unit_vectors

NO_FACE = -1

_DIRECTIONS = np.vstack([np.eye(3), -np.eye(3)])
_LEAST_COSINE = 0.2  # between a face's normal and its chart's direction
_SMOOTHING_ROUNDS = 12
_GUTTER = 1.5  # texels about a chart that have its colours too, since a viewer blends neighbouring texels
_OVERLAP = 0.25  # a texel that is so many texels inside two faces shows that their chart covers itself
_BISECTIONS = 12
_MOST_ROUNDS = 5  # of moving the faces that overlap to charts of their own


class Atlas(NamedTuple):
    corners: np.ndarray  # [F, 3, 2]: the column and row of each face's corners, in texels
    owners: np.ndarray  # [side, side]: the face that each texel lies in or beside, or `NO_FACE`


def _neighbours(mesh: Mesh) -> sparse.coo_array:
    across = faces_across(mesh)
    faces, edges = np.nonzero(across >= 0)
    return sparse.coo_array((np.ones(len(faces), np.float32), (faces, across[faces, edges])), (len(across),) * 2)


def _directions_of(mesh: Mesh, neighbours: sparse.coo_array, axes: np.ndarray) -> np.ndarray:
    """For each face, one of `_DIRECTIONS`. It follows its neighbours where it can, which makes the charts large."""
    cosines = unit_vectors(area_vectors(mesh)) @ (_DIRECTIONS @ axes).T
    is_allowed = cosines >= _LEAST_COSINE
    scores = is_allowed * cosines
    for _ in range(_SMOOTHING_ROUNDS):
        scores = is_allowed * (scores + neighbours @ scores)
        scores /= scores.sum(1, keepdims=True)
    return np.asarray(scores.argmax(1))


def _charts_of(kinds: np.ndarray, neighbours: sparse.coo_array) -> np.ndarray:
    """For each face, the number of the connected patch of its kind."""
    is_link = kinds[neighbours.row] == kinds[neighbours.col]
    links = (neighbours.data[is_link], (neighbours.row[is_link], neighbours.col[is_link]))
    return np.asarray(sparse.csgraph.connected_components(sparse.coo_array(links, neighbours.shape))[1])


def _in_rectangles(flat: np.ndarray, charts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each chart is turned to lie in its smallest rectangle, from (0, 0) on. Gives those, and their sides."""
    turned = np.empty_like(flat)
    counts = np.bincount(charts)
    sides = np.empty((len(counts), 2))
    for chart, faces in enumerate(np.split(np.argsort(charts, kind="stable"), counts.cumsum()[:-1])):
        points = flat[faces].reshape(-1, 2)
        points -= points[0]
        _, (width, height), degrees = cv2.minAreaRect((points / (np.abs(points).max() or 1)).astype(np.float32))
        angle = math.radians(degrees + 90 * (height > width))
        points = points @ [[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]]
        points -= points.min(0)
        turned[faces] = points.reshape(-1, 3, 2)
        sides[chart] = points.max(0)
    return turned, sides


def _shelved(sizes: np.ndarray, side: int) -> np.ndarray | None:
    """Where rectangles of these whole sizes go, in rows from the tallest on. None if they do not fit."""
    order = np.argsort(-sizes[:, 1], kind="stable")
    widths, heights = sizes[order].T
    ends = widths.cumsum()
    starts = ends - widths
    places = np.empty_like(sizes)
    first = top = 0
    while first < len(order):
        last = int(np.searchsorted(ends, starts[first] + side, "right"))
        if last == first or top + heights[first] > side:
            return None
        places[order[first:last], 0] = starts[first:last] - starts[first]
        places[order[first:last], 1] = top
        top += heights[first]
        first = last
    return places


def _packed(flat: np.ndarray, charts: np.ndarray, side: int) -> np.ndarray | None:
    """The corners in texels, as large as they fit. None if the charts are too many."""
    turned, sides = _in_rectangles(flat, charts)
    fits, too_large = 0.0, min(side / sides.max(), side / math.sqrt(sides.prod(1).sum()))
    best = None
    for _ in range(_BISECTIONS):
        scale = (fits + too_large) / 2
        places = _shelved(np.ceil(scale * sides + 2 * _GUTTER).astype(np.int64), side)
        if places is None:
            too_large = scale
        else:
            fits, best = scale, places
    return None if best is None else fits * turned + best[charts, None] + _GUTTER


@inlined
def _depth_inside(corners: np.ndarray, x: float, y: float) -> float:
    """How far the point is inside the triangle, and if that is negative, outside."""
    inside = outside = math.inf
    for start in range(3):
        along_x = corners[(start + 1) % 3, 0] - corners[start, 0]
        along_y = corners[(start + 1) % 3, 1] - corners[start, 1]
        to_x, to_y = x - corners[start, 0], y - corners[start, 1]
        squared_length = along_x * along_x + along_y * along_y
        share = min(max((to_x * along_x + to_y * along_y) / squared_length, 0.0), 1.0)
        outside = min(outside, (to_x - share * along_x) ** 2 + (to_y - share * along_y) ** 2)
        inside = min(inside, along_x * to_y - along_y * to_x)
    return math.sqrt(outside) if inside > 0 else -math.sqrt(outside)


@kernel
def _claim_texels(corners: np.ndarray, owners: np.ndarray, depths: np.ndarray, overlaps: np.ndarray) -> None:
    """Each goes to the face that it is deepest inside. `overlaps` marks a face that covers an earlier one."""
    side = len(owners)
    for face in range(len(corners)):
        each = corners[face]
        left = min(each[0, 0], each[1, 0], each[2, 0]) - _GUTTER
        right = max(each[0, 0], each[1, 0], each[2, 0]) + _GUTTER
        top = min(each[0, 1], each[1, 1], each[2, 1]) - _GUTTER
        bottom = max(each[0, 1], each[1, 1], each[2, 1]) + _GUTTER
        for row in range(max(int(top), 0), min(int(bottom) + 1, side)):
            for column in range(max(int(left), 0), min(int(right) + 1, side)):
                depth = _depth_inside(each, column + 0.5, row + 0.5)
                if min(depth, depths[row, column]) > _OVERLAP:
                    overlaps[face] = True
                if depth > depths[row, column]:
                    depths[row, column] = depth
                    owners[row, column] = face


def _projected(mesh: Mesh, directions: np.ndarray, axes: np.ndarray) -> np.ndarray:
    """`[F, 3, 2]`: each face as seen along its direction, and never mirrored."""
    across = np.roll(np.abs(_DIRECTIONS), 1, axis=1)
    planes = np.stack([across, np.cross(_DIRECTIONS, across)], 1) @ axes
    return np.asarray(mesh.vertices[mesh.faces] @ planes[directions].transpose(0, 2, 1))


def unwrapped(mesh: Mesh, side: int, axes: np.ndarray) -> Atlas | None:
    """None if the texture is too small for its charts. `axes` are those that most of its faces look along."""
    neighbours = _neighbours(mesh)
    directions = _directions_of(mesh, neighbours, axes)
    flat = _projected(mesh, directions, axes)
    kinds = directions.copy()
    for _ in range(_MOST_ROUNDS):
        corners = _packed(flat, _charts_of(kinds, neighbours), side)
        if corners is None:
            return None
        atlas = Atlas(corners, np.full((side, side), NO_FACE, np.int32))
        overlaps = np.zeros(len(corners), bool)
        _claim_texels(corners, atlas.owners, np.full((side, side), -_GUTTER, np.float32), overlaps)
        if not overlaps.any():
            break
        kinds[overlaps | (neighbours @ overlaps > 0)] += len(_DIRECTIONS)
    return atlas
