"""Finding true up, from how the cameras were held and from the scene's floors and walls.

People tilt a camera up and down freely, but seldom roll it. So up is at right angles to the cameras' right axes.
Flat surfaces that are nearly level or nearly upright then refine that, as far as the cameras leave it in doubt.
"""

import math

import numpy as np
from scipy.spatial import KDTree

from splattrain.geometry.camera import Camera, upward
from splattrain.geometry.extent import viewing_distance
from splattrain.geometry.world import LEVEL_UP

_ROUNDS = 6  # of each reweighting

_LEAST_TURNING = 0.17  # the RMS sine by which the cameras must turn, for their right axes to span a plane
_SMALLEST_ROLL = math.radians(0.5)
_UNKNOWN_TILT = math.radians(10)  # the doubt that is left where the cameras do not tell
_LEAST_COMMON_UP = 0.5  # the length of the mean up axis. A drone that looks down and turns back has less
_LOOKING_DOWN = 0.3  # how much "backward" counts beside a camera's own up, in telling up from down
_SURVEY_FACING = math.cos(math.radians(25))
_SURVEY_WIDTH = 0.25  # the RMS spread of the cameras along their sheet's shorter side, over the viewing distance
_SURVEY_THICKNESS = 0.15  # over that spread

_MOST_POINTS = 20_000
_NEIGHBOURS = 24
_FLATNESS = 0.05  # a patch's variance across it, over the smaller one along it
_FEWEST_PATCHES = 50
_SURFACE_DOUBT = math.radians(0.7)  # of a scene that is all floor
_NARROWEST_WINDOW = math.radians(3)  # within which a patch counts as a floor or a wall
_WIDEST_WINDOW = math.radians(15)
_WINDOW_OVER_DOUBT = 3


def _least_direction(matrix: np.ndarray, like: np.ndarray) -> np.ndarray:
    """The unit vector with the least quadratic form, on the side of `like`."""
    direction = np.linalg.eigh(matrix)[1][:, 0]
    return np.asarray(direction if direction @ like >= 0 else -direction)


def _near(direction: np.ndarray, doubt: float) -> np.ndarray:
    """The quadratic form that holds up near a direction."""
    return np.asarray((np.eye(3) - np.outer(direction, direction)) / doubt**2)


def _is_survey(cameras: list[Camera], points: np.ndarray) -> bool:
    """Whether they cover a wide sheet across their line of sight, as a drone does that looks down and never turns."""
    positions = np.array([camera.position for camera in cameras])
    positions -= positions.mean(0)
    variances, axes = np.linalg.eigh(positions.T @ positions / len(cameras))
    thickness, width, _ = np.sqrt(variances.clip(0))
    facing = abs(np.mean([camera.rotation[2] for camera in cameras], 0) @ axes[:, 0])
    distance = viewing_distance(cameras, points) or math.inf
    return bool(facing > _SURVEY_FACING and width > max(_SURVEY_WIDTH * distance, thickness / _SURVEY_THICKNESS))


def _cameras_form(cameras: list[Camera], points: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """The quadratic form of what the cameras say, their estimate of up, and its doubt in radians."""
    rights, downs, forwards = np.array([camera.rotation for camera in cameras]).transpose(1, 0, 2)
    side = -(downs + _LOOKING_DOWN * forwards).mean(0)
    weights = np.ones(len(cameras))
    for _ in range(_ROUNDS):
        form = (weights[:, None] * rights).T @ rights / weights.sum()
        up = _least_direction(form, side)
        rolls = rights @ up
        doubt = max(_SMALLEST_ROLL, math.sqrt(np.average(rolls**2, weights=weights)))
        weights = 1 / (1 + (rolls / (2 * doubt)) ** 2)
    if np.linalg.eigvalsh(form)[1] >= _LEAST_TURNING**2:
        return form / doubt**2, up, doubt
    has_common_up = np.linalg.norm(downs.mean(0)) > _LEAST_COMMON_UP and not _is_survey(cameras, points)
    guess = upward(cameras) if has_common_up else -forwards.mean(0) / (np.linalg.norm(forwards.mean(0)) or 1)
    right = np.linalg.eigh(form)[1][:, -1]
    form = np.outer(right, right) / doubt**2 + _near(guess, _UNKNOWN_TILT)
    return form, _least_direction(form, guess), _UNKNOWN_TILT


def _flat_normals(points: np.ndarray) -> np.ndarray:
    if len(points) < _NEIGHBOURS:
        return np.zeros((0, 3))
    sample = points[np.random.default_rng(0).permutation(len(points))[:_MOST_POINTS]].astype(float)
    patches = sample[KDTree(sample).query(sample, _NEIGHBOURS)[1]]
    patches -= patches.mean(1, keepdims=True)
    variances, axes = np.linalg.eigh(patches.transpose(0, 2, 1) @ patches)
    return np.asarray(axes[variances[:, 0] < _FLATNESS * variances[:, 1], :, 0])


def _surfaces_form(normals: np.ndarray, up: np.ndarray, window: float) -> np.ndarray:
    """Up should be across the normals of walls, and along those of floors."""
    squared_cosines = (normals @ up) ** 2
    as_wall = np.exp(-squared_cosines / (2 * window**2))
    as_floor = np.exp(-(1 - squared_cosines) / (2 * window**2))
    return np.asarray(((as_wall - as_floor)[:, None] * normals).T @ normals / len(normals) / _SURFACE_DOUBT**2)


def true_up(cameras: list[Camera], points: np.ndarray, guess: np.ndarray | None = None) -> np.ndarray:
    """A unit vector. A `guess` stands in for the cameras. With neither, the guess is the usual up of a PLY."""
    if cameras and guess is None:
        form, up, doubt = _cameras_form(cameras, points)
    else:
        up = np.array(LEVEL_UP) if guess is None else guess
        doubt = _UNKNOWN_TILT
        form = _near(up, doubt)
    normals = _flat_normals(points)
    if len(normals) < _FEWEST_PATCHES:
        return up
    widest = float(np.clip(_WINDOW_OVER_DOUBT * doubt, _NARROWEST_WINDOW, _WIDEST_WINDOW))
    for window in [*np.geomspace(widest, _NARROWEST_WINDOW, _ROUNDS), *[_NARROWEST_WINDOW] * _ROUNDS]:
        up = _least_direction(form + _surfaces_form(normals, up, window), up)
    return up
