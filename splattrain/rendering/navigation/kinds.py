"""The limits for each kind of capture."""

import math
from dataclasses import replace

import numpy as np
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial import distance_matrix

from splattrain.geometry.camera import project
from splattrain.geometry.splat import Splat
from splattrain.rendering.navigation.angles import CIRCLE, Arc, bearing_of, direction, elevation_of
from splattrain.rendering.navigation.around import limits_around
from splattrain.rendering.navigation.capture import Capture, capture_of, is_aimed_at_one_subject, kind_of
from splattrain.rendering.navigation.limits import STEEPEST, CameraLimits, Frame, Places, Range
from splattrain.rendering.navigation.lone import is_lone_object, limits_of_lone_object
from splattrain.rendering.navigation.rail import last_before_failure, limits_about

_STRAY_SHARE = 0.02
_MOST_STEPS = 16  # of places between two photos

_WALL_TURN = math.radians(15)  # beyond the photos' headings
_WALL_TALLEST_FRAME = 1.5  # over its width
_WALL_PLAY = 0.1  # the radius of a place, in depths
_WALL_DISTANCES = (0.6, 1, 1.1)  # in depths

_INSIDE_TURN = math.radians(15)
_INSIDE_CLEARANCE = 0.5  # the radius of a place, over its distance to the nearest surface
_INSIDE_FRAME = Frame(0.6, 0.45)

_SITE_PLAY = 0.15  # the radius of a place, in depths
_SITE_TILT = math.radians(45)  # from the photos' own elevation, toward the horizon
_SITE_ELEVATIONS = (math.radians(25), math.radians(55))  # the lowest ever, and that of the opening view
_SITE_NEAREST = 0.5  # in depths
_SITE_FARTHEST = 1.3  # over the distance that shows all of it
_SITE_RETREATS = 20  # that are tried,
_SITE_BEARINGS = 7  # in so many directions
_SITE_VEILS = (0.15, 0.8)  # the most for the opening view, and for any
_SITE_HEADROOM = 0.15  # above the highest surface, in depths

_PLAIN_FRAME = Frame(480 / 900, 360 / 900)
_BULK = 0.7  # the share of the points that counts as the subject, where no photos tell
_BULK_DISTANCES = (0.1, 2.7, 8)  # in radii of that
_BULK_ELEVATION = math.radians(22)


def _joined(centres: np.ndarray, step: float) -> np.ndarray:
    """With further places, about `step` apart, along the shortest tree that joins them."""
    centres = np.unique(centres, axis=0)
    gaps = minimum_spanning_tree(distance_matrix(centres, centres)).tocoo()
    between = [
        np.linspace(centres[start], centres[end], min(int(length / step), _MOST_STEPS) + 2)[1:-1]
        for start, end, length in zip(gaps.row, gaps.col, gaps.data, strict=True)
    ]
    return np.concatenate([centres, *between])


def _places_along(centres: np.ndarray, radius: float) -> Places:
    centres = _joined(centres, radius)
    return Places(centres, np.full(len(centres), radius))


def _most_central(places: np.ndarray) -> np.ndarray:
    middle = (places.min(0) + places.max(0)) / 2
    return np.asarray(places[np.linalg.norm(places - middle, axis=1).argmin()])


def _wall_frame(capture: Capture) -> Frame:
    """The whole height of a tall photo would leave the sides of a wide picture empty."""
    across, upward = capture.frame
    return Frame(across, min(upward, _WALL_TALLEST_FRAME * across))


def _limits_along_a_wall(capture: Capture) -> CameraLimits:
    """The centre moves so that the camera, at its usual angles and distance, is where a photo was taken."""
    backward = -capture.forwards.mean(0)
    bearing = float(bearing_of(backward))
    elevation = float(np.clip(elevation_of(backward), _WALL_TURN - STEEPEST, STEEPEST - _WALL_TURN))
    depth = float(np.quantile(capture.depths, _STRAY_SHARE))
    places = _places_along(capture.positions - depth * direction(bearing, elevation), _WALL_PLAY * depth)
    return CameraLimits(
        kind="wall",
        axes=capture.axes,
        centre=_most_central(places.centres),
        bearing=bearing,
        places=places,
        arc=Arc(bearing - _WALL_TURN, 2 * _WALL_TURN),
        elevations=Range.constant(elevation - _WALL_TURN, elevation, elevation + _WALL_TURN),
        distances=Range.constant(*np.multiply(_WALL_DISTANCES, depth)),
        floors=np.full(2, capture.positions[:, 2].min()),
        frame=_wall_frame(capture),
        depth=depth,
    )


def _limits_before_a_wall(capture: Capture) -> CameraLimits:
    """A subject that hangs on a wall, or was photographed from one side, stays in the middle."""
    if capture.focus is not None and is_aimed_at_one_subject(capture):
        return replace(limits_about(capture, "wall", capture.focus), frame=_wall_frame(capture))
    return _limits_along_a_wall(capture)


