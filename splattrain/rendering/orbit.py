"""The cameras of an orbit: those that a visitor of the splat's page passes by dragging sideways."""

import math

import numpy as np

from splattrain.geometry.camera import Camera, upright_together
from splattrain.geometry.splat import Splat
from splattrain.rendering.navigation.angles import FULL_TURN, direction
from splattrain.rendering.navigation.kinds import camera_limits
from splattrain.rendering.navigation.limits import CameraLimits, filled

_STEP_ASIDE = 0.5  # of the free space about a camera in a room. It circles in that, since turning alone shows no depth


def _bearings(limits: CameraLimits, count: int, returns: bool) -> np.ndarray:
    arc = limits.arc
    phases = np.linspace(0, FULL_TURN, count, endpoint=False)
    if arc.is_closed:
        return limits.bearing + phases
    if not returns:
        return arc.spaced(count)
    first_phase = math.asin(np.clip((limits.bearing - arc.middle) / (arc.span / 2), -1, 1))
    return np.asarray(arc.middle + arc.span / 2 * np.sin(first_phase + phases))


def _centres(limits: CameraLimits, bearings: np.ndarray) -> np.ndarray:
    radius = 0.0
    if limits.kind == "inside":
        place = np.linalg.norm(limits.places.centres - limits.centre, axis=1).argmin()
        radius = _STEP_ASIDE * limits.places.radii[place] / 2
    return np.asarray(limits.centre + radius * (direction(bearings, 0) - direction(limits.bearing, 0)))


def orbit(splat: Splat, count: int, returns: bool = True) -> list[Camera]:
    """From the page's opening view, with pictures of the photos' size.

    If the photos do not go all the way round, it swings to and fro. Without `returns` it then goes from end to end.
    """
    limits = camera_limits(splat)
    size = upright_together(splat.plain_cameras, limits.axes[2])[0] if splat.cameras else limits.opening
    bearings = _bearings(limits, count, returns)
    cameras = map(limits.camera_at, bearings, _centres(limits, bearings))
    return [filled(camera, size.width, size.height) for camera in cameras]
