"""Comparing where ground control points lie in a scene with their coordinates: the fit, its report and its faults."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import pdist

from splattrain.editing.sighting import Sighting
from splattrain.geometry.control_fit import FEWEST_POINTS, STANDS_OUT, Control, Fit, rms
from splattrain.geometry.crs import SiteProjection
from splattrain.geometry.world import LEVEL_UP, Georeference
from splattrain.scene.gcp_list import ControlList, ControlPoint
from splattrain.support.errors import SplatTrainError
from splattrain.support.text import counted, first_few

Say = Callable[[str], None]

_LEAST_SPREAD = 0.1  # of the points' distance from the cameras
_GROSS = 6  # tolerances. A larger miss is no distortion of the scene
_MOST_TILT = 10  # degrees, between the scene's own up and that of the points
_FOOT = 0.3048  # metres
_TO_SET_ASIDE = "put # before the lines of a wrong point, or begin its name with CHK- to make it a check point"


class Solution(NamedTuple):
    origin: Georeference
    control: Control
    fit: Fit
    has_heights: bool


def _metres(length: float, sign: str = "") -> str:
    return "-" if np.isnan(length) else f"{length:{sign}.3f}"


def _rms_text(misses: np.ndarray) -> str:
    east, down, north = misses.T
    text = f"{rms(np.hypot(east, north)):.3f} m across"
    return text if np.isnan(down).all() else f"{text} and {rms(down[np.isfinite(down)]):.3f} m in height"


def _longest(misses: np.ndarray) -> float:
    return float(np.linalg.norm(np.nan_to_num(misses), axis=1).max())


@dataclass(frozen=True)
class Survey:
    """The points of a list that were found in the scene."""

    listed: ControlList
    points: list[ControlPoint]
    sightings: list[Sighting]
    up: np.ndarray  # the scene's own

    @cached_property
    def rows(self) -> np.ndarray:
        """Of the points that are no check points."""
        return np.flatnonzero([not point.is_check for point in self.points])

    @cached_property
    def _coordinates(self) -> np.ndarray:
        return np.array([point.coordinates for point in self.points])

    @cached_property
    def _positions(self) -> np.ndarray:
        return np.array([each.position for each in self.sightings])

    def _places(self, coordinates: np.ndarray) -> tuple[Georeference, np.ndarray]:
        """An origin among the points, and their metres east, down and north of it. Raises ValueError."""
        system = self.listed.system
        has_height = np.isfinite(coordinates[:, 2])
        heights = coordinates[self.rows, 2][has_height[self.rows]]
        filled = np.nan_to_num(coordinates, nan=np.median(heights) if len(heights) else 0)
        middle = np.quantile(filled[self.rows], [0.5], axis=0, method="lower")  # of longitudes, a mean may be far off
        latitude, longitude, altitude = system.to_degrees(middle)[0].tolist()
        if not abs(latitude) <= 90:
            raise ValueError(f"its coordinates are no place on earth in {system}")
        origin = Georeference(latitude, longitude, altitude, crs=system.definition if system.crs.is_projected else None)
        with np.errstate(invalid="ignore"):
            places = SiteProjection(system, origin).to_metres(filled)
        for point, place in zip(self.points, places, strict=True):
            if not np.isfinite(place).all():
                raise ValueError(f"the coordinates of {point.name} are no place on earth in {system}")
        places[~has_height | (len(heights) == 0), 1] = np.nan
        return origin, places

    def _solve(self, coordinates: np.ndarray) -> Solution:
        """Raises ValueError."""
        origin, places = self._places(coordinates)
        distances = pdist(self._positions[self.rows])
        viewing_distance = np.median([each.distance for each in self.sightings])
        is_apart = distances > _LEAST_SPREAD * viewing_distance
        level_distances = pdist(places[self.rows][:, [0, 2]])
        if not is_apart.any() or not np.median(level_distances[is_apart]):
            raise ValueError("its points are too close together to tell a scale")
        scale = float(np.median(pdist(np.nan_to_num(places[self.rows]))[is_apart] / distances[is_apart]))
        tolerances = scale * np.array([each.tolerance for each in self.sightings])
        control = Control(self._positions, places, tolerances, self.up, _LEAST_SPREAD * scale * viewing_distance)
        return Solution(origin, control, control.fit(self.rows), bool(np.isfinite(places[:, 1]).any()))

    def _solution_for(self, coordinates: np.ndarray) -> Solution | None:
        try:
            return self._solve(coordinates)
        except ValueError:
            return None

    @cached_property
    def solution(self) -> Solution | None:
        return self._solution_for(self._coordinates)

    def _is_upside_down(self, fit: Fit) -> bool:
        """Points on level ground fit their mirror image perfectly, from below."""
        up = fit.to_metres.rotation.inv().apply(LEVEL_UP)
        looks = np.mean([ray.direction for each in self.sightings for ray in each.rays], axis=0)
        return bool(up @ self.up < 0 and up @ looks > 0)

    def _is_far_better(self, other: Solution | None) -> bool:
        """Than the solution for the coordinates as they are given."""
        if other is None or other.fit.excesses[self.rows].max() > 1 or self._is_upside_down(other.fit):
            return False
        if self.solution is None or self._is_upside_down(self.solution.fit):
            return True
        return rms(self.solution.fit.excesses[self.rows]) > STANDS_OUT * rms(other.fit.excesses[self.rows])

    def _usual_mistakes(self) -> Iterator[tuple[np.ndarray, str]]:
        """The coordinates as they would be without each, and what to say of it."""
        coordinates = self._coordinates
        yield coordinates[:, [1, 0, 2]], "has x and y the wrong way round. Give the easting or the longitude first"
        if self.listed.system.metres_per_height_unit == 1:
            yield coordinates * (1, 1, _FOOT), "seems to have heights in feet. Give them in metres"
        else:
            remedy = "Give them in feet, or add a system of heights to the first line, as in EPSG:2277+5703"
            yield coordinates / (1, 1, _FOOT), f"seems to have heights in metres. {remedy}"

    def _table(self, fit: Fit) -> Iterator[str]:
        width = max(len(name) for name in ("Point", *(point.name for point in self.points)))
        yield f"{'Point':{width}}  Photos     East    North       Up    Miss (m)"
        for point, sighting, miss in zip(self.points, self.sightings, fit.misses, strict=True):
            east, down, north = miss
            parts = "".join(f"{_metres(part, '+'):>9}" for part in (east, north, -down))
            length = _metres(_longest(miss[None]))
            note = "  check point" if point.is_check else ""
            yield f"{point.name:{width}}  {len(sighting.rays):6}{parts}{length:>12}{note}"

    def _check_agreement(self, solution: Solution, say: Say) -> None:
        path = self.listed.path
        found = solution.control.blunders(self.rows)
        for line in self._table(found[1] if found else solution.fit):
            say(line)
        if found and len(self.rows) > FEWEST_POINTS + 1:
            suspects, fit = found
            others = np.setdiff1d(self.rows, suspects)
            names = first_few([self.points[row].name for row in suspects])
            raise SplatTrainError(
                f"The control points in {path} disagree: {len(others)} of them fit each other to "
                f"{_longest(fit.misses[others]):.2f} m, and miss {names} by {_longest(fit.misses[suspects]):.2f} m. "
                f"Correct the coordinates or the marks, or {_TO_SET_ASIDE}."
            )
        if found or solution.fit.excesses[self.rows].max() > _GROSS:
            misses = (found[1] if found else solution.fit).misses[self.rows]
            raise SplatTrainError(
                f"The control points in {path} disagree, by up to {_longest(misses):.2f} m, and too few agree to tell "
                f"which are wrong. Check their coordinates and their marks, add more points, or {_TO_SET_ASIDE}."
            )

    def _report(self, solution: Solution, say: Say, warn: Say) -> None:
        fit = solution.fit
        say(
            f"In metres and north-aligned, by {len(self.rows)} control points in {self.listed.system}. "
            f"They miss by {_rms_text(fit.misses[self.rows])} (RMS)"
        )
        if len(checks := np.delete(fit.misses, self.rows, axis=0)):
            say(f"At {counted(len(checks), 'check point')}, the miss is {_rms_text(checks)} (RMS)")
        if poor := [point.name for point, excess in zip(self.points, fit.excesses, strict=True) if excess > 1]:
            warn(
                f"The splat misses {first_few(poor)} by more than marking explains. Either that is wrong, or the "
                "cameras' poses have bent the scene, which control points do not mend here"
            )
        if len(self.rows) == FEWEST_POINTS:
            warn("Three points always fit well, so their misses say little. Five or more check each other")
        tilt = np.degrees(np.arccos(np.clip(fit.to_metres.rotation.apply(self.up) @ LEVEL_UP, -1, 1)))
        if tilt > _MOST_TILT:
            warn(f"The control points tilt the splat by {tilt:.0f}°. If it was level before, check their heights' unit")
        if not fit.is_tilt_measured:
            warn("The points with heights lie along a line, or are too few, so the tilt is partly the scene's own")

    def checked_solution(self, say: Say, warn: Say) -> Solution:
        """`say` is told the miss at each point, even if they disagree."""
        path = self.listed.path
        if len(self.rows) < FEWEST_POINTS:
            raise SplatTrainError(
                f"{path} has {counted(len(self.rows), 'control point')} in the scene's photos, and at least "
                f"{FEWEST_POINTS} are needed. Mark more points; five or more are best."
            )
        given = self.solution
        if given is None or given.fit.excesses[self.rows].max() > 1 or self._is_upside_down(given.fit):
            for coordinates, mistake in self._usual_mistakes():
                if self._is_far_better(self._solution_for(coordinates)):
                    raise SplatTrainError(f"{path} {mistake}.")
        try:
            solution = given or self._solve(self._coordinates)  # again, for the cause
        except ValueError as error:
            raise SplatTrainError(f"Cannot use {path}: {error}. Check its first line and its coordinates.") from error
        self._check_agreement(solution, say)
        if self._is_upside_down(solution.fit):
            raise SplatTrainError(f"{path} puts the cameras underground. Give the easting or the longitude first.")
        self._report(solution, say, warn)
        return solution
