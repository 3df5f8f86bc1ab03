"""Refines each photo's pose.

A correction has six numbers, in the camera's axes: a turn about the camera's centre, and a move. The move is in
viewing distances, and the camera turns with it so as to keep facing the same spot. So the two change the picture
in different ways, and Adam can scale each by itself.

The splat and its cameras could drift out of the scene's frame together. So what the corrections have in common is
taken out after each step, and replaced by the motion that brings the cameras into the frame of the scene's points.
"""

from dataclasses import replace

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor

from splattrain.backends.flag import HostCopy
from splattrain.backends.rasterizer import CameraGradient
from splattrain.geometry import extent
from splattrain.geometry.camera import Camera
from splattrain.scene.model import View
from splattrain.training.terms.poses.frame_anchor import MOTIONS, FrameAnchor
from splattrain.training.terms.row_adam import RowAdam
from splattrain.training.terms.term import Context, Sample, Term

_WARM_UP = 0.03  # of the run. Until then the render is too blurred to align with
_FIRST_LEARNING_RATE = 2.5e-3  # radians
_LAST_LEARNING_RATE = 3e-5
_DECAY_DELAY = 2  # the decay follows the run's progress to this power
_BETAS = (0.5, 0.9)
_KEEP_FACING = np.array([[0, 1, 0], [-1, 0, 0], [0, 0, 0]])  # from a move to the turn that makes up for it

_FEWEST_ANCHOR_POINTS = 500
_ANCHOR_RATE = 0.1  # of a Gauss-Newton step, at first
_ANCHOR_LEAK = 0.005  # back to no motion, for points whose colours mean nothing
_HESSIAN_MEMORY = 0.95
_DAMPING = 1e-4  # of the Hessian's trace


def _to_world(camera: Camera, distance: float) -> np.ndarray:
    """`[6, 6]`: from a correction to a shift and a rotation vector, in world axes."""
    axes = camera.rotation.T
    return np.block([[np.zeros((3, 3)), distance * axes], [axes, axes @ _KEEP_FACING]])


def _motions_of_the_whole(
    cameras: dict[int, Camera], to_world: np.ndarray, centre: np.ndarray, unit: float
) -> np.ndarray:
    """`[photos * 6, 7]`: the corrections that shift, turn or scale all the cameras as one."""
    motions = np.zeros((len(to_world), 6, MOTIONS))
    for photo_id, camera in cameras.items():
        arm = camera.position - centre
        shift = np.hstack([unit * np.eye(3), np.cross(np.eye(3), arm).T, arm[:, None]])
        turn = np.hstack([np.zeros((3, 3)), np.eye(3), np.zeros((3, 1))])
        motions[photo_id] = np.linalg.solve(to_world[photo_id], np.vstack([shift, turn]))
    return motions.reshape(-1, MOTIONS)


class PoseRefinement(Term):
    name = "poses"
    needs_camera_gradient = True

    def __init__(self, context: Context) -> None:
        scene = context.scene
        self._group = context.group
        cameras = scene.training_cameras_by_photo()
        points = scene.points.positions
        unit = extent.viewing_distance([*cameras.values()], points) or extent.focus_distance([*cameras.values()])
        centre = np.mean([camera.position + unit * camera.rotation[2] for camera in cameras.values()], axis=0)
        self._to_world = np.zeros((scene.photo_count, 6, 6))
        for photo_id, camera in cameras.items():
            self._to_world[photo_id] = _to_world(camera, extent.viewing_distance([camera], points) or unit)
        motions = _motions_of_the_whole(cameras, self._to_world, centre, unit)

        def on_device(array: np.ndarray) -> Tensor:
            return torch.tensor(array, dtype=torch.float32, device=context.device)

        self._to_world_on_device = on_device(self._to_world)
        self._corrections = RowAdam(on_device(np.zeros((scene.photo_count, 6))), context.group, _BETAS)
        self._from_motion = on_device(motions)
        self._to_motion = on_device(np.linalg.pinv(motions))
        self._anchor = None
        if len(points) >= _FEWEST_ANCHOR_POINTS:
            self._anchor = FrameAnchor(scene.points, centre, unit, context.device)
        self._motion = on_device(np.zeros(MOTIONS))
        self._hessian = on_device(np.zeros((MOTIONS, MOTIONS)))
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
        own = {"in_use": torch.from_numpy(self._in_use), "motion": self._motion, "hessian": self._hessian}
        return self._corrections.state("corrections") | own

    def adjust_camera(self, view: View, camera: Camera) -> Camera:
        if view.held_out:
            return camera
        shift, turn = np.split(self._to_world[view.photo_id] @ self._in_use[view.photo_id], 2)
        rotation = camera.rotation @ Rotation.from_rotvec(turn).as_matrix().T
        return replace(camera, rotation=rotation, position=camera.position + shift)

    def _move_towards_the_points(self, anchor: FrameAnchor, sample: Sample, rate: float) -> None:
        equations = anchor.equations(self.adjust_camera(sample.view, sample.camera), sample.photo)
        hessian, pull = (self._group.sum(part) for part in equations)
        self._hessian.mul_(_HESSIAN_MEMORY).add_(hessian, alpha=1 - _HESSIAN_MEMORY)
        # With this photo's own Hessian in it, no step is longer than that photo alone would ask for.
        damped = self._hessian + rate * hessian
        damped.diagonal().add_(_DAMPING * damped.trace() + torch.finfo(damped.dtype).tiny)
        change = torch.linalg.solve_ex(damped, pull).result.nan_to_num(0, 0, 0)
        self._motion += rate * (change - _ANCHOR_LEAK * self._motion)

    def step(self, sample: Sample, camera_gradient: CameraGradient | None) -> None:
        if camera_gradient is None or sample.progress < _WARM_UP:
            return
        decay = (_LAST_LEARNING_RATE / _FIRST_LEARNING_RATE) ** sample.progress**_DECAY_DELAY
        if self._anchor is not None:
            self._move_towards_the_points(self._anchor, sample, _ANCHOR_RATE * decay)
        arrived = self._arriving.read() if self._arriving else self._corrections.values
        torch.from_numpy(self._in_use).copy_(arrived)

        photo_id = sample.view.photo_id
        gradient = torch.cat(camera_gradient).float() @ self._to_world_on_device[photo_id]
        self._corrections.step(photo_id, gradient, _FIRST_LEARNING_RATE * decay)
        corrections = self._corrections.values.view(-1)
        corrections += self._from_motion @ (self._motion - self._to_motion @ corrections)
        self._arriving = HostCopy(self._corrections.values)
