"""What keeps Gaussians that few photos show from overfitting them.

The fewer the views, the more noise there is on the opacities. The back ends treat it as a constant factor on each
opacity. Differentiating through the shifted logit instead keeps only a fraction of the gain on held-out photos.

A long run also overfits what only a few of many views show, such as a bush beside the path or the edge of a drone's
survey. So there each Gaussian's own views count too. It also has the time to raise a logit out of the noise's reach,
and to draw a Gaussian out into a shard. So such Gaussians are left out of some steps, and their length is limited.
"""

import numpy as np
import torch
from torch import Tensor

from splattrain.backends.model import Model
from splattrain.geometry.gaussians import ROTATION, SCALE
from splattrain.training.schedule import NOISE, Schedule

_OFFSETS = 65_536
_HEADROOM = 1.25  # the numbers that are drawn, over the Gaussians, which may still grow
_DROPPED = -30.0  # is added to the logit of a Gaussian that is left out


def _views_showing(schedule: Schedule, step: int, model: Model) -> Tensor:
    """A Gaussian has taken an Adam step whenever it or a parent was seen. Under a dense Adam, all views count."""
    batch = schedule.batch
    steps_taken = model.read("steps", 0, model.count)[:, 0]
    if batch == 1:
        return steps_taken * (schedule.views / step)
    share_of_batches_missed = (1 - steps_taken * (batch / step)).clamp_(min=0)
    return schedule.views * (1 - share_of_batches_missed ** (1 / batch))


def _risk(schedule: Schedule, step: int, model: Model) -> Tensor | float:
    """From 0 to 1, for all Gaussians or for each: the scarcity of views to the power 1.5."""
    recipe = schedule.config.recipe
    scarcity = min(1, recipe.opacity_noise_views / schedule.views)
    has_had_all_views = step >= schedule.views
    children_inherit_steps = recipe.strategy == "budget"
    if not (schedule.few_views and has_had_all_views and children_inherit_steps):
        return float(scarcity**1.5)
    inverse_scarcities = _views_showing(schedule, step, model).div_(schedule.few_views).clamp_(1, 1 / scarcity)
    return inverse_scarcities.rsqrt().div_(inverse_scarcities)  # four times as fast as a power


def shorten_shards(geometry: Tensor, schedule: Schedule, step: int, model: Model) -> None:
    """Limit each Gaussian's longest axis by its middle one, in place. `geometry` has the model's rows."""
    longest_shard = schedule.config.recipe.long_run_aspect
    if not longest_shard or not schedule.longness:
        return
    risks = torch.as_tensor(_risk(schedule, step, model), device=geometry.device)
    log_scales = geometry[:, SCALE:ROTATION]
    log_widths = log_scales.median(1).values
    log_scales.clamp_(max=(log_widths + (longest_shard / (schedule.longness * risks)).log())[:, None])


class OpacityNoise:
    """Each step takes a random stretch of one fixed sequence, which is far cheaper than drawing afresh."""

    def __init__(self, schedule: Schedule, device: torch.device) -> None:
        self._schedule = schedule
        self._normal = torch.empty(0, device=device)
        self._quantiles = self._normal  # of the same numbers, so they are uniform from 0 to 1. Only dropout needs them

    def _stretch(self, step: int, count: int) -> slice:
        """It depends on the seed and the step alone."""
        if len(self._normal) < _OFFSETS + count:  # a longer sequence begins with the shorter
            length = _OFFSETS + int(_HEADROOM * count)
            drawn = self._schedule.random(NOISE, 0, 1).standard_normal(length, np.float32)
            self._normal = torch.from_numpy(drawn).to(self._normal.device)
            if self._schedule.dropout(0):
                self._quantiles = torch.special.ndtr(self._normal)
        offset = int(_OFFSETS * self._schedule.uniform(NOISE, step)[0])
        return slice(offset, offset + count)

    def at(self, step: int, model: Model) -> Tensor | None:
        """What to add to each Gaussian's logit."""
        spread = self._schedule.opacity_noise(step)
        if not spread:
            return None
        stretch = self._stretch(step, model.count)
        risks = _risk(self._schedule, step, model)
        noise = self._normal[stretch] * (spread * risks)
        if dropout := self._schedule.dropout(step):
            noise.masked_fill_(self._quantiles[stretch] < dropout * risks, _DROPPED)
        return noise
