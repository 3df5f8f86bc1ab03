"""The scene's masks, which keep both COLMAP and training off a part of each photo. White is kept."""

from pathlib import Path

import numpy as np
from PIL import Image

from splattrain.scene.model import Report, Source
from splattrain.scene.orientation import same_shape
from splattrain.scene.photos.layers import read_mask
from splattrain.scene.photos.masks import NO_MASK, Mask, MaskFinder
from splattrain.sfm.dual_fisheye import cut
from splattrain.sfm.gathered import Gathered
from splattrain.sfm.lens import Lens, distances_from_middle
from splattrain.sfm.request import Reporter, Request

_INSIDE_RIM = 0.98  # of an image circle's radius


def _user_mask(path: Path, keeps_black: bool, photo: Gathered) -> np.ndarray:
    """For one lens of a 360° camera, the mask may be of the picture that has both."""
    mask = read_mask(path, Source(path, photo.size, photo.orientation, invert_mask=keeps_black), photo.orientation)
    if photo.part and photo.part.box and not same_shape(mask.size, photo.size):
        mask = cut(mask, photo.part.box)
    return np.asarray(mask.resize(photo.size)) == 255


def _find_masks(root: Path, names: dict[Gathered, str], request: Request, report: Reporter) -> dict[Gathered, Mask]:
    finder = MaskFinder(root, request.masks, list(names.values()))
    found = {
        photo: finder.find(name, photo.origin or root / photo.name, stored_name=photo.name)
        for photo, name in names.items()
    }
    finder.summarise(summary := Report())
    for note in summary.notes:
        report.say(note)
    for warning in summary.warnings:
        report.warn(warning)
    return found


def _user_masks(photos: list[Gathered], request: Request, report: Reporter) -> dict[Gathered, Mask]:
    """Those that `--masks` gives, or else those in the folder that each photo came from."""
    first = request.sources[0]
    if request.masks:
        names = {photo: photo.source_name for photo in photos}
        return _find_masks(first if first.is_dir() else first.parent, names, request, report)
    found: dict[Gathered, Mask] = {}
    for source in filter(Path.is_dir, request.sources):
        names = {photo: photo.source_name for photo in photos if photo.origin is None and source == first}
        for photo in photos:
            if photo.origin and photo.origin.is_relative_to(source) and photo not in found:
                names[photo] = photo.origin.relative_to(source).as_posix()
        found |= _find_masks(source, names, request, report)
    return found


def write_masks(request: Request, lenses: dict[Gathered, Lens], folder: Path, report: Reporter) -> None:
    """From the user's masks and the fisheyes' rims. COLMAP wants a mask for every photo, if any has one."""
    found = dict.fromkeys(lenses, NO_MASK) | _user_masks(list(lenses), request, report)
    if not any(mask.path for mask in found.values()) and not any(lens.circle for lens in lenses.values()):
        return
    for photo, mask in found.items():
        is_kept = np.ones(photo.size[::-1], bool)
        if mask.path:
            is_kept &= _user_mask(mask.path, mask.keeps_black != request.invert_masks, photo)
        if circle := lenses[photo].circle:
            is_kept &= distances_from_middle(*photo.size) < _INSIDE_RIM * circle
        target = folder / f"{photo.name}.png"
        target.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(is_kept.astype(np.uint8) * 255).save(target)
