"""The box that is meshed. Its second axis points down."""

from typing import NamedTuple

import numpy as np

from splattrain.geometry.bounds import is_background, surface_points
from splattrain.geometry.regions import Box
from splattrain.geometry.splat import Splat, selected
from splattrain.geometry.subject import subject_box

_REACH = 0.4  # of the subject's longest side. Its box may miss its ends by so much
_LEAST_SHARE_WITHIN_REACH = 0.98  # of the points of a splat that is nothing but its subject
_MARGIN = 0.04  # of the longest side
_SPREAD = 2  # standard deviations, by which a surface may lie beyond its Gaussians' centres
_STRAY_SHARE = 0.0005  # of the points, at each end of an axis
_FOOT_SHARE = 0.005
_MOST_OVERHANG = 0.04  # of the height


class Region(NamedTuple):
    box: Box
    stands_alone: bool  # the splat has nothing else, such as a table or a room


def grown(box: Box, margin: float) -> Box:
    return Box(box.low - margin, box.high + margin, box.axes)


def longest_side(box: Box) -> float:
    return float(np.max(box.high - box.low))


def gaussian_size(splat: Splat) -> float:
    """The usual standard deviation along a Gaussian's longest axis."""
    return float(np.exp(np.median(splat.gaussians.log_scales.max(1))))


def _around(points: np.ndarray, axes: np.ndarray, stray_share: float, splat: Splat) -> Box:
    low, high = np.quantile(points @ axes.T, [stray_share, 1 - stray_share], axis=0)
    box = Box(low, high, axes)
    return grown(box, _MARGIN * longest_side(box) + _SPREAD * gaussian_size(splat))


def subject_region(splat: Splat) -> Region:
    box = subject_box(splat)
    points = surface_points(splat)
    is_within_reach = grown(box, _REACH * longest_side(box)).holds(points)
    if is_within_reach.mean() < _LEAST_SHARE_WITHIN_REACH:
        return Region(box, stands_alone=False)
    return Region(_around(points[is_within_reach], box.axes, 0, splat), stands_alone=True)


def whole_region(splat: Splat) -> Region:
    """Without the far background."""
    points = surface_points(selected(splat, ~is_background(splat)))
    return Region(_around(points, subject_box(splat).axes, _STRAY_SHARE, splat), stands_alone=False)


def with_flat_foot(box: Box, points: np.ndarray, offset: np.ndarray) -> Box:
    """Its bottom cuts off the lowest of a surface's points, and whatever hangs below the origin that it stands on."""
    foot = np.quantile(points @ box.axes[1], 1 - _FOOT_SHARE)
    origin = -offset @ box.axes[1]
    if 0 < foot - origin < _MOST_OVERHANG * (foot - box.low[1]):
        foot = origin
    return Box(box.low, np.array([box.high[0], foot, box.high[2]]), box.axes)
