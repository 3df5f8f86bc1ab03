"""Bearings, elevations and arcs, in level axes."""

import math
from typing import NamedTuple

import numpy as np

FULL_TURN = 2 * math.pi
_WIDEST_CLOSED_GAP = math.radians(75)  # between photos that still count as going all the way round


def direction(bearing: np.ndarray | float, elevation: np.ndarray | float) -> np.ndarray:
    """Unit vectors `[..., 3]`."""
    bearing, elevation = np.broadcast_arrays(bearing, elevation)
    return np.stack([np.cos(elevation) * np.cos(bearing), np.cos(elevation) * np.sin(bearing), np.sin(elevation)], -1)


def bearing_of(vectors: np.ndarray) -> np.ndarray:
    return np.asarray(np.arctan2(vectors[..., 1], vectors[..., 0]))


def elevation_of(vectors: np.ndarray) -> np.ndarray:
    return np.asarray(np.arctan2(vectors[..., 2], np.hypot(vectors[..., 0], vectors[..., 1])))


def wrapped(angles: np.ndarray | float) -> np.ndarray:
    """Within half a turn of zero."""
    return np.asarray((angles + math.pi) % FULL_TURN - math.pi)


def rotation_from(bearing: float, elevation: float) -> np.ndarray:
    """That of a level camera which stands in this direction from what it looks at."""
    forward = -direction(bearing, elevation)
    right = np.array([-math.sin(bearing), math.cos(bearing), 0])
    return np.stack([right, np.cross(forward, right), forward])


class Arc(NamedTuple):
    start: float
    span: float

    @staticmethod
    def covering(bearings: np.ndarray, margin: float = 0.0) -> "Arc":
        """All but the widest gap between the bearings, and a margin at each end."""
        ordered = np.sort(bearings % FULL_TURN)
        gaps = np.diff(ordered, append=ordered[0] + FULL_TURN)
        if gaps.max() <= max(_WIDEST_CLOSED_GAP, 2 * margin):
            return CIRCLE
        first = ordered[(gaps.argmax() + 1) % len(ordered)]
        return Arc(float(first - margin), float(FULL_TURN - gaps.max() + 2 * margin))

    @property
    def is_closed(self) -> bool:
        return self.span == FULL_TURN

    @property
    def middle(self) -> float:
        return self.start + self.span / 2

    def spaced(self, count: int) -> np.ndarray:
        """With both ends, which in a circle are the same."""
        return self.start + np.linspace(0, self.span, count)

    def nearest(self, bearing: float) -> float:
        """The bearing of the arc that is nearest to this one."""
        return self.middle + float(np.clip(wrapped(bearing - self.middle), -self.span / 2, self.span / 2))

    def value_at(self, bearing: float, values: np.ndarray) -> float:
        """Between values that are spaced evenly along the arc."""
        return float(np.interp(self.nearest(bearing), self.spaced(len(values)), values))


CIRCLE = Arc(0.0, FULL_TURN)
