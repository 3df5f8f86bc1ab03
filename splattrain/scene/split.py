"""Which photos are held out of training."""

import numpy as np

from splattrain.scene.model import PosedPhoto
from splattrain.scene.names import as_posix
from splattrain.settings.config import Config
from splattrain.support.errors import SplatTrainError
from splattrain.support.text import first_few

EVERY = 8  # `--eval` holds out one photo in so many


def _validation_photo(names: list[str], config: Config, scene: str) -> str:
    if config.val_image in (None, "random"):
        return names[int(np.random.default_rng(config.seed).integers(len(names)))]
    matches = [name for name in names if name == config.val_image]
    if not matches:
        matches = [name for name in names if as_posix(name).name == config.val_image]
    if len(matches) != 1:
        cause = "several photos" if matches else "no usable photo"
        raise SplatTrainError(
            f"{scene} has {cause} named {config.val_image}. Give --val-image one of {first_few(matches or names)}."
        )
    return matches[0]


def held_out_names(photos: list[PosedPhoto], config: Config, scene: str) -> tuple[set[str], set[str]]:
    """The photos to score, and those that a data set's own split leaves out of both uses."""
    names = [photo.name for photo in photos]
    splits = {photo.split for photo in photos}
    scored = "test" if "test" in splits else "val"
    held = {photo.name for photo in photos if photo.split == scored}
    unused = {photo.name for photo in photos if photo.split == "val"} - held
    if "train" in splits:
        unused |= {photo.name for photo in photos if photo.split is None}
    if config.eval and not held:
        held = set(names[::EVERY])
    if names and (config.val or config.val_image is not None):
        held.add(_validation_photo(names, config, scene))
    return held, unused - held
