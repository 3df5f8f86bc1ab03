"""Whether a scene has a sky, and where it is in each training photo."""

from typing import NamedTuple

import numpy as np

from splattrain.geometry.camera import Camera, pixel_rays
from splattrain.scene.photos.exposure_value import exposure_value
from splattrain.scene.photos.store import ImageStore
from splattrain.scene.scene import Scene
from splattrain.support.sampling import spaced
from splattrain.support.system import thread_count
from splattrain.support.threads import in_order
from splattrain.training.parallel.process_group import ProcessGroup
from splattrain.training.terms.sky.masks import Surroundings, sky_mask
from splattrain.training.thumbnails import thumbnail

_SIDE = 128  # a mask's shorter side
_TRIAL_VIEWS = 32
_LEAST_SKY = 0.02  # of a view's pixels
_LEAST_VIEWS_WITH_SKY = 0.1  # a share of the trial's
_LEAST_SKY_IN_THE_OPEN = 0.3  # of the pixels above the scene's points. Indoors, most of those are something else
_DAYLIGHT_EXPOSURE_VALUE = 9
_COLOUR_SAMPLES = 256  # of each view


class SkyView(NamedTuple):
    camera: Camera  # at the mask's size
    mask: np.ndarray  # bool [H, W]
    sample_pixels: np.ndarray  # the flat indices of some sky pixels
    sample_colours: np.ndarray  # theirs, from 0 to 1


def _find_sky(store: ImageStore, index: int, surroundings: Surroundings) -> SkyView:
    small = thumbnail(store, index, _SIDE)
    value = exposure_value(store.views[index])
    in_daylight = None if value is None else value >= _DAYLIGHT_EXPOSURE_VALUE
    colours = small.pixels / 255
    mask = sky_mask(small.camera, colours, small.solid, surroundings, in_daylight)
    pixels = np.flatnonzero(mask)
    pixels = pixels[spaced(len(pixels), _COLOUR_SAMPLES)]
    return SkyView(small.camera, mask, pixels, colours.reshape(-1, 3)[pixels])


def _shows_a_sky(trial: dict[str, SkyView], surroundings: Surroundings, group: ProcessGroup) -> bool:
    """`trial` is this process's share of the trial views."""
    own_counts = {}
    for label, view in trial.items():
        is_open = surroundings.is_open(view.camera.position, pixel_rays(view.camera))
        own_counts[label] = (float(view.mask.mean()), float(is_open.mean()), float((is_open & view.mask).mean()))
    counts = {label: shares for theirs in group.gather(own_counts) for label, shares in theirs.items()}
    sky, in_the_open, sky_in_the_open = np.reshape([counts[label] for label in sorted(counts)], (-1, 3)).T
    enough_views = np.count_nonzero(sky >= _LEAST_SKY) >= max(2, _LEAST_VIEWS_WITH_SKY * len(counts))
    return bool(enough_views and sky_in_the_open.sum() >= _LEAST_SKY_IN_THE_OPEN * in_the_open.sum())


def survey_sky(
    scene: Scene, store: ImageStore, surroundings: Surroundings, group: ProcessGroup
) -> dict[str, SkyView] | None:
    """This process's views that show sky, by label. None, in every process, if the scene has no sky."""
    if group.any([store.has_alpha])[0]:
        return None
    views = scene.training_views
    trial_labels = {views[index].label for index in spaced(len(views), _TRIAL_VIEWS)}

    def find_in(labels: set[str]) -> dict[str, SkyView]:
        indices = {view.label: index for index, view in enumerate(store.views) if view.label in labels}
        skies = in_order(lambda index: _find_sky(store, index, surroundings), indices.values(), thread_count())
        return dict(zip(indices, skies, strict=True))

    found = find_in(trial_labels)
    if not _shows_a_sky(found, surroundings, group):
        return None
    found |= find_in({view.label for view in store.views} - trial_labels)
    return {view.label: found[view.label] for view in store.views if found[view.label].mask.any()}
