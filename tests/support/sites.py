"""Hand-made sites under a drone, and their true places on earth. Those come from the ellipsoid's formulas and GDAL."""

import numpy as np
import rasterio.warp

from splattrain import Gaussians
from splattrain.geometry.camera import Camera, NamedCamera
from splattrain.geometry.gaussians import SH_FACTORS
from splattrain.geometry.splat import Splat
from splattrain.geometry.world import LEVEL_UP, World
from tests.support.surfaces import Rectangle, gaussians_of

GROUND = Rectangle((0, 0, 0), (40, 40))
LOOKING_DOWN = np.array([[1.0, 0, 0], [0, 0, -1], [0, 1, 0]])
US_FOOT = 1200 / 3937

_EQUATOR = 6378137.0
_SQUARED_ECCENTRICITY = 0.00669437999014


def drone(east, north):
    """Its photo shows 20 by 20 m of the ground, with pixels of 0.25 m."""
    return Camera(80, 80, 80, 80, 40, 40, LOOKING_DOWN, np.array([east, -20.0, north]))


FLIGHT = [drone(east, north) for east in (-4, 0, 4) for north in (-4, 0, 4)]  # it shows 28 by 28 m


def site(cameras, *tables, earth=None):
    named = [NamedCamera(f"{index}.jpg", camera) for index, camera in enumerate(cameras)]
    return Splat(gaussians_of(*tables), named).with_world(World(LEVEL_UP, earth))


def painted(table, colour):
    Gaussians(table).sh[:, 0] = (np.asarray(colour) - 0.5) / SH_FACTORS[0]
    return table


def within(half_side, east, north):
    return np.maximum(np.abs(east), np.abs(north)) < half_side


def _geocentric(latitudes, longitudes, altitudes):
    latitudes, longitudes = np.radians(latitudes), np.radians(longitudes)
    radius = _EQUATOR / np.sqrt(1 - _SQUARED_ECCENTRICITY * np.sin(latitudes) ** 2)
    from_axis = (radius + altitudes) * np.cos(latitudes)
    along_axis = (radius * (1 - _SQUARED_ECCENTRICITY) + altitudes) * np.sin(latitudes)
    return np.stack([from_axis * np.cos(longitudes), from_axis * np.sin(longitudes), along_axis], -1)


def _axes(earth):
    """East, down and north, in ECEF."""
    latitude, longitude = np.radians([earth.latitude, earth.longitude])
    east = np.array([-np.sin(longitude), np.cos(longitude), 0])
    up = np.array([np.cos(latitude) * np.cos(longitude), np.cos(latitude) * np.sin(longitude), np.sin(latitude)])
    return np.array([east, -up, np.cross(up, east)])


def metres_from(earth, crs, x, y, altitudes):
    """East, down and north of that origin."""
    longitudes, latitudes = rasterio.warp.transform(crs, "EPSG:4326", x, y)
    origin = _geocentric(earth.latitude, earth.longitude, earth.altitude)
    return (_geocentric(latitudes, longitudes, np.asarray(altitudes)) - origin) @ _axes(earth).T


def coordinates_in(crs, earth, metres):
    """x, y and the altitude in metres."""
    geocentric = _geocentric(earth.latitude, earth.longitude, earth.altitude) + metres @ _axes(earth)
    longitudes, latitudes, altitudes = rasterio.warp.transform("EPSG:4978", "EPSG:4979", *geocentric.T)
    return np.column_stack([*rasterio.warp.transform("EPSG:4326", crs, longitudes, latitudes), altitudes])


def survey(side, spacing):
    """The cameras and the points of a flight whose photos cover a square of that side."""
    places = np.arange(10, side - 9, spacing)
    east, north = np.random.default_rng(0).uniform(0, side, (2, side**2))
    return [drone(x, y) for x in places for y in places], np.column_stack([east, 0 * east, north])
