"""A triangle mesh, with its colours."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from scipy import sparse

from splattrain.geometry.world import World

Colouring = Literal["none", "vertices", "texture"]


@dataclass(frozen=True, eq=False)
class Mesh:
    """A surface in the coordinates of the splat that it was made from."""

    vertices: np.ndarray
    """Float64 `[V, 3]`, with the splat's offset included."""
    faces: np.ndarray
    """`[F, 3]`: indices of vertices, anticlockwise as seen from outside."""
    colours: np.ndarray | None = None
    """Uint8 `[V, 3]`, in sRGB."""
    texture: np.ndarray | None = None
    """Uint8 `[side, side, 3]`, in sRGB."""
    uvs: np.ndarray | None = None
    """`[F, 3, 2]`: where each corner of a face lies in the texture, from (0, 0) at its top left to (1, 1)."""
    world: World = field(default_factory=World, repr=False)
    """Which way is up, and how long a unit is."""


def unit_vectors(vectors: np.ndarray) -> np.ndarray:
    """One of no length becomes the x axis."""
    lengths = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return np.where(lengths > 0, vectors / np.where(lengths > 0, lengths, 1), (1, 0, 0))


def area_vectors(mesh: Mesh) -> np.ndarray:
    """`[F, 3]`: each face's normal, as long as its area."""
    first, second, third = mesh.vertices[mesh.faces.T]
    return np.cross(second - first, third - first) / 2


def face_areas(mesh: Mesh) -> np.ndarray:
    return np.asarray(np.linalg.norm(area_vectors(mesh), axis=1))


def incidence(faces: np.ndarray, vertex_count: int) -> sparse.csr_array:
    """`[V, F]`: 1 where a vertex is a corner of a face."""
    starts = np.arange(0, faces.size + 1, 3)
    by_face = sparse.csc_array((np.ones(faces.size, np.int8), faces.ravel(), starts), (vertex_count, len(faces)))
    return by_face.tocsr()


def vertex_normals(mesh: Mesh) -> np.ndarray:
    return unit_vectors(incidence(mesh.faces, len(mesh.vertices)) @ area_vectors(mesh))


def half_edges(faces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The vertices at which they start and end, each `[3 F]`. Those of face i are 3 i to 3 i + 2."""
    return faces.ravel(), np.roll(faces, -1, axis=1).ravel()


def faces_across(mesh: Mesh) -> np.ndarray:
    """`[F, 3]`: the face beyond each edge, or -1 at a border."""
    starts, ends = (indices.astype(np.int64) for indices in half_edges(mesh.faces))
    keys = np.minimum(starts, ends) * len(mesh.vertices) + np.maximum(starts, ends)
    order = np.argsort(keys)
    pairs = np.flatnonzero(np.diff(keys[order]) == 0)
    across = np.full(len(keys), -1)
    across[order[pairs]] = order[pairs + 1] // 3
    across[order[pairs + 1]] = order[pairs] // 3
    return across.reshape(-1, 3)


def without_unused_vertices(vertices: np.ndarray, faces: np.ndarray) -> Mesh:
    is_used = np.zeros(len(vertices), bool)
    is_used[faces] = True
    new_indices = np.cumsum(is_used, dtype=np.int32) - 1
    return Mesh(vertices[is_used], new_indices[faces])
