"""For each photo of a model: the file that its pixels come from, and the size to train at."""

from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

from splattrain.geometry.camera import shrunk
from splattrain.scene.model import PosedPhoto, Report, Source
from splattrain.scene.orientation import UPRIGHT, choose_orientation, same_shape, turned_size
from splattrain.scene.photos.masks import NO_MASK, MaskFinder
from splattrain.scene.photos.photo_files import UnreadablePhotoError, read_header
from splattrain.scene.photos.photo_finder import PhotoFile, PhotoFinder
from splattrain.scene.photos.sizing import RESOLUTION_FACTORS, requested_factor, training_size
from splattrain.scene.warp import plan_views
from splattrain.settings.config import Config, size_cap, size_is_automatic


@dataclass(frozen=True)
class _Choice:
    file: PhotoFile
    orientation: int
    upright_size: tuple[int, int]  # of the file
    uncapped_size: tuple[int, int]
    size: tuple[int, int]

    @property
    def is_capped(self) -> bool:
        return self.size != self.uncapped_size


@dataclass(frozen=True)
class Sources:
    by_photo: dict[PosedPhoto, Source]
    folders: dict[Path, int]  # those that photos came from, and how reduced each is
    capped: bool


def _without_cap(photo: PosedPhoto, file: PhotoFile, config: Config) -> _Choice:
    header = read_header(file.path)
    stored_size = (header.width, header.height)
    stated_size = (photo.lens.width, photo.lens.height)
    orientation = choose_orientation(file.path, stored_size, header.orientation, stated_size, config.exif)
    upright_size = turned_size(stored_size, orientation)
    size = training_size(*upright_size, file.reduced_by, config)
    return _Choice(file, orientation, upright_size, uncapped_size=size, size=size)


def _excess(photo: PosedPhoto, size: tuple[int, int], cap: int) -> float:
    """How many times too large the photo is. The cap is on pinhole views, so a 360° photo keeps its detail."""
    if not cap:
        return 1.0
    views = plan_views(photo.lens.resized(*size))
    return max((max(view.width, view.height) / cap for view in views), default=1.0)


def _choose(photo: PosedPhoto, file: PhotoFile, finder: PhotoFinder, config: Config) -> _Choice:
    choice = _without_cap(photo, file, config)
    excess = _excess(photo, choice.size, size_cap(config))
    if excess <= 1:
        return choice
    size = shrunk(*choice.size, excess)
    factor = file.reduced_by * choice.upright_size[0] / size[0]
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


def _note_files(choices: dict[PosedPhoto, _Choice], report: Report) -> None:
    respelled = [photo for photo, choice in choices.items() if not choice.file.exact]
    if respelled:
        example = f"{respelled[0].name} as {choices[respelled[0]].file.path.name}"
        report.notes.append(f"{len(respelled)} photos are stored under another spelling, such as {example}")
    turned = sum(choice.orientation != UPRIGHT for choice in choices.values())
    if turned:
        report.notes.append(f"Applied the EXIF orientation of {turned} photos")
    rounded = [
        photo.lens
        for photo, choice in choices.items()
        if not same_shape(choice.upright_size, (photo.lens.width, photo.lens.height))
    ]
    if rounded:
        report.notes.append(
            f"{len(rounded)} cameras are stated at a network's rounded size, such as "
            f"{rounded[0].width}x{rounded[0].height}, and are stretched to fit their photos"
        )


def _note_sizes(choices: list[_Choice], config: Config, report: Report) -> None:
    capped = [choice for choice in choices if choice.is_capped]
    reduced_by = max((choice.file.reduced_by for choice in choices), default=1)
    if capped:
        report.notes.append(_size_note(capped, config))
    elif reduced_by > requested_factor(config):
        report.notes.append(f"Only photos at 1/{reduced_by} size exist, so that size is used")

    if config.downscale_factor < 1:
        report.warnings.append(f"-d {config.downscale_factor:g} is taken as 1: photos are never enlarged")
    widest = max((choice.upright_size[0] for choice in choices), default=0)
    asks_for_wider = config.resolution is not None and config.resolution > max(widest, *RESOLUTION_FACTORS)
    if asks_for_wider and config.downscale_factor <= 1:
        report.warnings.append(f"-r {config.resolution} is taken as {widest}: photos are never enlarged")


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
    _note_sizes(list(choices.values()), config, report)

    sources = {}
    for photo, choice in choices.items():
        original = files[photo] or choice.file
        mask = masks.find(photo.name, original.path, photo.mask) if masks else NO_MASK
        sources[photo] = Source(
            path=choice.file.path,
            size=choice.size,
            orientation=choice.orientation,
            alpha_mode=config.alpha_mode,
            mask=mask.path,
            mask_mode=config.mask_mode,
            invert_mask=mask.keeps_black != config.invert_masks,
            depth=photo.depth,
            confidence=photo.confidence,
            margin=photo.margin,
        )
    folders = {choice.file.folder: choice.file.reduced_by for choice in choices.values()}
    return Sources(sources, folders, capped=any(choice.is_capped for choice in choices.values()))
