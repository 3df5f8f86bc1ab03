"""Saving a picture or a video with its side files: alpha, depth, heights, and the files that place a map."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from splattrain.formats import world_files
from splattrain.formats.geotiff import write_geotiff
from splattrain.formats.pictures import GEOTIFFS, STILLS, write_picture
from splattrain.formats.seal import is_sealed
from splattrain.formats.world_files import Placement
from splattrain.storage.overwrite import OutputFiles

# What follows a picture's stem in the name of each side file.
ALPHA = ".alpha.png"
DEPTH = ".depth.tif"
COLOURED_DEPTH = ".depth.png"
HEIGHT = ".height.tif"
_SIDE_PICTURES = (ALPHA, DEPTH, COLOURED_DEPTH, HEIGHT)


def side_file(path: Path, ending: str) -> Path:
    return path.with_name(path.stem + ending)


def save_picture(files: OutputFiles, path: Path, pixels: np.ndarray, note: str = "") -> None:
    with files.create(path, is_sealed) as file:
        write_picture(file, path, pixels, note)


def remove_if_own(files: OutputFiles, *paths: Path) -> None:
    files.remove(*filter(is_sealed, paths))


def _shares_its_stem(path: Path) -> bool:
    """Then a side file that is named after the stem may be that other picture's."""
    return any(path.with_suffix(ending).exists() for ending in (*STILLS, *GEOTIFFS) if ending != path.suffix.lower())


def _clear_placement(files: OutputFiles, picture: Path) -> None:
    """The files that placed an earlier picture of this name would put the new one in the wrong place."""
    world_file = world_files.world_file_of(picture)
    auxiliary = world_files.auxiliary_of(picture)
    projection = world_files.projection_of(picture)
    # A .prj that is not ours may be a shapefile's, which needs it where it is.
    own = [projection] if world_files.is_own(projection) and not _shares_its_stem(picture) else []
    remove_or_keep = files.remove if is_sealed(picture) else files.set_aside  # they follow their picture
    remove_or_keep(*own)
    for path, is_own in (
        (world_file, world_files.has_own_world_file(picture)),
        (auxiliary, world_files.is_own(auxiliary)),
    ):
        if is_own:
            remove_or_keep(path)
        else:
            files.set_aside(path)
    files.set_aside(picture.with_name(f"{picture.name}.ovr"))  # a GIS would show these overviews in its place


def _save_placement(files: OutputFiles, picture: Path, placement: Placement) -> None:
    for path, text in placement.texts(picture).items():
        is_projection = path == world_files.projection_of(picture)
        if is_projection and path.exists() and not world_files.is_own(path):
            files.policy.say(
                f"{path} belongs to another program, and is left alone. "
                f"The projection of {picture.name} is in {world_files.auxiliary_of(picture).name}"
            )
            continue
        # `_clear_placement` has set aside any of the others that is not ours.
        with files.create(path, lambda _present: True) as file:
            file.write(text.encode())


def save_still(
    files: OutputFiles,
    path: Path,
    pixels: np.ndarray,
    side_pictures: Mapping[str, np.ndarray],
    placement: Placement | None = None,
) -> None:
    """`side_pictures` are by their ending. An earlier picture's side files that are not written anew are removed."""
    geotiff_placement = placement if path.suffix.lower() in GEOTIFFS else None
    pictures = {path: pixels} | {side_file(path, ending): each for ending, each in side_pictures.items()}
    for picture, its_pixels in pictures.items():
        if geotiff_placement is not None and picture.suffix.lower() in GEOTIFFS:
            with files.create(picture, is_sealed) as file:
                write_geotiff(file, its_pixels, geotiff_placement)
        else:
            save_picture(files, picture, its_pixels, "" if placement is None else placement.note)
    heights = side_file(path, HEIGHT)
    _clear_placement(files, path)
    if not _shares_its_stem(path):
        remove_if_own(files, *(side_file(path, ending) for ending in _SIDE_PICTURES))
    if HEIGHT in side_pictures or (is_sealed(heights) and not _shares_its_stem(path)):
        _clear_placement(files, heights)
    if placement is None or geotiff_placement is not None:
        return
    _save_placement(files, path, placement)
    if HEIGHT in side_pictures:
        _save_placement(files, heights, placement)
