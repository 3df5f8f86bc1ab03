"""The view that a page opens with."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from splattrain.geometry.bounds import is_background, surface_points, up_of
from splattrain.geometry.camera import Camera, look_at, near_plane, project
from splattrain.geometry.splat import Splat, selected
from splattrain.geometry.world import levelling
from splattrain.support.sampling import spaced

_LENS = Camera(width=960, height=720, fx=900, fy=900, cx=480, cy=360)
_MOST_POINTS = 5000
_MOST_CAMERAS = 200
_NEARLY_AS_GOOD = 0.9  # the first camera that sees this share of what the best one sees is taken
_STEEPEST = math.radians(80)  # a view from straight above would have no level horizon
_WELL_FRAMED = 0.85  # the share of the points in view
_IN_THE_WAY = 0.01  # the share of them that may be behind a camera that backs off
_BACKING_OFF = np.linspace(0, 1.5, 16)  # in distances to the pivot

# For a splat with no cameras:
_BULK = 0.7  # the share of the Gaussians that counts as the subject
_DISTANCE = 2.5  # from the centre, in radii of the subject
_DIRECTION = np.array([0, -0.4, -1])  # from the centre, once the splat is level


class InitialView(NamedTuple):
    camera: Camera
    distance: float  # to the point that it turns about
    up: np.ndarray


def _foreground(splat: Splat) -> np.ndarray:
    points = surface_points(selected(splat, ~is_background(splat)))
    return np.asarray(points[spaced(len(points), _MOST_POINTS)])


def overview(splat: Splat) -> Camera:
    """A camera for a splat that has none."""
    points = _foreground(splat)
    up = up_of(splat)
    centre = np.median(points, 0)
    distance = _DISTANCE * float(np.quantile(np.linalg.norm(points - centre, axis=1), _BULK)) or 1.0
    position = centre + distance * levelling(up).rotation.inv().apply(_DIRECTION)
    return replace(_LENS, rotation=look_at(position, centre, up), position=position, near=near_plane(distance))


def _levelled(camera: Camera, pivot: np.ndarray, distance: float, up: np.ndarray) -> Camera:
    right, _, forward = camera.rotation
    pitch = math.asin(np.clip(forward @ up, -1, 1))
    heading = forward - (forward @ up) * up if abs(pitch) < _STEEPEST else np.cross(up, right)
    pitch = float(np.clip(pitch, -_STEEPEST, _STEEPEST))
    position = pivot - distance * (math.cos(pitch) * heading / np.linalg.norm(heading) + math.sin(pitch) * up)
    return replace(
        camera, cx=camera.width / 2, cy=camera.height / 2, rotation=look_at(position, pivot, up), position=position
    )


def initial_view(splat: Splat) -> InitialView:
    """A camera that sees much of the splat, made level. It backs off to frame a cropped one."""
    points = _foreground(splat)
    up = up_of(splat)
    cameras = [splat.cameras[index].camera for index in spaced(len(splat.cameras), _MOST_CAMERAS)]
    counts = np.array([project(camera, points).in_view.sum() for camera in cameras], int)
    camera = cameras[np.argmax(counts >= _NEARLY_AS_GOOD * counts.max())] if counts.any() else overview(splat)
    seen = project(camera, points)
    distance = float(np.median(seen.depth[seen.in_view])) if seen.in_view.any() else 1.0
    pivot = camera.position + distance * camera.rotation[2]
    for extra in _BACKING_OFF if np.mean(seen.depth < 0) < _IN_THE_WAY else [0.0]:
        farther = _levelled(camera, pivot, (1 + extra) * distance, up)
        if project(farther, points).in_view.mean() >= _WELL_FRAMED:
            return InitialView(farther, float(1 + extra) * distance, up)
    return InitialView(_levelled(camera, pivot, distance, up), distance, up)
