"""How the coordinates of an OpenSfM reconstruction are tied to the earth.

OpenSfM's are metres east, north and up of a reference. OpenDroneMap then rewrites the file in UTM less an offset, and
leaves the reference in it, and the photos' GPS positions as they were. UTM's north is up to 3° from the true one.
"""

import re
from pathlib import Path

import numpy as np
import pymap3d

from splattrain.geometry.crs import CoordinateSystem
from splattrain.scene.readers import earth
from splattrain.scene.readers.apps.common import Vector, opening_of

_COORDS = re.compile(r"(WGS84 UTM \d{1,2}[NS])\s+(-?[\d.]+)\s+(-?[\d.]+)")


def coords_file(path: Path) -> Path:
    return path.absolute().parent.parent / "odm_georeferencing/coords.txt"


def _coords(path: Path) -> re.Match[str] | None:
    return _COORDS.match(opening_of(coords_file(path))) if coords_file(path).is_file() else None


def zone_of(path: Path, reference: Vector) -> CoordinateSystem:
    """The one that OpenDroneMap gives its own results in."""
    found = _coords(path)
    return CoordinateSystem.parse(found[1]) if found else CoordinateSystem.utm_at(*reference[:2])


def _stated_map(path: Path, zone: CoordinateSystem) -> earth.ToDegrees | None:
    found = _coords(path)
    return earth.from_map(zone, np.array([float(found[2]), float(found[3]), 0])) if found else None


def _fitted_map(zone: CoordinateSystem, positions: np.ndarray, degrees: np.ndarray) -> earth.ToDegrees:
    """With the offset that brings these positions to their known places."""
    import pyproj

    on_map = np.stack(pyproj.Proj(zone.crs)(degrees[:, 1], degrees[:, 0]), 1)
    return earth.from_map(zone, np.array([*np.mean(on_map - positions[:, :2], axis=0), 0]))


def to_degrees(path: Path, reference: Vector, positions: np.ndarray, topocentric: np.ndarray) -> earth.ToDegrees:
    """`topocentric` has where the cameras at `positions` are known to be, about the reference. There may be none."""
    from_topocentric = earth.from_topocentric(*reference)
    if "topocentric" in path.name.lower():
        return from_topocentric
    zone = zone_of(path, reference)
    stated_map = _stated_map(path, zone)
    if not len(positions):
        return stated_map or from_topocentric
    from_map = stated_map or _fitted_map(zone, positions, from_topocentric(topocentric))

    def error(system: earth.ToDegrees) -> float:
        places = np.stack(pymap3d.geodetic2enu(*system(positions).T, *reference), 1)
        misses = (places - topocentric)[:, :2]
        if stated_map is None:  # the fitted offset would win by its shift alone
            misses -= misses.mean(0)
        return float(np.linalg.norm(misses))

    return min(from_topocentric, from_map, key=error)
