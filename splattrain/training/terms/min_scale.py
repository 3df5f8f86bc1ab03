"""Keeps Gaussians from thinning into needles.

Rasterizing draws even a line half a pixel wide, so the photos cannot tell a thin Gaussian from a far thinner one,
and Adam goes on shrinking it. From nearer than the photos it then shows as a scratch. Its width also has no gradient
left with which to grow back.
"""

import math

import numpy as np
import torch
from torch import Tensor

from splattrain.geometry.gaussians import MEAN, ROTATION, SCALE
from splattrain.settings.config import Config
from splattrain.support.sampling import spaced
from splattrain.training.terms.term import Context, Term

_CAMERAS = 32  # from which a pixel's size is taken
_THINNEST = 0.25  # a Gaussian's shortest axis, over the smallest width
_ROWS_AT_ONCE = 2**16


class MinScale(Term):
    name = "needles"

    def __init__(self, context: Context) -> None:
        views = context.scene.training_views
        cameras = [views[index].camera for index in spaced(len(views), _CAMERAS)]
        self._positions = np.array([camera.position for camera in cameras])
        self._focal_lengths = np.array([camera.fx for camera in cameras])
        self._smallest_width = context.config.recipe.smallest_width

    @classmethod
    def create(cls, context: Context) -> "MinScale | None":
        return cls(context) if cls.constrains(context.config) else None

    @classmethod
    def constrains(cls, config: Config) -> bool:
        return config.recipe.smallest_width > 0

    def constrain(self, geometry: Tensor, step: int) -> None:
        positions = geometry.new_tensor(self._positions)
        focal_lengths = geometry.new_tensor(self._focal_lengths)
        for rows in geometry.split(_ROWS_AT_ONCE):
            pixel_sizes = (torch.cdist(rows[:, MEAN:SCALE], positions) / focal_lengths).amin(1, keepdim=True)
            log_width = (self._smallest_width * pixel_sizes).log()
            log_scales = rows[:, SCALE:ROTATION]
            # One axis may stay thinner: a flat Gaussian is a piece of surface.
            floors = log_width.repeat(1, 3).scatter_(1, log_scales.argmin(1, True), log_width + math.log(_THINNEST))
            log_scales.clamp_(min=floors)
