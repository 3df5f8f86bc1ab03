"""A mesh's connected pieces, and which of them to keep."""

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from splattrain.geometry.mesh import Mesh, face_areas, half_edges, without_unused_vertices

_LEAST_AIM = 0.1  # at a piece of the subject, over that at its main piece


def pieces_of(mesh: Mesh) -> np.ndarray:
    """For each vertex, the number of its piece."""
    count = len(mesh.vertices)
    links = sparse.coo_array((np.ones(mesh.faces.size, bool), half_edges(mesh.faces)), (count, count))
    return np.asarray(sparse.csgraph.connected_components(links, directed=False)[1])


def _only(mesh: Mesh, is_kept: np.ndarray) -> Mesh:
    return without_unused_vertices(mesh.vertices, mesh.faces[is_kept[mesh.faces[:, 0]]])


def without_scraps(mesh: Mesh, least_share: float) -> Mesh:
    """Without the pieces whose area is under that share of the largest's."""
    pieces = pieces_of(mesh)
    areas = np.bincount(pieces[mesh.faces[:, 0]], face_areas(mesh))
    return _only(mesh, areas[pieces] >= least_share * areas.max(initial=0))


def aimed_at(mesh: Mesh, aims: np.ndarray) -> Mesh:
    """The pieces that many of these points lie on, and those that are amid them, such as a tree's leaves."""
    pieces = pieces_of(mesh)
    _, nearest = KDTree(mesh.vertices, balanced_tree=False).query(aims)
    hits = np.bincount(pieces[nearest], minlength=pieces.max() + 1)
    main = mesh.vertices[hits[pieces] >= _LEAST_AIM * hits.max()]
    is_amid = ((mesh.vertices >= main.min(0)) & (mesh.vertices <= main.max(0))).all(1)
    is_kept = np.bincount(pieces, is_amid) > np.bincount(pieces) / 2
    return _only(mesh, is_kept[pieces])
