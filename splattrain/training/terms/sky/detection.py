"""Whether a scene has a sky, and where it is in each training photo.

Sky is what photos from different places show in the same direction. Some photos, spread over the capture, are the
witnesses against which each photo's candidates are checked.
"""

from typing import NamedTuple

import numpy as np
import torch

from splattrain.geometry.camera import Camera, pixel_rays
from splattrain.support.sampling import spaced
from splattrain.support.system import thread_count
from splattrain.support.threads import in_order
from splattrain.training.terms.sky import panorama
from splattrain.training.terms.sky.candidates import Surroundings, candidate_regions, means_by_region, point_counts
from splattrain.training.terms.term import Context
from splattrain.training.thumbnails import thumbnail

_SIDE = 128  # a mask's shorter side
_WITNESSES = 48
_LEAST_BASELINE = 0.15  # viewing distances, between two photos that are compared
_LEAST_CONFIRMED = 0.1  # of a region's pixels
_MOST_CONTRADICTED = 0.5  # of as many as are confirmed
_LEAST_SKY = 0.02  # of a view's pixels
_LEAST_VIEWS_WITH_SKY = 0.1  # a share of the witnesses
_LEAST_SKY_IN_THE_OPEN = 0.3  # of the pixels above the scene's points. Indoors, most of those are something else


class SkyView(NamedTuple):
    camera: Camera  # at the mask's size
    mask: np.ndarray  # bool [H, W]


class FoundSky(NamedTuple):
    views: dict[str, SkyView]  # this process's views that show sky, by label
    panorama: np.ndarray


class _Candidates(NamedTuple):
    """A small photo. The arrays have a value for each pixel."""

    camera: Camera
    colours: np.ndarray
    cells: np.ndarray
    is_open: np.ndarray
    regions: np.ndarray

    def panorama_of(self, mask: np.ndarray) -> np.ndarray:
        return panorama.panorama_of(self.cells[mask], self.colours[mask])


class _Survey:
    def __init__(self, context: Context, surroundings: Surroundings) -> None:
        self._context = context
        self._surroundings = surroundings
        views = context.scene.training_views
        witnesses = [views[index] for index in spaced(len(views), _WITNESSES)]
        self._labels = [view.label for view in witnesses]
        self._positions = np.array([view.camera.position for view in witnesses])
        self._indices = {view.label: index for index, view in enumerate(context.store.views)}

    def _candidates(self, label: str) -> _Candidates:
        small = thumbnail(self._context.store, self._indices[label], _SIDE)
        colours = small.pixels / 255
        bearings, elevations = self._surroundings.angles(pixel_rays(small.camera))
        is_open = self._surroundings.is_open(small.camera.position, bearings, elevations)
        points = point_counts(small.camera, self._surroundings.points)
        regions = candidate_regions(colours, small.solid, elevations, is_open, points)
        return _Candidates(small.camera, colours, panorama.cells_at(bearings, elevations), is_open, regions)

    def _from_all_processes(self, own: dict[str, np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
        """A row for each witness. Its values are from 0 up, or NaN, as are all those of a photo that was skipped."""
        shifted = np.zeros((len(self._labels), *shape), np.float32)  # by 1, so that 0 can stand for NaN in a sum
        for label, values in own.items():
            shifted[self._labels.index(label)] = np.nan_to_num(values + 1)
        shifted = self._context.group.sum(torch.from_numpy(shifted).to(self._context.device)).cpu().numpy()
        return np.where(shifted > 0, shifted - 1, np.nan)

    def _are_apart_from(self, position: np.ndarray) -> np.ndarray:
        baselines = np.linalg.norm(self._positions - position, axis=1)
        return np.asarray(baselines > _LEAST_BASELINE * self._surroundings.viewing_distance)

    def _confirmed(self, photo: _Candidates, witnesses: np.ndarray) -> SkyView:
        """A region is as far as most of it is: the middle of a wide, plain wall also looks the same from elsewhere."""
        is_candidate = photo.regions > 0
        others = witnesses[self._are_apart_from(photo.camera.position)]
        votes = panorama.votes(photo.panorama_of(is_candidate), others)[photo.cells]
        confirmed, contradicted = means_by_region(photo.regions, votes > 0, votes < 0)
        is_far = (confirmed >= _LEAST_CONFIRMED) & (contradicted <= _MOST_CONTRADICTED * confirmed)
        return SkyView(photo.camera, is_candidate & is_far[photo.regions] & (votes >= 0))

    def _is_much_sky(self, photos: dict[str, _Candidates], views: dict[str, SkyView]) -> bool:
        own_shares = {
            label: np.mean([views[label].mask, photo.is_open, views[label].mask & photo.is_open], axis=(1, 2))
            for label, photo in photos.items()
        }
        sky, in_the_open, sky_in_the_open = np.nan_to_num(self._from_all_processes(own_shares, (3,))).T
        enough_views = np.count_nonzero(sky >= _LEAST_SKY) >= max(2, _LEAST_VIEWS_WITH_SKY * len(sky))
        return bool(enough_views and sky_in_the_open.sum() >= _LEAST_SKY_IN_THE_OPEN * in_the_open.sum())

    def find(self) -> FoundSky | None:
        own_labels = [label for label in self._labels if label in self._indices]
        photos = dict(zip(own_labels, in_order(self._candidates, own_labels, thread_count()), strict=True))
        proposed = {label: photo.panorama_of(photo.regions > 0) for label, photo in photos.items()}
        witnesses = self._from_all_processes(proposed, (panorama.CELLS, 3))
        views = {label: self._confirmed(photo, witnesses) for label, photo in photos.items()}
        if not self._is_much_sky(photos, views):
            return None
        confirmed = {label: photo.panorama_of(views[label].mask) for label, photo in photos.items()}
        skies = self._from_all_processes(confirmed, (panorama.CELLS, 3))
        if not panorama.look_far(skies, np.array([self._are_apart_from(each) for each in self._positions])):
            return None

        def sky_in(label: str) -> SkyView:
            """What has been rejected, such as a white tower, no longer votes against the sky behind it."""
            return self._confirmed(photos.get(label) or self._candidates(label), skies)

        found = zip(self._indices, in_order(sky_in, self._indices, thread_count()), strict=True)
        mean = np.ma.masked_invalid(skies).mean(0).filled(np.nan)
        return FoundSky({label: view for label, view in found if view.mask.any()}, mean)


def survey_sky(context: Context, surroundings: Surroundings) -> FoundSky | None:
    """None, in every process, if the scene has no sky."""
    if context.group.any([context.store.has_alpha])[0]:
        return None
    return _Survey(context, surroundings).find()
