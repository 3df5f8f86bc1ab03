"""Finding true up, from how the cameras were held and from the scene's floors and walls.

People tilt a camera up and down freely, but seldom roll it. So up is at right angles to the cameras' right axes.
Flat surfaces that are nearly level or nearly upright then refine that, as far as the cameras leave it in doubt.
Photos may be stored sideways or upside down, so each quarter turn proposes an up, and the likeliest is taken.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from splattrain.geometry import extent
from splattrain.geometry.camera import Camera, rolled, turns_to_upright, upright, upward
from splattrain.geometry.world import LEVEL_UP, World
from splattrain.support.sampling import spaced

_ROUNDS = 6  # of each reweighting
_MOST_CAMERAS = 1000

_LEAST_TURNING = 0.17  # the RMS sine by which the cameras must turn, for their right axes to span a plane
_SMALLEST_ROLL = math.radians(0.5)
_STEADY_ROLL = math.radians(2)  # that a hand may keep in every photo. Only a full circle tells it from a tilt
_UNKNOWN_TILT = math.radians(10)  # the doubt that is left where the cameras do not tell
_LEAST_COMMON_UP = 0.5  # the length of the mean up axis. A drone that looks down and turns back has less
_LOOKING_DOWN = 0.3  # how much "backward" counts beside a camera's own up, in telling up from down
_SURVEY_ASKEW = math.sin(math.radians(25))  # how far a survey's cameras may be rolled, or look back under themselves
_SURVEY_DIP = math.sin(math.radians(30))  # the least by which they look down
_SURVEY_WIDTH = 0.25  # the RMS spread of the cameras along their sheet's shorter side, over the viewing distance
_SURVEY_THICKNESS = 0.15  # over that spread
_SURVEY_DOUBT = math.radians(1)
_DIPS = np.radians(np.arange(-34, 56))  # of cameras that never turn. A quarter turn on, floors and walls swap
_LEAST_SHARE_GAINED = 0.25  # of the patches, that a dip must make level or upright to be believed

_PATCH_POINTS = (20_000, 2500, 400)  # the fewer the points, the wider a patch, and the rougher a floor may be
_MOST_PATCHES = 10_000
_NEIGHBOURS = 24
_FLATNESS = 0.05  # a patch's variance across it, over the smaller one along it
_FEWEST_PATCHES = 50
_SURFACE_DOUBT = math.radians(0.7)  # of a scene that is all floor
_NARROWEST_WINDOW = math.radians(3)  # within which a patch counts as a floor or a wall
_WIDEST_WINDOW = math.radians(15)
_WINDOW_OVER_DOUBT = 3

# What makes an up unlikely. The costs add, as negative logarithms of likelihoods do.
_TURN_COSTS = np.array([0, 1.2, 3, 1.5])  # by quarter turns clockwise. A phone that is held upright needs one
_FLOOR_REWARD = 1.5  # if every patch faces up. Under half the cost of a half turn, so a ceiling alone flips nothing
_USUAL_ROLL = math.radians(1.5)  # RMS
_USUAL_PITCH_SPREAD = math.radians(18)  # the standard deviation
_CAMERAS_THAT_ALWAYS_FIT = 3  # so few agree with several ups, and tell nothing
_LOOKING_UP = (math.radians(20), math.radians(35))  # at an object. Between these pitches its cost rises to:
_LOOKING_UP_COST = 1.5


class _Patches(NamedTuple):
    normals: np.ndarray  # each faces the nearest camera
    is_small: np.ndarray  # only these count as walls: a wide one leans where a building steps back


_NO_PATCHES = _Patches(np.zeros((0, 3)), np.zeros(0, bool))


class _Belief(NamedTuple):
    """What is known of up, before the surfaces refine it."""

    form: np.ndarray  # a quadratic form, which is least for the likeliest up
    up: np.ndarray
    doubt: float  # in radians
    is_from_turning: bool = False


def _least_direction(matrix: np.ndarray, like: np.ndarray) -> np.ndarray:
    """The unit vector with the least quadratic form, on the side of `like`."""
    direction = np.linalg.eigh(matrix)[1][:, 0]
    return np.asarray(direction if direction @ like >= 0 else -direction)


def _near(direction: np.ndarray, doubt: float) -> np.ndarray:
    """The quadratic form that holds up near a direction."""
    return np.asarray((np.eye(3) - np.outer(direction, direction)) / doubt**2)


def _axes(cameras: list[Camera]) -> np.ndarray:
    """`[3, N, 3]`: their right, down and forward axes."""
    return np.array([camera.rotation for camera in cameras]).transpose(1, 0, 2)


def _flat_patches(points: np.ndarray, cameras: list[Camera]) -> _Patches:
    """The smallest flat patch around each of some points."""
    if len(points) < _NEIGHBOURS:
        return _NO_PATCHES
    sample = points[np.random.default_rng(0).permutation(len(points))[: _PATCH_POINTS[0]]].astype(float)
    places = sample[:_MOST_PATCHES]
    normals = np.zeros_like(places)
    is_flat = np.zeros(len(places), bool)
    counts = np.zeros(len(places), int)
    for count in _PATCH_POINTS:
        rows = np.flatnonzero(~is_flat)
        patches = sample[KDTree(sample[:count]).query(places[rows], _NEIGHBOURS)[1]]
        patches -= patches.mean(1, keepdims=True)
        variances, axes = np.linalg.eigh(patches.transpose(0, 2, 1) @ patches)
        normals[rows] = axes[:, :, 0]
        counts[rows] = count
        is_flat[rows] = variances[:, 0] < _FLATNESS * variances[:, 1]
    if is_flat.sum() < _FEWEST_PATCHES:
        return _NO_PATCHES
    if cameras:
        positions = np.array([camera.position for camera in cameras])
        to_camera = positions[KDTree(positions).query(places)[1]] - places
        normals[np.sum(normals * to_camera, 1) < 0] *= -1
    return _Patches(normals[is_flat], counts[is_flat] == _PATCH_POINTS[0])


def _as_wall_and_floor(cosines: np.ndarray, window: float) -> tuple[np.ndarray, np.ndarray]:
    """How much patches count as each, from 0 to 1. The cosines are between their normals and up."""
    return np.exp(-(cosines**2) / (2 * window**2)), np.exp(-(1 - cosines**2) / (2 * window**2))


def _survey_up(cameras: list[Camera], points: np.ndarray) -> np.ndarray | None:
    """Across the wide sheet that a drone covers as it looks down and never turns. None for other cameras."""
    positions = np.array([camera.position for camera in cameras])
    positions -= positions.mean(0)
    variances, axes = np.linalg.eigh(positions.T @ positions / len(cameras))
    thickness, width, _ = np.sqrt(variances.clip(0))
    right, down, forward = _axes(cameras).mean(1)
    up = axes[:, 0] if axes[:, 0] @ forward < 0 else -axes[:, 0]
    if -forward @ up < _SURVEY_DIP or max(down @ up, abs(right @ up)) > _SURVEY_ASKEW:
        return None
    distance = extent.viewing_distance(cameras, points) or math.inf
    return up if width > max(_SURVEY_WIDTH * distance, thickness / _SURVEY_THICKNESS) else None


def _up_of_one_heading(cameras: list[Camera], normals: np.ndarray) -> np.ndarray:
    """Such cameras do not tell how far they look down, so the surfaces must."""
    _, down, forward = _axes(cameras).mean(1)
    backward = -forward / (np.linalg.norm(forward) or 1)
    if np.linalg.norm(down) <= _LEAST_COMMON_UP:
        return np.asarray(backward)
    held_up = upward(cameras)
    if not len(normals):
        return held_up
    ups = np.outer(np.cos(_DIPS), held_up) + np.outer(np.sin(_DIPS), backward)
    ups /= np.linalg.norm(ups, axis=1, keepdims=True)
    shares = np.add(*_as_wall_and_floor(ups @ normals.T, _NARROWEST_WINDOW)).mean(1)
    is_gain = shares.max() > shares[np.abs(_DIPS).argmin()] + _LEAST_SHARE_GAINED
    return ups[shares.argmax()] if is_gain else held_up


def _belief_of(cameras: list[Camera], points: np.ndarray, normals: np.ndarray) -> _Belief:
    rights, downs, forwards = _axes(cameras)
    side = -(downs + _LOOKING_DOWN * forwards).mean(0)
    weights = np.ones(len(cameras))
    for _ in range(_ROUNDS):
        moments = (weights[:, None] * rights).T @ rights / weights.sum()
        mean = np.average(rights, 0, weights)
        up = _least_direction(moments, side)
        rolls = rights @ up
        doubt = max(_SMALLEST_ROLL, math.sqrt(np.average(rolls**2, weights=weights)))
        weights = 1 / (1 + (rolls / (2 * doubt)) ** 2)
    if np.linalg.eigvalsh(moments)[1] >= _LEAST_TURNING**2:
        common = np.outer(mean, mean)
        form = (moments - common) / doubt**2 + common / (doubt**2 + _STEADY_ROLL**2)
        doubt = math.hypot(doubt, _STEADY_ROLL * float(np.linalg.norm(mean)))
        return _Belief(form, up, doubt, is_from_turning=True)
    if (survey_up := _survey_up(cameras, points)) is not None:
        return _Belief(_near(survey_up, _SURVEY_DOUBT), survey_up, _SURVEY_DOUBT)
    guess = _up_of_one_heading(cameras, normals)
    right = np.linalg.eigh(moments)[1][:, -1]
    form = np.outer(right, right) / doubt**2 + _near(guess, _UNKNOWN_TILT)
    return _Belief(form, _least_direction(form, guess), _UNKNOWN_TILT)


def _refined(belief: _Belief, patches: _Patches) -> np.ndarray:
    """Up should be across the normals of walls, and along those of floors."""
    up = belief.up
    normals = patches.normals
    if not len(normals):
        return up
    widest = float(np.clip(_WINDOW_OVER_DOUBT * belief.doubt, _NARROWEST_WINDOW, _WIDEST_WINDOW))
    for window in [*np.geomspace(widest, _NARROWEST_WINDOW, _ROUNDS), *[_NARROWEST_WINDOW] * _ROUNDS]:
        as_wall, as_floor = _as_wall_and_floor(normals @ up, window)
        weights = as_wall * patches.is_small - as_floor
        surfaces = (weights[:, None] * normals).T @ normals / len(normals) / _SURFACE_DOUBT**2
        up = _least_direction(belief.form + surfaces, up)
    return up


def _proposals(cameras: list[Camera], points: np.ndarray, normals: np.ndarray) -> Iterator[_Belief]:
    """For each quarter turn of all the photos. They may be mixed, so also with each one turned to match the first."""
    for turns in range(4):
        alike = [rolled(camera, turns) for camera in cameras]
        matched = [upright(camera, -alike[0].rotation[1]) for camera in alike]
        for group in [alike] if matched == alike else [alike, matched]:
            belief = _belief_of(group, points, normals)
            if belief.is_from_turning:
                yield _belief_of([upright(camera, belief.up) for camera in cameras], points, normals)
            elif turns == 0:  # to cameras that never turn, a wall is just like a floor under sideways photos
                yield belief


def _cost(up: np.ndarray, cameras: list[Camera], normals: np.ndarray) -> float:
    """How unlikely it is that photos were taken and stored so, if this is up."""
    turns = [turns_to_upright(camera, up) for camera in cameras]
    rights, _, forwards = _axes([rolled(camera, turn) for camera, turn in zip(cameras, turns, strict=True)])
    pitches = np.arcsin(np.clip(forwards @ up, -1, 1))
    rolling = math.log(max(1, math.sqrt(np.mean((rights @ up) ** 2)) / _USUAL_ROLL))
    nodding = math.log(max(1, pitches.std() / _USUAL_PITCH_SPREAD))
    cost = _TURN_COSTS[turns].mean() + (rolling + nodding) * max(0, 1 - _CAMERAS_THAT_ALWAYS_FIT / len(cameras))
    if len(normals):
        cosines = normals @ up
        _, as_floor = _as_wall_and_floor(cosines, _WIDEST_WINDOW)
        cost -= _FLOOR_REWARD * np.mean(as_floor * np.sign(cosines))
    return float(cost)


def _looking_up_cost(up: np.ndarray, cameras: list[Camera]) -> float:
    pitch = math.asin(np.clip(np.median(_axes(cameras)[2] @ up), -1, 1))
    return float(np.interp(pitch, _LOOKING_UP, (0, _LOOKING_UP_COST)))


def true_up(cameras: list[Camera], points: np.ndarray, guess: np.ndarray | None = None) -> np.ndarray:
    """A unit vector. A `guess` stands in for the cameras. With neither, the guess is the usual up of a PLY."""
    cameras = [cameras[index] for index in spaced(len(cameras), _MOST_CAMERAS)]
    patches = _flat_patches(points, cameras)
    if guess is not None or not cameras:
        up = np.array(LEVEL_UP) if guess is None else guess
        return _refined(_Belief(_near(up, _UNKNOWN_TILT), up, _UNKNOWN_TILT), patches)
    ups = [_refined(belief, patches) for belief in _proposals(cameras, points, patches.normals)]
    best = min(ups, key=lambda up: _cost(up, cameras, patches.normals))
    if not extent.face_inward(cameras):  # they may well look up, at a vault or at trees
        return best
    return min(best, -best, key=lambda up: _cost(up, cameras, patches.normals) + _looking_up_cost(up, cameras))


def stated_or_true_up(world: World, cameras: list[Camera], points: np.ndarray) -> np.ndarray:
    """As the world states it, or else as the cameras and the points show."""
    return true_up(cameras, points) if world.up is None else np.array(world.up)
