"""What `prepare` is asked to do, and how it answers."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from splattrain.events import ShowProgress

DEFAULT_FRAMES = 150


class Request(NamedTuple):
    sources: list[Path]  # folders or zips of photos, and videos
    frames: int | None = None  # the most from each video
    max_size: int | None = None  # None leaves it to the lens, and 0 keeps the photos' size
    lens: str = "auto"
    masks: Path | None = None
    invert_masks: bool = False


class Reporter(NamedTuple):
    say: Callable[[str], None]
    warn: Callable[[str], None]
    progress: ShowProgress
