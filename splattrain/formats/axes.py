"""Bringing Gaussians from another file's axes and placement to a PLY's, and back.

Axes are named by where x, y and z point: right or left, down or up, forward or back.
"""

import numpy as np
from scipy.spatial.transform import Rotation

from splattrain.formats import codes
from splattrain.formats.rows import is_drawable
from splattrain.geometry.gaussians import Gaussians
from splattrain.geometry.motion import moved_table
from splattrain.geometry.world import Similarity

PLY_AXES = "RDF"
SPZ_AXES = "RUB"  # half a turn about x from a PLY's
GLTF_AXES = "LUF"  # half a turn about z

_DIRECTIONS = {"R": (1, 0, 0), "L": (-1, 0, 0), "D": (0, 1, 0), "U": (0, -1, 0), "F": (0, 0, 1), "B": (0, 0, -1)}
_ODD_IN = ("", "y", "z", "x", "xy", "yz", "", "xz", "", "y", "xyz", "y", "z", "x", "z", "x")  # of each harmonic
# By axis: the order and signs of a wxyz quaternion's components, after half a turn about that axis.
_HALF_TURNS = (
    ([1, 0, 3, 2], (-1, 1, -1, 1)),
    ([2, 3, 0, 1], (-1, 1, 1, -1)),
    ([3, 2, 1, 0], (-1, -1, 1, 1)),
)
_EVEN_STRETCH = 1e-5  # the relative difference between stretches that still counts as none


def to_ply_axes(axes: str) -> np.ndarray:
    """`[3, 3]`: from coordinates along these axes to a PLY's."""
    return np.array([_DIRECTIONS[letter] for letter in axes], float).T


def _flipped(table: np.ndarray, signs: np.ndarray) -> np.ndarray:
    """With each axis multiplied by 1 or -1, which loses nothing."""
    flipped = Gaussians(table.copy())
    flipped.means[:] *= signs
    for index, odd_axes in enumerate(_ODD_IN[: flipped.sh.shape[1]]):
        if np.prod([signs["xyz".index(axis)] for axis in odd_axes]) < 0:
            flipped.sh[:, index] *= -1
    turn = signs * np.prod(signs)  # a mirror is a turn and a reflection in the origin, which changes no shape
    if turn.min() < 0:
        order, component_signs = _HALF_TURNS[int(turn.argmax())]
        flipped.quaternions[:] = flipped.quaternions[:, order] * component_signs
    return flipped.table


def _stretched(table: np.ndarray, stretch: np.ndarray) -> np.ndarray:
    """By a symmetric matrix, which gives each Gaussian new axes. The colours stay as they are."""
    stretched = Gaussians(table[is_drawable(table)])
    if not len(stretched):
        return stretched.table
    rotations = Rotation.from_quat(stretched.quaternions[:, [1, 2, 3, 0]]).as_matrix()
    scales = codes.to_scales(stretched.log_scales)
    new_axes, new_scales, _ = np.linalg.svd(stretch @ rotations * scales[:, None])
    new_axes *= np.sign(np.linalg.det(new_axes))[:, None, None]
    stretched.means[:] = stretched.means @ stretch
    stretched.log_scales[:] = codes.from_scales(new_scales)
    stretched.quaternions[:] = Rotation.from_matrix(new_axes).as_quat()[:, [3, 0, 1, 2]]
    return stretched.table


def transformed(table: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """By any `[3, 3]` matrix: it may turn, mirror, and stretch unevenly."""
    if np.array_equal(matrix, np.eye(3)):
        return table
    if np.array_equal(np.abs(matrix), np.eye(3)):
        return _flipped(table, matrix.diagonal())
    left, stretches, right = np.linalg.svd(matrix)
    turn = left @ right
    if np.linalg.det(turn) < 0:
        table = _flipped(table, -np.ones(3))
        turn = -turn
    scale = stretches.max()
    if scale - stretches.min() >= _EVEN_STRETCH * scale:
        table = _stretched(table, right.T @ np.diag(stretches) @ right)
        scale = 1
    return moved_table(Gaussians(table), Similarity.of(scale, Rotation.from_matrix(turn)))


def in_axes(table: np.ndarray, axes: str) -> Gaussians:
    """From a PLY's."""
    return Gaussians(transformed(table, to_ply_axes(axes).T))
