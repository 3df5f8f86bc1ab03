"""Coordinate reference systems, such as a UTM zone, and the way between one and the metres about a place on earth.

No grid of corrections is ever used, so nothing is downloaded and every machine gives the same coordinates.
Heights keep the zero that they came with, since changing that would need the grid of a geoid.
"""

import re
import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pymap3d

from splattrain.geometry.world import Georeference

if TYPE_CHECKING:
    import pyproj

WGS84 = "EPSG:4326"

_ZONE_DEGREES = 6
_ZONES = 60
_UTM_CODES = {"N": 32600, "S": 32700}  # EPSG's, less the zone
_UTM_LATITUDES = (-80, 84)
_POLAR_CODES = {"N": 5041, "S": 5042}  # of the stereographic systems that go with UTM
_UTM = re.compile(r"WGS ?84 UTM (?:zone )?([0-5]?\d|60) ?([NS])", re.IGNORECASE)
_EPSG = re.compile(r"(?:\+init=)?(?:EPSG ?:? ?)?(\d+(?:\+\d+)?)", re.IGNORECASE)
_LONGITUDES = re.compile(r"WGS ?84", re.IGNORECASE)
_DEFINITION = re.compile(r"proj=|\[|^\w+:\w+$")  # a PROJ string, WKT, or another authority's code


def _epsg_code(crs: "pyproj.CRS") -> int | None:
    """PROJ also offers systems that share no more than the ellipsoid, which may lie hundreds of metres away."""
    import pyproj

    if crs.is_bound and crs.source_crs:  # it has a shift to WGS 84 of its own, so only a code that it states will do
        return crs.source_crs.to_epsg(min_confidence=100)
    code = crs.to_epsg()
    has_named_datum = crs.datum is not None and not crs.datum.name.lower().startswith("unknown")
    is_same = code and has_named_datum and crs.equals(pyproj.CRS.from_epsg(code), ignore_axis_order=True)
    return code if is_same else None


