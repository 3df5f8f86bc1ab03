"""What a record says of the run that trained its splat."""

import hashlib
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import msgspec

from splattrain.events import Score
from splattrain.settings.config import PATH_SETTINGS
from splattrain.storage import backup


class Device(msgspec.Struct):
    name: str
    description: str
    optimizer: str
    processes: int
    rasterizer: str | None = None


class Sizes(msgspec.Struct):
    """`width` and `height` are those of the commonest view."""

    width: int
    height: int
    training_views: int
    held_out_views: int
    gaussians: int
    budget: int
    blocks: int = 1

    def as_settings(self) -> dict[str, Any]:
        """The settings that give this size from photos of any larger one."""
        return {"downscale_factor": 1, "resolution": None, "max_size": max(self.width, self.height)}


class Times(msgspec.Struct):
    """Of this start of the program: a resumed run counts from `first_step`."""

    started: str
    first_step: int
    setup_seconds: float
    training_seconds: float


class Cost(msgspec.Struct, frozen=True):
    """Of the whole run, up to its last step."""

    seconds: float | None  # None if it was resumed from a checkpoint that had no record
    memory: int  # the most bytes on the training device; with several processes, the first one's


class MeanScore(msgspec.Struct):
    step: int
    psnr: float
    ssim: float


class Run(msgspec.Struct, kw_only=True):
    """The record of an export leaves out the fields that may be None or empty."""

    id: str
    scene: str | None = None
    output: str | None = None  # the name of the run's splat
    resumed_from: str | None = None
    step: int
    finished: bool
    settings_version: int = 1
    settings: dict[str, Any]
    relative_settings: list[str] = []  # those that were absolute paths, and are stored relative to the record
    custom_loss: str | None = None  # the name of the loss that the user added
    versions: dict[str, str] = {}
    device: Device | None = None
    sizes: Sizes
    times: Times | None = None
    cost: Cost | None = None
    loss: list[tuple[int, float]]  # a step, and the mean loss since the step before it in this list
    held_out: list[MeanScore]
    scores: list[Score]
    trained_on: list[str] = []  # digests of the photos' names

    def seen_among(self, held_out_names: Iterable[str]) -> set[str]:
        """The digests of those of the photos that it trained on. An export's record tells only if it held any out."""
        digests = set(name_digests(held_out_names))
        if self.trained_on:
            return digests & set(self.trained_on)
        return set() if self.sizes.held_out_views else digests


def name_digests(names: Iterable[str]) -> list[str]:
    return sorted({hashlib.sha256(name.encode("utf-8", "backslashreplace")).hexdigest()[:12] for name in names})


def _with_paths(run: Run, settings: list[str], convert: Callable[[str], str]) -> Run:
    converted = {name: convert(path) for name in settings if isinstance(path := run.settings.get(name), str)}
    return msgspec.structs.replace(
        run,
        scene=run.scene and convert(run.scene),
        resumed_from=run.resumed_from and convert(run.resumed_from),
        settings=run.settings | converted,
        relative_settings=settings,
    )


def with_relative_paths(run: Run, record: Path) -> Run:
    """So that the record tells nothing of the folders above a project, and the project can move as a whole."""
    folder = os.path.dirname(os.path.realpath(record))

    def relative(path: str) -> str:
        try:
            return Path(os.path.relpath(path, folder)).as_posix()
        except ValueError:  # it is on another drive of Windows
            return path

    return _with_paths(run, [name for name in PATH_SETTINGS if os.path.isabs(str(run.settings.get(name)))], relative)


def with_absolute_paths(run: Run, record: Path) -> Run:
    folder = Path(os.path.realpath(record)).parent

    def absolute(path: str) -> str:
        found = os.path.normpath(folder / path)
        was_set_aside = folder.parent.name == backup.FOLDER and not os.path.exists(found)
        return os.path.normpath(folder.parents[1] / path) if was_set_aside else found

    return _with_paths(run, run.relative_settings, absolute)
