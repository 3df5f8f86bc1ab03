"""A few camera poses by which a splat knows its scene. A pose is a position and a forward axis: six numbers."""

from collections.abc import Sequence
from typing import Protocol

import msgspec
import numpy as np

from splattrain.geometry.splat import Splat
from splattrain.geometry.world import Pose, Similarity
from splattrain.support.sampling import spaced

_MOST_POSES = 32
_POSITION_TOLERANCE = 0.03  # of the scene's extent. Both tolerances allow for refined poses
_DIRECTION_TOLERANCE = np.radians(3)
_LEAST_SHARE_FOUND = 0.5


class Posed(Protocol):
    """A camera, or a photo as its model states it."""

    @property
    def position(self) -> np.ndarray: ...

    @property
    def rotation(self) -> np.ndarray: ...


def poses_of(cameras: Sequence[Posed]) -> np.ndarray:
    return np.reshape([[*camera.position, *camera.rotation[2]] for camera in cameras], (-1, 6))


def sampled_poses(cameras: Sequence[Posed]) -> np.ndarray:
    return poses_of([cameras[index] for index in spaced(len(cameras), _MOST_POSES)])


def as_poses(poses: np.ndarray) -> tuple[Pose, ...]:
    return tuple(map(tuple, poses.tolist()))


def moved_poses(poses: np.ndarray, motion: Similarity) -> np.ndarray:
    return np.hstack([motion.apply(poses[:, :3]), poses[:, 3:] @ motion.rotation.as_matrix().T])


def with_scene_poses(splat: Splat) -> Splat:
    """A splat that does not have them takes them from its cameras."""
    if splat.world.scene_poses or not splat.cameras:
        return splat
    to_scene = Similarity.of(translation=splat.gaussians.offset).then(splat.world.from_scene.inverse())
    poses = as_poses(moved_poses(sampled_poses(splat.plain_cameras), to_scene))
    return splat.with_world(msgspec.structs.replace(splat.world, scene_poses=poses))


def are_among(poses: np.ndarray, others: np.ndarray, extent: float) -> bool:
    """Whether at least half of the poses are among the others. A scene may have gained or lost photos."""

    def is_found(pose: np.ndarray) -> bool:
        is_near = np.linalg.norm(others[:, :3] - pose[:3], axis=1) <= _POSITION_TOLERANCE * extent
        is_parallel = others[:, 3:] @ pose[3:] >= np.cos(_DIRECTION_TOLERANCE)
        return bool((is_near & is_parallel).any())

    return bool(np.mean([is_found(pose) for pose in poses]) >= _LEAST_SHARE_FOUND)
