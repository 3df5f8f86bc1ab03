"""The user's masks of the object."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from splattrain.editing.cutout.stage import Sight
from splattrain.editing.evidence import TrainingPhotos, cameras_of_views, with_photo_cameras
from splattrain.geometry.splat import Splat
from splattrain.scene.model import View
from splattrain.scene.photos.decode import Decoder
from splattrain.scene.photos.photo_files import UnreadablePhotoError
from splattrain.scene.scene import Scene
from splattrain.support.errors import SplatTrainError
from splattrain.support.sampling import spaced

_MOST_MASKS = 48
_OPAQUE = 127
_MOST_OF_BORDER = 0.5  # of a picture, that a mask of an object covers. One that hides passers-by covers more


class Masks(NamedTuple):
    scene: Scene
    by_view: dict[View, np.ndarray]  # each is true on the object

    def sights(self, splat: Splat) -> list[Sight]:
        """Each mask with the splat's camera of its photo."""
        named = with_photo_cameras(splat, self.scene)
        indices = cameras_of_views(named, self.scene.views)
        return [
            Sight(named.cameras[indices[view]].camera, mask) for view, mask in self.by_view.items() if view in indices
        ]


def _read(scene: Scene) -> Masks:
    """A blank mask is left out, since a tool that finds nothing writes one."""
    masked = [view for view in scene.views if view.source.mask is not None]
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
            masks[view] = mask
    return Masks(scene, masks)


def _outline_an_object(masks: Masks) -> bool:
    borders = [np.concatenate([mask[0], mask[-1], mask[:, 0], mask[:, -1]]).mean() for mask in masks.by_view.values()]
    return bool(borders and np.median(borders) < _MOST_OF_BORDER)


def own_masks(photos: TrainingPhotos | None) -> Masks | None:
    """Those of the splat's scene, if they are of an object."""
    if photos is None:
        return None
    masks = _read(photos.scene)
    return masks if _outline_an_object(masks) else None


def chosen_masks(photos: TrainingPhotos | None, folder: Path, is_inverted: bool) -> Masks:
    if photos is None:
        raise SplatTrainError(f"Cannot use the masks {folder}: the splat's photos were not found. Give --scene.")
    config = photos.scene.config.replace(masks=folder, invert_masks=is_inverted, no_masks=False, mask_mode="ignore")
    masks = _read(photos.scene.reload(config))
    if not masks.by_view:
        raise SplatTrainError(
            f"No mask in {folder} matches a photo and marks anything. The mask of a/1.jpg is a/1.jpg.png or a/1.png."
        )
    if not _outline_an_object(masks):
        remedy = "Leave out --invert-masks" if is_inverted else "If the object is black in them, give --invert-masks"
        raise SplatTrainError(f"The masks {folder} mark the edges of the photos, and not an object. {remedy}.")
    return masks
