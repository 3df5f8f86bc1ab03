"""What the views show inside a box, and how well they agree on it."""

import math
from typing import NamedTuple

import numpy as np

from splattrain.geometry.camera import Camera, project
from splattrain.geometry.mesh import unit_vectors
from splattrain.geometry.regions import Box
from splattrain.meshing.views import Sighting, Views
from splattrain.support.sampling import spaced

_MOST_SAMPLES = 2_500_000  # of the views' pixels
_FEWEST_POINTS = 50
_BASELINE = math.radians(20)  # views that are more alike than this share their errors
_MOST_COMPARED = 32  # views
_AIM_COSINE = math.cos(math.radians(10))  # from a photo's axis
_MOST_AIMS = 5000


class Evidence(NamedTuple):
    points: np.ndarray  # of the surface
    aims: np.ndarray  # those in the middle of the photos
    pixel_size: float  # the usual one, on the surface
    disagreement: float  # the median distance between what a view shows and what one from a little aside does


def _view_from_aside(cameras: list[Camera], own: Camera, point: np.ndarray) -> int | None:
    """The index of another camera that shows the point, from as near to `_BASELINE` away as can be."""
    others = [index for index, each in enumerate(cameras) if each is not own and project(each, point[None]).in_view[0]]
    if not others:
        return None
    toward = unit_vectors(np.array([cameras[index].position for index in others]) - point)
    angles = np.arccos(np.clip(toward @ unit_vectors(own.position - point), -1, 1))
    return others[int(np.abs(angles - _BASELINE).argmin())]


def _disagreement(cameras: list[Camera], depth_maps: list[np.ndarray], sightings: list[Sighting]) -> float:
    distances = [np.zeros(0)]
    for index in spaced(len(cameras), _MOST_COMPARED):
        points = sightings[index].points
        other = _view_from_aside(cameras, cameras[index], np.median(points, 0)) if len(points) else None
        if other is not None:
            u, v, depths, in_view = project(cameras[other], points)
            shown = depth_maps[other][v[in_view].astype(int), u[in_view].astype(int)]
            distances.append(np.abs(shown - depths[in_view])[np.isfinite(shown)])
    known = np.concatenate(distances)
    return float(np.median(known)) if len(known) else 0.0


def _aims(cameras: list[Camera], sightings: list[Sighting]) -> np.ndarray:
    central = [
        points[unit_vectors(points - camera.position) @ camera.rotation[2] > _AIM_COSINE]
        for camera, (points, _) in zip(cameras, sightings, strict=False)
    ]
    aims = np.concatenate([np.zeros((0, 3)), *central])
    return np.asarray(aims[spaced(len(aims), _MOST_AIMS)])


def evidence_in(views: Views, box: Box) -> Evidence | None:
    """None if they show next to nothing there."""
    sightings = [sighting.within(box) for sighting in views.sightings(_MOST_SAMPLES)]
    points = np.concatenate([sighting.points for sighting in sightings])
    if len(points) < _FEWEST_POINTS:
        return None
    # The photos come first. If they show the surface, they alone tell how good it is.
    photos = [camera for camera, is_photo in views.viewpoints if is_photo]
    are_shown = any(len(sighting.points) for sighting in sightings[: len(photos)])
    judges = photos if are_shown else [camera for camera, _ in views.viewpoints]
    pixel_size = np.median(np.concatenate([sighting.pixel_sizes for sighting in sightings[: len(judges)]]))
    disagreement = _disagreement(judges, list(views.pictures(views.depths)), sightings)
    return Evidence(points, _aims(photos, sightings), float(pixel_size), disagreement)
