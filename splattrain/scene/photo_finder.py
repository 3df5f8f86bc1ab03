"""Which file holds a photo, among a folder and its reduced siblings such as images_4."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

from splattrain.scene.layout import reductions
from splattrain.scene.names import Finder


@dataclass(frozen=True)
class PhotoFile:
    path: Path
    folder: Path  # such as images or images_4
    reduced_by: int  # how much smaller than the originals that folder's photos are
    exact: bool  # whether the file is spelled as the model has it


class _Place(NamedTuple):
    folder: Path
    reduced_by: int
    name: str  # within the folder


class PhotoFinder:
    """Finds photos in the reduced folder that best fits the requested size."""

    def __init__(self, folder: Path, folder_in_names: bool, replacement: Path | None) -> None:
        """With `folder_in_names`, names start with their folder. `replacement` overrides that folder."""
        self._folder = folder
        self._folder_in_names = folder_in_names
        self._replacement = replacement
        self._finder = Finder()
        self._reductions = cache(reductions)

    def _best_first(self, folder: Path, name: str, factor: float) -> list[_Place]:
        """The smallest photos that are large enough come first. Those that are too small come last."""
        places = [_Place(path, reduced_by, name) for reduced_by, path in sorted(self._reductions(folder).items())]
        large_enough = [place for place in places if place.reduced_by <= factor]
        too_small = [place for place in places if place.reduced_by > factor]
        return large_enough[::-1] + too_small

    def _places(self, name: str, factor: float) -> list[_Place]:
        """Where to look, in order."""
        first, _, rest = name.replace("\\", "/").partition("/")
        if self._replacement:
            inner_name = rest if self._folder_in_names and rest else name
            return [_Place(self._replacement, 1, inner_name)]
        if not self._folder_in_names:
            return self._best_first(self._folder, name, factor)
        places = []
        if rest and first not in ("", ".."):
            places += self._best_first(self._folder / first, rest, factor)
        places.append(_Place(self._folder, 1, name))
        if not first or first.endswith(":"):  # an absolute path, perhaps on another machine
            file_name = rest.rpartition("/")[2]
            places += self._best_first(self._folder / "images", file_name, factor)
        return places

    def find(self, name: str, factor: float) -> PhotoFile | None:
        """The file to use for a photo that is wanted `factor` times smaller than its original."""
        for place in self._places(name, factor):
            if path := self._finder.find(place.folder, place.name):
                exact = path in (place.folder / place.name, place.folder / f"{place.name}.png")
                return PhotoFile(path, place.folder, place.reduced_by, exact)
        return None
