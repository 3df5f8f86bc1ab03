"""Where a run stands."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path

import numpy as np

from splattrain.backends.base import Backend
from splattrain.config import Config
from splattrain.formats.ply import is_drawable
from splattrain.gaussians import Gaussians
from splattrain.scene.model import LoadedScene
from splattrain.training.checkpoint import CHUNK, Header
from splattrain.training.history import History


@dataclass
class Launch:
    """This start of the program, of which a resumed run has had several."""

    processes: int
    resumed_from: Path | None
    started: datetime = field(default_factory=lambda: datetime.now().astimezone())
    clock_at_start: float = field(default_factory=time.monotonic)
    clock_at_first_step: float = 0.0


@dataclass
class RunState:
    scene: LoadedScene
    backend: Backend
    launch: Launch
    start: Header  # where the run stood before this launch's first step
    step: int
    budget: int  # what memory allows here and now. The checkpoint keeps the budget that was asked for

    @property
    def config(self) -> Config:
        return self.start.config

    @property
    def history(self) -> History:
        return self.start.history

    @property
    def finished(self) -> bool:
        return self.step >= self.config.num_iters

    def header(self) -> Header:
        step = min(self.step, self.config.num_iters)
        return replace(self.start, step=step, count=self.backend.count, dense_steps=self.backend.dense_steps)

    def snapshot(self) -> Gaussians:
        table = np.empty((self.backend.count, self.backend.columns), np.float32)
        filled = 0
        for rows in drawable_chunks(self.backend):
            table[filled : filled + len(rows)] = rows
            filled += len(rows)
        return Gaussians(table[:filled], self.scene.offset.copy())


def drawable_chunks(backend: Backend) -> Iterator[np.ndarray]:
    """The Gaussians, a chunk at a time, without any that a viewer could not draw."""
    for start in range(0, backend.count, CHUNK):
        rows = backend.read("values", start, start + CHUNK).cpu().numpy()
        drawable = is_drawable(rows)
        yield rows if drawable.all() else rows[drawable]
