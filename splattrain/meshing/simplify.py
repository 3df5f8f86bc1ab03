"""Fewer faces, by collapsing the edges of least quadric error (Garland and Heckbert, 1997).

No collapse changes the topology or turns a face over, so a closed mesh stays closed and manifold. That is what a
printer needs, and what the libraries for this do not promise.
"""

from typing import NamedTuple

import numpy as np

from splattrain.backends.cpu.jit import inlined, kernel
from splattrain.geometry.mesh import (
    Mesh,
    area_vectors,
    face_areas,
    faces_across,
    half_edges,
    incidence,
    unit_vectors,
    without_unused_vertices,
)

_TRIED_SHARE = 0.25  # of the edges, the cheapest, in one pass
_LEAST_PROGRESS = 0.02  # the share of the faces that a pass must remove, or else the next tries every edge
_PULL = 1e-4  # of a new vertex to the middle of its edge. It decides where the planes are parallel
_LEAST_COSINE = 0.3  # of the angle by which a collapse may turn a face
_GONE = -1

Point = tuple[float, float, float]


class _Surface(NamedTuple):
    """A pass changes it in place."""

    vertices: np.ndarray
    faces: np.ndarray  # one that has gone starts with `_GONE`
    quadrics: np.ndarray  # [V, 10]: xx, xy, xz, x, yy, yz, y, zz, z and the constant
    is_on_border: np.ndarray
    first_faces: np.ndarray  # [V + 1]: where each vertex's part of `faces_around` starts
    faces_around: np.ndarray


def _plane_quadrics(normals: np.ndarray, points: np.ndarray, weights: np.ndarray) -> list[np.ndarray]:
    """The ten columns."""
    planes = [*normals.T, -np.sum(normals * points, axis=1)]
    return [weights * planes[row] * planes[column] for row, column in zip(*np.triu_indices(4), strict=True)]


