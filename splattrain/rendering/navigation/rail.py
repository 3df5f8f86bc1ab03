"""How near and how far, and how low and how high, a camera may be on each side of a subject."""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import ndimage

from splattrain.rendering.navigation.angles import Arc, bearing_of, direction, wrapped
from splattrain.rendering.navigation.capture import Capture
from splattrain.rendering.navigation.limits import STEEPEST, CameraLimits, Kind, Places, Range

_SIDES = 73  # along the arc, with both ends
_BEARING_MARGIN = math.radians(4)  # beyond the photos
_ELEVATION_MARGIN = math.radians(10)
_SAME_SIDE = math.radians(12)  # the most by which a photo that counts for a side is farther from it than another
_SIDE_REACH = 0.4  # and the same as a length, over its clearance
_SAME_SIDE_FOR_ELEVATION = math.radians(45)
_SMOOTHING = 2  # in sides
_USUAL_QUANTILE = 0.75  # of the photos' distances
_SLACK = 1.05  # by which the usual distance may differ from those of a side's photos

_APPROACHES = np.linspace(0, 0.6, 13)  # that are tried, over the distance from the photos to the surface
_RETREATS = np.linspace(1, 1.5, 11)  # the distances that are tried, over that of the photos
_ELEVATIONS_TRIED = 3
_MOST_VEIL = 0.05
_LEAST_CLEARANCE = 0.6  # over that of a side's photos


class _Side(NamedTuple):
    bearing: Any
    innermost: Any  # the distances of its photos from the centre
    outermost: Any
    depth: Any  # from them to the surface before them
    clearance: Any  # and to the nearest surface
    lowest: Any  # elevation
    highest: Any
    floor: Any  # the ground may be too plain to have any points, but it is below the photos


def _smoothed(values: np.ndarray, arc: Arc) -> np.ndarray:
    if not arc.is_closed:
        return np.asarray(ndimage.gaussian_filter1d(values, _SMOOTHING, mode="nearest"))
    smooth = ndimage.gaussian_filter1d(values[:-1], _SMOOTHING, mode="wrap")
    return np.append(smooth, smooth[0])


def _smoothed_bound(bound: np.ndarray, photos: np.ndarray, arc: Arc) -> np.ndarray:
    """A lower bound, made smooth by raising it, though never above the smooth way of the photos."""
    widened = ndimage.maximum_filter1d(bound, 2 * _SMOOTHING + 1, mode="wrap" if arc.is_closed else "nearest")
    return np.asarray(np.maximum(bound, np.minimum(_smoothed(widened, arc), _smoothed(photos, arc))))


def _by_side(values: np.ndarray, bearings: np.ndarray, arc: Arc, width: np.ndarray | float) -> np.ndarray:
    """`[sides, photos]`: a value of each photo, or NaN where that is of another side."""
    apart = np.abs(wrapped(bearings - arc.spaced(_SIDES)[:, None]))
    return np.where(apart <= apart.min(1, keepdims=True) + width, values, np.nan)


def last_before_failure(tried: np.ndarray, is_good: np.ndarray) -> float:
    """The first is taken to be good."""
    return float(tried[np.cumprod(is_good[1:]).sum()])


def _free_distances(capture: Capture, centre: np.ndarray, side: _Side) -> tuple[float, float]:
    """From the side's outermost photo, how far in and out a camera can go, at any of its elevations."""
    outwards = direction(side.bearing, np.linspace(side.lowest, side.highest, _ELEVATIONS_TRIED))
    starts = centre + side.outermost * outwards

    def is_clear(distances: np.ndarray) -> np.ndarray:
        places = centre + distances[:, None, None] * outwards
        places[..., 2] = np.maximum(places[..., 2], side.floor)
        return np.asarray(capture.clearance(places).min(1) >= _LEAST_CLEARANCE * side.clearance)

    to_surface = min(side.depth, side.outermost, *map(capture.blobs.reach, starts, -outwards))
    nearer = side.outermost - _APPROACHES * to_surface
    farther = side.outermost * _RETREATS
    retreats = farther - side.outermost
    veils = [capture.blobs.veil(start, outward, retreats) for start, outward in zip(starts, outwards, strict=True)]
    to_obstacle = min(map(capture.blobs.reach, starts, outwards))
    is_good = is_clear(farther) & (np.max(veils, 0) < _MOST_VEIL) & (retreats < _APPROACHES[-1] * to_obstacle)
    return last_before_failure(nearer, is_clear(nearer)), last_before_failure(farther, is_good)


