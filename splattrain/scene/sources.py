"""For each photo of a model: the file that its pixels come from, and the size to train at."""

from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

from splattrain.camera import shrunk
from splattrain.config import Config, size_cap, size_is_automatic
from splattrain.scene.masks import MaskFinder
from splattrain.scene.model import Posed, Report, Source
from splattrain.scene.photo_files import (
    PhotoFile,
    PhotoFinder,
    UnreadablePhotoError,
    choose_orientation,
    read_header,
    requested_factor,
    training_size,
)
from splattrain.scene.warp import plan_views

_FIRST_SIDEWAYS_ORIENTATION = 5  # EXIF orientations from this one on swap width and height


@dataclass(frozen=True)
class _Choice:
    file: PhotoFile
    orientation: int
    stored_size: tuple[int, int]  # of the file, upright
    uncapped_size: tuple[int, int]
    size: tuple[int, int]


@dataclass(frozen=True)
class Sources:
    by_photo: dict[Posed, Source]
    folders: dict[Path, int]  # those that photos came from, and how reduced each is
    capped: bool


def _without_cap(photo: Posed, file: PhotoFile, config: Config) -> _Choice:
    header = read_header(file.path)
    orientation = choose_orientation(file.path, header, photo.lens, config.exif)
    stored_size = (header.width, header.height)
    if orientation >= _FIRST_SIDEWAYS_ORIENTATION:
        stored_size = (header.height, header.width)
    size = training_size(*stored_size, file.reduced_by, config)
    return _Choice(file, orientation, stored_size, size, size)


def _excess(photo: Posed, size: tuple[int, int], cap: int) -> float:
    """How many times too large the photo is. The cap is on pinhole views, so a 360° photo keeps its detail."""
    views = plan_views(photo.lens.resized(*size)) if cap else ()
    return max((max(view.width, view.height) / cap for view in views), default=1.0)


def _choose(photo: Posed, file: PhotoFile, finder: PhotoFinder, config: Config) -> _Choice:
    choice = _without_cap(photo, file, config)
    excess = _excess(photo, choice.size, size_cap(config))
    if excess <= 1:
        return choice
    size = shrunk(*choice.size, excess)
    factor = file.reduced_by * choice.stored_size[0] / size[0]
    smaller_file = finder.find(photo.name, factor)
    if smaller_file is None or smaller_file == file or (file.exact and not smaller_file.exact):
        return replace(choice, size=size)
    try:
        return replace(_without_cap(photo, smaller_file, config), uncapped_size=choice.size, size=size)
    except UnreadablePhotoError:
        return replace(choice, size=size)


def _size_note(choices: list[_Choice], config: Config) -> str:
    """Says what the cap does to the first of the photos that it applies to."""
    before = "x".join(map(str, choices[0].uncapped_size))
    after = "x".join(map(str, choices[0].size))
    lift = "-d 1 uses them at full size" if config.downscale_factor == 1 else "--max-size 0 lifts that"
    kind = "the default cap" if size_is_automatic(config) else "a cap"
    return f"Photos of {before} are reduced to {after}, for {kind} of {size_cap(config)} pixels a side; {lift}"


def _describe(choices: dict[Posed, _Choice], config: Config, report: Report) -> None:
    if inexact := [(photo, choice) for photo, choice in choices.items() if not choice.file.exact]:
        photo, choice = inexact[0]
        report.notes.append(
            f"{len(inexact)} photos are stored under another spelling, such as {photo.name} as {choice.file.path.name}"
        )
    if turned := sum(choice.orientation != 1 for choice in choices.values()):
        report.notes.append(f"Applied the EXIF orientation of {turned} photos")
    if capped := [choice for choice in choices.values() if choice.size != choice.uncapped_size]:
        report.notes.append(_size_note(capped, config))
    elif (reduced_by := max((c.file.reduced_by for c in choices.values()), default=1)) > requested_factor(config):
        report.notes.append(f"Only photos at 1/{reduced_by} size exist, so that size is used")
    if config.downscale_factor < 1:
        report.warnings.append(f"-d {config.downscale_factor:g} is taken as 1: photos are never enlarged")
    widest = max((choice.stored_size[0] for choice in choices.values()), default=0)
    if config.resolution is not None and config.resolution > max(widest, 8) and config.downscale_factor <= 1:
        report.warnings.append(f"-r {config.resolution} is taken as {widest}: photos are never enlarged")


def find_sources(
    photos: list[Posed], finder: PhotoFinder, masks: MaskFinder | None, config: Config, report: Report
) -> Sources:
    """Photos that have no usable file go to `report.skipped`."""
    files = {photo: finder.find(photo.name, requested_factor(config)) for photo in photos}
    claims = Counter(file.path for file in files.values() if file)
    choices: dict[Posed, _Choice] = {}
    for photo, file in files.items():
        if file is None or (claims[file.path] > 1 and not file.exact):  # never another photo's file
            report.skipped.append((photo.name, "missing"))
            continue
        try:
            choices[photo] = _choose(photo, file, finder, config)
        except UnreadablePhotoError as error:
            report.skipped.append((photo.name, str(error)))
    _describe(choices, config, report)

    sources = {}
    for photo, choice in choices.items():
        original = files[photo] or choice.file
        mask, keeps_black = masks.find(photo, original.path) if masks else (None, False)
        sources[photo] = Source(
            path=choice.file.path,
            size=choice.size,
            orientation=choice.orientation,
            alpha_mode=config.alpha_mode,
            mask=mask,
            mask_mode=config.mask_mode,
            invert_mask=keeps_black != config.invert_masks,
        )
    folders = {choice.file.folder: choice.file.reduced_by for choice in choices.values()}
    return Sources(sources, folders, any(choice.size != choice.uncapped_size for choice in choices.values()))
