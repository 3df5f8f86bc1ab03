"""Finding each photo's mask, under the naming rules of the common tools."""

import os
from collections import Counter
from itertools import product
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from splattrain.scene.model import Report
from splattrain.scene.names import Finder, as_posix, folded, only, reductions
from splattrain.scene.photos.photo_files import UnreadablePhotoError
from splattrain.support.errors import SplatTrainError

_FOLDERS = ("masks", "mask", "segmentation", "dynamic_masks")


class Mask(NamedTuple):
    path: Path | None
    keeps_black: bool = False  # whether black is the part to keep


NO_MASK = Mask(None)


def _largest_first(folder: Path) -> list[Path]:
    """The folder and its reduced siblings, as far as they exist."""
    return [path for _, path in sorted(reductions(folder).items())]


def _usual_folders(root: Path) -> list[Path]:
    folders = []
    for name in _FOLDERS:
        folders += _largest_first(root / name)
    return folders


def _locate_chosen(chosen: Path, root: Path) -> Path:
    for path in (root / chosen, chosen):
        if os.path.exists(path):
            return path
    raise SplatTrainError(f"The masks {chosen} do not exist. Give --masks a folder, or one image for all photos.")


class MaskFinder:
    def __init__(self, root: Path, chosen: Path | None, names: list[str]) -> None:
        """`chosen` is the user's folder, or one mask for all photos. Otherwise look in `root`."""
        self._finder = Finder()
        self._root = root
        self._stems = Counter(folded(as_posix(name).stem) for name in set(names))
        self._asked = 0
        self._matched = 0
        self._folders: list[Path] = []
        self._mask_for_all: Path | None = None
        if chosen is None:
            self._folders = _usual_folders(root)
            return
        path = _locate_chosen(chosen, root)
        if path.is_dir():
            self._folders = [path]
        else:
            self._mask_for_all = path

    def _stated(self, name: str) -> Path:
        """The mask that the model names, or its copy in a reduced folder."""
        if found := self._finder.find(self._root, name):
            return found
        first, _, rest = name.replace("\\", "/").partition("/")
        if rest:
            for folder in _largest_first(self._root / first):
                if found := self._finder.find(folder, rest):
                    return found
        raise UnreadablePhotoError(f"its mask {self._root / name} is missing: restore it, or give --no-masks")

    def _subfolders(self, name: PurePosixPath) -> list[tuple[str, ...]]:
        """Where within a mask folder this photo's mask may be. None of them leads out of it."""
        own = name.parent.parts
        subfolders = [own]
        if own[:1] == ("images",):
            subfolders.append(own[1:])
        if self._stems[folded(name.stem)] <= 1:  # a flat folder cannot tell cam0/1.jpg from cam1/1.jpg
            subfolders.append(())
        return [parts for parts in subfolders if "/" not in parts and ".." not in parts]

    def _in_folder(self, folder: Path, name: PurePosixPath) -> Path | None:
        for stem in (name.name, f"{name.name}.mask", name.stem, f"{name.stem}.mask"):
            matches = self._finder.with_stem(folder, stem)
            png_matches = [match for match in matches if match.lower().endswith(".png")]
            if found := only(folder, stem, png_matches or matches):
                return found
        return None

    def _search(self, names: list[PurePosixPath], path: Path | None, stated: str | None) -> Mask:
        if self._mask_for_all:
            return Mask(self._mask_for_all)
        if stated:
            return Mask(self._stated(stated))
        for top, name in product(self._folders, names):
            for parts in self._subfolders(name):
                if found := self._in_folder(self._finder.descend(top, parts), name):
                    return Mask(found)
        if path is None:
            return NO_MASK
        dynamic = path.with_name(f"dynamic_mask_{path.stem}.png")  # instant-ngp's
        if os.path.isfile(dynamic):
            return Mask(dynamic, keeps_black=True)
        return NO_MASK

    def find(self, name: str, path: Path | None, stated: str | None = None, stored_name: str | None = None) -> Mask:
        """The mask of the photo whose file is at `path`, and has `stored_name` within the folder of photos.

        `stated` is the mask that the model names. If that is missing, this raises UnreadablePhotoError.
        """
        names = dict.fromkeys(as_posix(each) for each in (name, stored_name) if each)
        mask = self._search(list(names), path, stated)
        self._asked += 1
        if mask.path is not None:
            self._matched += 1
        return mask

    def summarise(self, report: Report) -> None:
        if self._matched:
            report.notes.append(f"Found {self._matched} masks for {self._asked} photos")
        elif self._folders:
            report.warnings.append(
                f"No mask in {self._folders[0]} matches a photo; the mask of a/1.jpg is a/1.jpg.png or a/1.png"
            )
