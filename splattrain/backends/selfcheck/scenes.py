"""The Gaussians and cameras that the checks draw."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from splattrain.geometry.camera import Camera, look_at
from splattrain.geometry.gaussians import Gaussians, column_count, logit

BACKGROUND = (0.2, 0.5, 0.8)


def fixed_scene(count: int = 96, seed: int = 0) -> tuple[Tensor, Camera]:
    """Overlapping Gaussians that span several tiles, some off screen, in an odd-sized image."""
    random = np.random.default_rng(seed)
    scene = Gaussians(random.normal(0, 0.35, (count, column_count(3))).astype(np.float32))
    scene.means[:] = random.uniform(-1.6, 1.6, (count, 3))
    scene.log_scales[:] = np.log(random.uniform(0.03, 0.5, (count, 3)))
    scene.logit_opacities[:] = random.uniform(-3, 4, count)
    position = np.array([0.9, -0.7, -3.4])
    rotation = look_at(position, np.zeros(3), np.array([0.1, -1, 0]))
    return torch.from_numpy(scene.table), Camera(75, 53, 82.0, 76.0, 35.2, 28.9, rotation, position)


@dataclass(frozen=True)
class SyntheticScene:
    """Round Gaussians of one size on the screen, scattered evenly over a view."""

    count: int
    width: int
    height: int
    pixels: float  # their standard deviation
    opacity: float

    def scene(self) -> tuple[Tensor, Camera]:
        random = np.random.default_rng(0)
        size = np.array([self.width, self.height])
        focal = float(self.width)
        depths = 2 + random.permutation(self.count)[:, None] / self.count
        scene = Gaussians(random.normal(0, 0.1, (self.count, column_count(3))).astype(np.float32))
        scene.means[:] = depths * np.c_[(random.random((self.count, 2)) - 0.5) * size / focal, np.ones(self.count)]
        scene.log_scales[:] += np.log(self.pixels * depths / focal)
        scene.logit_opacities[:] = logit(self.opacity)
        scene.sh[:, 0] *= 10
        camera = Camera(self.width, self.height, focal, focal, self.width / 2, self.height / 2)
        return torch.from_numpy(scene.table), camera
