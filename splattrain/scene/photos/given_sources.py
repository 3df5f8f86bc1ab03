"""The sources of photos that a program names one by one, as paths or arrays. None of them is skipped."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from splattrain.scene.model import PosedPhoto, Report, Source
from splattrain.scene.orientation import UPRIGHT, fitting_orientation, oriented_size, turns_left_undone
from splattrain.scene.photos.masks import NO_MASK, MaskFinder
from splattrain.scene.photos.photo_files import PhotoHeader, UnreadablePhotoError, read_header
from splattrain.scene.photos.sizing import note_sizes, photo_size
from splattrain.scene.photos.sources import Sources, source_of
from splattrain.settings.config import Config
from splattrain.support.errors import SplatTrainError


def _header(given: Path | np.ndarray) -> PhotoHeader:
    if isinstance(given, np.ndarray):
        return PhotoHeader(width=given.shape[1], height=given.shape[0], orientation=UPRIGHT)
    try:
        return read_header(given)
    except UnreadablePhotoError as error:
        raise SplatTrainError(f"Cannot read the photo {given}: {error}. Check the path.") from error


def _orientation(photo: PosedPhoto, header: PhotoHeader, config: Config) -> int:
    lens = photo.lens
    stored_size = (header.width, header.height)
    orientation = fitting_orientation(stored_size, header.orientation, (lens.width, lens.height), config.exif)
    if orientation is None:
        raise SplatTrainError(
            f"The photo {photo.name} is {header.width}x{header.height}, but its camera is {lens.width}x{lens.height}. "
            "Give each photo a camera of the same aspect ratio."
        )
    return orientation


def given_sources(
    photos: list[PosedPhoto], given: Mapping[str, Path | np.ndarray], config: Config, report: Report
) -> Sources:
    """With no folder to search, there are masks only if the config names them."""
    masks = None
    if config.masks is not None and not config.no_masks:
        masks = MaskFinder(Path(), config.masks, list(given))
    sources: dict[PosedPhoto, Source] = {}
    sizes = []
    for photo in photos:
        header = _header(given[photo.name])
        orientation = _orientation(photo, header, config)
        size = photo_size(photo.lens, oriented_size((header.width, header.height), orientation), 1, config)
        mask = masks.find(photo.name, path=None) if masks else NO_MASK
        source = source_of(photo, given[photo.name], size.final, orientation, mask, config)
        turns = turns_left_undone(header.orientation, orientation, config.exif)
        sources[photo] = replace(source, turns_to_upright=turns, provenance=header.provenance)
        sizes.append(size)
    note_sizes(sizes, config, report)
    if masks:
        masks.summarise(report)
    return Sources(sources, folders={}, capped=any(size.is_capped for size in sizes))
