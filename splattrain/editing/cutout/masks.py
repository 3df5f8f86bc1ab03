"""The user's masks of the object."""

from pathlib import Path

import numpy as np

from splattrain.editing.evidence import TrainingPhotos, cameras_of_views, with_photo_cameras
from splattrain.geometry.splat import Splat
from splattrain.scene.model import View
from splattrain.scene.photos.decode import Decoder
from splattrain.scene.photos.photo_files import UnreadablePhotoError
from splattrain.support.errors import SplatTrainError
from splattrain.support.sampling import spaced

Masks = dict[int, np.ndarray]  # by the index of a splat's camera. Each is true on the object

_MOST_MASKS = 48
_OPAQUE = 127
_MOST_OF_BORDER = 0.5  # of a picture, that a mask of an object covers. One that hides passers-by covers more


def _read(splat: Splat, views: list[View]) -> Masks:
    """A blank mask is left out, since a tool that finds nothing writes one."""
    indices = cameras_of_views(splat, views)
    masked = [view for view in indices if view.source.mask is not None]
    decoder = Decoder()
    masks = {}
    for view in (masked[index] for index in spaced(len(masked), _MOST_MASKS)):
        try:
            (photo,) = decoder.read([view])
        except UnreadablePhotoError:
            continue
        layers = [] if photo.keep is None else [photo.keep.numpy() > 0]
        layers += [] if photo.alpha is None else [photo.alpha.numpy() > _OPAQUE]
        if layers and (mask := np.logical_and.reduce(layers)).any():
            masks[indices[view]] = mask
    return masks


def _outline_an_object(masks: Masks) -> bool:
    borders = [np.concatenate([mask[0], mask[-1], mask[:, 0], mask[:, -1]]).mean() for mask in masks.values()]
    return bool(borders and np.median(borders) < _MOST_OF_BORDER)


def own_masks(splat: Splat, photos: TrainingPhotos | None) -> Masks | None:
    """Those of the splat's scene, if they are of an object."""
    if photos is None or all(view.source.mask is None for view in photos.scene.views):
        return None
    masks = _read(with_photo_cameras(splat, photos.scene), photos.scene.views)
    return masks if _outline_an_object(masks) else None


def chosen_masks(splat: Splat, photos: TrainingPhotos | None, folder: Path, is_inverted: bool) -> Masks:
    if photos is None:
        raise SplatTrainError(f"Cannot use the masks {folder}: the splat's photos were not found. Give --scene.")
    config = photos.scene.config.replace(masks=folder, invert_masks=is_inverted, no_masks=False, mask_mode="ignore")
    scene = photos.scene.reload(config)
    masks = _read(with_photo_cameras(splat, scene), scene.views)
    if not masks:
        raise SplatTrainError(
            f"No mask in {folder} matches a photo and marks anything. The mask of a/1.jpg is a/1.jpg.png or a/1.png."
        )
    if not _outline_an_object(masks):
        remedy = "Leave out --invert-masks" if is_inverted else "If the object is black in them, give --invert-masks"
        raise SplatTrainError(f"The masks {folder} mark the edges of the photos, and not an object. {remedy}.")
    return masks
