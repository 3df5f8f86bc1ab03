"""One whole run: settle its settings, set it up, train, save and score."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from splattrain.events import Control, Evaluated, Listener, Message, Score, requests_of
from splattrain.geometry.gaussians import Gaussians, column_count
from splattrain.scene.scene import Scene
from splattrain.settings.config import (
    SCENE_SETTINGS,
    SIZE_SETTINGS,
    Config,
    from_table,
    size_is_automatic,
    to_table,
    values_of,
)
from splattrain.support.errors import SplatTrainError
from splattrain.support.text import excerpt
from splattrain.support.threads import one_torch_thread
from splattrain.training.loop import Loop
from splattrain.training.output import checkpoint
from splattrain.training.output.outputs import Outputs, open_outputs
from splattrain.training.parallel.join import join_group
from splattrain.training.parallel.process_group import ProcessGroup
from splattrain.training.start.setup import Setup, StoppedEarlyError
from splattrain.training.state import RunState


@dataclass(frozen=True)
class Job:
    scene: Scene
    config: Config | None = None
    output: Path | None = None
    resume: Path | None = None
    overwrite: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.scene, Scene):
            raise SplatTrainError(f"The scene is {excerpt(self.scene)}. Get one from load_scene or Scene.from_cameras.")


@dataclass(frozen=True)
class Outcome:
    step: int
    finished: bool
    saved: bool  # false if the run was stopped before its first step, or has no output
    read_gaussians: Callable[[], Gaussians]
    scores: list[Score] = field(default_factory=list)
    losses: list[float] = field(default_factory=list)  # one for each score


def stored_config(path: Path) -> Config:
    """A checkpoint's settings, apart from those that suit only one machine."""
    stored = checkpoint.read_header(path).config
    optimizer = "dense" if stored.optimizer in ("apex", "torch") else stored.optimizer
    return stored.replace(
        device="auto", data_device="auto", rasterizer="auto", image_memory=None, optimizer=optimizer, init=None
    )


def shared_stored_config(path: Path, group: ProcessGroup) -> Config:
    """`stored_config` for every process, though only rank 0 need have the file."""
    table = group.run_on_all_ranks(lambda: to_table(stored_config(path)) if group.is_main_process else {})
    return from_table(group.gather(table)[0])


def _check_loaded_for(scene: Scene, config: Config, names: list[str]) -> None:
    """Otherwise `eval=True`, given only to `train`, would quietly train on the photos that it means to hold out."""
    for name in names:
        if getattr(config, name) not in (getattr(scene.config, name), getattr(Config(), name)):
            raise SplatTrainError(
                f"{scene.label} was loaded with another value of {name}. Give load_scene the same config."
            )


def _settle(job: Job, group: ProcessGroup) -> tuple[Scene, Config]:
    """The scene and the settings, agreeing. A scene of no chosen size takes the config's, or else the checkpoint's."""
    scene = job.scene
    stored = None if job.resume is None else shared_stored_config(job.resume, group)
    config = job.config or stored or scene.config
    if size_is_automatic(scene.config):
        sizing = stored if stored is not None and size_is_automatic(config) else config
        scene = group.run_on_all_ranks(lambda: job.scene.with_size_of(sizing))
        checked = [name for name in SCENE_SETTINGS if name not in SIZE_SETTINGS]
    else:
        has_own_cap = config.max_size != 0 and stored is None
        checked = [name for name in SCENE_SETTINGS if name != "max_size" or has_own_cap]
    group.run_on_all_ranks(lambda: _check_loaded_for(scene, config, checked))
    return scene, config.replace(**values_of(scene.config, SCENE_SETTINGS))


def _score(state: RunState, outputs: Outputs | None, emit: Listener) -> tuple[list[Score], list[float]]:
    def warn(text: str) -> None:
        emit(Message(text, warning=True))

    comparisons = [(comparison.score, comparison.loss) for comparison in state.compare_held_out(warn)]
    scores = [score for score, _ in comparisons]
    losses = [loss for _, loss in comparisons]
    if scores:
        emit(Evaluated(scores))
        state.history.add_scores(state.step, scores)
    if scores and outputs is not None:
        try:
            outputs.record_scores(state, scores)
        except SplatTrainError as error:
            warn(str(error))
    return scores, losses


def run_job(job: Job, listener: Listener | None, control: Control) -> Outcome:
    """Under torchrun every process calls this, and rank 0 alone gets events and writes."""
    group = join_group((job.config or job.scene.config).rank_timeout)
    scene, config = _settle(job, group)
    emit = listener if listener and group.is_main_process else lambda _event: None
    with contextlib.ExitStack() as cleanup, one_torch_thread():

        def open_on_main_process() -> Outputs | None:
            if job.output is None or not group.is_main_process:
                return None
            return cleanup.enter_context(open_outputs(job.output, job.overwrite, emit))

        outputs = group.run_on_all_ranks(open_on_main_process)
        setup = Setup(scene, config, group, emit, requests_of(control), job.resume, job.output, outputs)
        with contextlib.ExitStack() as photos:
            try:
                state, store = setup.prepare(photos)
            except StoppedEarlyError:
                nothing = Gaussians(np.empty((0, column_count(config.sh_degree)), np.float32), scene.offset.copy())
                return Outcome(step=0, finished=False, saved=False, read_gaussians=lambda: nothing)
            saved = Loop(state, store, group, outputs, emit, control).run()
        scores, losses = _score(state, outputs, emit) if state.finished and group.is_main_process else ([], [])
    return Outcome(state.step, state.finished, saved, state.snapshot, scores, losses)
