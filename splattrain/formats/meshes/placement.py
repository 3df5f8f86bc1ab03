"""Where a mesh lies in a file: upright on the origin, in the format's own axes and units."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from splattrain.formats.axes import to_ply_axes
from splattrain.geometry.mesh import Mesh
from splattrain.geometry.world import FAR, LEVEL_UP, levelling


def levelled_vertices(mesh: Mesh) -> np.ndarray:
    """With y down, the middle of their ground plan on the origin, and the lowest of them level with it."""
    vertices = levelling(np.array(mesh.world.up or LEVEL_UP)).apply(mesh.vertices)
    low, high = vertices.min(0), vertices.max(0)
    return np.asarray(vertices - np.where([True, False, True], (low + high) / 2, high))


def placed(mesh: Mesh, axes: str, scale: float) -> Mesh:
    return replace(mesh, vertices=scale * levelled_vertices(mesh) @ to_ply_axes(axes))


def origin_of(mesh: Mesh) -> np.ndarray:
    """Zero, unless the mesh is in a map's coordinates, for which float32 is too coarse."""
    middle = mesh.vertices.mean(0).round()
    return middle if np.abs(middle).max() > FAR else np.zeros(3)


class Unique(NamedTuple):
    rows: np.ndarray
    indices: np.ndarray  # of the row at each corner of each face, `[F, 3]`


def unique_corners(*at_corners: np.ndarray) -> Unique:
    """The different rows that these `[F, 3, width]` arrays make when they are put side by side."""
    joined = np.concatenate(at_corners, axis=2)
    joined = joined.reshape(-1, joined.shape[2])
    as_bytes = joined.view(np.dtype((np.void, joined[0].nbytes))).ravel()  # which sorts many times as fast as rows do
    _, firsts, indices = np.unique(as_bytes, return_index=True, return_inverse=True)
    return Unique(joined[firsts], indices.reshape(-1, 3))
