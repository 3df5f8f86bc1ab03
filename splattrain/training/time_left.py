"""How long the rest of a run will take.

Early steps are cheap, with reduced photos and few Gaussians, so their speed alone says little. Each step
gets an amount of work from the schedule, and only the seconds for a unit of work are measured.
"""

import math
from dataclasses import dataclass

import numpy as np

from splattrain.training.schedule import Schedule

_SAMPLES = 100  # of the steps still to come
_MEMORY = 0.05  # the share of the run after which a measurement counts half


@dataclass(frozen=True)
class StepCost:
    """In units of the work for one pixel."""

    per_gaussian: float
    per_edge: float  # times the root of pixels times Gaussians, which is how their tile intersections grow
    fixed: float


CPU_COST = StepCost(per_gaussian=0.7, per_edge=0.5, fixed=4e3)  # fitted to whole runs
GPU_COST = StepCost(per_gaussian=1.0, per_edge=0.5, fixed=1e6)  # from a count of launches and memory traffic


class TimeLeft:
    def __init__(self, schedule: Schedule, pixels: float, cost: StepCost) -> None:
        """`pixels` is the mean over the views at full size."""
        self._schedule = schedule
        self._pixels = pixels
        self._cost = cost
        self._decay = 0.5 ** (schedule.batch / (_MEMORY * schedule.config.num_iters))
        self._seconds = 0.0
        self._work = 0.0

    def _work_of(self, step: int, count: float) -> float:
        pixels = self._pixels / (self._schedule.reduction(step) * self._schedule.stride(step)) ** 2
        return (
            pixels
            + self._cost.per_gaussian * count
            + self._cost.per_edge * math.sqrt(pixels * count)
            + self._cost.fixed
        )

    def measure(self, step: int, count: int, seconds: float) -> None:
        self._seconds = self._decay * self._seconds + seconds
        self._work = self._decay * self._work + self._work_of(step, count)

    def work(self, step: int, count: int, start_count: int, budget: int) -> float:
        """From this step to the end."""
        remaining = max(0, self._schedule.config.num_iters - step)
        steps = (step + remaining * (np.arange(_SAMPLES) + 0.5) / _SAMPLES).astype(int).tolist()
        counts = [count] * _SAMPLES
        if self._schedule.config.recipe.strategy == "budget":
            counts = [max(count, self._schedule.planned_count(each, start_count, budget)) for each in steps]
        return remaining / self._schedule.batch * float(np.mean(list(map(self._work_of, steps, counts))))

    def seconds(self, step: int, count: int, start_count: int, budget: int) -> float | None:
        if not self._work:
            return None
        return self.work(step, count, start_count, budget) * self._seconds / self._work
