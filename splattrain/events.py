"""What training tells its caller, and what the caller can tell training."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from splattrain.gaussians import Gaussians


@dataclass(frozen=True)
class Score:
    """One held-out view against its photo."""

    name: str
    psnr: float
    ssim: float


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
    _read: Callable[[], Gaussians] = field(repr=False, compare=False)

    def snapshot(self) -> Gaussians:
        """A copy of the Gaussians. Call it before your callback returns."""
        return self._read()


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
    scores: list[Score]


Listener = Callable[[Event], None]


class Control:
    """Steers a run from a callback, another thread or a signal handler."""

    def __init__(self) -> None:
        self.paused = False
        """While true, training waits between two steps."""
        self._stopping = self._saving = False

    def stop(self) -> None:
        """Finish the step, write the splat and a checkpoint, and return."""
        self._stopping = True

    def save(self) -> None:
        """Write the splat and a checkpoint, and go on."""
        self._saving = True
