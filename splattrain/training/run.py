"""One whole run: settle its settings, set it up, train, save and score."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from splattrain.events import Control, Evaluated, Listener, Message, Score, requests_of
from splattrain.geometry.gaussians import Gaussians, column_count
from splattrain.rendering.lpips.metric import Lpips, open_lpips
from splattrain.scene.scene import Scene
from splattrain.settings.config import (
    MACHINE_SETTINGS,
    SCENE_SETTINGS,
    Config,
    from_table,
    size_is_automatic,
    to_table,
    values_of,
)
from splattrain.support.errors import SplatTrainError
from splattrain.support.text import excerpt
from splattrain.support.threads import one_torch_thread
from splattrain.training.blocks.run import BlockRun
from splattrain.training.blocks.whole import WholeRun
from splattrain.training.custom_loss import CustomLoss
from splattrain.training.loop import Loop
from splattrain.training.output.block_checkpoint import read_any_header
from splattrain.training.output.outputs import Outputs, open_outputs
from splattrain.training.parallel.join import join_group
from splattrain.training.parallel.process_group import ProcessGroup
from splattrain.training.start.setup import Planned, Setup, StoppedEarlyError
from splattrain.training.state import RunState


@dataclass(frozen=True)
class Job:
    scene: Scene
    config: Config | None = None
    output: Path | None = None
    resume: Path | None = None
    overwrite: bool = False
    custom_loss: CustomLoss | None = None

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


def stored_config(path: Path, warn: Callable[[str], None] = lambda _text: None) -> Config:
    """A checkpoint's settings, apart from those that suit only one machine, and from the splat that it started from."""
    stored = read_any_header(path, warn).config
    optimizer = "dense" if stored.optimizer in ("apex", "torch") else stored.optimizer
    return stored.replace(**values_of(Config(), MACHINE_SETTINGS), optimizer=optimizer, init=None)


def shared_stored_config(path: Path, group: ProcessGroup, warn: Callable[[str], None] = lambda _text: None) -> Config:
    """`stored_config` for every process, though only rank 0 need have the file."""
    return from_table(group.from_main_process(lambda: to_table(stored_config(path, warn))))


def _sized_scene(scene: Scene, config: Config, stored: Config | None) -> Scene:
    """The first size that was chosen holds: the scene's, the config's, or the checkpoint's."""
    if not size_is_automatic(scene.config):
        return scene
    return scene.with_size_of(stored if stored is not None and size_is_automatic(config) else config)


def _check_loaded_for(scene: Scene, config: Config, is_resuming: bool) -> None:
    """Otherwise `eval=True`, given only to `train`, would quietly train on the photos that it means to hold out."""
    asks_for_a_cap = config.max_size != 0 and not is_resuming  # a checkpoint has one even if nobody asked
    defaults = Config()
    for name in SCENE_SETTINGS:
        if name == "max_size" and not asks_for_a_cap:
            continue
        if getattr(config, name) not in (getattr(scene.config, name), getattr(defaults, name)):
            maker = "Scene.from_cameras" if scene.path is None else "load_scene"
            raise SplatTrainError(
                f"{scene.label} was loaded with another value of {name}. Give {maker} the same config."
            )


def _settle(job: Job, group: ProcessGroup, warn: Callable[[str], None]) -> tuple[Scene, Config]:
    """The scene at its size, and the run's settings, of which the scene decides those that it was loaded with."""
    stored = None if job.resume is None else shared_stored_config(job.resume, group, warn)
    config = job.config or stored or job.scene.config
    scene = group.run_on_all_ranks(lambda: _sized_scene(job.scene, config, stored))
    group.run_on_all_ranks(lambda: _check_loaded_for(scene, config, is_resuming=stored is not None))
    return scene, config.replace(**values_of(scene.config, SCENE_SETTINGS))


def _score(
    state: RunState | WholeRun, lpips: Lpips | None, outputs: Outputs | None, emit: Listener
) -> tuple[list[Score], list[float]]:
    def warn(text: str) -> None:
        emit(Message(text, warning=True))

    if lpips is not None:
        emit(Message("Scoring the held-out photos with LPIPS"))
    comparisons = [(comparison.score, comparison.loss) for comparison in state.compare_held_out(warn, lpips=lpips)]
    scores = [score for score, _ in comparisons]
    losses = [loss for _, loss in comparisons]
    if scores:
        emit(Evaluated(scores))
        state.history.add_scores(state.step, scores)
    if scores and outputs is not None:
        try:
            outputs.record_scores(state.history, scores)
        except SplatTrainError as error:
            warn(str(error))
    return scores, losses


def _run_as_one(setup: Setup, planned: Planned, control: Control, lpips: Lpips | None) -> Outcome:
    with contextlib.ExitStack() as photos:
        try:
            state, store = setup.prepare(planned, photos)
        except StoppedEarlyError:
            nothing = Gaussians(
                np.empty((0, column_count(setup.config.sh_degree)), np.float32), setup.scene.offset.copy()
            )
            return Outcome(step=0, finished=False, saved=False, read_gaussians=lambda: nothing)
        saved = Loop(state, store, setup.group, setup.outputs, setup.emit, control).run()
    is_scored = state.finished and setup.group.is_main_process
    scores, losses = _score(state, lpips, setup.outputs, setup.emit) if is_scored else ([], [])
    return Outcome(state.step, state.finished, saved, state.snapshot, scores, losses)


def _run_in_blocks(setup: Setup, run: BlockRun, lpips: Lpips | None) -> Outcome:
    step, finished = run.run()
    whole = run.whole
    saved = whole is not None and whole.has_something_to_save and setup.outputs is not None
    scores, losses = _score(whole, lpips, setup.outputs, setup.emit) if whole and finished else ([], [])
    return Outcome(step, finished, saved, run.read_gaussians, scores, losses)


def run_job(job: Job, listener: Listener | None, control: Control) -> Outcome:
    """Under torchrun every process calls this, and rank 0 alone gets events and writes."""
    group = join_group((job.config or job.scene.config).rank_timeout)
    emit = listener if listener and group.is_main_process else lambda _event: None
    scene, config = _settle(job, group, lambda text: emit(Message(text, warning=True)))
    with contextlib.ExitStack() as cleanup, one_torch_thread():

        def open_on_main_process() -> Outputs | None:
            if job.output is None or not group.is_main_process:
                return None
            return cleanup.enter_context(open_outputs(job.output, scene, job.overwrite, emit))

        outputs = group.run_on_all_ranks(open_on_main_process)
        lpips = group.run_on_all_ranks(
            lambda: open_lpips(scene, config, lambda text: emit(Message(text))) if group.is_main_process else None
        )
        setup = Setup(
            scene, config, group, emit, requests_of(control), job.resume, job.output, outputs, job.custom_loss
        )
        planned = setup.plan()
        if planned.plan.blocks == 1:
            return _run_as_one(setup, planned, control, lpips)
        return _run_in_blocks(setup, BlockRun(setup, planned, control), lpips)
