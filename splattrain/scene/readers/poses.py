"""From the camera-to-world matrices that other programs write, to our poses."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from splattrain.support import limits

OPENCV_AXES = (1, 1, 1)  # x right, y down and z forward, as ours are
OPENGL_AXES = (1, -1, -1)  # x right, y up and z backward; also ARKit's
_LEAST_STRETCH = 0.5  # of a pose's shortest axis, against its longest


class Pose(NamedTuple):
    rotation: np.ndarray  # world to camera
    position: np.ndarray


def pose_of(axes: ArrayLike, position: ArrayLike, signs: tuple[int, int, int], what: str) -> Pose:
    """The columns of `axes` are the camera's axes in the world, at any scale. Raises ValueError, which names `what`."""
    matrix = np.column_stack([np.reshape(axes, (3, 3)) * signs, np.asarray(position, float)])
    if not (np.abs(matrix) < limits.COORDINATE).all():
        raise ValueError(f"{what} is not finite")
    left, stretch, right = np.linalg.svd(matrix[:, :3])
    to_world = left @ right
    if stretch.min() <= _LEAST_STRETCH * stretch.max() or np.linalg.det(to_world) < 0:
        raise ValueError(f"{what} holds no rotation: it is flat, sheared or mirrored")
    return Pose(to_world.T, matrix[:, 3])
