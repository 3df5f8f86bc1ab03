"""Refines each photo's pose.

A correction has six numbers, in the camera's axes: a turn about the camera's centre, and a move. The move is in
viewing distances, and the camera turns with it so as to keep facing the same spot. So the two change the picture
in different ways, and Adam can scale each by itself.

The splat must stay where the given poses put it. So no step may shift, turn or scale all the cameras as one, and
the drift that neighbouring cameras share is given back.
"""

from dataclasses import replace

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor

from splattrain.backends.flag import HostCopy
from splattrain.backends.rasterizer import CameraGradient
from splattrain.geometry import extent
from splattrain.geometry.camera import KEEP_FACING, Camera
from splattrain.scene.model import View
from splattrain.training.terms.neighbours import Neighbours
from splattrain.training.terms.row_adam import RowAdam
from splattrain.training.terms.term import Context, Sample, Term

_WARM_UP = 0.03  # of the run. Until then the render is too blurred to align with
_FIRST_LEARNING_RATE = 2.5e-3  # radians
_LAST_LEARNING_RATE = 3e-5
_DECAY_DELAY = 2  # the decay follows the run's progress to this power
_BETAS = (0.5, 0.9)
_PICTURE_CHANGES = (1, 1, 0.4, 0.2, 0.2, 0.4)  # roughly how far each of the six numbers moves a picture's content
_MOTIONS = 7  # of the whole: a shift, a rotation vector and a growth
_NEIGHBOURS = 4
_DRIFT_RETURNED = 2  # times, in the time that it takes to train on each photo once


def _to_world(camera: Camera, distance: float) -> np.ndarray:
    """`[6, 6]`: from a correction to a shift and a rotation vector, in world axes."""
    axes = camera.rotation.T
    return np.block([[np.zeros((3, 3)), distance * axes], [axes, axes @ KEEP_FACING]])


def _motions_of_the_whole(cameras: dict[int, Camera], to_world: np.ndarray) -> np.ndarray:
    """`[photos * 6, 7]`: the corrections that shift, turn or scale all the cameras as one."""
    centre = np.mean([camera.position for camera in cameras.values()], axis=0)
    motions = np.zeros((len(to_world), 6, _MOTIONS))
    for photo_id, camera in cameras.items():
        arm = camera.position - centre
        shift = np.hstack([np.eye(3), np.cross(np.eye(3), arm).T, arm[:, None]])
        turn = np.hstack([np.zeros((3, 3)), np.eye(3), np.zeros((3, 1))])
        motions[photo_id] = np.linalg.solve(to_world[photo_id], np.vstack([shift, turn]))
    return motions.reshape(-1, _MOTIONS)


class PoseRefinement(Term):
    name = "poses"
    needs_camera_gradient = True

    def __init__(self, context: Context) -> None:
        scene = context.scene
        cameras = scene.training_cameras_by_photo()
        points = scene.points.positions
        distance = extent.subject_distance([*cameras.values()], points)
        self._to_world = np.zeros((scene.photo_count, 6, 6))
        for photo_id, camera in cameras.items():
            self._to_world[photo_id] = _to_world(camera, extent.viewing_distance([camera], points) or distance)

        def on_device(array: np.ndarray) -> Tensor:
            return torch.tensor(array, dtype=torch.float32, device=context.device)

        self._to_world_on_device = on_device(self._to_world)
        self._corrections = RowAdam(on_device(np.zeros((scene.photo_count, 6))), context.group, _BETAS)
        motions = _motions_of_the_whole(cameras, self._to_world)
        weights = np.tile(_PICTURE_CHANGES, scene.photo_count)
        self._from_motion = on_device(motions)
        self._to_motion = on_device(np.linalg.pinv(weights[:, None] * motions) * weights)
        self._neighbours = None
        if not context.config.recipe.correct_drift:
            self._neighbours = Neighbours(scene, _NEIGHBOURS, context.device)
        self._drift_rate = min(1, _DRIFT_RETURNED * context.group.world_size / len(cameras))
        # Cameras live on the host. It uses the corrections of one step earlier, so that it never waits for a GPU.
        self._in_use = np.zeros((scene.photo_count, 6), np.float32)
        self._arriving: HostCopy | None = None

    @classmethod
    def create(cls, context: Context) -> "PoseRefinement | None":
        wanted = context.config.refine_poses
        if wanted is None and context.scene.has_rough_poses:
            context.say("Refining the poses, which seem to be a phone's or a network's; --no-refine-poses keeps them")
            wanted = True
        return cls(context) if wanted else None

    def state(self) -> dict[str, Tensor]:
        return self._corrections.state("corrections") | {"in_use": torch.from_numpy(self._in_use)}

    def adjust_camera(self, view: View, camera: Camera) -> Camera:
        if view.held_out:
            return camera
        shift, turn = np.split(self._to_world[view.photo_id] @ self._in_use[view.photo_id], 2)
        rotation = camera.rotation @ Rotation.from_rotvec(turn).as_matrix().T
        return replace(camera, rotation=rotation, position=camera.position + shift)

    def step(self, sample: Sample, camera_gradient: CameraGradient | None) -> None:
        if camera_gradient is None or sample.progress < _WARM_UP:
            return
        corrections = self._corrections.values
        torch.from_numpy(self._in_use).copy_(self._arriving.read() if self._arriving else corrections)

        photo_id = sample.view.photo_id
        gradient = torch.cat(camera_gradient).float() @ self._to_world_on_device[photo_id]
        decay = (_LAST_LEARNING_RATE / _FIRST_LEARNING_RATE) ** sample.progress**_DECAY_DELAY
        before = corrections.clone()
        self._corrections.step(photo_id, gradient, _FIRST_LEARNING_RATE * decay)
        if self._neighbours is not None:
            photo_ids = self._neighbours.photo_ids
            drift = self._neighbours.shared_part(corrections[photo_ids])
            corrections.index_add_(0, photo_ids, drift, alpha=-self._drift_rate)
        motion = self._to_motion @ (corrections - before).view(-1)
        corrections -= (self._from_motion @ motion).view_as(corrections)
        self._arriving = HostCopy(corrections)
