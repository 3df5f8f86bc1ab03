"""The limits around an object that has been cut out. Nothing is in the camera's way, and all of the object shows."""

from dataclasses import replace

import numpy as np

from splattrain.geometry.camera import Camera
from splattrain.rendering.navigation.angles import bearing_of
from splattrain.rendering.navigation.capture import Capture, is_aimed_at_one_subject
from splattrain.rendering.navigation.limits import CameraLimits, Frame, Kind, Range
from splattrain.rendering.navigation.rail import limits_about

_LARGEST_RADIUS = 0.75  # over the photos' distance
_MARGIN = 1.12
_SIDES_FRAMED = 37
_SMALLEST_TANGENT = 1e-3


def _middle(capture: Capture) -> np.ndarray:
    return np.asarray((capture.points.min(0) + capture.points.max(0)) / 2)


def is_lone_object(capture: Capture) -> bool:
    middle = _middle(capture)
    radius = np.linalg.norm(capture.points - middle, axis=1).max()
    distance = np.median(np.linalg.norm(capture.positions - middle, axis=1))
    return bool(radius < _LARGEST_RADIUS * distance and is_aimed_at_one_subject(capture))


def frame_holding(points: np.ndarray, cameras: list[Camera]) -> Frame:
    """The one in which each of the cameras sees all of the points."""
    tangents = np.full(2, _SMALLEST_TANGENT)
    for camera in cameras:
        seen = (points - camera.position) @ camera.rotation.T
        tangents = np.maximum(tangents, np.abs(seen[:, :2] / seen[:, 2:]).max(0))
    return Frame(*(_MARGIN * tangents).tolist())


def _steady(sides: Range) -> Range:
    """With one usual value for all sides, as a turntable has."""
    usual = np.full_like(sides.usual, np.median(sides.usual))
    return Range(np.minimum(sides.least, usual), usual, np.maximum(sides.most, usual))


def limits_of_lone_object(capture: Capture, kind: Kind) -> CameraLimits:
    """It opens on the side of the first photo if the photos go all round, since that is most often its front."""
    middle = _middle(capture)
    limits = limits_about(capture, kind, middle)
    limits = replace(
        limits,
        bearing=float(bearing_of(capture.positions[0] - middle)) if limits.arc.is_closed else limits.bearing,
        elevations=_steady(limits.elevations),
        distances=_steady(limits.distances),
        floors=np.full_like(limits.floors, limits.floors.min()),
        lone_points=capture.points @ capture.axes,
    )
    cameras = [limits.camera_at(bearing) for bearing in limits.arc.spaced(_SIDES_FRAMED)]
    return replace(limits, frame=frame_holding(capture.points @ capture.axes, cameras))
