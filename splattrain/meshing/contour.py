"""The triangles where a fused field is zero: a closed surface, or only what the views saw."""

import itertools
from collections.abc import Callable

import numpy as np
from scipy import ndimage

from splattrain.geometry.mesh import Mesh, without_unused_vertices
from splattrain.meshing.fusion import BLOCK, Grid, Votes, fuse
from splattrain.meshing.resolution import distinct
from splattrain.meshing.views import Views
from splattrain.support.errors import import_extra

NO_MESH = Mesh(np.zeros((0, 3)), np.zeros((0, 3), np.int32))

_SOLID_SHARE = 0.006  # of the views' weight, which votes for solid everywhere. So a stray ray bores no tunnel
_NEIGHBOURS_SHARE = 0.07  # of that weight, with which a voxel's neighbours vote. It smooths what few views see
_NEIGHBOURHOOD = 1.5  # its standard deviation, in voxels
_LEAST_WEIGHT = 0.6  # of the views that see a voxel of an open surface
_OPEN_BLUR = 0.8  # in voxels. It spreads their votes into small holes
_LEAST_VALUE = 0.01  # a field nearer to zero would give vertices that all but coincide
_MOST_SAMPLES = 6_000_000  # of the views' pixels
_TILE = 12  # blocks along the side of the part of an open surface that is in memory at once
_CUBE_CORNERS = np.array(list(itertools.product((0, 1), repeat=3)))


def marching_cubes() -> Callable[..., tuple[np.ndarray, ...]]:
    return import_extra("skimage.measure", "mesh", "A mesh").marching_cubes


def _triangles(field: np.ndarray, mask: np.ndarray | None = None) -> Mesh:
    """In the indices of voxels. The field is changed."""
    if not field.min() < 0 < field.max():
        return NO_MESH
    np.copysign(np.maximum(np.abs(field), _LEAST_VALUE), field, out=field)
    try:
        vertices, faces, _, _ = marching_cubes()(field, 0, mask=mask)
    except RuntimeError:  # the mask hides every zero
        return NO_MESH
    return Mesh(vertices.astype(float), faces)


def _unique_rows(indices: np.ndarray, shape: np.ndarray) -> np.ndarray:
    inside = indices[((indices >= 0) & (indices < shape)).all(1)]
    return np.stack(np.unravel_index(distinct(np.ravel_multi_index(inside.T, shape)), shape), 1)


