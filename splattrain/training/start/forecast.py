"""What a run will give and what it will take, told before any photo is decoded."""

import math
from dataclasses import dataclass, replace

import numpy as np

from splattrain.geometry.world import World
from splattrain.scene.photos.photo_files import pixels_to_decode
from splattrain.scene.scene import Scene
from splattrain.scene.site import Site
from splattrain.settings.config import Config
from splattrain.support.system import size_text
from splattrain.support.text import counted
from splattrain.training.schedule import Schedule
from splattrain.training.start import resources
from splattrain.training.start.coarse import PHOTOS_OF_A_BLOCK, coarse_run
from splattrain.training.start.resources import MemoryModel, Plan, Workload
from splattrain.training.time_left import CPU_COST, GPU_COST, StepCost, TimeLeft

# Seconds for a unit of `StepCost`.
_CPU_SECONDS = 270e-9  # on one core of an AMD EPYC (Zen 3), fitted to whole runs
_GPU_SECONDS = 2e-9  # a guess, which gives a step's fixed cost the time that its launches take the host
_THREADS_POWER = 0.8  # more threads are faster by their number to this power
_DECODING_SECONDS = 20e-9  # for a pixel of a stored JPEG, on one core

_SITE_IN_VIEW = 6  # in photos' areas. On a larger site, a step draws a smaller share of the Gaussians
_CULLED_COST = 0.08  # of a Gaussian that is out of view, over that of one in view
_STARTING_SHARE = 0.5  # of the budget, which a run has at its first step
_STEPS_FOR_A_PHOTOS_AREA = 1000  # a rule of thumb: each place is then drawn so many times

_MINUTE = 60
_HOUR = 3600
_LONGEST_IN_HOURS = 72


def _duration_text(seconds: float) -> str:
    if seconds < _MINUTE:
        return "under a minute"
    if seconds < 1.5 * _HOUR:
        return f"about {seconds / _MINUTE:.0f} min"
    if seconds < _LONGEST_IN_HOURS * _HOUR:
        return f"about {seconds / _HOUR:.2g} h"
    return f"about {seconds / (24 * _HOUR):.0f} days"


def _figure(value: float) -> str:
    """To two significant digits."""
    return np.format_float_positional(value, precision=2, fractional=False, trim="-")


def _length_text(length: float, world: World) -> str:
    if world.unit_in_metres is None:
        return f"{_figure(length)} scene units"
    return f"{_figure(length * world.unit_in_metres)} m"


def site_line(site: Site, world: World) -> str:
    pixel = _length_text(site.pixel_size, world)
    return f"Site: as much surface as {site.photos:.1f} photos side by side. A pixel covers {pixel} of it"


