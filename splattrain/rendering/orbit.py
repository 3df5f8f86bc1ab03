"""The cameras of an orbit: those that a visitor of the splat's page passes by dragging sideways."""

import math
from dataclasses import dataclass, replace

import numpy as np

from splattrain.geometry.camera import Camera, upright_together
from splattrain.geometry.splat import Splat
from splattrain.rendering.navigation.angles import FULL_TURN, Arc, direction
from splattrain.rendering.navigation.kinds import camera_limits
from splattrain.rendering.navigation.limits import CameraLimits, Range, filled
from splattrain.rendering.navigation.lone import frame_holding
from splattrain.support.errors import SplatTrainError
from splattrain.support.sampling import spaced

_STEP_ASIDE = 0.5  # of the free space about a camera in a room. It circles in that, since turning alone shows no depth
_MOST_FRAMED = 72  # cameras
_DISTANCES = (0.01, 100)


@dataclass(frozen=True, kw_only=True)
class OrbitShape:
    """What is None follows from the photos."""

    elevation: float | None = None  # in degrees above the horizon
    distance: float = 1.0  # over the photos'. The lens stays, so the subject looks smaller from farther
    arc: float | None = None  # in degrees

    def __post_init__(self) -> None:
        if self.elevation is not None and not -90 <= self.elevation <= 90:
            raise SplatTrainError(f"Cannot orbit at --elevation {self.elevation:g}. Give degrees from -90 to 90.")
        if not _DISTANCES[0] <= self.distance <= _DISTANCES[1]:
            raise SplatTrainError(
                f"Cannot orbit at --distance {self.distance:g}. "
                f"Give a multiple of the photos' distance, from {_DISTANCES[0]:g} to {_DISTANCES[1]:g}."
            )
        if self.arc is not None and not 0 < self.arc <= 360:
            raise SplatTrainError(f"Cannot orbit through --arc {self.arc:g}. Give degrees above 0, and up to 360.")


USUAL_ORBIT = OrbitShape()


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


def _as_asked(limits: CameraLimits, shape: OrbitShape) -> CameraLimits:
    if shape.elevation is not None:
        elevation = math.radians(shape.elevation)
        limits = replace(limits, elevations=Range.constant(elevation, elevation, elevation), floors=np.full(2, -np.inf))
    if shape.arc is not None:
        span = math.radians(shape.arc)
        middle = limits.bearing if limits.arc.is_closed else limits.arc.middle
        limits = replace(limits, bearing=middle, arc=Arc(middle - span / 2, span))
    return limits


def _sized(cameras: list[Camera], limits: CameraLimits, width: int, height: int) -> list[Camera]:
    """A lone object stays whole in a picture of any shape."""
    if limits.lone_points is None:
        return [filled(camera, width, height) for camera in cameras]
    across, upward = frame_holding(limits.lone_points, [cameras[i] for i in spaced(len(cameras), _MOST_FRAMED)])
    focal = min(width / across, height / upward) / 2
    lens = Camera(width, height, focal, focal, width / 2, height / 2)
    return [replace(lens, rotation=each.rotation, position=each.position, near=each.near) for each in cameras]


def orbit(splat: Splat, count: int, returns: bool = True, shape: OrbitShape = USUAL_ORBIT) -> list[Camera]:
    """From the page's opening view, with pictures of the photos' size.

    If the photos do not go all the way round, it swings to and fro. Without `returns` it then goes from end to end.
    """
    limits = _as_asked(camera_limits(splat), shape)
    if limits.kind == "inside" and shape.distance != 1:
        raise SplatTrainError(
            "Cannot use --distance: these photos are of a room or a street, whose orbit turns on the spot. "
            "Leave it out, or save keyframes in splattrain view and give them to --path."
        )
    size = upright_together(splat.plain_cameras, limits.axes[2])[0] if splat.cameras else limits.opening
    bearings = _bearings(limits, count, returns)
    cameras = _sized(list(map(limits.camera_at, bearings, _centres(limits, bearings))), limits, size.width, size.height)
    centre = limits.centre @ limits.axes
    return [replace(each, position=each.position + (shape.distance - 1) * (each.position - centre)) for each in cameras]
