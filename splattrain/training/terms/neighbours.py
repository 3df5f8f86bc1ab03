"""What the corrections of neighbouring photos have in common.

A correction of exposure or pose that a photo shares with those taken around it is one that a new view from there
would need as well. No viewer applies it, so it belongs in the splat. Whether there is such a part is found by
predicting each photo's correction from its neighbours' alone: errors that are independent predict nothing.
"""

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from splattrain.geometry import extent
from splattrain.geometry.camera import Camera
from splattrain.scene.scene import Scene

_FALLOFF = 2  # the farthest neighbour weighs exp(-this) of one in the same place


def _places(cameras: list[Camera], points: np.ndarray) -> np.ndarray:
    """`[N, 6]`: the spot that each camera looks at, in viewing distances, and the direction from which it does."""
    usual = extent.subject_distance(cameras, points)
    axes = np.array([camera.rotation[2] for camera in cameras])
    spots = np.array([camera.position for camera in cameras]) / usual + axes
    return np.hstack([spots, axes])


class Neighbours:
    """Its methods take and give a row for each of `photo_ids`, the training photos, and never wait for the device."""

    def __init__(self, scene: Scene, count: int, device: torch.device) -> None:
        """Each photo has up to `count` neighbours, of which the nearer weigh more. A lone photo is its own."""
        cameras = scene.training_cameras_by_photo()
        self.photo_ids = torch.tensor(list(cameras), device=device)
        places = _places(list(cameras.values()), scene.points.positions)
        count = max(1, min(count, len(cameras) - 1))
        distances, indices = KDTree(places).query(places, range(1, 1 + min(count + 1, len(places))))
        # Among cameras in one place, a camera need not come first in its own list.
        others = np.argsort(indices == np.arange(len(cameras))[:, None], axis=1, kind="stable")[:, :count]
        distances = np.take_along_axis(distances, others, 1)
        weights = np.exp(-_FALLOFF * (distances / (distances[:, -1:] + np.finfo(float).eps)) ** 2)
        self._indices = torch.from_numpy(np.take_along_axis(indices, others, 1)).to(device)
        self._weights = torch.from_numpy(weights / weights.sum(1, keepdims=True)).float().to(device)

    def median(self, values: Tensor) -> Tensor:
        """Of each photo's own values and its neighbours'."""
        return torch.cat([values[:, None], values[self._indices]], 1).median(1).values

    def _mean(self, values: Tensor) -> Tensor:
        return (values[self._indices] * self._weights[..., None]).sum(1)

    def shared_part(self, values: Tensor) -> Tensor:
        """The mean of all, and as much of the neighbours' mean as predicts the rest best, in each column."""
        mean = values.mean(0)
        values = values - mean
        predicted = self._mean(values)
        share = (values * predicted).sum(0) / predicted.square().sum(0)
        # One mean reverses a pattern that alternates between photos, so taking it out would make that grow.
        return mean + share.nan_to_num(0, 0, 0).clamp(0, 1) * self._mean(predicted)
