"""Noise on the opacities while training, against overfitting.

The back ends treat the noise as a constant factor on each opacity. Differentiating through the
shifted logit instead keeps only a fraction of the gain on held-out photos.
"""

import numpy as np
import torch
from torch import Tensor

from splattrain.training.schedule import NOISE, Schedule

_OFFSETS = 65_536


class OpacityNoise:
    """Each step takes a random stretch of one fixed sequence, which is far cheaper than drawing afresh."""

    def __init__(self, schedule: Schedule, device: torch.device) -> None:
        self._schedule = schedule
        self._sequence = torch.empty(0, device=device)

    def at(self, step: int, count: int) -> Tensor | None:
        """What to add to each Gaussian's logit. It depends on the seed and the step alone."""
        spread = self._schedule.opacity_noise(step)
        if not spread:
            return None
        if len(self._sequence) < _OFFSETS + count:  # a longer sequence begins with the shorter
            drawn = self._schedule.random(NOISE, 0, 1).standard_normal(_OFFSETS + 2 * count, np.float32)
            self._sequence = torch.from_numpy(drawn).to(self._sequence.device)
        offset = int(self._schedule.random(NOISE, step).integers(_OFFSETS))
        return self._sequence[offset : offset + count] * spread
