"""Finding the file that a model names, when the name and the disk do not quite agree."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from splattrain.errors import SplatTrainError
from splattrain.text import first_few

DECODED = frozenset(
    {
        ".jpg",
        ".jpeg",
        ".jfif",
        ".png",
        ".tif",
        ".tiff",
        ".bmp",
        ".webp",
        ".ppm",
        ".pgm",
        ".gif",
        ".avif",
        ".jp2",
        ".tga",
    }
)
UNDECODED = {".heic": "HEIC", ".heif": "HEIC", ".exr": "EXR", ".hdr": "Radiance HDR"} | dict.fromkeys(
    (".dng", ".cr2", ".cr3", ".nef", ".arw", ".raf", ".orf", ".rw2", ".raw"), "RAW"
)


def entries(folder: Path) -> list[str]:
    """The names in a folder, sorted; none if it cannot be listed."""
    try:
        return sorted(os.listdir(folder))
    except (OSError, ValueError):
        return []


def subfolder(folder: Path, name: str) -> Path | None:
    """The folder of that name, in any letter case."""
    names = [name, *(entry for entry in entries(folder) if entry.lower() == name.lower())]
    return next((folder / each for each in names if os.path.isdir(folder / each)), None)


def is_photo(name: str) -> bool:
    suffix = os.path.splitext(name)[1].lower()
    return (suffix in DECODED or suffix in UNDECODED) and not name.startswith((".", "dynamic_mask_"))


def photos_under(folder: Path) -> Iterator[Path]:
    for root, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        yield from (Path(root, name) for name in sorted(names) if is_photo(name))


def _composed(name: str) -> str:
    return unicodedata.normalize("NFC", name)


def folded(name: str) -> str:
    return _composed(name).casefold()


class Finder:
    """Looks names up, listing each folder once."""

    def __init__(self) -> None:
        self._listings: dict[Path, tuple[dict[str, list[str]], dict[str, list[str]]]] = {}

    def _listing(self, folder: Path) -> tuple[dict[str, list[str]], dict[str, list[str]]]:
        """The folder's entries by folded name, and its photos by folded stem."""
        if folder not in self._listings:
            by_name, by_stem = self._listings[folder] = defaultdict(list), defaultdict(list)
            for entry in entries(folder):
                by_name[folded(entry)].append(entry)
                if is_photo(entry):
                    by_stem[folded(os.path.splitext(entry)[0])].append(entry)
        return self._listings[folder]

    def _named(self, folder: Path, name: str) -> list[str]:
        matches = self._listing(folder)[0].get(folded(name), [])
        return [match for match in matches if _composed(match) == _composed(name)] or matches

    def with_stem(self, folder: Path, stem: str) -> list[str]:
        return self._listing(folder)[1].get(folded(stem), [])

    def descend(self, folder: Path, parts: tuple[str, ...]) -> Path:
        for part in parts:
            exact = os.path.isdir(folder / part)
            folder = folder / part if exact else only(folder, part, self._named(folder, part)) or folder / part
        return folder

    def find(self, folder: Path, name: str) -> Path | None:
        """The exact name; else with / for \\, in any case or Unicode form; else the same stem."""
        if os.path.isfile(folder / name):
            return folder / name
        path = PurePosixPath(name.replace("\\", "/"))
        folder = self.descend(folder, path.parent.parts)
        matches = [match for match in self._named(folder, path.name) if os.path.isfile(folder / match)]
        if not matches:
            matches = self.with_stem(folder, path.stem if is_photo(path.name) else path.name)
            blender = not is_photo(path.name) and f"{path.name}.png" in matches
            matches = [f"{path.name}.png"] if blender else matches
            matches = [match for match in matches if os.path.splitext(match)[1].lower() in DECODED] or matches
        return only(folder, name, matches)


def only(folder: Path, name: str, matches: list[str]) -> Path | None:
    if len(matches) > 1:
        raise SplatTrainError(f"{name} could be any of {first_few(matches)} in {folder}. Remove or rename all but one.")
    return folder / matches[0] if matches else None