def _blocks_near_surface(views: Views, grid: Grid) -> np.ndarray:
    """Those within half a block of a point that some view shows."""
    shape = -(-grid.shape // BLOCK)
    nearest_corners = [
        _unique_rows(np.round(grid.indices_of(points) / BLOCK).astype(np.int64), shape + 1)
        for points, _ in views.sightings(_MOST_SAMPLES)
    ]
    corners = _unique_rows(np.concatenate(nearest_corners), shape + 1)
    return _unique_rows((corners[:, None] - _CUBE_CORNERS).reshape(-1, 3), shape)


def _as_blocks(field: np.ndarray) -> np.ndarray:
    """A view of it, whose first three indices are a block's."""
    x, y, z = np.array(field.shape) // BLOCK
    return field.reshape(x, BLOCK, y, BLOCK, z, BLOCK).transpose(0, 2, 4, 1, 3, 5)


def _at_cube_corners(values: np.ndarray) -> list[np.ndarray]:
    """For each corner of a cube, the values at that corner of every cube."""
    x, y, z = np.array(values.shape) - 1
    return [values[i : i + x, j : j + y, k : k + z] for i, j, k in _CUBE_CORNERS]


def _solid_unless_seen(votes: Votes, views: Views) -> np.ndarray:
    prior = np.float32(_SOLID_SHARE * views.table["weight"].sum())
    return np.asarray((votes.distances - prior) / (votes.weights + prior))


def _dense_field(views: Views, grid: Grid) -> np.ndarray:
    """A block that is near no surface, and has the same sign at all its corners, has that sign throughout."""
    shape = -(-grid.shape // BLOCK)
    lattice = np.argwhere(np.ones(shape + 1))
    is_empty = _solid_unless_seen(fuse(views, grid, lattice, side=1), views).reshape(shape + 1) > 0
    empty_corners = np.sum(_at_cube_corners(is_empty), axis=0)
    is_fused = (empty_corners > 0) & (empty_corners < len(_CUBE_CORNERS))
    is_fused[tuple(_blocks_near_surface(views, grid).T)] = True

    field = np.empty(BLOCK * shape, np.float32)
    _as_blocks(field)[:] = np.where(empty_corners, 1, -1)[..., None, None, None]
    votes = fuse(views, grid, np.argwhere(is_fused))
    _as_blocks(field)[is_fused] = _solid_unless_seen(votes, views)
    neighbours = _as_blocks(ndimage.gaussian_filter(field, _NEIGHBOURHOOD, truncate=2))[is_fused]
    weight = np.float32(_NEIGHBOURS_SHARE * views.table["weight"].sum())
    with_neighbours = Votes(votes.distances + weight * neighbours, votes.weights + weight)
    _as_blocks(field)[is_fused] = _solid_unless_seen(with_neighbours, views)
    x, y, z = grid.shape
    return field[:x, :y, :z]


def _capped(field: np.ndarray, grid: Grid) -> np.ndarray:
    """With one more layer of voxels all round, so that a flat wall closes whatever the box cuts."""
    wall = 0.5 * grid.voxel / grid.truncation
    for axis in range(3):
        for layer in np.moveaxis(field, axis, 0)[0], np.moveaxis(field, axis, 0)[-1]:
            np.maximum(layer, -wall, out=layer)
    return np.pad(field, 1, constant_values=wall)


def _fill_cavities(field: np.ndarray) -> None:
    spaces, _ = ndimage.label(field > 0)
    field[(spaces != spaces[0, 0, 0]) & (spaces > 0)] = -1


def _join_diagonals(field: np.ndarray) -> None:
    """Two solid voxels that touch only along an edge get a third beside them, until there are no more such pairs.

    Marching cubes could put four triangles on one edge there, and a printer would leave a gap.
    """
    is_done = False
    while not is_done:
        is_done = True
        for axis in range(3):
            planes = np.moveaxis(field, axis, 0)
            is_solid = planes < 0
            differs = is_solid[:, 1:] != is_solid[:, :-1]
            is_chequered = differs[..., 1:] & differs[..., :-1] & (is_solid[:, 1:, 1:] != is_solid[:, 1:, :-1])
            plane, row, column = np.unravel_index(np.flatnonzero(is_chequered), is_chequered.shape)
            shift = is_solid[plane, row, column].astype(int)  # to the empty voxel of this row; the next has the other
            is_next_nearer = planes[plane, row + 1, column + 1 - shift] < planes[plane, row, column + shift]
            columns = column + np.where(is_next_nearer, 1 - shift, shift)
            planes[plane, row + is_next_nearer, columns] = -_LEAST_VALUE
            is_done &= not len(plane)


def closed_surface(views: Views, grid: Grid) -> Mesh:
    """What no view sees is solid."""
    field = _capped(_dense_field(views, grid), grid)
    _join_diagonals(field)
    _fill_cavities(field)
    mesh = _triangles(field)
    return Mesh(grid.points_at(mesh.vertices - 1), mesh.faces)


def _seen_triangles(views: Views, grid: Grid, tile: np.ndarray, blocks: np.ndarray) -> Mesh:
    """Those of one tile. It shares its last layer of voxels with the next, so that their vertices meet."""
    first = _TILE * tile - 1  # a block more all round, so that the blur is the same on both sides of a seam
    blocks = blocks[((blocks >= first) & (blocks <= first + _TILE + 1)).all(1)]
    sums = np.zeros((2, *(BLOCK * (_TILE + 2),) * 3), np.float32)
    for dense, in_blocks in zip(sums, fuse(views, grid, blocks), strict=True):
        _as_blocks(dense)[tuple((blocks - first).T)] = in_blocks
    inner = slice(BLOCK, BLOCK * (_TILE + 1) + 1)
    distances, weights = (ndimage.gaussian_filter(each, _OPEN_BLUR, truncate=2)[inner, inner, inner] for each in sums)
    field = distances / np.where(weights >= _LEAST_WEIGHT, weights, np.nan)
    is_whole_cube = np.logical_and.reduce(_at_cube_corners(np.isfinite(field)))
    mask = np.pad(is_whole_cube, (1, 0))  # scikit-image reads it at each cube's last corner
    mesh = _triangles(np.nan_to_num(field, nan=1), mask)
    return Mesh(mesh.vertices + BLOCK * _TILE * tile, mesh.faces)


def open_surface(views: Views, grid: Grid) -> Mesh:
    """It ends where the views do."""
    blocks = _blocks_near_surface(views, grid)
    parts = [NO_MESH, *(_seen_triangles(views, grid, tile, blocks) for tile in np.unique(blocks // _TILE, axis=0))]
    firsts = np.cumsum([0] + [len(part.vertices) for part in parts], dtype=np.int32)
    faces = np.concatenate([part.faces + first for part, first in zip(parts, firsts, strict=False)])
    vertices = np.concatenate([part.vertices for part in parts])

    on_seam = np.flatnonzero((vertices % (BLOCK * _TILE) == 0).any(1))
    _, originals, copies = np.unique(vertices[on_seam], axis=0, return_index=True, return_inverse=True)
    welded = np.arange(len(vertices), dtype=np.int32)
    welded[on_seam] = on_seam[originals[copies.ravel()]]
    return without_unused_vertices(grid.points_at(vertices), welded[faces])
