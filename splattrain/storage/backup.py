"""Keeping the files that a new result would replace."""

import filecmp
import itertools
import os
import shutil
from pathlib import Path

from splattrain.support.files import followed

FOLDER = "earlier-runs"


class EarlierFiles:
    """A numbered folder for them, `earlier-runs/NAME-1` and so on, which is made when the first file comes."""

    def __init__(self, beside: Path, name: str) -> None:
        self.parent = beside / FOLDER
        self._name = name
        self._folder: Path | None = None

    def _new_folder(self) -> Path:
        self.parent.mkdir(exist_ok=True)
        numbered = (self.parent / f"{self._name}-{number}" for number in itertools.count(1))
        folder = next(folder for folder in numbered if not os.path.lexists(folder))
        folder.mkdir()
        return folder

    def _place_for(self, path: Path) -> Path:
        if self._folder is not None:
            place = self._folder / path.name
            if not place.exists() or filecmp.cmp(path, place, shallow=False):
                return place
        self._folder = self._new_folder()
        return self._folder / path.name

    def move(self, path: Path) -> Path:
        """Gives the file's new path. Of a link it is the target that moves, as that is what a write replaces."""
        return Path(shutil.move(followed(path), self._place_for(path)))

    def copy(self, path: Path) -> None:
        shutil.copyfile(path, self._place_for(path))
