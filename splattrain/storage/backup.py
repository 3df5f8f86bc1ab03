"""Where the files go that a new result would replace."""

import filecmp
import itertools
import os
from collections.abc import Mapping
from pathlib import Path

FOLDER = "earlier-runs"


class BackupFolder:
    """A numbered folder, `earlier-runs/NAME-1` and so on, which is made when the first files come."""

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

    def with_room_for(self, names: Mapping[Path, Path]) -> Path:
        """The present folder, or a new one if it holds another file of one of the names that these are to have."""
        if self._folder is None or not all(_is_free_for(path, self._folder / name) for path, name in names.items()):
            self._folder = self._new_folder()
        return self._folder


def _is_free_for(path: Path, place: Path) -> bool:
    return not place.exists() or filecmp.cmp(path, place, shallow=False)
