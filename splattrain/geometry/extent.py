"""Where a scene is and how large, by statistics that stray points and cameras cannot move."""

import numpy as np

from splattrain.geometry.camera import Camera, project
from splattrain.geometry.world import FAR
from splattrain.support.sampling import spaced

_MOST_POINTS = 5000
_MOST_CAMERAS = 200
_RADIUS_MARGIN = 1.1  # as in the original 3DGS trainer
_STRAY_DISTANCE = 3  # times the median; a camera farther out does not widen the radius
_NO_RADIUS = 1e-9  # below this, the cameras stand in one place
_LEAST_AXIS_SPREAD = 1e-3  # a mean squared sine; below it the axes are parallel, and meet nowhere
_NEAREST_FOCUS = 0.2  # in camera radii; a focus nearer than this is that of cameras which face outward
_FACING_AWAY = 0.7  # in camera radii; a ring of cameras that face outward has its focus one radius behind
_GUESSED_FOCUS = 3  # in camera radii

# A scene is recentred if it is far from the origin for its extent, or far in its units and fairly far for its extent.
_FAR_IN_EXTENTS = 2000
_FAIRLY_FAR_IN_EXTENTS = 10


def viewing_distance(cameras: list[Camera], positions: np.ndarray) -> float | None:
    """The typical depth of the points that a camera faces. None if no camera faces any."""
    sample = positions[spaced(len(positions), _MOST_POINTS)]
    depths = []
    for index in spaced(len(cameras), _MOST_CAMERAS):
        seen = project(cameras[index], sample)
        if seen.in_view.any():
            depths.append(np.median(seen.depth[seen.in_view]))
    return float(np.median(depths)) if depths else None


def camera_radius(cameras: list[Camera]) -> float:
    positions = np.array([camera.position for camera in cameras])
    distances = np.linalg.norm(positions - np.median(positions, axis=0), axis=1)
    return _RADIUS_MARGIN * float(min(distances.max(), _STRAY_DISTANCE * np.median(distances)))


def _distance_to_focus(positions: np.ndarray, axes: np.ndarray) -> float:
    """Along the axes, to where they meet: negative behind the cameras, and zero if they are parallel."""
    positions = positions - positions.mean(0)
    across = np.eye(3) - axes[:, :, None] * axes[:, None, :]  # projects onto the plane across each axis
    if np.linalg.eigvalsh(across.mean(0))[0] <= _LEAST_AXIS_SPREAD:
        return 0.0
    # The point with the least sum of squared distances to the axes.
    focus = np.linalg.solve(across.sum(0), np.einsum("nij,nj->i", across, positions))
    return float(np.median(np.einsum("ni,ni->n", focus - positions, axes)))


def focus_distance(cameras: list[Camera]) -> float:
    """Without points: the distance to where the cameras' axes meet, or a guess from their spread."""
    radius = camera_radius(cameras)
    if radius <= _NO_RADIUS:
        return 1.0
    positions = np.array([camera.position for camera in cameras])
    distance = _distance_to_focus(positions, np.array([camera.rotation[2] for camera in cameras]))
    return distance if distance > _NEAREST_FOCUS * radius else _GUESSED_FOCUS * radius


def face_inward(cameras: list[Camera]) -> bool:
    """Whether their axes meet in front of them, as they do around an object."""
    positions = np.array([camera.position for camera in cameras])
    distance = _distance_to_focus(positions, np.array([camera.rotation[2] for camera in cameras]))
    return distance > max(_NO_RADIUS, _NEAREST_FOCUS * camera_radius(cameras))


def face_away(positions: np.ndarray, axes: np.ndarray) -> bool:
    """Whether the axes of cameras at these positions meet well behind them."""
    if len(positions) < 3:
        return False
    radius = np.linalg.norm(positions - positions.mean(0), axis=1).mean()
    distance = _distance_to_focus(positions, axes)
    return bool(radius > _NO_RADIUS and distance < -_FACING_AWAY * radius)


def scene_extent(cameras: list[Camera], distance: float) -> float:
    """The cameras' radius, held near the viewing distance: a tripod has none, and a long walk too much."""
    return float(np.clip(camera_radius(cameras), 0.5 * distance, 2 * distance))


def georeference_offset(cameras: list[Camera], extent: float) -> np.ndarray:
    """A round vector to subtract where float32 could not hold the scene's detail; otherwise zero."""
    centre = np.median([camera.position for camera in cameras], axis=0)
    distance = np.abs(centre).max()
    is_far_for_extent = distance > _FAR_IN_EXTENTS * extent
    is_far_in_units = distance > FAR and distance > _FAIRLY_FAR_IN_EXTENTS * extent
    if not (is_far_for_extent or is_far_in_units):
        return np.zeros(3)
    decimals = max(0, -int(np.floor(np.log10(extent))))  # whole units, unless the scene is smaller than one
    return np.asarray(centre.round(decimals))


def subject_distance(cameras: list[Camera], positions: np.ndarray) -> float:
    """The viewing distance, or the focus distance if no camera faces any of the points."""
    return viewing_distance(cameras, positions) or focus_distance(cameras)
