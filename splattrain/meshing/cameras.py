"""Where a splat is looked at from: its photos' cameras, and made-up ones for what those miss."""

import itertools
import math
from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from splattrain.geometry.camera import Camera, look_at, near_plane, project, shrunk
from splattrain.geometry.regions import Box, Sphere

_GOLDEN_ANGLE = math.pi * (3 - math.sqrt(5))
_SMALLEST_SIDE = 8  # pixels of a picture that is worth drawing
_DISTANCE = 3  # of a made-up camera from a box's centre, in the box's radii
_AROUND = 64  # cameras all round a box
_ON_THE_HORIZON = 12  # and those that are added where there are none below it

_ROOM_QUANTILES = (0.1, 0.9)  # of its points, along each axis
_ROOM_CANDIDATES = 2000
_ROOM_PLACES = 24
_ROOMY = 0.5  # of the most free space that any place in a room has
_CUBE_FACES = [sign * axis for axis in np.eye(3) for sign in (1, -1)]


def corners_of(box: Box) -> np.ndarray:
    return np.array(list(itertools.product(*zip(box.low, box.high, strict=True)))) @ box.axes


def _spread(features: np.ndarray, most: int) -> list[int]:
    """The indices of up to `most` rows, each as far as can be from those before it."""
    chosen = [0]
    distances = np.full(len(features), np.inf)
    while len(chosen) < min(most, len(features)):
        distances = np.minimum(distances, np.linalg.norm(features - features[chosen[-1]], axis=1))
        if not distances.any():
            break
        chosen.append(int(distances.argmax()))
    return sorted(chosen)


def _cropped_to(camera: Camera, corners: np.ndarray) -> Camera:
    """The part of its picture that holds a box."""
    u, v, depths, _ = project(camera, corners)
    if depths.max() <= 0:
        return replace(camera, width=0)
    if depths.min() <= 0:
        return camera
    left, right = np.clip([np.floor(u.min()), np.ceil(u.max())], 0, camera.width).astype(int).tolist()
    top, bottom = np.clip([np.floor(v.min()), np.ceil(v.max())], 0, camera.height).astype(int).tolist()
    return replace(camera, width=right - left, height=bottom - top, cx=camera.cx - left, cy=camera.cy - top)


def _reduced_to(camera: Camera, pixels: float) -> Camera:
    return camera.resized(
        *shrunk(camera.width, camera.height, max(1, math.sqrt(camera.width * camera.height / pixels)))
    )


def photos_of(box: Box, cameras: list[Camera], most: int, most_pixels: int) -> list[Camera]:
    """Up to `most` of those that show the box, as unlike as can be, and with at most so many pixels together."""
    corners = corners_of(box)
    cropped = [_cropped_to(camera, corners) for camera in cameras]
    cropped = [camera for camera in cropped if min(camera.width, camera.height) >= _SMALLEST_SIDE]
    if not cropped:
        return []
    positions = np.array([camera.position for camera in cropped])
    places = positions / (np.linalg.norm(positions.std(0)) or 1)
    chosen = _spread(np.hstack([places, [camera.rotation[2] for camera in cropped]]), most)
    return [_reduced_to(cropped[index], most_pixels / max(len(chosen), most / 4)) for index in chosen]


def _square_camera(position: np.ndarray, target: np.ndarray, side: int, tangent: float) -> Camera:
    """`tangent` is that of half its angle of view."""
    forward = target - position
    rotation = look_at(position, target, np.eye(3)[np.abs(forward).argmin()])
    focal = side / 2 / tangent
    near = near_plane(float(np.linalg.norm(forward)))
    return Camera(side, side, focal, focal, side / 2, side / 2, rotation, position, near)


def _directions(sines: np.ndarray, bearings: np.ndarray) -> np.ndarray:
    """In a box's axes, of which the second points down. `sines` are those of the elevations."""
    cosines = np.sqrt(1 - sines**2)
    return np.stack([cosines * np.cos(bearings), -sines, cosines * np.sin(bearings)], 1)


def around(box: Box, pixel_size: float, most_side: int, from_below: bool) -> list[Camera]:
    """Each shows the whole box, with pixels that are about so wide at its centre."""
    steps = np.arange(_AROUND)
    sines = 1 - (2 * steps + 1) / _AROUND
    directions = _directions(sines, _GOLDEN_ANGLE * steps)
    if not from_below:
        bearings = np.linspace(0, 2 * np.pi, _ON_THE_HORIZON, endpoint=False)
        directions = np.vstack([directions[sines > 0], _directions(np.zeros(_ON_THE_HORIZON), bearings)])
    corners = corners_of(box)
    centre = corners.mean(0)
    radius = np.linalg.norm(box.high - box.low) / 2
    side = int(np.clip(2 * radius / pixel_size, _SMALLEST_SIDE, most_side))
    tangent = 1 / math.sqrt(_DISTANCE**2 - 1)
    positions = centre + _DISTANCE * radius * directions @ box.axes
    return [_cropped_to(_square_camera(position, centre, side, tangent), corners) for position in positions]


def every_way(place: Sphere, side: int) -> list[Camera]:
    """Six, at the centre of an empty sphere. A near plane keeps out the Gaussians beside each, which would smear."""
    cameras = (_square_camera(place.centre, place.centre + direction, side, 1) for direction in _CUBE_FACES)
    return [replace(camera, near=place.radius / 2) for camera in cameras]


def roomy_places(points: np.ndarray, axes: np.ndarray) -> list[Sphere]:
    """Large empty spheres among these points, far from one another."""
    low, high = np.quantile(points @ axes.T, _ROOM_QUANTILES, axis=0)
    centres = np.random.default_rng(0).uniform(low, high, (_ROOM_CANDIDATES, 3)) @ axes
    radii, _ = KDTree(points).query(centres)
    roomy = np.flatnonzero(radii >= _ROOMY * radii.max())
    return [Sphere(centres[index], radii[index]) for index in roomy[_spread(centres[roomy], _ROOM_PLACES)]]