def _sides(capture: Capture, centre: np.ndarray, arc: Arc) -> _Side:
    """Each field has a value for every side."""
    offsets = capture.positions - centre
    bearings = bearing_of(offsets)
    photo_distances = np.linalg.norm(offsets, axis=1)
    clearances = capture.clearance(capture.positions)
    reaches = np.minimum(_SAME_SIDE, np.arctan2(_SIDE_REACH * clearances, photo_distances))
    distances = _by_side(photo_distances, bearings, arc, reaches)
    outermost = np.nanmax(distances, 1)
    depth = np.nanmedian(_by_side(capture.depths, bearings, arc, _SAME_SIDE), 1)
    margin = _ELEVATION_MARGIN * np.minimum(1, depth / outermost)  # so that it is no more as seen from a wall
    heights = _by_side(offsets[:, 2], bearings, arc, _SAME_SIDE_FOR_ELEVATION)
    lowest, highest = np.arcsin(np.clip([np.nanmin(heights, 1), np.nanmax(heights, 1)] / outermost, -1, 1))
    lowest -= np.clip(lowest / 2, 0, margin)
    return _Side(
        bearing=arc.spaced(_SIDES),
        innermost=np.nanmin(distances, 1),
        outermost=outermost,
        depth=depth,
        clearance=np.nanmin(_by_side(clearances, bearings, arc, _SAME_SIDE), 1),
        lowest=_smoothed(lowest, arc).clip(-STEEPEST, STEEPEST),
        highest=_smoothed(highest + margin, arc).clip(-STEEPEST, STEEPEST),
        floor=_smoothed(centre[2] + np.minimum(np.nanmin(heights, 1), 0), arc),
    )


def limits_about(capture: Capture, kind: Kind, centre: np.ndarray, opening: np.ndarray | None = None) -> CameraLimits:
    """The usual camera goes round a level circle, as far as the photos of each side allow that.

    It opens on the side of the position `opening`, or else in the middle of its arc.
    """
    offsets = capture.positions - centre
    arc = Arc.covering(bearing_of(offsets), _BEARING_MARGIN)
    sides = _sides(capture, centre, arc)
    nearest, farthest = np.transpose([_free_distances(capture, centre, _Side(*side)) for side in np.transpose(sides)])
    nearest = _smoothed_bound(nearest, sides.outermost, arc)
    farthest = np.maximum(nearest, -_smoothed_bound(-farthest, -sides.outermost, arc))

    radius = np.quantile(np.linalg.norm(offsets, axis=1), _USUAL_QUANTILE)
    usual = np.clip(radius, sides.innermost / _SLACK, sides.outermost * _SLACK)
    usual = _smoothed(usual.clip(nearest, farthest), arc).clip(nearest, farthest)
    level = np.arcsin(np.clip(np.median(offsets[:, 2]) / usual, -1, 1)).clip(sides.lowest, sides.highest)
    return CameraLimits(
        kind=kind,
        axes=capture.axes,
        centre=centre,
        bearing=arc.middle if opening is None else arc.nearest(float(bearing_of(opening - centre))),
        places=Places.one(centre),
        arc=arc,
        elevations=Range(sides.lowest, level, sides.highest),
        distances=Range(nearest, usual, farthest),
        floors=sides.floor,
        frame=capture.frame,
        depth=capture.depth,
    )
