"""What a depth map's values mean, found by comparing them with the scene's points.

A sensor's values are the depth times one scale for all photos. A network's are a linear function of the depth or
of its inverse, with another slope and offset for each photo. Many of the points in a view are hidden behind
something, so every fit is by consensus: the line that most points agree with wins.
"""

from typing import NamedTuple

import numpy as np

from splattrain.geometry.camera import project
from splattrain.scene.photos.depth_files import DepthMap

_CELLS = 32  # along a map's shorter side. Only the nearest point in each is used
_FEWEST_PAIRS = 10
_TRIALS = 200
_AGREEMENT = 0.03  # of the depth
_LEAST_AGREEING_SHARE = 0.25
_REFITS = 2
_EXTRAPOLATION = 2  # over the farthest point. Beyond that, as in a network's sky, a relative depth is a guess


class Pairs(NamedTuple):
    values: np.ndarray  # of the map, at the points
    depths: np.ndarray  # of the points


class Line(NamedTuple):
    """depth ** power = slope * value + offset"""

    slope: float
    offset: float
    power: int  # 1 or -1
    reach: float = np.inf  # the depth up to which it holds

    def depths(self, values: np.ndarray) -> np.ndarray:
        """NaN where the line gives no positive depth within its reach."""
        heights = self.slope * values + self.offset
        depths = np.where(heights > 0, heights, np.nan) ** self.power
        return np.where(depths < self.reach, depths, np.nan)

    def agrees_with(self, pairs: Pairs) -> np.ndarray:
        return np.asarray(np.abs(self.depths(pairs.values) / pairs.depths - 1) < _AGREEMENT)

    def votes(self, pairs: Pairs) -> int:
        return int(np.count_nonzero(self.agrees_with(pairs)))


def pairs_at_points(depth_map: DepthMap, points: np.ndarray) -> Pairs:
    camera = depth_map.camera
    x, y, depths, in_view = project(camera, points)
    nearest_first = np.flatnonzero(in_view)[np.argsort(depths[in_view], kind="stable")]
    columns = x[nearest_first].astype(int)
    rows = y[nearest_first].astype(int)
    cell = max(1, min(camera.width, camera.height) // _CELLS)
    _, chosen = np.unique(rows // cell * camera.width + columns // cell, return_index=True)
    values = depth_map.values[rows[chosen], columns[chosen]].astype(np.float64)
    has_value = np.isfinite(values)
    return Pairs(values[has_value], depths[nearest_first[chosen]][has_value])


def is_supported(line: Line, pairs: Pairs) -> bool:
    return line.votes(pairs) >= max(_FEWEST_PAIRS, _LEAST_AGREEING_SHARE * len(pairs.values))


def fit_scale(pairs: Pairs) -> Line | None:
    """The line through zero that most pairs agree with."""
    if len(pairs.values) < _FEWEST_PAIRS:
        return None
    logs = np.sort(np.log(pairs.depths / pairs.values))
    ends = np.searchsorted(logs, logs + 2 * _AGREEMENT)
    start = int(np.argmax(ends - np.arange(len(logs))))
    return Line(float(np.exp(np.median(logs[start : ends[start]]))), 0.0, power=1)


def fit_line(pairs: Pairs, power: int) -> Line | None:
    """The rising line that most pairs agree with: RANSAC, then least squares on the relative error."""
    if len(pairs.values) < _FEWEST_PAIRS:
        return None
    heights = pairs.depths**power
    first, second = np.random.default_rng(0).integers(len(heights), size=(2, _TRIALS))
    with np.errstate(all="ignore"):
        slopes = (heights[first] - heights[second]) / (pairs.values[first] - pairs.values[second])
        offsets = heights[first] - slopes * pairs.values[first]
        errors = np.abs((slopes[:, None] * pairs.values + offsets[:, None]) / heights - 1)
    votes = np.where(slopes > 0, (errors < _AGREEMENT).sum(1), 0)
    line = Line(float(slopes[votes.argmax()]), float(offsets[votes.argmax()]), power)
    if votes.max() < _FEWEST_PAIRS:
        return None
    for _ in range(_REFITS):
        agreeing = line.agrees_with(pairs)
        terms = np.stack([pairs.values[agreeing], np.ones(agreeing.sum())], 1) / heights[agreeing, None]
        slope, offset = np.linalg.lstsq(terms, np.ones(len(terms)), rcond=None)[0].tolist()
        line = Line(slope, offset, power)
    if line.slope <= 0 or not is_supported(line, pairs):
        return None
    return line._replace(reach=_EXTRAPOLATION * float(pairs.depths[line.agrees_with(pairs)].max()))
