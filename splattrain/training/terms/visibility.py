"""Where points fall in the cameras' pictures, on any device."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from splattrain.backends.flag import upload
from splattrain.geometry.camera import Camera

_PAIRS_AT_ONCE = 2**20  # of a point and a camera


class MaskedView(NamedTuple):
    camera: Camera  # at the mask's size
    mask: Tensor  # bool [H, W]


def _projection_matrix(camera: Camera) -> np.ndarray:
    """`[3, 4]`: to x and y as shares of the picture's width and height, each times the depth, and the depth."""
    unit = camera.resized(1, 1)
    matrix = np.array([[unit.fx, 0, unit.cx], [0, unit.fy, unit.cy], [0, 0, 1]]) @ camera.rotation
    return np.column_stack([matrix, -matrix @ camera.position])


def _project(points: Tensor, matrices: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """`[cameras, points]` each: x and y from 0 to 1, and whether that is in view."""
    x, y, depth = (matrices[..., :3] @ points.T + matrices[..., 3:]).unbind(1)
    x = x / depth
    y = y / depth
    return x, y, (depth > 0) & (torch.minimum(x, y) >= 0) & (torch.maximum(x, y) < 1)


def view_counts(points: Tensor, cameras: list[Camera]) -> Tensor:
    """How many of the cameras have each point in view, hidden or not."""
    matrices = points.new_tensor(np.array([_projection_matrix(camera) for camera in cameras]))
    batches = points.split(max(1, _PAIRS_AT_ONCE // len(cameras)))
    return torch.cat([_project(batch, matrices)[2].sum(0) for batch in batches])


def mask_counts(points: Tensor, views: list[MaskedView]) -> Tensor:
    """In how many of the views each point falls on the mask."""
    counts = torch.zeros(len(points), dtype=torch.int32, device=points.device)
    for camera, mask in views:
        (x,), (y,), (in_view,) = _project(points, upload([_projection_matrix(camera)], points.device))
        columns = (x * camera.width).int().clamp_(0, camera.width - 1)
        rows = (y * camera.height).int().clamp_(0, camera.height - 1)
        counts += in_view & mask.to(points.device).view(-1)[rows * camera.width + columns]
    return counts


def some_of(views: list[MaskedView], count: int, seed: int, step: int) -> list[MaskedView]:
    """Another random choice at each step, so that all are asked in the course of a run."""
    return [views[index] for index in np.random.default_rng([seed, step]).permutation(len(views))[:count]]
