"""The scale, turn and shift that take points of a scene to where a surveyor measured them."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares
from scipy.spatial.transform import Rotation

from splattrain.geometry.world import LEVEL_UP, Similarity, levelling

FEWEST_POINTS = 3
STANDS_OUT = 5  # a miss that is this many times the RMS of others is no chance

_HORIZONTAL = [0, 2]  # east and north
_DOWN = 1
_MOST_STEPS = 20  # of the refinement. Points that agree take three or four
_AGREEING = 2  # tolerances, by which the points that are no blunders may miss
_MOST_BLUNDERS = 1 / 3  # of the points


class Fit(NamedTuple):
    to_metres: Similarity
    misses: np.ndarray  # [N, 3]: east, down and north, of every point. Down is NaN for one without a height
    excesses: np.ndarray  # [N]: the length of each miss, in that point's tolerances
    is_tilt_measured: bool  # if not, the scene's own up has had a say


def _tilt_axes(places: np.ndarray, least_spread: float) -> np.ndarray:
    """`[0 to 2, 3]`: the level axes about which the heights of these places tell a tilt."""
    if len(places) < 2:
        return np.zeros((0, 3))
    variances, directions = np.linalg.eigh(np.cov(places[:, _HORIZONTAL].T, bias=True))
    east, north = directions[:, variances > least_spread**2]
    return np.column_stack([-north, np.zeros_like(east), east])


def _level_fit(positions: np.ndarray, places: np.ndarray, up: np.ndarray) -> Similarity:
    """The scale and the turn, with that up."""
    level = levelling(up)
    given, wanted = ((each - each.mean(0))[:, _HORIZONTAL] @ [1, 1j] for each in (level.apply(positions), places))
    scale = float(np.linalg.norm(wanted) / np.linalg.norm(given))
    heading = np.angle(np.vdot(given, wanted))
    return level.then(Similarity.of(scale, Rotation.from_rotvec(heading * np.array(LEVEL_UP))))


@dataclass(frozen=True)
class Control:
    """Each array has a row for each point."""

    positions: np.ndarray  # in the scene
    places: np.ndarray  # in metres east, down and north. Down is NaN for a point without a height
    tolerances: np.ndarray  # in metres: how far a sound point may miss
    up: np.ndarray  # of the scene, for the tilts that the heights leave open
    least_spread: float  # in metres: over a shorter RMS distance, heights tell a tilt worse than the scene does

    @cached_property
    def _has_height(self) -> np.ndarray:
        return np.isfinite(self.places[:, _DOWN])

    def _first_guess(self, rows: np.ndarray, is_tilt_measured: bool) -> Similarity:
        up = self.up
        if is_tilt_measured:
            places, positions = (each[rows[self._has_height[rows]]] for each in (self.places, self.positions))
            rotation = Rotation.align_vectors(places - places.mean(0), positions - positions.mean(0))[0]
            up = rotation.inv().apply(LEVEL_UP)
        places = np.nan_to_num(self.places[rows])
        motion = _level_fit(self.positions[rows], places, up)
        return motion.then(Similarity.of(translation=np.mean(places - motion.apply(self.positions[rows]), 0)))

    def fit(self, rows: np.ndarray) -> Fit:
        """By least squares, to the points with these indices. Without any height, their mean goes to zero."""
        axes = _tilt_axes(self.places[rows[self._has_height[rows]]], self.least_spread)
        is_tilt_measured = len(axes) == 2
        guess = self._first_guess(rows, is_tilt_measured)
        middle = guess.apply(self.positions[rows].mean(0))
        guessed = guess.apply(self.positions[rows]) - middle
        wanted = self.places[rows] - middle
        turn_axes = np.vstack([LEVEL_UP, axes])

        def parts(parameters: np.ndarray) -> tuple[float, Rotation, np.ndarray]:
            shift, log_scale, turns = parameters[:3], parameters[3], parameters[4:]
            return np.exp(log_scale), Rotation.from_rotvec(turns @ turn_axes), shift

        def weighted_misses(parameters: np.ndarray) -> np.ndarray:
            scale, rotation, shift = parts(parameters)
            misses = scale * guessed @ rotation.as_matrix().T + shift - wanted
            return np.asarray((misses / self.tolerances[rows, None])[np.isfinite(wanted)])

        best = least_squares(weighted_misses, np.zeros(4 + len(turn_axes)), max_nfev=_MOST_STEPS).x
        to_metres = guess.then(Similarity.of(*parts(best)).about(middle))
        misses = to_metres.apply(self.positions) - self.places
        return Fit(to_metres, misses, np.linalg.norm(np.nan_to_num(misses), axis=1) / self.tolerances, is_tilt_measured)

    def _rms_without(self, rows: np.ndarray, row: int) -> float:
        others = rows[rows != row]
        return rms(self.fit(others).excesses[others])

    def blunders(self, rows: np.ndarray) -> tuple[np.ndarray, Fit] | None:
        """The few points that miss by far more than the others, if there are such; and the fit to those others."""
        others = rows
        while len(others) > max(FEWEST_POINTS, (1 - _MOST_BLUNDERS) * len(rows)):
            worst = min(others, key=lambda row: self._rms_without(others, row))
            others = others[others != worst]
            fit = self.fit(others)
            suspects = np.setdiff1d(rows, others)
            if fit.excesses[suspects].max() <= 1:
                return None
            stand_out = fit.excesses[suspects].min() > max(1, STANDS_OUT * rms(fit.excesses[others]))
            if stand_out and fit.excesses[others].max() <= _AGREEING:
                return suspects, fit
        return None


def rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(values**2)))
