"""A run's state as the record beside its splat gives it."""

import os
import platform
import time
from collections import Counter
from pathlib import Path

import torch

from splattrain.settings.config import to_table
from splattrain.settings.migrate import SETTINGS_VERSION
from splattrain.storage.run import Device, Run, Sizes, Times
from splattrain.support.libraries import GSPLAT, TRITON, installed_versions
from splattrain.support.version import __version__
from splattrain.training.state import RunState

_LIBRARIES = ("numpy", "numba", *GSPLAT, *TRITON)


def _versions() -> dict[str, str]:
    return {
        "splattrain": __version__,
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        **installed_versions(*_LIBRARIES),
    }


def _sizes(state: RunState) -> Sizes:
    views = state.scene.training_views
    (width, height), _ = Counter((view.camera.width, view.camera.height) for view in views).most_common(1)[0]
    return Sizes(
        width=width,
        height=height,
        training_views=len(views),
        held_out_views=len(state.scene.held_out_views),
        gaussians=state.model.count,
        budget=state.budget,
    )


def describe_run(state: RunState, output: Path) -> Run:
    backend = state.backend
    launch = state.launch
    header = state.header()
    times = Times(
        started=launch.started.isoformat(timespec="seconds"),
        first_step=state.start.step,
        setup_seconds=round(launch.clock_at_first_step - launch.clock_at_start, 2),
        training_seconds=round(time.monotonic() - launch.clock_at_first_step, 2),
    )
    return Run(
        id=header.run_id,
        scene=None if state.scene.path is None else os.path.realpath(state.scene.path),
        output=output.name,
        resumed_from=None if launch.resumed_from is None else os.path.realpath(launch.resumed_from),
        step=header.step,
        finished=state.finished,
        settings_version=SETTINGS_VERSION,
        settings=to_table(state.config),
        versions=_versions(),
        device=Device(backend.name, backend.description, backend.model.optimizer_name, launch.processes, backend.path),
        sizes=_sizes(state),
        times=times,
        cost=state.cost(),
        custom_loss=header.custom_loss,
        loss=state.history.loss_curve(),
        held_out=state.history.held_out,
        scores=[],
        trained_on=header.trained_on,
    )
