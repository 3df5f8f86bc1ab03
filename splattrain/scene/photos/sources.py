"""For each photo of a model: the file that its pixels come from, and the size to train at."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from splattrain.scene.model import PosedPhoto, Report, Source
from splattrain.scene.orientation import (
    UPRIGHT,
    Size,
    WrongShapeError,
    choose_orientation,
    oriented_size,
    same_shape,
    turns_left_undone,
)
from splattrain.scene.photos.masks import NO_MASK, Mask, MaskFinder
from splattrain.scene.photos.photo_files import UnreadablePhotoError, read_header
from splattrain.scene.photos.photo_finder import Fit, PhotoFile, PhotoFinder
from splattrain.scene.photos.sizing import PhotoSize, note_sizes, photo_size, requested_factor
from splattrain.scene.video_frames import Provenance
from splattrain.settings.config import Config

_MOST_ODD_CAMERAS = 0.1  # of the others


@dataclass(frozen=True)
class _Choice:
    file: PhotoFile
    orientation: int
    size: PhotoSize
    turns_to_upright: int
    provenance: Provenance


@dataclass(frozen=True)
class Sources:
    by_photo: dict[PosedPhoto, Source]
    folders: dict[Path, int]  # those that photos came from, and how reduced each is
    capped: bool


def _with_file(photo: PosedPhoto, file: PhotoFile, config: Config) -> _Choice:
    header = read_header(file.path)
    stored_size = (header.width, header.height)
    stated_size = (photo.lens.width, photo.lens.height)
    orientation = choose_orientation(file.path, stored_size, header.orientation, stated_size, config.exif)
    size = photo_size(photo.lens, oriented_size(stored_size, orientation), file.reduced_by, config)
    turns = turns_left_undone(header.orientation, orientation, config.exif)
    return _Choice(file, orientation, size, turns, header.provenance)


def _choose(photo: PosedPhoto, file: PhotoFile, finder: PhotoFinder, config: Config) -> _Choice:
    """A capped photo is read from a smaller copy, if there is one that is large enough."""
    choice = _with_file(photo, file, config)
    size = choice.size
    if not size.is_capped:
        return choice
    smaller_file = finder.find(photo.name, file.reduced_by * size.upright[0] / size.final[0])
    if smaller_file is None or smaller_file == file or smaller_file.fit > file.fit:
        return choice
    try:
        smaller = _with_file(photo, smaller_file, config)
    except UnreadablePhotoError:
        return choice
    size = replace(smaller.size, uncapped=size.uncapped, final=size.final)
    return replace(choice, file=smaller.file, orientation=smaller.orientation, size=size)  # a copy may lack the tags


def _note_files(choices: dict[PosedPhoto, _Choice], report: Report) -> None:
    for fit, how in ((Fit.RESPELLED, "under another spelling"), (Fit.SEARCHED, "in other folders")):
        examples = [f"{photo.name} as {each.file.name}" for photo, each in choices.items() if each.file.fit == fit]
        if examples:
            report.notes.append(f"{len(examples)} photos are stored {how}, such as {examples[0]}")
    rotated = sum(choice.orientation != UPRIGHT for choice in choices.values())
    if rotated:
        report.notes.append(f"Applied the EXIF orientation of {rotated} photos")
    rounded = [
        photo.lens
        for photo, choice in choices.items()
        if not same_shape(choice.size.upright, (photo.lens.width, photo.lens.height))
    ]
    if rounded:
        report.notes.append(
            f"{len(rounded)} cameras are stated at a network's rounded size, such as "
            f"{rounded[0].width}x{rounded[0].height}, and are stretched to fit their photos"
        )


def source_of(
    photo: PosedPhoto, data: Path | np.ndarray, size: Size, orientation: int, mask: Mask, config: Config
) -> Source:
    return Source(
        path=data if isinstance(data, Path) else None,
        pixels=None if isinstance(data, Path) else data,
        size=size,
        orientation=orientation,
        alpha_mode=config.alpha_mode,
        mask=mask.path,
        mask_mode=config.mask_mode,
        invert_mask=mask.keeps_black != config.invert_masks,
        depth=photo.depth,
        confidence=photo.confidence,
        margin=photo.margin,
    )


def _skip_odd_cameras(
    misfits: dict[PosedPhoto, WrongShapeError], choices: dict[PosedPhoto, _Choice], files: dict[str, PhotoFile]
) -> list[tuple[str, str]]:
    """A few cameras may state a wrong size. But a photo that is unlike the others points to the wrong folder."""
    photo_sizes = {choice.size.upright for choice in choices.values()}
    camera_sizes = {(photo.lens.width, photo.lens.height) for photo in choices}
    skipped = []
    for photo, error in misfits.items():
        header = read_header(files[photo.name].path)
        width, height = photo.lens.width, photo.lens.height
        is_cameras_fault = (header.width, header.height) in photo_sizes and (width, height) not in camera_sizes
        if not is_cameras_fault or len(misfits) > max(1, _MOST_ODD_CAMERAS * len(choices)):
            raise error
        skipped.append((photo.name, f"it is {header.width}x{header.height}, but its camera is {width}x{height}"))
    return skipped


def _choose_all(
    photos: list[PosedPhoto], files: dict[str, PhotoFile], finder: PhotoFinder, config: Config, report: Report
) -> dict[PosedPhoto, _Choice]:
    choices = {}
    misfits = {}
    for photo in photos:
        try:
            if photo.name not in files:
                raise UnreadablePhotoError(finder.why_missing(photo.name))
            choices[photo] = _choose(photo, files[photo.name], finder, config)
        except UnreadablePhotoError as error:
            report.skipped.append((photo.name, str(error)))
        except WrongShapeError as error:
            misfits[photo] = error
    report.skipped += _skip_odd_cameras(misfits, choices, files)
    return choices


def find_sources(
    photos: list[PosedPhoto], finder: PhotoFinder, masks: MaskFinder | None, config: Config, report: Report
) -> Sources:
    """Photos that have no usable file go to `report.skipped`."""
    files = finder.find_all([photo.name for photo in photos], requested_factor(config))
    report.files.update(file.path for file in files.values())
    report.unlisted = finder.others_beside(list(files.values()))
    choices = _choose_all(photos, files, finder, config, report)
    _note_files(choices, report)
    note_sizes([choice.size for choice in choices.values()], config, report)

    sources = {}
    for photo, choice in choices.items():
        original = files[photo.name]
        try:
            mask = masks.find(photo.name, original.path, photo.mask, finder.stored_name(original)) if masks else NO_MASK
        except UnreadablePhotoError as error:
            report.skipped.append((photo.name, str(error)))
            continue
        source = source_of(photo, choice.file.path, choice.size.final, choice.orientation, mask, config)
        sources[photo] = replace(source, turns_to_upright=choice.turns_to_upright, provenance=choice.provenance)
    if masks:
        masks.summarise(report)
    folders = {choice.file.folder: choice.file.reduced_by for choice in choices.values()}
    return Sources(sources, folders, capped=any(choice.size.is_capped for choice in choices.values()))
