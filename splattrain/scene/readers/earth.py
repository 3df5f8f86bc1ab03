"""The place on earth of a model that states one, and of a point cloud that was exported apart from it."""

from collections.abc import Callable, Sequence

import numpy as np
import pymap3d
from scipy.spatial.transform import Rotation

from splattrain.geometry.crs import CoordinateSystem
from splattrain.geometry.world import LEVEL_UP, Georeference, Similarity, World, as_vector

# From [N, 3] coordinates to [N, 3] latitudes, longitudes and altitudes: degrees and metres, on WGS 84.
ToDegrees = Callable[[np.ndarray], np.ndarray]

_PROBE = 100.0  # the distance at which each axis is tried, in the model's units
_ALTITUDES = (-2e4, 1e5)  # metres, between which a camera is on earth
_FARTHEST_CLOUD = 2e4  # metres from the cameras' middle to that of their points, beyond the cameras' own spread


def from_geocentric(positions: np.ndarray) -> np.ndarray:
    """From ECEF."""
    return np.stack(pymap3d.ecef2geodetic(*positions.T), 1)


def from_longitudes(positions: np.ndarray) -> np.ndarray:
    """From longitude, latitude and altitude, in that order."""
    return positions[:, [1, 0, 2]]


def from_topocentric(latitude: float, longitude: float, altitude: float) -> ToDegrees:
    """From metres east, north and up of a place."""
    return lambda positions: np.stack(pymap3d.enu2geodetic(*positions.T, latitude, longitude, altitude), 1)


def from_map(system: CoordinateSystem, offset: np.ndarray | float = 0) -> ToDegrees:
    """From a projection such as UTM, less an offset."""
    return lambda positions: system.to_degrees(positions + offset)


def systems_on_datum_of(system: CoordinateSystem) -> list[ToDegrees]:
    """From ECEF, from longitudes and from its own projection. A national datum may lie far from WGS 84."""
    import pyproj

    level = system.without_heights()
    crs = level.crs.source_crs if level.crs.is_bound else level.crs
    assert crs is not None and crs.ellipsoid is not None
    radii = (crs.ellipsoid.semi_major_metre, crs.ellipsoid.semi_minor_metre)
    to_system = pyproj.Transformer.from_crs({"proj": "longlat", "a": radii[0], "b": radii[1]}, crs, always_xy=True)

    def from_own_degrees(latitudes: np.ndarray, longitudes: np.ndarray, altitudes: np.ndarray) -> np.ndarray:
        x, y = to_system.transform(longitudes, latitudes)
        return level.to_degrees(np.column_stack([x, y, altitudes / level.metres_per_height_unit]))

    systems: list[ToDegrees] = [
        lambda positions: from_own_degrees(*pymap3d.ecef2geodetic(*positions.T, pymap3d.Ellipsoid(*radii))),
        lambda positions: from_own_degrees(*from_longitudes(positions).T),
    ]
    if system.crs.is_projected and not system.crs.is_compound:  # ECEF does not have heights above a geoid
        systems.append(from_map(system))
    return systems


def _east_down_north(degrees: np.ndarray, origin: Georeference) -> np.ndarray:
    east, north, up = pymap3d.geodetic2enu(*degrees.T, origin.latitude, origin.longitude, origin.altitude)
    return np.stack([east, -up, north], 1)


def placed_world(positions: np.ndarray, to_degrees: ToDegrees, system: CoordinateSystem | None = None) -> World:
    """For cameras at these positions. Its origin is in their middle. Raises ValueError if that is not on earth."""
    middle = np.median(positions, axis=0)
    latitude, longitude, altitude = map(float, to_degrees(middle[None])[0])
    if not (abs(latitude) <= 90 and abs(longitude) <= 180 and _ALTITUDES[0] < altitude < _ALTITUDES[1]):
        raise ValueError("its cameras are not on the earth")
    origin = Georeference(latitude, longitude, altitude)
    steps = _PROBE * np.vstack([np.eye(3), -np.eye(3)])
    steps_on_earth = _east_down_north(to_degrees(middle + steps), origin)
    rotation = Rotation.align_vectors(steps_on_earth, steps)[0]
    # A projection stretches what is level and not what is upright. The level distances are the long ones.
    level_steps = steps_on_earth[:, [0, 2]], rotation.apply(steps)[:, [0, 2]]
    scale = float(np.linalg.norm(level_steps[0]) / np.linalg.norm(level_steps[1]))
    to_metres = Similarity.of(translation=-middle).then(Similarity.of(scale, rotation))
    up = as_vector(rotation.inv().apply(LEVEL_UP))
    crs = system.definition if system is not None and system.crs.is_projected else None
    return World(up, Georeference(latitude, longitude, altitude, to_metres, crs))


def cloud_among(
    cloud: np.ndarray, cameras: np.ndarray, earth: Georeference, systems: Sequence[ToDegrees]
) -> np.ndarray | None:
    """The cloud in the cameras' coordinates, taking it to be in the first of `systems` that puts it near them."""
    reach = _FARTHEST_CLOUD + np.linalg.norm(earth.to_metres.apply(cameras), axis=1).max()
    middle = np.nanquantile(cloud, [0.5], axis=0, method="lower")  # of longitudes about 180°, a mean is far off
    for to_degrees in systems:
        degrees = to_degrees(middle)
        if abs(degrees[0, 0]) <= 90 and np.linalg.norm(_east_down_north(degrees, earth)) < reach:
            return earth.to_metres.inverse().apply(_east_down_north(to_degrees(cloud), earth))
    return None
