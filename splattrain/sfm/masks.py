"""The scene's masks, which keep both COLMAP and training off a part of each photo. White is kept."""

import os
from pathlib import Path

import numpy as np
from PIL import Image

from splattrain.scene.model import Report, Source
from splattrain.scene.photos.layers import read_mask
from splattrain.scene.photos.masks import MaskFinder
from splattrain.sfm.gather import Gathered
from splattrain.sfm.lens import Lens, distances_from_middle
from splattrain.sfm.request import Reporter, Request

_INSIDE_RIM = 0.98  # of an image circle's radius


def _name_before(photo: Gathered) -> str:
    """Without the ending that a conversion added."""
    folder, _ = os.path.split(photo.name)
    return os.path.join(folder, photo.origin.name) if photo.origin else photo.name


def write_masks(request: Request, lenses: dict[Gathered, Lens], folder: Path, report: Reporter) -> None:
    """From the user's masks and the fisheyes' rims. COLMAP wants a mask for every photo, if any has one."""
    first = request.sources[0]
    root = first if first.is_dir() else first.parent
    finder = None
    if request.masks or first.is_dir():
        finder = MaskFinder(root, request.masks, [_name_before(photo) for photo in lenses])
    found = {photo: finder and finder.find(_name_before(photo), photo.origin or root / photo.name) for photo in lenses}
    if finder:
        finder.summarise(summary := Report())
        for note in summary.notes:
            report.say(note)
        for warning in summary.warnings:
            report.warn(warning)
    if not any(mask and mask.path for mask in found.values()) and not any(lens.circle for lens in lenses.values()):
        return
    for photo, mask in found.items():
        is_kept = np.ones(photo.size[::-1], bool)
        if mask and mask.path:
            source = Source(root, photo.size, photo.orientation, invert_mask=mask.keeps_black != request.invert_masks)
            is_kept &= np.asarray(read_mask(mask.path, source, photo.orientation).resize(photo.size)) == 255
        if circle := lenses[photo].circle:
            is_kept &= distances_from_middle(*photo.size) < _INSIDE_RIM * circle
        target = folder / f"{photo.name}.png"
        target.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(is_kept.astype(np.uint8) * 255).save(target)
