"""Where a run stands."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path

import msgspec
import numpy as np

from splattrain.backends.backend import Backend
from splattrain.backends.model import Model
from splattrain.formats.rows import CHUNK, Rows, collect, is_drawable, spans
from splattrain.geometry.camera import NamedCamera
from splattrain.geometry.gaussians import Gaussians
from splattrain.geometry.scene_poses import as_poses
from splattrain.geometry.splat import RenderMode
from splattrain.geometry.world import World
from splattrain.rendering.drawable import Drawable
from splattrain.rendering.lpips.metric import Lpips
from splattrain.rendering.scores import Comparison, compare_views, needs_aligning
from splattrain.scene.scene import Scene
from splattrain.settings.config import Config
from splattrain.storage.run import Cost
from splattrain.support.system import thread_count
from splattrain.training.cost import NO_COST
from splattrain.training.header import Header
from splattrain.training.history import History
from splattrain.training.terms.term import Term


@dataclass
class Launch:
    """This start of the program, of which a resumed run has had several."""

    processes: int
    resumed_from: Path | None
    started: datetime = field(default_factory=lambda: datetime.now().astimezone())
    clock_at_start: float = field(default_factory=time.monotonic)
    clock_at_first_step: float = 0.0
    earlier_cost: Cost = NO_COST
    peak_memory: int = 0  # bytes
    first_step: int = 0


@dataclass
class RunState:
    scene: Scene
    backend: Backend
    terms: Term
    launch: Launch
    start: Header  # where the run stood before this launch's first step
    step: int
    budget: int  # what memory allows here and now. The checkpoint keeps the budget that was asked for

    @property
    def config(self) -> Config:
        return self.start.config

    @property
    def model(self) -> Model:
        return self.backend.model

    @property
    def mode(self) -> RenderMode:
        return RenderMode(self.config.antialias)

    @property
    def world(self) -> World:
        world = msgspec.structs.replace(self.scene.world, scene_poses=as_poses(self.scene.pose_fingerprint))
        return self.terms.adjust_world(world)

    @property
    def history(self) -> History:
        return self.start.history

    @property
    def frozen_count(self) -> int:
        return 0 if self.terms.frozen_rows is None else len(self.terms.frozen_rows)

    @property
    def finished(self) -> bool:
        return self.step >= self.config.num_iters

    def header(self) -> Header:
        step = min(self.step, self.config.num_iters)
        return replace(self.start, step=step, count=self.model.count, dense_steps=self.model.dense_steps)

    def cost(self) -> Cost:
        """Setting up counts once, so that a run costs the same however often it was stopped."""
        launch = self.launch
        seconds = launch.earlier_cost.seconds
        if seconds is not None and self.step > self.start.step:
            since = launch.clock_at_start if launch.resumed_from is None else launch.clock_at_first_step
            seconds = round(seconds + time.monotonic() - since, 2)
        return Cost(seconds, max(launch.earlier_cost.memory, launch.peak_memory))

    def cameras(self) -> list[NamedCamera]:
        """Of all the views, as training has left them."""
        return [NamedCamera(view.name, self.terms.adjust_camera(view, view.camera)) for view in self.scene.views]

    def compare_held_out(
        self, warn: Callable[[str], None], most: int | None = None, lpips: Lpips | None = None
    ) -> Iterator[Comparison]:
        drawable = Drawable(self.backend.rasterizer, self.model, self.mode)
        views = self.scene.held_out_views
        if most is not None and most < len(views):
            views = [views[(2 * index + 1) * len(views) // (2 * most)] for index in range(most)]
        align = self.finished and needs_aligning(self.scene, self.config)
        return compare_views(
            drawable,
            views,
            self.config.background,
            warn,
            self.config.ssim_weight,
            align,
            lpips=lpips,
            threads=thread_count(),
        )

    def snapshot(self, most_bytes: float = math.inf) -> Gaussians:
        model = self.model
        chunks = (model.read("values", span.start, span.stop).cpu().numpy() for span in spans(model.count))
        rows = Rows(chunks, model.count, model.sh_degree, self.scene.offset.copy(), self.config.antialias, self.world)
        return collect(rows.within(most_bytes))


def drawable_chunks(model: Model) -> Iterator[np.ndarray]:
    """The Gaussians, a chunk at a time, without any that a viewer could not draw."""
    for start in range(0, model.count, CHUNK):
        rows = model.read("values", start, start + CHUNK).cpu().numpy()
        drawable = is_drawable(rows)
        yield rows if drawable.all() else rows[drawable]
