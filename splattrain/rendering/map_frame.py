"""The coordinates that a splat's maps and point clouds are given in: x east, y north, and heights."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial.transform import Rotation

from splattrain.geometry.bounds import up_of
from splattrain.geometry.crs import CoordinateSystem, SiteProjection
from splattrain.geometry.splat import Splat
from splattrain.geometry.world import LEVEL_UP, Georeference, Similarity, levelling
from splattrain.support.errors import SplatTrainError
from splattrain.support.text import excerpt

_FROM_Z_UP = Similarity.of(rotation=Rotation.from_euler("x", 90, degrees=True))
_NEARLY_Z_UP = math.cos(math.radians(20))
_STEPS = np.array([[1.0, 0, 0], [0, 0, 1]])  # a metre east, and a metre north
_MOST_STRETCH = 1.2  # of one direction against another, by a projection that is fit for the site
_ROUND_TRIP = 0.1  # metres. Far from its zone, a projection and its inverse part ways
_SYSTEM_REMEDY = "Give --crs a projected system for that place, such as EPSG:32633."


@dataclass(frozen=True)
class MapFrame:
    to_level: Similarity  # from the splat's coordinates to east, down and north; in metres, if those are known
    earth: Georeference | None
    in_metres: bool
    system: CoordinateSystem | None = None  # what the coordinates are in, if they are in any
    projection: SiteProjection | None = None  # from the level metres, unless those are the system's already

    def coordinates(self, positions: np.ndarray) -> np.ndarray:
        """`[N, 3]`: x, y and height, for positions that include the splat's offset."""
        level = self.to_level.apply(positions)
        if self.projection is not None:
            return self.projection.to_system(level)
        east, down, north = level.T
        return np.column_stack([east, north, (self.earth.altitude if self.earth else 0.0) - down])

    @cached_property
    def _jacobian(self) -> np.ndarray:
        """`[2, 2]`: its rows are how x and y change with a level unit east, and with one north."""
        if self.projection is None:
            return np.eye(2)
        ahead, behind = (self.projection.to_system(steps) for steps in (_STEPS, -_STEPS))
        return np.asarray((ahead - behind)[:, :2] / 2)

    @property
    def to_grid(self) -> Similarity:
        """The splat's turn and scale on the map, with y down and z along the map's y. It leaves out the shift."""
        (x_by_east, y_by_east), (x_by_north, y_by_north) = self._jacobian
        convergence = math.atan2(y_by_east - x_by_north, x_by_east + y_by_north)
        scale = math.sqrt(np.linalg.det(self._jacobian))
        return self.to_level.then(Similarity.of(scale, Rotation.from_rotvec(convergence * np.array(LEVEL_UP))))

    @property
    def height_scale(self) -> float:
        """The length of a unit of height, in units of x and y."""
        if self.projection is None:
            return 1.0
        return self.to_grid.scale / self.to_level.scale * self.projection.system.metres_per_height_unit

    @property
    def unit(self) -> str | None:
        """That of x and y, if it is known."""
        if self.system is not None and self.system.unit != "metre":
            return self.system.unit
        return "m" if self.system is not None or self.in_metres else None

    def suits_site(self) -> bool:
        """Whether the projection gives the site neither mirrored nor far out of shape."""
        if self.projection is None:
            return True
        with np.errstate(invalid="ignore"):
            error = np.abs(self.projection.to_metres(self.projection.to_system(_STEPS)) - _STEPS).max()
        return bool(
            error < _ROUND_TRIP and np.linalg.det(self._jacobian) > 0 and np.linalg.cond(self._jacobian) < _MOST_STRETCH
        )


def _has_survey_coordinates(splat: Splat) -> bool:
    """Such as UTM, with z up."""
    return bool(splat.gaussians.offset.any() and up_of(splat)[2] > _NEARLY_Z_UP)


def local_frame(splat: Splat) -> MapFrame:
    """In no coordinate system. A splat on earth is in metres from its origin, and one in UTM keeps its x and y."""
    world = splat.world
    in_metres = world.unit_in_metres is not None
    if world.earth is not None:
        return MapFrame(world.earth.to_metres, world.earth, in_metres)
    to_level = _FROM_Z_UP if _has_survey_coordinates(splat) else levelling(up_of(splat))
    return MapFrame(to_level.then(Similarity.of(world.unit_in_metres or 1)), None, in_metres)


def parse_crs_flag(text: str) -> CoordinateSystem:
    try:
        system = CoordinateSystem.parse(text)
    except ValueError as error:
        raise SplatTrainError(f"Cannot use --crs {excerpt(text)}: {error}. {_SYSTEM_REMEDY}") from error
    if not system.crs.is_projected:
        raise SplatTrainError(f"Cannot use --crs {excerpt(text)}: it is in degrees. {_SYSTEM_REMEDY}")
    return system


def _projected(earth: Georeference, system: CoordinateSystem) -> MapFrame:
    """Raises ValueError."""
    frame = MapFrame(earth.to_metres, earth, True, system, SiteProjection(system, earth))
    if not frame.suits_site():
        raise ValueError(f"it mirrors or distorts the site, which is at {earth.latitude:.4f}, {earth.longitude:.4f}")
    return frame


def survey_frame(splat: Splat, name: object, asked: CoordinateSystem | None = None) -> MapFrame:
    """In the system that is asked for, else the splat's own, else its UTM zone. `name` is the splat's, for errors.

    A splat without a place on earth is in no system, unless it has a survey's coordinates and `asked` says whose.
    """
    earth = splat.world.earth
    if earth is None:
        if asked is None:
            return local_frame(splat)
        if not _has_survey_coordinates(splat):
            raise SplatTrainError(
                f"{name} has no place on earth, so --crs cannot apply. Place it with edit --gps or edit --gcp."
            )
        return MapFrame(_FROM_Z_UP, None, False, asked)
    try:
        own = None if asked or earth.crs is None else CoordinateSystem.parse(earth.crs)
        return _projected(earth, asked or own or CoordinateSystem.utm_at(earth.latitude, earth.longitude))
    except ValueError as error:
        described = asked or "its own coordinate system"
        raise SplatTrainError(f"Cannot give {name} in {described}: {error}. {_SYSTEM_REMEDY}") from error
