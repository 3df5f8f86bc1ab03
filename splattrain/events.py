"""What training tells its caller, and what the caller can tell training."""

import math
import statistics
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from splattrain.geometry.gaussians import Gaussians

LPIPS_CONVENTION = "VGG16 with colours from 0 to 1, as in the 3DGS paper"


@dataclass(frozen=True)
class Score:
    """One held-out view against its photo."""

    name: str
    psnr: float
    ssim: float
    fitted_psnr: float | None = None
    """After the render's exposure, colour and vignetting are fitted to the photo. The first two are raw."""
    aligned_psnr: float | None = None
    """With the camera moved to where the render fits the photo best. Only where the poses are rough or refined."""
    lpips: float | None = None
    """Only on request. It is computed as in the 3DGS paper: with VGG16, and colours from 0 to 1."""


@dataclass(frozen=True)
class Event:
    """The base of all events. Later releases may add kinds, so ignore those you do not know."""


@dataclass(frozen=True)
class Message(Event):
    text: str
    warning: bool = False


@dataclass(frozen=True)
class Loading(Event):
    """Photos are being decoded."""

    done: int
    total: int


@dataclass(frozen=True)
class Progress(Event):
    step: int
    total: int
    loss: float
    """The mean since the last `Progress`."""
    count: int
    _read: Callable[[float], Gaussians] = field(repr=False, compare=False)
    seconds_left: float | None = field(default=None, compare=False)
    """An estimate that allows for the larger photos and the further Gaussians still to come."""
    _score_some: Callable[[int], list[Score]] = field(default=lambda _views: [], repr=False, compare=False)

    def snapshot(self) -> Gaussians:
        """A copy of the Gaussians. Call it before your callback returns."""
        return self._read(math.inf)


@dataclass(frozen=True)
class Refined(Event):
    step: int
    culled: int
    added: int
    count: int


@dataclass(frozen=True)
class Saved(Event):
    path: Path


@dataclass(frozen=True)
class Evaluated(Event):
    """The scores of the finished run."""

    scores: list[Score]


@dataclass(frozen=True)
class Scored(Event):
    """The scores partway through a run that has `eval_every`."""

    step: int
    scores: list[Score]


Listener = Callable[[Event], None]
ShowProgress = Callable[[str, int, int, str], None]  # the job, how much is done, the total, and their unit


@dataclass
class Requests:
    """The side of a `Control` that training sees."""

    stop: bool = False
    save: bool = False
    has_work_to_save: bool = False  # training sets this once it has taken a step


class Control:
    """Steers a run from a callback, another thread or a signal handler."""

    def __init__(self) -> None:
        self.paused = False
        """While true, training waits between two steps."""
        self._requests = Requests()

    def stop(self) -> None:
        """Finish the step, write the splat and a checkpoint, and return. Before the first step, nothing is written."""
        self._requests.stop = True

    def save(self) -> None:
        """Write the splat and a checkpoint, and go on."""
        self._requests.save = True


def requests_of(control: Control) -> Requests:
    return control._requests


def snapshot_within(progress: Progress, most_bytes: float) -> Gaussians:
    """As `Progress.snapshot`, but with less view-dependent colour if the copy would be larger than that."""
    return progress._read(most_bytes)


def score_some(progress: Progress, views: int) -> list[Score]:
    """Scores so many of the held-out views, always the same ones. Call it before your callback returns."""
    return progress._score_some(views)


def _mean_of_known(values: list[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return statistics.fmean(known) if known else None


def mean_score(scores: list[Score]) -> Score:
    psnr = statistics.fmean(score.psnr for score in scores)
    ssim = statistics.fmean(score.ssim for score in scores)
    fitted_psnr = _mean_of_known([score.fitted_psnr for score in scores])
    aligned_psnr = _mean_of_known([score.aligned_psnr for score in scores])
    lpips = _mean_of_known([score.lpips for score in scores])
    return Score("mean", psnr, ssim, fitted_psnr, aligned_psnr, lpips)
