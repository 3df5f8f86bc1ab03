"""From the paths that `prepare` is given, to sets of photos and videos. It says what it leaves out."""

import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from splattrain.scene.names import entries, folded, is_photo, subfolder
from splattrain.scene.search import search
from splattrain.sfm.request import Reporter, Request
from splattrain.support.errors import SplatTrainError
from splattrain.support.text import counted, first_few

# Older Insta360 cameras write a file for each lens, and all write a small preview.
_LENS_FILE = re.compile(r"(.*_)[01]0(_\d+\.insv)", re.IGNORECASE)
_PREVIEW = re.compile(r"(PRO_)?LRV_.*", re.IGNORECASE)


class Photos(NamedTuple):
    source: Path
    folder: Path  # that their names are relative to
    paths: list[Path]


class Video(NamedTuple):
    source: Path
    second_lens: Path | None = None  # a file that was filmed with it


def _video(path: Path) -> Video:
    if is_photo(path.name):
        raise SplatTrainError(f"{path} is a single photo. Give the folder that holds the photos.")
    if found := _LENS_FILE.fullmatch(path.name):
        first, second = (path.with_name(f"{found[1]}{lens}{found[2]}") for lens in ("00", "10"))
        if first.is_file() and second.is_file():
            return Video(first, second)
    return Video(path)


def _videos(paths: list[Path], report: Reporter) -> list[Video]:
    previews = [path for path in paths if _PREVIEW.fullmatch(path.name)]
    if previews and len(previews) < len(paths):
        report.say(f"Left out the camera's previews: {first_few([path.name for path in previews])}")
        paths = [path for path in paths if path not in previews]
    return list(map(_video, paths))


def _in_folder(source: Path, request: Request, report: Reporter) -> list[Photos | Video]:
    """A folder without photos stands for its videos. One with an `images` folder stands for that, as a scene does."""
    found = search(source, request.masks)
    for note in found.notes():
        report.say(note)
    if not found.photos:
        return [*_videos(found.videos, report)]
    named = {path.resolve() for path in request.sources}
    if videos := [video for video in found.videos if video.resolve() not in named]:  # as a phone's Live Photos have
        report.say(f"Left out the videos among the photos; name them to use them: {first_few(found.names(videos))}")
    images = subfolder(source, "images")
    inside = [path for path in found.photos if images and path.is_relative_to(images)]
    if not (images and inside):
        return [Photos(source, source, found.photos)]
    if outside := [path for path in found.photos if not path.is_relative_to(images)]:
        report.warn(
            f"Using the {counted(len(inside), 'photo')} in {images}. Left out {counted(len(outside), 'photo')} "
            f"outside it; move those in to use them: {first_few(found.names(outside))}"
        )
    return [Photos(source, images, inside)]


def find_inputs(request: Request, report: Reporter) -> dict[str, Photos | Video]:
    """By the folder of the scene that each goes in, which is none if there is only one."""
    inputs: dict[Path, Photos | Video] = {}
    for source in request.sources:
        for each in _in_folder(source, request, report) if source.is_dir() else [_video(source)]:
            inputs.setdefault(each.source.resolve(), each)
    if len(inputs) == 1:
        return dict.fromkeys([""], *inputs.values())
    stems = [path.stem.lstrip(".") for path in inputs]
    counts = Counter(map(folded, stems))
    folders = [stem if counts[folded(stem)] == 1 else f"{stem}-{number}" for number, stem in enumerate(stems, 1)]
    return dict(zip(folders, inputs.values(), strict=True))


def unwrapped(folder: Path) -> Path:
    """An archive often wraps its photos in a folder or two."""
    names = [name for name in entries(folder) if not name.startswith(".")]
    return unwrapped(folder / names[0]) if len(names) == 1 and (folder / names[0]).is_dir() else folder
