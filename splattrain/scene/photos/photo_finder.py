"""Which file holds a photo, among a folder, its subfolders and its reduced siblings such as images_4."""

import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cache
from pathlib import Path
from typing import NamedTuple

from splattrain.scene.names import Finder, as_posix, entries, folded, is_elsewhere, is_photo, reductions, spellings
from splattrain.scene.photos.photo_index import PhotoIndex
from splattrain.scene.search import search
from splattrain.support.files import is_same_file
from splattrain.support.text import first_few

_MOST_PARTS = 4  # of the end of a path


class Fit(IntEnum):
    """How well a file fits a name, best first."""

    EXACT = 0
    RESPELLED = 1
    SEARCHED = 2  # it is in a folder that the name does not give


@dataclass(frozen=True)
class PhotoFile:
    path: Path
    folder: Path  # such as images or images_4
    reduced_by: int  # how much smaller than the originals that folder's photos are
    fit: Fit

    @property
    def name(self) -> str:
        """Within its folder."""
        return Path(os.path.relpath(self.path, self.folder)).as_posix()


class _Place(NamedTuple):
    folder: Path
    reduced_by: int
    name: str  # within the folder
    is_guess: bool = False  # the name is only the end of the model's


def _photo_stems(folder: Path) -> set[str]:
    return {folded(Path(name).stem) for name in entries(folder) if is_photo(name)}


def _fit(place: _Place, path: Path) -> Fit:
    """A name may have no ending, as Blender's and Metashape's have none."""
    is_as_named = place.folder / place.name in (path, path.with_suffix(""))
    return Fit.EXACT if is_as_named and not place.is_guess else Fit.RESPELLED


class PhotoFinder:
    """Finds photos in the reduced folder that best fits the requested size."""

    def __init__(
        self, folder: Path, folder_in_names: bool, replacement: Path | None, project: Path | None = None
    ) -> None:
        """With `folder_in_names`, names start with their folder. `replacement` overrides that folder.

        `project` is searched too, for the photos that are nowhere in `folder`.
        """
        self._folder = folder
        self._folder_in_names = folder_in_names
        self._replacement = replacement
        self._finder = Finder()
        self._reductions = cache(reductions)
        self._photo_stems = cache(_photo_stems)
        copies = {} if replacement or folder_in_names else self._reductions(folder)
        self._largest = copies[min(copies)] if copies else self.folder
        self._indexes = [PhotoIndex(self._largest)]
        if project and not replacement and not is_same_file(project, folder):
            self._indexes.append(PhotoIndex(project))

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
            leads_back = beside / parts[start] == self._folder  # then the next, shorter ending finds it
            for folder in (self._folder,) if leads_back else (self._folder, beside):
                yield from (place._replace(is_guess=True) for place in self._best_first(folder, ending, factor))

    def _places(self, name: str, factor: float) -> Iterator[_Place]:
        """Where to look, in order."""
        if not is_elsewhere(name):
            yield from self._places_as_named(name, factor)
            return
        if not self._replacement:
            yield _Place(self._folder, 1, name)
        yield from self._places_by_ending(name, factor)

    def _find_as_named(self, name: str, factor: float) -> PhotoFile | None:
        for place in self._places(name, factor):
            if path := self._finder.find(place.folder, place.name):
                return PhotoFile(path, place.folder, place.reduced_by, _fit(place, path))
        return None

    def _searched(self, name: str) -> list[Path]:
        found = (index.files_for(spelling) for index in self._indexes for spelling in spellings(name))
        return next(filter(None, found), [])

    def _name_of(self, path: Path) -> str:
        return Path(os.path.relpath(path, self._largest)).as_posix()

    def names_for(self, name: str) -> list[str]:
        """The files in any folder that this name may mean, by names that mean them alone."""
        return [self._name_of(path) for path in self._searched(name)]

    def _originals(self, name: str) -> list[Path]:
        """A folder that repeats the names in the folder of photos holds copies, or renders, and fills no gaps."""
        own_stems = self._photo_stems(self._largest) | self._photo_stems(self._largest / as_posix(name).parent)
        return [path for path in self._searched(name) if own_stems.isdisjoint(self._photo_stems(path.parent))]

    def find(self, name: str, factor: float) -> PhotoFile | None:
        """The file to use for a photo that is wanted `factor` times smaller than its original."""
        if file := self._find_as_named(name, factor):
            return file
        paths = self._originals(name)
        if len(paths) != 1:
            return None
        if self._replacement or not paths[0].is_relative_to(self._largest):
            return PhotoFile(paths[0], self._replacement or paths[0].parent, 1, Fit.SEARCHED)
        file = self._find_as_named(self._name_of(paths[0]), factor)
        return file and replace(file, fit=Fit.SEARCHED)

    def find_all(self, names: list[str], factor: float) -> dict[str, PhotoFile]:
        """By name, for those that have a file. No photo gets the file of another."""
        files = {name: file for name in names if (file := self.find(name, factor))}
        # Where the photos of C:/right were found, one of C:/left is not to be looked for.
        owners = {file.path.parent: as_posix(name).parent for name, file in files.items() if file.fit != Fit.SEARCHED}
        claims = Counter((file.path, file.fit) for file in files.values())

        def is_own(name: str, file: PhotoFile) -> bool:
            named_folder = as_posix(name).parent
            is_anothers_folder = owners.get(file.path.parent, named_folder) != named_folder
            if file.fit == Fit.SEARCHED and named_folder.parts and is_anothers_folder:
                return False
            claims_as_good = sum(claims[file.path, fit] for fit in Fit if fit <= file.fit)
            return file.fit == Fit.EXACT or claims_as_good == 1

        return {name: file for name, file in files.items() if is_own(name, file)}

    def stored_name(self, file: PhotoFile) -> str:
        """What the model would call it, if it gave the right folders."""
        return self._name_of(file.path) if self._folder_in_names and not self._replacement else file.name

    def why_missing(self, name: str) -> str:
        names = [self._name_of(path) for path in self._originals(name)]
        return f"could be any of {first_few(names)}: give the photos unique names" if len(names) > 1 else "missing"

    def others_beside(self, files: list[PhotoFile]) -> list[str]:
        """The photos of the same kind in the folders that these came from, or below them."""
        used = {folded(os.path.splitext(file.name)[0]) for file in files}
        endings = {file.path.suffix.lower() for file in files}
        above = self._folder.parent if self._folder.name else None  # a path from another machine may lead there
        folders = dict.fromkeys(file.folder for file in files if file.folder != above)
        names = [name for found in map(search, folders) for name in found.names(found.photos)]
        stems_and_endings = {name: os.path.splitext(folded(name)) for name in names}
        return [name for name, (stem, ending) in stems_and_endings.items() if ending in endings and stem not in used]
