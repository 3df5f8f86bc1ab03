"""Keeps Gaussians from spreading into sheets in a long run.

Adam follows a faint gradient as fast as a strong one. So a Gaussian that hardly shows in the photos, such as one that
lies along a floor, grows for as long as the run lasts. From other places it is haze.

The limit grows with the distance beyond the scene, but does not shrink near the cameras. There, large Gaussians
fill in the ground that no photo shows, and a tighter limit tears it.
"""

import numpy as np
import torch
from torch import Tensor

from splattrain.geometry.gaussians import MEAN, ROTATION, SCALE
from splattrain.settings.config import Config
from splattrain.support.sampling import spaced
from splattrain.training.terms.term import Context, Term

_CAMERAS = 32  # from which distances are taken
_ROWS_AT_ONCE = 2**16


def first_limited_step(config: Config) -> int:
    """A run that gets that far keeps at least half of its steps to fill the holes that the limit opens."""
    step = config.recipe.largest_size_from
    return step if step >= config.num_iters else min(step, config.num_iters // 2)


class MaxScale(Term):
    name = "sheets"

    def __init__(self, context: Context) -> None:
        views = context.scene.training_views
        self._positions = np.array([views[index].camera.position for index in spaced(len(views), _CAMERAS)])
        self._largest_size = context.config.recipe.largest_size
        self._first_step = first_limited_step(context.config)
        self._extent = context.scene.extent

    @classmethod
    def create(cls, context: Context) -> "MaxScale | None":
        return cls(context) if cls.constrains(context.config) else None

    @classmethod
    def constrains(cls, config: Config) -> bool:
        return config.recipe.largest_size > 0

    def constrain(self, geometry: Tensor, step: int) -> None:
        if step < self._first_step:
            return
        positions = geometry.new_tensor(self._positions)
        for rows in geometry.split(_ROWS_AT_ONCE):
            distances = torch.cdist(rows[:, MEAN:SCALE], positions).amin(1, keepdim=True)
            distances.clamp_(min=self._extent)
            rows[:, SCALE:ROTATION].clamp_(max=(self._largest_size * distances).log())
