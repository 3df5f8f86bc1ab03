"""Noise on the opacities while training, against overfitting.

The back ends treat the noise as a constant factor on each opacity. Differentiating through the
shifted logit instead keeps only a fraction of the gain on held-out photos.

The fewer the views, the more noise. A long run also overfits what only a few of many views show, such as
a bush beside the path or the edge of a drone's survey. So there each Gaussian's own views count too.
"""

import math

import numpy as np
import torch
from torch import Tensor

from splattrain.backends.model import Model
from splattrain.training.schedule import NOISE, Schedule

_OFFSETS = 65_536


class OpacityNoise:
    """Each step takes a random stretch of one fixed sequence, which is far cheaper than drawing afresh."""

    def __init__(self, schedule: Schedule, device: torch.device) -> None:
        self._schedule = schedule
        self._sequence = torch.empty(0, device=device)

    def _standard_normal(self, step: int, count: int) -> Tensor:
        """It depends on the seed and the step alone."""
        if len(self._sequence) < _OFFSETS + count:  # a longer sequence begins with the shorter
            drawn = self._schedule.random(NOISE, 0, 1).standard_normal(_OFFSETS + 2 * count, np.float32)
            self._sequence = torch.from_numpy(drawn).to(self._sequence.device)
        offset = int(self._schedule.random(NOISE, step).integers(_OFFSETS))
        return self._sequence[offset : offset + count]

    def _views_showing(self, step: int, model: Model) -> Tensor:
        """A Gaussian has taken an Adam step whenever it or a parent was seen. Under a dense Adam, all views count."""
        batch = self._schedule.batch
        steps_taken = model.read("steps", 0, model.count)[:, 0]
        share_of_batches_missed = (1 - steps_taken * (batch / step)).clamp_(min=0)
        share_of_views_missed = share_of_batches_missed ** (1 / batch)
        return self._schedule.views * (1 - share_of_views_missed)

    def _strength(self, step: int, model: Model) -> Tensor | float:
        """From 0 to 1, for all Gaussians or for each: the scarcity of views to the power 1.5."""
        schedule = self._schedule
        recipe = schedule.config.recipe
        scarcity = min(1, recipe.opacity_noise_views / schedule.views)
        has_had_all_views = step >= schedule.views
        children_inherit_steps = recipe.strategy == "budget"
        if not (schedule.few_views and has_had_all_views and children_inherit_steps):
            return scarcity * math.sqrt(scarcity)
        scarcities = (schedule.few_views / self._views_showing(step, model)).clamp_(scarcity, 1)
        return scarcities * scarcities.sqrt()  # four times as fast as a power

    def at(self, step: int, model: Model) -> Tensor | None:
        """What to add to each Gaussian's logit."""
        spread = self._schedule.opacity_noise(step)
        if not spread:
            return None
        return self._standard_normal(step, model.count) * (spread * self._strength(step, model))