@dataclass(frozen=True)
class CoordinateSystem:
    """Its coordinates are x, y and height. As in a GIS, x is the easting or the longitude."""

    definition: str  # such as EPSG:32633 or EPSG:2277+6360, or WKT for a system that has no code

    @staticmethod
    def parse(text: str) -> "CoordinateSystem":
        """From an EPSG code, a PROJ string, WKT, or OpenDroneMap's `WGS84 UTM 16N`. Raises ValueError."""
        import pyproj

        text = " ".join(text.split())
        if (found := _UTM.fullmatch(text)) and int(found[1]):
            return CoordinateSystem(f"EPSG:{_UTM_CODES[found[2].upper()] + int(found[1])}")
        if _LONGITUDES.fullmatch(text):
            return CoordinateSystem(WGS84)
        if found := _EPSG.fullmatch(text):
            text = f"EPSG:{found[1]}"
        try:
            crs = pyproj.CRS(text)
        except (pyproj.exceptions.CRSError, UnicodeError) as error:
            raise ValueError("it is no known coordinate system") from error
        if not _DEFINITION.search(text) and not found and text.lower() != crs.name.lower():
            raise ValueError("it is no known coordinate system")  # PROJ takes any part of a name for that name
        if not (crs.is_projected or crs.is_geographic):
            raise ValueError("it has neither eastings and northings nor longitudes and latitudes")
        codes = [_epsg_code(part) for part in crs.sub_crs_list or [crs]]
        if found or all(codes):
            return CoordinateSystem(text if found else "EPSG:" + "+".join(map(str, codes)))
        return CoordinateSystem(crs.to_wkt())

    @staticmethod
    def utm_at(latitude: float, longitude: float) -> "CoordinateSystem":
        hemisphere = "N" if latitude >= 0 else "S"
        if not _UTM_LATITUDES[0] <= latitude <= _UTM_LATITUDES[1]:
            return CoordinateSystem(f"EPSG:{_POLAR_CODES[hemisphere]}")
        zone = int((longitude + 180) // _ZONE_DEGREES) % _ZONES + 1
        return CoordinateSystem(f"EPSG:{_UTM_CODES[hemisphere] + zone}")

    @cached_property
    def crs(self) -> "pyproj.CRS":
        import pyproj

        pyproj.network.set_network_enabled(False)  # conda's PROJ comes with it on
        return pyproj.CRS(self.definition)

    @cached_property
    def horizontal(self) -> "pyproj.CRS":
        return self.crs.sub_crs_list[0] if self.crs.is_compound else self.crs.to_2d()

    def without_heights(self) -> "CoordinateSystem":
        return CoordinateSystem.parse(self.horizontal.to_wkt())

    @property
    def has_code(self) -> bool:
        return self.definition.startswith("EPSG:")

    @property
    def unit(self) -> str:
        """The name of that of x and y."""
        return self.horizontal.axis_info[0].unit_name

    @property
    def _height_axis(self) -> "pyproj._crs.Axis | None":
        """If the system says nothing of heights, they have the unit of its eastings, or else are in metres."""
        axes = self.crs.axis_info
        return axes[-1] if len(axes) == 3 or self.crs.is_projected else None

    @property
    def height_unit(self) -> str:
        return self._height_axis.unit_name if self._height_axis else "metre"

    @property
    def metres_per_height_unit(self) -> float:
        return self._height_axis.unit_conversion_factor if self._height_axis else 1.0

    def __str__(self) -> str:
        return f"{self.crs.name} ({self.definition})" if self.has_code else "a system without an EPSG code"

    def wkt(self) -> str:
        """In the first version of WKT, which LAS asks for, unless that lacks the projection."""
        import pyproj

        crs = self.crs if self.crs.is_compound else self.horizontal
        try:
            return crs.to_wkt("WKT1_GDAL")
        except pyproj.exceptions.CRSError:
            return crs.to_wkt()

    def _to_wgs84(self, area: "pyproj.transformer.AreaOfInterest | None") -> "pyproj.Transformer | None":
        from pyproj.transformer import TransformerGroup

        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # that a better one needs a grid
            group = TransformerGroup(self.horizontal, WGS84, always_xy=True, area_of_interest=area)
        return next((each for each in group.transformers if "grids=" not in each.definition), None)

    @cached_property
    def _roughly_to_wgs84(self) -> "pyproj.Transformer":
        """It may be one that is meant for another country on the same datum."""
        transformer = self._to_wgs84(None)
        if transformer is None:
            raise ValueError("it cannot be tied to the earth without a grid of corrections")
        return transformer

    def to_wgs84_near(self, latitude: float, longitude: float) -> "pyproj.Transformer":
        """The best way to longitude and latitude there that needs no grid. Raises ValueError."""
        from pyproj.transformer import AreaOfInterest

        return self._to_wgs84(AreaOfInterest(longitude, latitude, longitude, latitude)) or self._roughly_to_wgs84

    def to_degrees(self, coordinates: np.ndarray) -> np.ndarray:
        """`[N, 3]` latitudes, longitudes and altitudes in metres, of places near each other. Raises ValueError."""
        x, y, heights = coordinates.T
        middle = np.nanquantile(coordinates[:, :2], 0.5, axis=0, method="lower")
        longitude, latitude = self._roughly_to_wgs84.transform(*middle)
        if not (abs(latitude) <= 90 and np.isfinite(longitude)):
            return np.full(coordinates.shape, np.inf)
        longitudes, latitudes = self.to_wgs84_near(latitude, float(_wrapped(longitude))).transform(x, y)
        return np.column_stack([latitudes, _wrapped(longitudes), heights * self.metres_per_height_unit])


def _wrapped(longitudes: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return np.where(np.abs(longitudes) > 180, (longitudes + 180) % 360 - 180, longitudes)


class SiteProjection:
    """Between a system's coordinates, and metres east, down and north of an origin. Raises ValueError."""

    def __init__(self, system: CoordinateSystem, origin: Georeference) -> None:
        self.system = system
        self._origin = (origin.latitude, origin.longitude, origin.altitude)
        self._to_wgs84 = system.to_wgs84_near(origin.latitude, origin.longitude)

    def to_system(self, metres: np.ndarray) -> np.ndarray:
        east, down, north = metres.T
        latitudes, longitudes, altitudes = pymap3d.enu2geodetic(east, north, -down, *self._origin)
        x, y = self._to_wgs84.transform(longitudes, latitudes, direction="INVERSE")
        return np.column_stack([x, y, altitudes / self.system.metres_per_height_unit])

    def to_metres(self, coordinates: np.ndarray) -> np.ndarray:
        x, y, heights = coordinates.T
        longitudes, latitudes = self._to_wgs84.transform(x, y)
        altitudes = heights * self.system.metres_per_height_unit
        east, north, up = pymap3d.geodetic2enu(latitudes, longitudes, altitudes, *self._origin)
        return np.column_stack([east, -up, north])
