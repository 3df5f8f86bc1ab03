"""A splat with all that is stored with it."""

from dataclasses import dataclass
from pathlib import Path

from splattrain.geometry.splat import Splat
from splattrain.photo import Colour
from splattrain.settings.config import Config
from splattrain.storage.run import Run


@dataclass(frozen=True)
class SplatFile:
    """Another tool's splat has no `run` and no `config`."""

    splat: Splat
    run: Run | None = None
    config: Config | None = None  # the run's settings
    sources: tuple[Path, ...] = ()  # the files that it was read from

    @property
    def background(self) -> Colour:
        return (self.config or Config()).background
