"""A run's state as the record beside its splat gives it."""

import os
import platform
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import torch

from splattrain.formats.rows import Rows
from splattrain.geometry.camera import NamedCamera
from splattrain.scene.scene import Scene
from splattrain.settings.config import to_table
from splattrain.settings.migrate import SETTINGS_VERSION
from splattrain.storage.run import Cost, Device, Run, Sizes, Times
from splattrain.support.libraries import GSPLAT, TRITON, installed_versions
from splattrain.support.version import __version__
from splattrain.training.header import Header
from splattrain.training.state import Launch, RunState, drawable_chunks

_LIBRARIES = ("numpy", "numba", *GSPLAT, *TRITON)


def _versions() -> dict[str, str]:
    return {
        "splattrain": __version__,
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        **installed_versions(*_LIBRARIES),
    }


def describe_device(state: RunState) -> Device:
    backend = state.backend
    return Device(backend.name, backend.description, backend.model.optimizer_name, state.launch.processes, backend.path)


@dataclass(frozen=True)
class TrainedSplat:
    """A run's Gaussians as they stand, which can be read once, with all that their record tells."""

    rows: Rows
    cameras: list[NamedCamera]
    scene: Scene
    header: Header
    launch: Launch
    device: Device
    budget: int
    cost: Cost
    blocks: int = 1

    @staticmethod
    def of(state: RunState) -> "TrainedSplat":
        config = state.config
        count = sum(len(rows) for rows in drawable_chunks(state.model))
        chunks = drawable_chunks(state.model)
        rows = Rows(chunks, count, config.sh_degree, state.scene.offset, config.antialias, state.world)
        return TrainedSplat(
            rows,
            state.cameras(),
            state.scene,
            state.header(),
            state.launch,
            describe_device(state),
            state.budget,
            state.cost(),
        )


def _sizes(splat: TrainedSplat) -> Sizes:
    views = splat.scene.training_views
    (width, height), _ = Counter((view.camera.width, view.camera.height) for view in views).most_common(1)[0]
    return Sizes(
        width=width,
        height=height,
        training_views=len(views),
        held_out_views=len(splat.scene.held_out_views),
        gaussians=splat.rows.count,
        budget=splat.budget,
        blocks=splat.blocks,
    )


def describe_run(splat: TrainedSplat, output: Path) -> Run:
    launch = splat.launch
    header = splat.header
    times = Times(
        started=launch.started.isoformat(timespec="seconds"),
        first_step=launch.first_step,
        setup_seconds=round(launch.clock_at_first_step - launch.clock_at_start, 2),
        training_seconds=round(time.monotonic() - launch.clock_at_first_step, 2),
    )
    return Run(
        id=header.run_id,
        scene=None if splat.scene.path is None else os.path.realpath(splat.scene.path),
        output=output.name,
        resumed_from=None if launch.resumed_from is None else os.path.realpath(launch.resumed_from),
        step=header.step,
        finished=not header.has_steps_left,
        settings_version=SETTINGS_VERSION,
        settings=to_table(header.config),
        versions=_versions(),
        device=splat.device,
        sizes=_sizes(splat),
        times=times,
        cost=splat.cost,
        custom_loss=header.custom_loss,
        loss=header.history.loss_curve(),
        held_out=header.history.held_out,
        scores=[],
        trained_on=header.trained_on,
    )
