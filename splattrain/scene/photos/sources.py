"""For each photo of a model: the file that its pixels come from, and the size to train at."""

from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from splattrain.scene.model import PosedPhoto, Report, Source
from splattrain.scene.orientation import UPRIGHT, Size, choose_orientation, oriented_size, same_shape, turns_left_undone
from splattrain.scene.photos.masks import NO_MASK, Mask, MaskFinder
from splattrain.scene.photos.photo_files import UnreadablePhotoError, read_header
from splattrain.scene.photos.photo_finder import PhotoFile, PhotoFinder
from splattrain.scene.photos.sizing import PhotoSize, note_sizes, photo_size, requested_factor
from splattrain.settings.config import Config


@dataclass(frozen=True)
class _Choice:
    file: PhotoFile
    orientation: int
    size: PhotoSize
    turns_to_upright: int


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
    return _Choice(file, orientation, size, turns_left_undone(header.orientation, orientation, config.exif))


def _choose(photo: PosedPhoto, file: PhotoFile, finder: PhotoFinder, config: Config) -> _Choice:
    """A capped photo is read from a smaller copy, if there is one that is large enough."""
    choice = _with_file(photo, file, config)
    size = choice.size
    if not size.is_capped:
        return choice
    smaller_file = finder.find(photo.name, file.reduced_by * size.upright[0] / size.final[0])
    if smaller_file is None or smaller_file == file or (file.exact and not smaller_file.exact):
        return choice
    try:
        smaller = _with_file(photo, smaller_file, config)
    except UnreadablePhotoError:
        return choice
    size = replace(smaller.size, uncapped=size.uncapped, final=size.final)
    return replace(smaller, size=size, turns_to_upright=choice.turns_to_upright)  # a copy may have lost its tag


def _note_files(choices: dict[PosedPhoto, _Choice], report: Report) -> None:
    respelled = [photo for photo, choice in choices.items() if not choice.file.exact]
    if respelled:
        example = f"{respelled[0].name} as {choices[respelled[0]].file.path.name}"
        report.notes.append(f"{len(respelled)} photos are stored under another spelling, such as {example}")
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


def find_sources(
    photos: list[PosedPhoto], finder: PhotoFinder, masks: MaskFinder | None, config: Config, report: Report
) -> Sources:
    """Photos that have no usable file go to `report.skipped`."""
    files = {photo: finder.find(photo.name, requested_factor(config)) for photo in photos}
    claims = Counter(file.path for file in files.values() if file)
    report.files.update(claims)
    choices: dict[PosedPhoto, _Choice] = {}
    for photo, file in files.items():
        if file is None or (claims[file.path] > 1 and not file.exact):  # never another photo's file
            report.skipped.append((photo.name, "missing"))
            continue
        try:
            choices[photo] = _choose(photo, file, finder, config)
        except UnreadablePhotoError as error:
            report.skipped.append((photo.name, str(error)))
    _note_files(choices, report)
    note_sizes([choice.size for choice in choices.values()], config, report)

    sources = {}
    for photo, choice in choices.items():
        original = files[photo] or choice.file
        mask = masks.find(photo.name, original.path, photo.mask) if masks else NO_MASK
        source = source_of(photo, choice.file.path, choice.size.final, choice.orientation, mask, config)
        sources[photo] = replace(source, turns_to_upright=choice.turns_to_upright)
    if masks:
        masks.summarise(report)
    folders = {choice.file.folder: choice.file.reduced_by for choice in choices.values()}
    return Sources(sources, folders, capped=any(choice.size.is_capped for choice in choices.values()))
