"""Boxes and spheres, to crop to."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Box:
    """The points whose coordinates along `axes` lie between `low` and `high`."""

    low: np.ndarray
    high: np.ndarray
    axes: np.ndarray  # as rows

    def holds(self, points: np.ndarray) -> np.ndarray:
        coordinates = points @ self.axes.T
        return np.asarray(((coordinates >= self.low) & (coordinates <= self.high)).all(1))


@dataclass(frozen=True, eq=False)
class Sphere:
    centre: np.ndarray
    radius: float

    def holds(self, points: np.ndarray) -> np.ndarray:
        return np.asarray(np.linalg.norm(points - self.centre, axis=1) <= self.radius)
