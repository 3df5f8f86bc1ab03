"""Finding the file that a model names, when the name and the disk do not quite agree."""

import contextlib
import os
import re
import unicodedata
from collections import defaultdict
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import NamedTuple

from splattrain.support.errors import SplatTrainError
from splattrain.support.text import first_few

DECODED = frozenset(
    {
        ".jpg",
        ".jpeg",
        ".jfif",
        ".insp",  # an Insta360's JPEG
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
_RAW_SUFFIXES = (".dng", ".cr2", ".cr3", ".nef", ".arw", ".raf", ".orf", ".rw2", ".raw")
VIDEOS = frozenset({".mp4", ".mov", ".m4v", ".avi", ".mkv", ".webm", ".mts", ".m2ts", ".insv", ".osv", ".360"})
LENS_FOLDERS = ("lens1", "lens2")  # where `prepare` puts the two halves of a 360° camera's pictures
HEIF = frozenset({".heic", ".heif", ".hif"})
UNDECODED = {
    ".exr": "EXR",
    ".hdr": "Radiance HDR",
    **dict.fromkeys(_RAW_SUFFIXES, "RAW"),
}
# What Windows writes a zip's names in, by the user's country. The zip does not say which, and is read as the first.
_ZIP_CODE_PAGES = ("cp437", "cp850", "cp852", "cp857", "cp866", "cp737", "cp775", "cp932", "cp936", "cp949", "cp950")


def entries(folder: Path) -> list[str]:
    """The names in a folder, sorted; none if it cannot be listed."""
    try:
        return sorted(os.listdir(folder))
    except (OSError, ValueError):
        return []


def subfolder(folder: Path, name: str) -> Path | None:
    """The folder of that name, in any letter case."""
    names = [name, *(entry for entry in entries(folder) if entry.lower() == name.lower())]
    for each in names:
        if os.path.isdir(folder / each):
            return folder / each
    return None


def reductions(folder: Path) -> dict[int, Path]:
    """`images` and its siblings `images_2`, `images_4`, ..., by factor, as far as they exist."""
    pattern = re.compile(re.escape(folder.name) + r"(?:_([1-9]\d?))?", re.IGNORECASE)
    found = {}
    for name in entries(folder.parent):
        match = pattern.fullmatch(name)
        if match and os.path.isdir(folder.parent / name):
            found[int(match[1] or 1)] = folder.parent / name
    if os.path.isdir(folder):  # the exact spelling wins
        found[1] = folder
    return found


def matching(folder: Path, pattern: str) -> list[Path]:
    """What fits a pattern such as a/*.json, in any letter case, sorted. Hidden names are left out."""
    paths = [folder]
    for part in pattern.lower().split("/"):
        paths = [
            path / name
            for path in paths
            for name in entries(path)
            if fnmatchcase(name.lower(), part) and not name.startswith(".")
        ]
    return paths


def matching_or_itself(path: Path, pattern: str) -> list[Path]:
    """What fits the pattern in a folder; or a file itself, if its name fits the pattern's last part."""
    if path.is_dir():
        return matching(path, pattern)
    return [path] if fnmatchcase(path.name.lower(), PurePosixPath(pattern).name) else []


def is_photo(name: str) -> bool:
    suffix = os.path.splitext(name)[1].lower()
    return (suffix in DECODED or suffix in HEIF or suffix in UNDECODED) and not name.startswith((".", "dynamic_mask_"))


def is_video(name: str) -> bool:
    return os.path.splitext(name)[1].lower() in VIDEOS and not name.startswith(".")


def as_posix(name: str) -> PurePosixPath:
    """A name from a model, which may have been written on Windows."""
    return PurePosixPath(name.replace("\\", "/"))


def is_absolute(name: str) -> bool:
    """On whichever system wrote it."""
    return bool(PureWindowsPath(name).anchor)


def is_elsewhere(name: str) -> bool:
    """Whether it leads out of the folder of photos."""
    return is_absolute(name) or as_posix(name).parts[:1] == ("..",)


def spellings(name: str) -> list[str]:
    """A name from a model, and then what its file may be called after either of them has been through Windows."""
    if name.isascii():
        return [name]
    found = [name]
    with contextlib.suppress(UnicodeError):
        if name != name.encode(errors="replace").decode():  # it has bytes that are not UTF-8, as Excel saves them
            found += [name.encode(errors="surrogateescape").decode(code_page) for code_page in ("cp437", "cp1252")]
    for code_page in _ZIP_CODE_PAGES:
        with contextlib.suppress(UnicodeError):
            found.append(_composed(name).encode(code_page).decode(_ZIP_CODE_PAGES[0]))
    return list(dict.fromkeys(found))


def in_natural_order(name: str) -> list[str | int]:
    """A key for sorting, under which 9.jpg comes before 10.jpg."""
    parts = re.split(r"([0-9]{1,18})", name)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]


def _composed(name: str) -> str:
    return unicodedata.normalize("NFC", name)


def folded(name: str) -> str:
    return _composed(name).casefold()


class _Listing(NamedTuple):
    """A folder's contents, under folded keys."""

    entries_by_name: dict[str, list[str]]
    photos_by_stem: dict[str, list[str]]


def _list_folder(folder: Path) -> _Listing:
    listing = _Listing(defaultdict(list), defaultdict(list))
    for entry in entries(folder):
        listing.entries_by_name[folded(entry)].append(entry)
        if is_photo(entry):
            stem, _ = os.path.splitext(entry)
            listing.photos_by_stem[folded(stem)].append(entry)
    return listing


class Finder:
    """Looks names up, listing each folder once."""

    def __init__(self) -> None:
        self._listing = cache(_list_folder)

    def _named(self, folder: Path, name: str) -> list[str]:
        """The entries of that name in any Unicode form; failing that, in any letter case too."""
        matches = self._listing(folder).entries_by_name.get(folded(name), [])
        same_case = [match for match in matches if _composed(match) == _composed(name)]
        return same_case or matches

    def with_stem(self, folder: Path, stem: str) -> list[str]:
        return self._listing(folder).photos_by_stem.get(folded(stem), [])

    def descend(self, folder: Path, parts: tuple[str, ...]) -> Path:
        for part in parts:
            if os.path.isdir(folder / part):
                folder = folder / part
            else:
                folder = only(folder, part, self._named(folder, part)) or folder / part
        return folder

    def _with_other_ending(self, folder: Path, name: PurePosixPath) -> list[str]:
        if is_photo(name.name):
            matches = self.with_stem(folder, name.stem)
        else:
            matches = self.with_stem(folder, name.name)
            if f"{name.name}.png" in matches:  # Blender's data sets leave this ending out
                return [f"{name.name}.png"]
        decodable = [match for match in matches if os.path.splitext(match)[1].lower() in DECODED]
        return decodable or matches

    def find(self, folder: Path, name: str) -> Path | None:
        """The exact name; else with / for \\, in any case, Unicode form or code page; else the same stem."""
        return next(filter(None, (self._find_spelled(folder, each) for each in spellings(name))), None)

    def _find_spelled(self, folder: Path, name: str) -> Path | None:
        if os.path.isfile(folder / name):
            return folder / name
        path = as_posix(name)
        folder = self.descend(folder, path.parent.parts)
        matches = [match for match in self._named(folder, path.name) if os.path.isfile(folder / match)]
        return only(folder, name, matches or self._with_other_ending(folder, path))


def only(folder: Path, name: str, matches: list[str]) -> Path | None:
    if len(matches) > 1:
        raise SplatTrainError(f"{name} could be any of {first_few(matches)} in {folder}. Remove or rename all but one.")
    return folder / matches[0] if matches else None
