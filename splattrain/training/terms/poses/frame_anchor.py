"""Measures how far refined cameras have moved, all together, from the frame of the scene's points.

A splat and its cameras can shift, turn or grow together without changing any render. The points do not move, and each
has a colour. So the cameras are in the points' frame when the photos show those colours where the points fall.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import grid_sample

from splattrain.geometry.camera import Camera
from splattrain.photo import Photo
from splattrain.scene.model import Points
from splattrain.support.sampling import spaced

MOTIONS = 7  # of the whole: a shift, a rotation vector and a growth
_MOST_POINTS = 8000
_TYPICAL_ERROR = 0.06  # of a grey level from 0 to 1. A point that is off by more is probably hidden
_PROBES = ((0, 0), (0.5, 0), (-0.5, 0), (0, 0.5), (0, -0.5))  # in pixels: a point, and around it for the gradient


class NormalEquations(NamedTuple):
    """hessian @ motion = pull, for the motion of the cameras that would fit the points best."""

    hessian: Tensor
    pull: Tensor


class FrameAnchor:
    def __init__(self, points: Points, centre: np.ndarray, unit: float, device: torch.device) -> None:
        """Motions are about `centre`, and a shift is in multiples of `unit`."""
        chosen = spaced(len(points.positions), _MOST_POINTS)
        self._centre = centre
        self._unit = unit
        self._arms = torch.tensor((points.positions[chosen] - centre) / unit, dtype=torch.float32, device=device)
        self._greys = torch.tensor(points.colours[chosen].mean(1) / 255, dtype=torch.float32, device=device)
        self._probes = torch.tensor(_PROBES, device=device)

    def _on_device(self, numbers: np.ndarray) -> Tensor:
        tensor = torch.from_numpy(numbers.astype(np.float32))
        return (tensor.pin_memory() if self._arms.is_cuda else tensor).to(self._arms.device, non_blocking=True)

    def equations(self, camera: Camera, photo: Photo) -> NormalEquations:
        """One Gauss-Newton step's, from one photo."""
        position = (camera.position - self._centre) / self._unit
        lens = [camera.fx, camera.fy, camera.cx, camera.cy, camera.width, camera.height]
        numbers = self._on_device(np.concatenate([camera.rotation.ravel(), position, lens]))
        rotation, eye, focal, principal_point, size = numbers.split([9, 3, 2, 2, 2])
        rotation = rotation.view(3, 3)

        in_camera = (self._arms - eye) @ rotation.T
        depths = in_camera[:, 2:]
        tangents = (in_camera[:, :2] / depths).nan_to_num(0, 0, 0)
        pixels = tangents * focal + principal_point
        in_view = (depths[:, 0] > 0) & ((pixels > 1) & (pixels < size - 1)).all(1)
        grey = photo.pixels.sum(0, dtype=torch.float32) / (3 * 255)
        grid = (pixels[:, None] + self._probes) / size * 2 - 1
        shown, right, left, below, above = grid_sample(grey[None, None], grid[None], align_corners=False)[0, 0].T

        gain = (shown * in_view).sum() / (self._greys * in_view).sum()
        errors = shown - gain * self._greys
        weights = in_view / (1 + (errors / _TYPICAL_ERROR).square()).square()
        by_tangent = torch.stack([right - left, below - above], 1) * focal
        by_point = torch.cat([by_tangent, -(by_tangent * tangents).sum(1, keepdim=True)], 1) / depths @ rotation
        by_turn = torch.linalg.cross(self._arms, by_point)
        by_growth = (self._arms * by_point).sum(1, keepdim=True)
        jacobian = torch.where(in_view[:, None], torch.cat([by_point, by_turn, by_growth], 1), 0)
        # To move the cameras one way is to move the points the other, so the signs of a usual step cancel.
        weighted = jacobian.T * weights
        return NormalEquations((weighted @ jacobian).nan_to_num(0, 0, 0), (weighted @ errors).nan_to_num(0, 0, 0))