def _quadrics_and_border(mesh: Mesh) -> tuple[np.ndarray, np.ndarray]:
    """A border keeps its shape through a plane that stands upright on each of its edges."""
    count = len(mesh.vertices)
    normals = unit_vectors(area_vectors(mesh))
    around = incidence(mesh.faces, count)
    of_faces = _plane_quadrics(normals, mesh.vertices[mesh.faces[:, 0]], face_areas(mesh))
    quadrics = np.stack([around @ column for column in of_faces], 1)

    border = np.flatnonzero(faces_across(mesh) < 0)
    starts, ends = (indices[border] for indices in half_edges(mesh.faces))
    along = mesh.vertices[ends] - mesh.vertices[starts]
    outwards = unit_vectors(np.cross(along, normals[border // 3]))
    of_edges = np.stack(_plane_quadrics(outwards, mesh.vertices[starts], np.sum(along**2, axis=1)), 1)
    np.add.at(quadrics, starts, of_edges)
    np.add.at(quadrics, ends, of_edges)
    return quadrics, np.bincount(starts, minlength=count) > 0


@inlined
def _dot(one: Point, other: Point) -> float:
    return one[0] * other[0] + one[1] * other[1] + one[2] * other[2]


@inlined
def _cross(one: Point, other: Point) -> Point:
    return (
        one[1] * other[2] - one[2] * other[1],
        one[2] * other[0] - one[0] * other[2],
        one[0] * other[1] - one[1] * other[0],
    )


@kernel
def _plan(vertices: np.ndarray, quadrics: np.ndarray, edges: np.ndarray, plans: np.ndarray) -> None:
    """Fills `plans` with the best point that each edge may collapse to, and the error there."""
    for edge in range(len(edges)):
        one, other = edges[edge, 0], edges[edge, 1]
        p, q = quadrics[one], quadrics[other]
        pull = _PULL * (p[0] + q[0] + p[4] + q[4] + p[7] + q[7])
        x = (vertices[one, 0] + vertices[other, 0]) / 2
        y = (vertices[one, 1] + vertices[other, 1]) / 2
        z = (vertices[one, 2] + vertices[other, 2]) / 2
        first = (p[0] + q[0] + pull, p[1] + q[1], p[2] + q[2])
        second = (first[1], p[4] + q[4] + pull, p[5] + q[5])
        third = (first[2], second[2], p[7] + q[7] + pull)
        right = (pull * x - p[3] - q[3], pull * y - p[6] - q[6], pull * z - p[8] - q[8])
        determinant = _dot(first, _cross(second, third))
        best = (
            _dot(right, _cross(second, third)) / determinant,
            _dot(right, _cross(third, first)) / determinant,
            _dot(right, _cross(first, second)) / determinant,
        )
        plans[edge, 0], plans[edge, 1], plans[edge, 2] = best
        plans[edge, 3] = p[9] + q[9] + pull * (x * x + y * y + z * z) - _dot(right, best)


@inlined
def _normal(vertices: np.ndarray, apex: np.ndarray, left: int, right: int) -> Point:
    return _cross(
        (vertices[left, 0] - apex[0], vertices[left, 1] - apex[1], vertices[left, 2] - apex[2]),
        (vertices[right, 0] - apex[0], vertices[right, 1] - apex[1], vertices[right, 2] - apex[2]),
    )


@kernel
def _faces_lost(surface: _Surface, edge: np.ndarray, target: np.ndarray, marks: np.ndarray, mark: int) -> int:
    """How many faces a collapse removes, or 0 if it is not allowed. `marks` is scratch, all below `mark`."""
    on_edge = staying = shared_neighbours = 0
    for end in range(2):
        vertex, partner = edge[end], edge[1 - end]
        for slot in range(surface.first_faces[vertex], surface.first_faces[vertex + 1]):
            face = surface.faces[surface.faces_around[slot]]
            if face[0] == _GONE:
                continue
            corner = 0 if face[0] == vertex else 1 if face[1] == vertex else 2
            left, right = face[(corner + 1) % 3], face[(corner + 2) % 3]
            for neighbour in (left, right):
                if end == 0:
                    marks[neighbour] = mark
                elif marks[neighbour] == mark:
                    marks[neighbour] = _GONE
                    shared_neighbours += 1
            if left == partner or right == partner:
                on_edge += end
                continue
            staying += 1
            before = _normal(surface.vertices, surface.vertices[vertex], left, right)
            after = _normal(surface.vertices, target, left, right)
            if not _dot(before, after) > _LEAST_COSINE * np.sqrt(_dot(before, before) * _dot(after, after)):
                return 0
    pinches = on_edge == 2 and surface.is_on_border[edge[0]] and surface.is_on_border[edge[1]]
    flattens_tetrahedron = on_edge == 2 and staying <= 2
    return 0 if shared_neighbours != on_edge or pinches or flattens_tetrahedron else on_edge


@kernel
def _collapse(
    surface: _Surface, edges: np.ndarray, targets: np.ndarray, excess: int, marks: np.ndarray, has_moved: np.ndarray
) -> None:
    """These edges in turn, until `excess` faces have gone. A vertex takes part in one collapse at most."""
    for index in range(len(edges)):
        kept, removed = edges[index, 0], edges[index, 1]
        if excess <= 0 or has_moved[kept] or has_moved[removed]:
            continue
        lost = _faces_lost(surface, edges[index], targets[index], marks, index)
        if not lost:
            continue
        excess -= lost
        has_moved[kept] = has_moved[removed] = True
        surface.is_on_border[kept] |= surface.is_on_border[removed]
        for axis in range(3):
            surface.vertices[kept, axis] = targets[index, axis]
        for term in range(surface.quadrics.shape[1]):
            surface.quadrics[kept, term] += surface.quadrics[removed, term]
        for slot in range(surface.first_faces[removed], surface.first_faces[removed + 1]):
            face = surface.faces[surface.faces_around[slot]]
            if face[0] == kept or face[1] == kept or face[2] == kept:
                face[0] = _GONE
            for corner in range(3):
                if face[corner] == removed:
                    face[corner] = kept


def _after_pass(surface: _Surface, excess: int, tried_share: float) -> np.ndarray:
    """The faces that are left."""
    starts, ends = half_edges(surface.faces)
    is_listed = (starts < ends) | (surface.is_on_border[starts] & surface.is_on_border[ends])
    edges = np.stack([starts[is_listed], ends[is_listed]], 1)
    plans = np.empty((len(edges), 4))
    _plan(surface.vertices, surface.quadrics, edges, plans)
    errors = np.nan_to_num(plans[:, 3], nan=np.inf)
    tried = np.flatnonzero(errors <= np.quantile(errors, tried_share, method="higher"))
    tried = tried[np.argsort(errors[tried], kind="stable")]
    count = len(surface.vertices)
    _collapse(surface, edges[tried], plans[tried], excess, np.full(count, _GONE), np.zeros(count, bool))
    return np.asarray(surface.faces[surface.faces[:, 0] != _GONE])


def simplified(mesh: Mesh, max_faces: int) -> Mesh:
    """It keeps more faces than that only if it has too many pieces or tunnels for so few."""
    centre = mesh.vertices.mean(0)
    vertices = mesh.vertices - centre
    faces = np.array(mesh.faces, np.int32, order="C")
    quadrics, is_on_border = _quadrics_and_border(Mesh(vertices, faces))
    tried_share = _TRIED_SHARE
    while len(faces) > max_faces:
        count = len(faces)
        around = incidence(faces, len(vertices))
        adjacency = (around.indptr.astype(np.int32), around.indices.astype(np.int32))
        faces = _after_pass(
            _Surface(vertices, faces, quadrics, is_on_border, *adjacency), count - max_faces, tried_share
        )
        if len(faces) == count and tried_share == 1:
            break
        tried_share = _TRIED_SHARE if count - len(faces) > _LEAST_PROGRESS * count else 1
    return without_unused_vertices(vertices + centre, faces)
