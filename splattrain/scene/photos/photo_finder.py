"""Which file holds a photo, among a folder and its reduced siblings such as images_4."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

from splattrain.scene.names import Finder, as_posix, is_absolute, reductions

_MOST_PARTS = 4  # of the end of a path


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
    is_guess: bool = False  # the name is only the end of the model's


class PhotoFinder:
    """Finds photos in the reduced folder that best fits the requested size."""

    def __init__(self, folder: Path, folder_in_names: bool, replacement: Path | None) -> None:
        """With `folder_in_names`, names start with their folder. `replacement` overrides that folder."""
        self._folder = folder
        self._folder_in_names = folder_in_names
        self._replacement = replacement
        self._finder = Finder()
        self._reductions = cache(reductions)

    @property
    def folder(self) -> Path:
        return self._replacement or self._folder

    def _best_first(self, folder: Path, name: str, factor: float) -> list[_Place]:
        """The smallest photos that are large enough come first. Those that are too small come last."""
        places = [_Place(path, reduced_by, name) for reduced_by, path in sorted(self._reductions(folder).items())]
        large_enough = [place for place in places if place.reduced_by <= factor]
        too_small = [place for place in places if place.reduced_by > factor]
        return large_enough[::-1] + too_small

    def _places_as_named(self, name: str, factor: float) -> list[_Place]:
        first, _, rest = name.replace("\\", "/").partition("/")
        if self._replacement:
            inner_name = rest if self._folder_in_names and rest else name
            return [_Place(self._replacement, 1, inner_name)]
        if not self._folder_in_names:
            return self._best_first(self._folder, name, factor)
        places = []
        if rest:
            places += self._best_first(self._folder / first, rest, factor)
        places.append(_Place(self._folder, 1, name))
        return places

    def _places_by_ending(self, name: str, factor: float) -> Iterator[_Place]:
        """For a path on another machine: ever shorter ends of it, in the scene and in its folder of photos."""
        parts = [part for part in as_posix(name).parts[1:] if part != ".."]
        beside = self._folder / "images" if self._folder_in_names else self._folder.parent
        for start in range(max(0, len(parts) - _MOST_PARTS), len(parts)):
            ending = "/".join(parts[start:])
            if self._replacement:
                yield _Place(self._replacement, 1, ending, is_guess=True)
                continue
            for folder in (self._folder, beside):
                yield from (place._replace(is_guess=True) for place in self._best_first(folder, ending, factor))

    def _places(self, name: str, factor: float) -> Iterator[_Place]:
        """Where to look, in order."""
        is_elsewhere = is_absolute(name) or as_posix(name).parts[:1] == ("..",)
        if not is_elsewhere:
            yield from self._places_as_named(name, factor)
            return
        if not self._replacement:
            yield _Place(self._folder, 1, name)
        yield from self._places_by_ending(name, factor)

    def find(self, name: str, factor: float) -> PhotoFile | None:
        """The file to use for a photo that is wanted `factor` times smaller than its original."""
        for place in self._places(name, factor):
            if path := self._finder.find(place.folder, place.name):
                exact = not place.is_guess and path in (place.folder / place.name, place.folder / f"{place.name}.png")
                return PhotoFile(path, place.folder, place.reduced_by, exact)
        return None
