"""Finding a ground control point in a splat: where its rays meet, or where its only ray meets the surface."""

import math
from itertools import combinations
from typing import NamedTuple

import numpy as np

from splattrain.geometry.camera import Camera, look_at
from splattrain.rendering.surface_depth import SurfaceDepth
from splattrain.scene.marks import Ray
from splattrain.support.sampling import spaced

_LEAST_ANGLE = math.radians(3)  # between two rays, for them to tell a distance
_MOST_PAIRED = 12  # rays
_SURFACE_ROUGHNESS = 3  # a point that only the surface places may be off by this many times as much
_PROBE_FOCAL = 2000.0  # pixels


class Sighting(NamedTuple):
    position: np.ndarray  # NaN if nothing places it
    rays: list[Ray]  # those that agree on it. None do, if no majority does
    is_triangulated: bool
    off_surface: float  # how far it is from the splat's surface, as a share of its distance. NaN if there is none

    @property
    def distance(self) -> float:
        return float(np.mean([np.linalg.norm(self.position - ray.origin) for ray in self.rays]))

    @property
    def tolerance(self) -> float:
        """In the scene's units."""
        tolerance = self.distance * max(ray.tolerance for ray in self.rays)
        return tolerance if self.is_triangulated else _SURFACE_ROUGHNESS * tolerance


def excesses(position: np.ndarray, rays: list[Ray]) -> np.ndarray:
    """The angle by which each ray misses the position, in its tolerances."""
    offsets = position - np.array([ray.origin for ray in rays])
    directions = np.array([ray.direction for ray in rays])
    angles = np.arctan2(np.linalg.norm(np.cross(offsets, directions), axis=1), np.sum(offsets * directions, 1))
    return np.asarray(angles / [ray.tolerance for ray in rays])


def _meeting_point(rays: list[Ray]) -> np.ndarray:
    """The point with the least sum of squared angles from the rays, nearly."""
    origins = np.array([ray.origin for ray in rays])
    across = np.array([np.eye(3) - np.outer(ray.direction, ray.direction) for ray in rays])

    def nearest(weights: np.ndarray) -> np.ndarray:
        weighted = across * weights[:, None, None]
        return np.linalg.lstsq(weighted.sum(0), np.einsum("nij,nj->i", weighted, origins), rcond=None)[0]

    distances = np.linalg.norm(nearest(np.ones(len(rays))) - origins, axis=1)
    return nearest(1 / distances**2 if distances.all() else np.ones(len(rays)))


def _are_apart(first: Ray, second: Ray) -> bool:
    return bool(abs(first.direction @ second.direction) < math.cos(_LEAST_ANGLE))


def _on_surface(ray: Ray, surface: SurfaceDepth) -> np.ndarray:
    across = np.eye(3)[np.argmin(np.abs(ray.direction))]
    rotation = look_at(ray.origin, ray.origin + ray.direction, across)
    probe = Camera(1, 1, _PROBE_FOCAL, _PROBE_FOCAL, 0.5, 0.5, rotation, ray.origin)
    return np.asarray(ray.origin + surface.draw(probe).item() * ray.direction)


def _majority(rays: list[Ray], candidates: list[np.ndarray]) -> list[Ray]:
    """The most rays that pass through one of the candidates, if those are over half and no other set is as large."""
    groups = {tuple(np.flatnonzero(excesses(position, rays) <= 1)) for position in candidates}
    size = max(map(len, groups))
    largest = [group for group in groups if len(group) == size]
    if 2 * size <= len(rays) or (len(largest) > 1 and size <= 2):
        return []
    return [rays[index] for index in min(largest)]


def sight(rays: list[Ray], surface: SurfaceDepth) -> Sighting:
    sample = [rays[index] for index in spaced(len(rays), _MOST_PAIRED)]
    pairs = [list(pair) for pair in combinations(sample, 2) if _are_apart(*pair)]
    if not pairs:
        position = _on_surface(rays[0], surface)
        is_found = np.isfinite(position).all()
        return Sighting(position, _majority(rays, [position]) if is_found else rays, False, math.nan)
    agreeing = _majority(rays, [_meeting_point(each) for each in (rays, *pairs)])
    position = _meeting_point(agreeing or rays)
    ray = (agreeing or rays)[0]
    off_surface = np.linalg.norm(_on_surface(ray, surface) - position) / np.linalg.norm(position - ray.origin)
    return Sighting(position, agreeing, True, float(off_surface))