@dataclass(frozen=True)
class Forecast:
    workload: Workload  # at the plan's size
    plan: Plan
    model: MemoryModel
    threads: int
    stored_pixels: float  # of all the photos' files
    world: World

    @staticmethod
    def of(scene: Scene, workload: Workload, plan: Plan, model: MemoryModel, threads: int) -> "Forecast":
        """`workload` may still have the size from before the plan."""
        sized = workload if plan.max_size is None else workload.capped(plan.max_size)
        sources = list(dict.fromkeys(view.source for view in scene.training_views))
        stored_pixels = len(sources) * pixels_to_decode(sources[0])
        return Forecast(sized, plan, model, threads, stored_pixels, scene.world)

    @property
    def _held(self) -> int:
        return resources.held_at_once(self.plan.budget, self.plan.blocks)

    @property
    def _block_share(self) -> float:
        """Of the Gaussians and of the site, which one block holds."""
        return self._held / self.plan.budget

    @property
    def _photos_share(self) -> float:
        return min(1, PHOTOS_OF_A_BLOCK / self.plan.blocks)

    @property
    def _photo_bytes(self) -> float:
        if self.plan.blocks == 1:
            return resources.photo_bytes(self.workload)
        return self._photos_share * resources.photo_bytes(replace(self.workload, processes=1))

    @property
    def _training_bytes(self) -> int:
        return resources.training_bytes(self.workload, self.model, self._held)

    @property
    def memory_bytes(self) -> float:
        return resources.BASE_BYTES + self._photo_bytes + self._training_bytes

    @property
    def _advised_steps(self) -> int:
        return resources.rounded_up(_STEPS_FOR_A_PHOTOS_AREA * self.workload.site.photos * self._block_share)

    def _step_cost(self, workload: Workload) -> StepCost:
        cost = GPU_COST if self.model.on_gpu else CPU_COST
        in_view = min(1, _SITE_IN_VIEW / workload.site.photos)
        per_gaussian = cost.per_gaussian * (in_view + _CULLED_COST * (1 - in_view))
        return replace(cost, per_gaussian=per_gaussian, per_edge=cost.per_edge * math.sqrt(in_view))

    def _run_seconds(self, workload: Workload, budget: int, photos_share: float) -> float:
        short_side = int(np.median(workload.sizes.min(1)))
        schedule = Schedule(workload.config, extent=1, short_side=short_side, views=len(workload.sizes))
        time_left = TimeLeft(schedule, float(workload.pixels.mean()), self._step_cost(workload))
        start_count = int(_STARTING_SHARE * budget)
        work = time_left.work(0, start_count, start_count, budget)
        speed_up = self.threads**_THREADS_POWER
        decoding = _DECODING_SECONDS * self.stored_pixels * photos_share / speed_up
        return decoding + work * (_GPU_SECONDS if self.model.on_gpu else _CPU_SECONDS / speed_up)

    @property
    def _coarse_seconds(self) -> float:
        coarse = coarse_run(self.workload, self.plan)
        config = self.workload.config.replace(num_iters=coarse.steps)
        return self._run_seconds(replace(self.workload.capped(coarse.longest_side), config=config), coarse.budget, 1)

    @property
    def seconds(self) -> float:
        workload = self.workload
        if self.plan.blocks == 1:
            return self._run_seconds(workload, self.plan.budget, 1) / workload.processes
        site = replace(workload.site, photos=max(1, workload.site.photos * self._block_share))
        block = self._run_seconds(replace(workload, site=site), self._held, self._photos_share)
        return self._coarse_seconds + block * math.ceil(self.plan.blocks / workload.processes)

    def budget_line(self) -> str:
        plan = self.plan
        text = f"Budget: {plan.budget} gaussians"
        if plan.budget < plan.wanted:
            text += f", all that memory allows of {plan.wanted}"
        text += ", in one run" if plan.blocks == 1 else f", in {plan.blocks} blocks"
        if plan.max_size is not None:
            text += f", with photos capped at {plan.max_size} pixels a side"
        return text

    def _detail_line(self) -> str:
        pixels_apart = math.sqrt(self.workload.surface_pixels / self.plan.budget)
        apart = _length_text(pixels_apart * self.workload.site.pixel_size, self.world)
        return f"Detail: a gaussian for every {apart} of surface, which is {pixels_apart:.1f} pixels"

    def _memory_line(self) -> str:
        return (
            f"Memory on {'a GPU' if self.model.on_gpu else 'the CPU'}: about {size_text(self.memory_bytes)}, "
            f"of which {size_text(self._photo_bytes)} for photos "
            f"and {size_text(self._training_bytes)} for {self._held} gaussians"
        )

    def _time_line(self) -> str:
        if self.model.on_gpu:
            return f"Time on a GPU: {_duration_text(self.seconds)} on a fast card. That is an estimate, never measured"
        return f"Time on the CPU: {_duration_text(self.seconds)}, with {counted(self.threads, 'thread')}"

    def lines(self) -> list[str]:
        return [self._memory_line(), self._time_line(), self._detail_line(), *self._advice()]

    def _advice(self) -> list[str]:
        """Nothing for a site that a default run suits: a shorter run there is the user's choice."""
        if self._advised_steps <= max(self.workload.config.num_iters, Config.num_iters):
            return []
        return [f"Steps: a site this large needs about -n {self._advised_steps} to be sharp"]