def _limits_inside(capture: Capture) -> CameraLimits:
    """It opens at the photo that has the most room about it and before it."""
    clearances = capture.clearance(capture.positions)
    centres = _joined(capture.positions, _INSIDE_CLEARANCE * float(np.median(clearances)) or capture.depth)
    centres = centres[capture.clearance(centres) >= clearances.min()]  # the shortest way may lead through a wall
    radii = _INSIDE_CLEARANCE * capture.clearance(centres)
    bearings = bearing_of(-capture.forwards)
    elevations = elevation_of(-capture.forwards)
    lowest, highest = np.quantile(elevations, [_STRAY_SHARE, 1 - _STRAY_SHARE])
    lowest, highest = np.clip([lowest - _INSIDE_TURN, highest + _INSIDE_TURN], -STEEPEST, STEEPEST)
    counts = [project(camera, capture.points).in_view.sum() for camera in capture.cameras]
    best = np.argmax(clearances * counts * np.cos(elevations))
    arc = Arc.covering(bearings, _INSIDE_TURN)
    return CameraLimits(
        kind="inside",
        axes=capture.axes,
        centre=capture.positions[best],
        bearing=arc.nearest(bearings[best]),
        places=Places(centres, radii),
        arc=arc,
        elevations=Range.constant(lowest, float(np.median(elevations)), highest),
        distances=Range.constant(0, 0, 0),
        floors=np.full(2, np.min(centres[:, 2] - radii)),
        frame=_INSIDE_FRAME,
        depth=capture.depth,
    )


def _site_distances(capture: Capture, centre: np.ndarray, whole: float) -> Range:
    """`whole` shows all of it. Haze above the photos' height may keep the camera nearer than that."""
    depth = capture.depth
    tried = np.geomspace(depth, max(depth, _SITE_FARTHEST * whole), _SITE_RETREATS)
    outwards = direction(CIRCLE.spaced(_SITE_BEARINGS), _SITE_ELEVATIONS[1])
    veils = np.mean([capture.blobs.veil(centre + depth * each, each, tried - depth) for each in outwards], 0)
    clear, farthest = (last_before_failure(tried, veils < most) for most in _SITE_VEILS)
    return Range.constant(_SITE_NEAREST * depth, min(whole, clear), farthest)


def _limits_over_a_site(capture: Capture) -> CameraLimits:
    """It opens on as much of the site as is clear, with north at the top if the splat has GPS."""
    depth = capture.depth
    low, high = np.quantile(capture.points, [_STRAY_SHARE, 1 - _STRAY_SHARE], axis=0)
    places = _places_along(capture.aims, _SITE_PLAY * depth)
    lowest = max(_SITE_ELEVATIONS[0], float(np.median(elevation_of(-capture.forwards))) - _SITE_TILT)
    centre = _most_central(places.centres)
    whole = float(np.max((high - low)[:2])) / 2 / _PLAIN_FRAME.across
    return CameraLimits(
        kind="site",
        axes=capture.axes,
        centre=centre,
        bearing=-math.pi / 2,
        places=places,
        arc=CIRCLE,
        elevations=Range.constant(lowest, _SITE_ELEVATIONS[1], STEEPEST),
        distances=_site_distances(capture, centre, whole),
        floors=np.full(2, min(high[2] + _SITE_HEADROOM * depth, np.median(capture.positions[:, 2]))),
        frame=_PLAIN_FRAME,
        depth=depth,
    )


def _limits_without_photos(capture: Capture) -> CameraLimits:
    """The camera circles the bulk from above. It may also zoom in and walk, since that may be a room."""
    centre = np.median(capture.points, 0)
    radius = float(np.quantile(np.linalg.norm(capture.points - centre, axis=1), _BULK)) or 1.0
    distances = Range.constant(*np.multiply(_BULK_DISTANCES, radius))
    return CameraLimits(
        kind="unknown",
        axes=capture.axes,
        centre=centre,
        bearing=-math.pi / 2,
        places=Places.one(centre, radius),
        arc=CIRCLE,
        elevations=Range.constant(0, _BULK_ELEVATION, STEEPEST),
        distances=distances,
        floors=np.full(2, centre[2]),
        frame=_PLAIN_FRAME,
        depth=float(distances.usual[0]),
    )


_LIMITS = {
    "around": limits_around,
    "wall": _limits_before_a_wall,
    "inside": _limits_inside,
    "site": _limits_over_a_site,
    "unknown": _limits_without_photos,
}


def camera_limits(splat: Splat) -> CameraLimits:
    capture = capture_of(splat)
    kind = kind_of(capture)
    if kind in ("around", "wall") and is_lone_object(capture):
        return limits_of_lone_object(capture, kind)
    return _LIMITS[kind](capture)
