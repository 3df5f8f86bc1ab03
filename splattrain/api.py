"""Training, rendering and scoring, as `splattrain` exports them."""

import contextlib
import os
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from splattrain import limits
from splattrain.backends.base import Backend
from splattrain.backends.select import open_backend, parse_device
from splattrain.camera import Camera
from splattrain.config import SCENE_SETTINGS, Config, to_table
from splattrain.errors import SplatTrainError
from splattrain.events import Control, Evaluated, Event, Message, Score
from splattrain.gaussians import Gaussians, moved_to
from splattrain.photo import Colour
from splattrain.scene.model import Scene
from splattrain.training import checkpoint
from splattrain.training.evaluate import Comparison, compare_views, to_bytes
from splattrain.training.loop import Loop, snapshot
from splattrain.training.outputs import Outputs
from splattrain.training.setup import Setup, StoppedEarlyError
from splattrain.training.team import join_team

PathLike = str | os.PathLike[str]


@dataclass
class Result:
    step: int
    finished: bool
    """False if the run was stopped early."""
    scores: list[Score]
    """One for each held-out view of a finished run."""
    _read: Callable[[], Gaussians] = field(repr=False)
    _losses: list[float] = field(repr=False, default_factory=list)

    @cached_property
    def gaussians(self) -> Gaussians:
        return self._read()


@contextlib.contextmanager
def _one_torch_thread() -> Iterator[None]:
    """Our own pools fill the cores. It also keeps torch's rounding the same for any thread count."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def _warn(text: str) -> None:
    warnings.warn(text, stacklevel=3)


def _check_loaded_for(scene: Scene, config: Config) -> None:
    """Otherwise `eval=True`, given only here, would quietly train on the photos that it means to hold out."""
    for name in SCENE_SETTINGS:
        if getattr(config, name) not in (getattr(scene._config, name), getattr(Config(), name)):
            raise SplatTrainError(
                f"{scene.path} was loaded with another value of {name}. Give load_scene the same config."
            )


def checkpoint_config(path: PathLike) -> Config:
    """The settings that a checkpoint was trained with, apart from those that suit only one machine."""
    stored = checkpoint.read_header(path).config
    optimizer = "dense" if stored.optimizer in ("apex", "torch") else stored.optimizer
    return stored.replace(device="auto", data_device="auto", image_memory=None, optimizer=optimizer, init=None)


def train(
    scene: Scene,
    config: Config | None = None,
    *,
    output: PathLike | None = None,
    resume: PathLike | None = None,
    on_event: Callable[[Event], None] | None = None,
    control: Control | None = None,
) -> Result:
    """Train a splat. Under torchrun every process calls this, and rank 0 alone gets events and writes.

    `config` defaults to the checkpoint's when resuming, and else to the one that loaded the scene.
    With `output`, the splat is written there, and a checkpoint and `cameras.json` beside it.
    """
    team = join_team((config or scene._config).rank_timeout)
    if config is None and resume is not None:
        config = shared_checkpoint_config(resume, scene._config.rank_timeout)
    config, control = config or scene._config, control or Control()
    _check_loaded_for(scene, config)
    config = config.replace(**{name: getattr(scene._config, name) for name in SCENE_SETTINGS})
    emit = on_event if on_event and team.leads else lambda _event: None
    outputs = Outputs(Path(output), emit) if output is not None and team.leads else None
    team.together(lambda: outputs.check() if outputs else None)
    scratch = None if output is None else next(folder for folder in Path(output).absolute().parents if folder.is_dir())
    setup = Setup(scene, config, team, emit, control, None if resume is None else Path(resume), scratch)
    with _one_torch_thread():
        backend = setup.open_backend()
        for note in scene._report.notes:
            emit(Message(note))
        for warning in scene._report.warnings:
            setup.warn(warning)
        try:
            store, start = setup.prepare(backend)
        except StoppedEarlyError:
            backend.allocate(0, config.sh_degree)
            return Result(0, False, [], lambda: snapshot(backend, scene))
        with contextlib.closing(store):
            loop = Loop(scene, start, backend, store, team, outputs, emit, control)
            finished = loop.run()
        views = scene.held_out_views if finished and team.leads else []
        scored = [
            (each.score, each.loss)
            for each in compare_views(backend, views, config.background, setup.warn, config.ssim_weight)
        ]
    if scores := [score for score, _ in scored]:
        emit(Evaluated(scores))
    return Result(loop.step, finished, scores, lambda: snapshot(backend, scene), [loss for _, loss in scored])


def shared_checkpoint_config(path: PathLike, timeout: float) -> Config:
    """`checkpoint_config` for every process, though only rank 0 need have the file."""
    team = join_team(timeout)
    table = team.together(lambda: to_table(checkpoint_config(path)) if team.leads else {})
    return Config().replace(**team.gather(table)[0])


def _loaded(gaussians: Gaussians, device: str) -> Backend:
    backend = open_backend(parse_device(device, "--device"), "torch", lambda _text: None)
    backend.load(torch.from_numpy(np.require(gaussians.table, np.float32, ["C", "W"])), gaussians.sh_degree)
    return backend


class Renderer:
    """Draws a splat, which it copies to the device once."""

    def __init__(self, gaussians: Gaussians, *, device: str = "auto") -> None:
        self._backend, self._degree = _loaded(gaussians, device), gaussians.sh_degree

    def render(self, camera: Camera, *, background: Colour = (0.0, 0.0, 0.0)) -> np.ndarray:
        """A uint8 image, `[height, width, 3]`."""
        sides = (camera.width, camera.height)
        if min(sides) < 1 or max(sides) > limits.IMAGE_SIDE or sides[0] * sides[1] > limits.IMAGE_PIXELS:
            raise SplatTrainError(
                f"Cannot render {sides[0]}x{sides[1]} pixels. "
                f"Choose sides from 1 to {limits.IMAGE_SIDE}, and at most {limits.IMAGE_PIXELS} pixels."
            )
        with _one_torch_thread():
            return to_bytes(self._backend.render(camera, self._degree, background).colour)


def comparisons(scene: Scene, gaussians: Gaussians, device: str, warn: Callable[[str], None]) -> Iterator[Comparison]:
    if not scene.held_out_views:
        raise SplatTrainError(f"No photo of {scene.path} is held out. Load the scene with Config(eval=True).")
    with _one_torch_thread():
        yield from compare_views(
            _loaded(moved_to(gaussians, scene.offset), device), scene.held_out_views, scene._config.background, warn
        )


def evaluate(scene: Scene, gaussians: Gaussians, *, device: str = "auto") -> list[Score]:
    """PSNR and SSIM on each held-out view."""
    return [each.score for each in comparisons(scene, gaussians, device, _warn)]
