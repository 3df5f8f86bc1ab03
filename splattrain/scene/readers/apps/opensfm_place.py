"""How the coordinates of an OpenSfM reconstruction are tied to the earth.

OpenSfM's are metres east, north and up of a reference. OpenDroneMap then rewrites the file in UTM less an offset, and
leaves the reference in it, and the photos' GPS positions as they were. UTM's north is up to 3° from the true one.
"""

import re
from pathlib import Path

import numpy as np
import pymap3d

from splattrain.scene.readers import earth
from splattrain.scene.readers.apps.common import Vector, opening_of

_COORDS = re.compile(r"WGS84 UTM (\d{1,2})([NS])\s+(-?[\d.]+)\s+(-?[\d.]+)")
_ZONE_DEGREES = 6
_ZONES = 60
_UTM_CODES = {"N": 32600, "S": 32700}  # EPSG's, less the zone


def _utm(zone: int, hemisphere: str) -> str:
    return f"EPSG:{_UTM_CODES[hemisphere] + zone}"


def coords_file(path: Path) -> Path:
    return path.absolute().parent.parent / "odm_georeferencing/coords.txt"


def _stated_map(path: Path) -> earth.ToDegrees | None:
    found = coords_file(path).is_file() and _COORDS.match(opening_of(coords_file(path)))
    if not found:
        return None
    zone, hemisphere, east, north = found.groups()
    return earth.from_map(_utm(int(zone), hemisphere), np.array([float(east), float(north), 0]))


def _fitted_map(reference: Vector, positions: np.ndarray, degrees: np.ndarray) -> earth.ToDegrees:
    """In the reference's zone, with the offset that brings these positions to their known places."""
    import pyproj

    latitude, longitude, _ = reference
    crs = _utm(int((longitude + 180) // _ZONE_DEGREES) % _ZONES + 1, "N" if latitude >= 0 else "S")
    on_map = np.stack(pyproj.Proj(crs)(degrees[:, 1], degrees[:, 0]), 1)
    return earth.from_map(crs, np.array([*np.mean(on_map - positions[:, :2], axis=0), 0]))


def to_degrees(path: Path, reference: Vector, positions: np.ndarray, topocentric: np.ndarray) -> earth.ToDegrees:
    """`topocentric` has where the cameras at `positions` are known to be, about the reference. There may be none."""
    from_topocentric = earth.from_topocentric(*reference)
    if "topocentric" in path.name.lower():
        return from_topocentric
    stated_map = _stated_map(path)
    if not len(positions):
        return stated_map or from_topocentric
    from_map = stated_map or _fitted_map(reference, positions, from_topocentric(topocentric))

    def error(system: earth.ToDegrees) -> float:
        places = np.stack(pymap3d.geodetic2enu(*system(positions).T, *reference), 1)
        misses = (places - topocentric)[:, :2]
        if stated_map is None:  # the fitted offset would win by its shift alone
            misses -= misses.mean(0)
        return float(np.linalg.norm(misses))

    return min(from_topocentric, from_map, key=error)
