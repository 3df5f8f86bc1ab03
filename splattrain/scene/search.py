"""The search of a folder and all its subfolders for photos and videos. Every reader and `prepare` use it."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from splattrain.scene.names import DECODED, folded, in_natural_order, is_photo, is_video
from splattrain.support.text import first_few

_MASKS_OR_MAPS = "masks or depth maps"
_FOLDERS_LEFT_OUT = {
    _MASKS_OR_MAPS: re.compile(r"((dynamic_)?masks?|segmentation|depths?|confidence|normals)(_\d+)?"),
    "thumbnails": re.compile(r"thumbnails|thumbs|@eadir"),
    "another program's work": re.compile(r"meshroomcache|opensfm|odm_\w+|dense|(un)?distorted|stereo|.+\.files"),
}
_REDUCED_FOLDER = re.compile(r"images_[1-9]\d?")
# As RealityScan, Metashape and Blender name them beside a photo, and as 3D Scanner App does.
_MAP_BESIDE_PHOTO = re.compile(r".+[._](mask|depth)\.\w+|.+_(depth|normal)_\d+\.png|(depth|conf)_\d+\.png")


@dataclass
class Found:
    """Each list is in the natural order of its paths."""

    folder: Path
    photos: list[Path] = field(default_factory=list)
    videos: list[Path] = field(default_factory=list)
    left_out: dict[str, list[Path]] = field(default_factory=lambda: defaultdict(list))  # by what they seem to be

    def names(self, paths: Iterable[Path]) -> list[str]:
        return [path.relative_to(self.folder).as_posix() for path in paths]

    def notes(self) -> list[str]:
        """What was left out, and why."""
        return [
            f"Left out of {self.folder}, as {kind}: {first_few(self.names(paths))}"
            for kind, paths in self.left_out.items()
        ]


def _why_left_out(folder: Path, excluded: Path | None) -> str | None:
    name = folded(folder.name)
    if excluded and folder.resolve() == excluded:
        return _MASKS_OR_MAPS
    if _REDUCED_FOLDER.fullmatch(name) and folder.with_name("images").is_dir():
        return "reduced copies"
    return next((kind for kind, pattern in _FOLDERS_LEFT_OUT.items() if pattern.fullmatch(name)), None)


def _add_files(paths: list[Path], excluded: Path | None, found: Found) -> None:
    """Those of one folder. A camera may save each photo twice: as RAW or HEIC, and as JPEG."""
    found.videos += [path for path in paths if is_video(path.name)]
    pictures = [path for path in paths if is_photo(path.name)]
    decoded_stems = {folded(path.stem) for path in pictures if path.suffix.lower() in DECODED}
    for path in pictures:
        if _MAP_BESIDE_PHOTO.fullmatch(folded(path.name)) or (excluded and path.resolve() == excluded):
            found.left_out[_MASKS_OR_MAPS].append(path)
        elif path.suffix.lower() not in DECODED and folded(path.stem) in decoded_stems:
            found.left_out["twins of a JPEG or the like"].append(path)
        else:
            found.photos.append(path)


def search(folder: Path, masks: Path | None = None) -> Found:
    """Links to folders are followed. `masks` is a file or folder to leave out, besides those with the usual names."""
    found = Found(folder)
    excluded = masks and masks.resolve()
    top = folder.resolve()
    visited = {top, *top.parents}

    def note_unreadable(error: OSError) -> None:
        found.left_out["unreadable"].append(Path(error.filename))

    for root, subfolders, files in os.walk(folder, onerror=note_unreadable, followlinks=True):
        _add_files([Path(root, name) for name in sorted(files, key=in_natural_order)], excluded, found)
        names = sorted(subfolders, key=in_natural_order)
        subfolders.clear()
        for name in names:
            path = Path(root, name)
            is_link_to_inside = path.is_symlink() and path.resolve().is_relative_to(top)
            if name.startswith(".") or name == "__MACOSX" or is_link_to_inside or path.resolve() in visited:
                continue
            visited.add(path.resolve())
            if kind := _why_left_out(path, excluded):
                found.left_out[kind].append(path)
            else:
                subfolders.append(name)
    return found
