"""Placing a splat on the earth by ground control points. It is scaled, turned and moved, and never bent."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import msgspec
import numpy as np
import pymap3d

from splattrain.editing.aligning import in_scene, placed_on_earth
from splattrain.editing.control_solution import Solution, Survey
from splattrain.editing.sighting import Sighting, excesses, sight
from splattrain.geometry.bounds import is_background, up_of
from splattrain.geometry.control_fit import FEWEST_POINTS
from splattrain.geometry.splat import Splat, selected
from splattrain.geometry.world import Georeference
from splattrain.rendering.coverage import with_gaps_closed
from splattrain.rendering.surface_depth import SurfaceDepth
from splattrain.scene.gcp_list import ControlList, ControlPoint, Mark, read_control_list
from splattrain.scene.gps import read_fix
from splattrain.scene.marks import MarkedPhoto, Ray, find_photos, readings
from splattrain.scene.scene import Scene
from splattrain.support.errors import SplatTrainError
from splattrain.support.text import counted, first_few

Say = Callable[[str], None]

_OFF_SURFACE = 0.1  # of its distance from the camera: how far from the splat's surface a typical point may lie
_MOST_DOUBT = 10.0  # that one fault adds to a reading's
_FARTHEST_GPS = 500.0  # metres from the photos' GPS to where the control puts their cameras
_OTHER_SIZE = "If the points were marked on larger photos than the scene has, give their folder with --images."


def _lines_of(marks: list[Mark]) -> str:
    return f"line{'s' if len(marks) > 1 else ''} {first_few([str(mark.line) for mark in marks])}"


@dataclass(frozen=True)
class _Reading:
    """What one reading of the marks finds in the splat, which is in its scene's coordinates."""

    control: ControlList
    rays: dict[Mark, Ray | None]
    surface: SurfaceDepth
    up: np.ndarray

    def rays_of(self, point: ControlPoint) -> list[Ray]:
        return [ray for mark in point.marks if (ray := self.rays.get(mark))]

    @cached_property
    def sightings(self) -> list[tuple[ControlPoint, Sighting]]:
        points = self.control.points
        return [(point, sight(rays, self.surface)) for point in points if (rays := self.rays_of(point))]

    @cached_property
    def survey(self) -> Survey:
        found = [(point, each) for point, each in self.sightings if each.rays and np.isfinite(each.position).all()]
        return Survey(self.control, [point for point, _ in found], [each for _, each in found], self.up)

    @property
    def outside(self) -> list[Mark]:
        return [mark for mark, ray in self.rays.items() if ray is None]

    @property
    def off_surface(self) -> float:
        known = [each.off_surface for _, each in self.sightings if math.isfinite(each.off_surface)]
        return float(np.median(known)) if known else 0.0

    @property
    def doubt(self) -> float:
        """Near zero for the right reading, even if a few marks or coordinates are wrong."""
        if 2 * len(self.outside) >= len(self.rays):
            return math.inf
        of_rays = [np.median(excesses(each.position, self.rays_of(point))) for point, each in self.sightings]
        solution = self.survey.solution if len(self.survey.rows) >= FEWEST_POINTS else None
        of_fit = np.median(solution.fit.excesses) if solution else _MOST_DOUBT
        doubts = [np.median(np.nan_to_num(of_rays, nan=_MOST_DOUBT)), of_fit, self.off_surface / _OFF_SURFACE]
        return float(np.minimum(doubts, _MOST_DOUBT).sum()) + _MOST_DOUBT * len(self.outside) / len(self.rays)

    def check(self, warn: Say) -> None:
        path = self.control.path
        if self.outside:
            remedy = _OTHER_SIZE if len(self.outside) > 1 else "Correct that line."
            raise SplatTrainError(f"{path} marks pixels outside their photos, on {_lines_of(self.outside)}. {remedy}")
        torn = [point for point, each in self.sightings if not each.rays]
        if 2 * len(torn) > len(self.sightings) or self.off_surface > _OFF_SURFACE:
            raise SplatTrainError(
                f"The marks in {path} do not meet on the splat's surface. Check that they are of this scene's "
                f"photos, with each pixel's x before its y. {_OTHER_SIZE}"
            )
        if torn:
            raise SplatTrainError(
                f"The marks of {torn[0].name}, on {_lines_of(torn[0].marks)} of {path}, are not all of one spot. "
                "Mark it again, or put # before the wrong lines."
            )
        for point, each in self.sightings:
            kept = [ray.mark for ray in each.rays]
            if not np.isfinite(each.position).all():
                warn(f"Left out {point.name}: the splat has no surface there. Mark it in a second photo")
            elif stray := [ray.mark for ray in self.rays_of(point) if ray.mark not in kept]:
                warn(f"Left out {_lines_of(stray)} of {path}: the other marks of {point.name} show another spot")


def _marked_photos(control: ControlList, scene: Scene, warn: Say) -> dict[str, MarkedPhoto]:
    names = {mark.photo for point in control.points for mark in point.marks}
    photos = find_photos(names, scene)
    missing = sorted(names - set(photos))
    if not photos:
        cause = f"none of its photos is in {scene.label}: {first_few(missing)}" if names else "it lists no points"
        raise SplatTrainError(f"Cannot use {control.path}: {cause}. Give the list that belongs to this scene.")
    if missing:
        warn(
            f"Left out the marks in {counted(len(missing), 'photo')} that {scene.label} has no pose for, "
            f"or several of that name: {first_few(missing)}"
        )
    return photos


def _warn_if_far_from_gps(solution: Solution, photos: list[MarkedPhoto], warn: Say) -> None:
    origin = solution.origin
    distances = []
    for photo in photos:
        if fix := read_fix(photo.path):
            east, _, north = solution.fit.to_metres.apply(photo.position)
            place = pymap3d.geodetic2enu(*fix[:2], origin.altitude, origin.latitude, origin.longitude, origin.altitude)
            distances.append(math.dist(place, (east, north, 0)))
    if distances and (distance := np.median(distances)) > _FARTHEST_GPS:
        warn(
            f"The control points lie {distance / 1000:.1f} km from the photos' GPS. "
            "Check the zone, the hemisphere and the units on the list's first line"
        )


def _origin_without_heights(solution: Solution, splat: Splat) -> Georeference:
    """The points keep the mean altitude that they had, if they had any."""
    earth = splat.world.earth
    if earth is None:
        return solution.origin
    middle = solution.fit.to_metres.inverse().apply(np.zeros(3)) + splat.gaussians.offset
    return msgspec.structs.replace(solution.origin, altitude=earth.altitude - float(earth.to_metres.apply(middle)[1]))


def placed_by_control(splat: Splat, scene: Scene, path: Path, name: object, say: Say, warn: Say) -> Splat:
    """In metres east, down and north of an origin among the points. `say` is told the miss at each."""
    control = read_control_list(path)
    splat = in_scene(splat, scene, name)
    photos = _marked_photos(control, scene, warn)
    marks = [mark for point in control.points for mark in point.marks if mark.photo in photos]
    surface = SurfaceDepth(with_gaps_closed(selected(splat, ~is_background(splat))))
    up = up_of(splat)
    candidates = [_Reading(control, rays, surface, up) for rays in readings(marks, photos)]
    reading = min(candidates, key=lambda each: each.doubt)
    reading.check(warn)
    solution = reading.survey.checked_solution(say, warn)
    _warn_if_far_from_gps(solution, list(photos.values()), warn)
    origin = solution.origin if solution.has_heights else _origin_without_heights(solution, splat)
    return placed_on_earth(splat, scene, solution.fit.to_metres.between_offsets(-scene.offset, np.zeros(3)), origin)
