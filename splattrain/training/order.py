"""The order in which the views are trained on.

A shuffle often gives several views of one side in a row, and the model leans towards them. Here
consecutive steps use cameras that are far apart, so a few steps cover the whole scene: the views are
split in two by pose, each half is ordered in the same way, and the two orders are interleaved.
"""

from functools import lru_cache

import numpy as np

from splattrain.geometry.camera import Camera
from splattrain.training.schedule import ORDER, Schedule

_SHUFFLED = 4  # a group this small is not halved


def _pose_vectors(cameras: list[Camera]) -> np.ndarray:
    """`[N, 6]`: where each camera is and where it looks, in units that weigh the two about alike."""
    positions = np.array([camera.position for camera in cameras])
    positions -= np.median(positions, axis=0)
    positions /= np.median(np.linalg.norm(positions, axis=1)) or 1
    return np.hstack([positions, [camera.rotation[2] for camera in cameras]])


def _spread(poses: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """A random permutation of the rows, in which like poses lie far apart."""
    if len(poses) <= _SHUFFLED:
        return random.permutation(len(poses))
    centred = poses - poses.mean(0)
    across = centred.T @ random.normal(size=len(poses))  # a random direction, mostly along the group's length
    ranked = np.argsort(centred @ across, kind="stable")
    order = np.empty(len(poses), np.int64)
    for turn, half in enumerate(np.array_split(ranked, 2)):
        order[turn::2] = half[_spread(poses[half], random)]
    return order


class ViewOrder:
    """Each of this process's views once in every epoch, as a function of the seed and the step."""

    def __init__(self, cameras: list[Camera], schedule: Schedule) -> None:
        poses = _pose_vectors(cameras)

        @lru_cache(maxsize=2)
        def of_epoch(epoch: int) -> np.ndarray:
            random = schedule.random(ORDER, epoch)
            if schedule.config.recipe.view_order == "spread":
                return _spread(poses, random)
            return random.permutation(len(poses))

        self._of_epoch = of_epoch
        self._view_count = len(poses)
        self._batch = schedule.batch

    def index(self, step: int) -> int:
        epoch, place = divmod(step // self._batch, self._view_count)
        return int(self._of_epoch(epoch)[place])
