"""The limits of a camera. export/static/limits.js keeps a page's camera within them."""

import math
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from splattrain.geometry.camera import Camera, near_plane
from splattrain.rendering.navigation.angles import Arc, direction, elevation_of, rotation_from

Kind = Literal["around", "wall", "inside", "site", "unknown"]

STEEPEST = math.radians(85)  # a view from straight above would have no level horizon
_FRAME_HEIGHT = 720  # pixels
_LEAST_HEIGHT_FILLED = 0.6  # of a tall picture. A wide frame loses its sides to fill that much,
_LEAST_WIDTH_SHOWN = 0.5  # but keeps this share of its width
_WIDEST_TANGENT = math.tan(math.radians(55))  # of half a picture's longer side


class Frame(NamedTuple):
    """What a picture should show, as the tangents of half of its angles."""

    across: float
    upward: float

    @staticmethod
    def of(camera: Camera) -> "Frame":
        return Frame(camera.width / camera.fx / 2, camera.height / camera.fy / 2)


class Range(NamedTuple):
    """Each has a value for each of some bearings, which are spaced evenly along an arc."""

    least: np.ndarray
    usual: np.ndarray
    most: np.ndarray

    @staticmethod
    def constant(least: float, usual: float, most: float) -> "Range":
        return Range(np.full(2, least), np.full(2, np.clip(usual, least, most)), np.full(2, most))


class Places(NamedTuple):
    """The spheres in which the centre may move."""

    centres: np.ndarray
    radii: np.ndarray

    @staticmethod
    def one(centre: np.ndarray, radius: float = 0.0) -> "Places":
        return Places(centre[None], np.array([radius]))


@dataclass(frozen=True, kw_only=True, eq=False)
class CameraLimits:
    kind: Kind
    axes: np.ndarray  # the level axes as rows, in the splat's coordinates
    centre: np.ndarray  # of the opening view
    bearing: float  # of the opening view
    places: Places
    arc: Arc
    elevations: Range
    distances: Range  # zero inside a room, where the camera turns on the spot
    floors: np.ndarray  # the least heights of the camera, along the arc
    frame: Frame
    depth: float  # the typical distance to what is seen
    lone_points: np.ndarray | None = None  # of an object that has no surroundings, in the splat's coordinates

    def camera_at(self, bearing: float, centre: np.ndarray | None = None) -> Camera:
        """At the usual elevation and distance, in the splat's coordinates. Its picture is the frame."""
        centre = self.centre if centre is None else centre
        elevation = self.arc.value_at(bearing, self.elevations.usual)
        offset = self.arc.value_at(bearing, self.distances.usual) * direction(bearing, elevation)
        floor = self.arc.value_at(bearing, self.floors)
        if centre[2] + offset[2] < floor:
            offset[2] = floor - centre[2]
            elevation = float(elevation_of(offset))
        focal = _FRAME_HEIGHT / 2 / self.frame.upward
        width = max(1, round(2 * focal * self.frame.across))
        return Camera(
            width=width,
            height=_FRAME_HEIGHT,
            fx=focal,
            fy=focal,
            cx=width / 2,
            cy=_FRAME_HEIGHT / 2,
            rotation=rotation_from(bearing, elevation) @ self.axes,
            position=(centre + offset) @ self.axes,
            near=near_plane(self.depth),
        )

    @property
    def opening(self) -> Camera:
        return self.camera_at(self.bearing)


def filled(camera: Camera, width: int, height: int) -> Camera:
    """The camera for a picture of another shape, as `fillingLens` in export/static/camera.js gives it."""
    zoom_for_width = width / camera.width
    zoom_for_height = height / camera.height
    zoom = max(
        min(zoom_for_width, zoom_for_height),
        min(_LEAST_HEIGHT_FILLED * zoom_for_height, zoom_for_width / _LEAST_WIDTH_SHOWN),
        max(width, height) / 2 / _WIDEST_TANGENT / camera.fx,
    )
    return replace(
        camera, width=width, height=height, fx=camera.fx * zoom, fy=camera.fy * zoom, cx=width / 2, cy=height / 2
    )
