"""From the GPS in photos to metres and north.

GPS altitudes drift by tens of metres, which would tilt a fit in three dimensions. So up comes from the scene, and the
GPS gives only the scale, the heading and the place.
"""

import math
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pymap3d
from PIL import ExifTags, Image
from scipy.spatial.distance import pdist
from scipy.spatial.transform import Rotation

from splattrain.geometry.camera import Camera
from splattrain.geometry.vertical import true_up
from splattrain.geometry.world import LEVEL_UP, Georeference, Similarity, levelling
from splattrain.scene.photos.photo_files import open_image
from splattrain.support.sampling import spaced

_FEWEST_FIXES = 4
_SHORTEST_RADIUS = 8.0  # metres: the RMS distance of the fixes from their middle
_LARGEST_ERROR = 0.5  # of that radius
_OUTLIER = 5  # times the median error
_SMALLEST_OUTLIER = 3.0  # metres
_MOST_PAIRED = 1000  # fixes whose distances give the scale
_MUCH_BETTER = 0.5  # the share of the error that the GPS's own up must leave, to overrule the scene's
_GOOD_ERROR = 10.0  # metres. A fit is poor if it misses by more, or by more than this share of the radius:
_GOOD_SHARE_OF_RADIUS = 0.2
_MOST_LEFT_OUT = 0.2  # of the fixes, in a good fit
_SECONDS_DECIMALS = 5  # of arc: a third of a millimetre
_HORIZONTAL = [0, 2]  # east and north


class Fix(NamedTuple):
    latitude: float
    longitude: float
    altitude: float  # NaN if the photo has none


class GpsFit(NamedTuple):
    to_metres: Similarity  # to east, down and north of the origin
    origin: Georeference
    photos: int
    error: float  # the RMS horizontal distance between a camera and its fix, in metres
    radius: float
    left_out: int  # photos whose fixes are outliers

    @property
    def warning(self) -> str | None:
        faults = []
        if self.error > min(_GOOD_ERROR, _GOOD_SHARE_OF_RADIUS * self.radius):
            faults.append(f"the cameras miss their GPS positions by {self.error:.1f} m")
        if self.left_out > _MOST_LEFT_OUT * (self.photos + self.left_out):
            faults.append(f"the positions of {self.left_out} photos do not fit at all")
        if not faults:
            return None
        return (
            f"The GPS fit is poor: {', and '.join(faults)}. The scale, the heading and the place may all be off. "
            "Check a distance that you know before you measure"
        )

    def __str__(self) -> str:
        return (
            f"In metres and north-aligned, about {self.origin.latitude:.6f}, {self.origin.longitude:.6f}. "
            f"{self.photos} cameras lie {self.error:.1f} m (RMS) from their GPS positions, "
            f"which lie {self.radius:.0f} m from their middle"
        )


class UntrustedGpsError(Exception):
    """Its text says why, as a part of a sentence."""


def read_fix(path: Path) -> Fix | None:
    def degrees(value: ExifTags.GPS, side: ExifTags.GPS, negative: str) -> float:
        whole, minutes, seconds = map(float, tags[value])
        sign = -1 if str(tags.get(side, "")).upper().startswith(negative) else 1
        return sign * (whole + minutes / 60 + seconds / 3600)

    try:
        with warnings.catch_warnings(), open_image(path) as image:
            warnings.simplefilter("ignore")
            tags = image.getexif().get_ifd(ExifTags.IFD.GPSInfo)
        latitude = degrees(ExifTags.GPS.GPSLatitude, ExifTags.GPS.GPSLatitudeRef, "S")
        longitude = degrees(ExifTags.GPS.GPSLongitude, ExifTags.GPS.GPSLongitudeRef, "W")
        altitude = float(tags.get(ExifTags.GPS.GPSAltitude, math.nan))
    except Exception:  # a missing or damaged tag, for which Pillow raises all kinds
        return None
    if tags.get(ExifTags.GPS.GPSAltitudeRef) in (1, b"\x01"):  # below sea level
        altitude = -altitude
    return checked_fix(latitude, longitude, altitude)


def checked_fix(latitude: float, longitude: float, altitude: float) -> Fix | None:
    has_no_lock = latitude == longitude == 0
    is_on_earth = abs(latitude) <= 90 and abs(longitude) <= 180
    return Fix(latitude, longitude, altitude) if is_on_earth and not has_no_lock else None


def gps_exif(fix: Fix) -> Image.Exif:
    def sexagesimal(degrees: float) -> tuple[int, int, float]:
        minutes, seconds = divmod(round(abs(degrees) * 3600, _SECONDS_DECIMALS), 60)
        return *divmod(int(minutes), 60), round(seconds, _SECONDS_DECIMALS)

    tags: dict[int, object] = {
        ExifTags.GPS.GPSLatitudeRef: "S" if fix.latitude < 0 else "N",
        ExifTags.GPS.GPSLatitude: sexagesimal(fix.latitude),
        ExifTags.GPS.GPSLongitudeRef: "W" if fix.longitude < 0 else "E",
        ExifTags.GPS.GPSLongitude: sexagesimal(fix.longitude),
    }
    if math.isfinite(fix.altitude):
        tags[ExifTags.GPS.GPSAltitudeRef] = bytes([fix.altitude < 0])
        tags[ExifTags.GPS.GPSAltitude] = round(abs(fix.altitude), 3)
    exif = Image.Exif()
    exif[ExifTags.IFD.GPSInfo] = tags
    return exif


def in_metres(fixes: list[Fix]) -> tuple[Georeference, np.ndarray]:
    """An origin among the fixes, and their places east, down and north of it."""
    latitudes, longitudes, altitudes = np.array(fixes).T
    is_known = np.isfinite(altitudes)
    altitude = float(np.median(altitudes[is_known])) if is_known.any() else 0.0
    latitude, longitude = (float(np.quantile(each, 0.5, method="lower")) for each in (latitudes, longitudes))
    altitudes = np.where(is_known, altitudes, altitude)
    east, north, up = pymap3d.geodetic2enu(latitudes, longitudes, altitudes, latitude, longitude, altitude)
    return Georeference(latitude, longitude, altitude), np.stack([east, -up, north], 1)


def _level_fit(positions: np.ndarray, places: np.ndarray, up: np.ndarray) -> tuple[Similarity, np.ndarray]:
    """Of the motions that level the scene, the one that takes the positions to the places; and each one's error."""
    level = levelling(up)
    flat = level.apply(positions)[:, _HORIZONTAL]
    wanted = places[:, _HORIZONTAL]
    paired = spaced(len(flat), _MOST_PAIRED)
    distances = pdist(flat[paired])
    scale = float(np.median(pdist(wanted[paired])[distances > 0] / distances[distances > 0])) if distances.any() else 0
    if not scale:
        raise UntrustedGpsError("most of its photos have one and the same position")
    bearings, wanted_bearings = ((each - np.median(each, 0)) @ [1, 1j] for each in (flat, wanted))
    heading = np.angle(np.sum((wanted_bearings - wanted_bearings.mean()) * np.conj(bearings)))
    motion = level.then(Similarity.of(scale, Rotation.from_rotvec(heading * np.array(LEVEL_UP))))
    misses = places - motion.apply(positions)
    translation = misses.mean(0)
    horizontal_misses = np.linalg.norm((misses - translation)[:, _HORIZONTAL], axis=1)
    return motion.then(Similarity.of(translation=translation)), horizontal_misses


def _rms(values: np.ndarray) -> float:
    return math.sqrt(np.mean(values**2))


def fit_gps(cameras: list[Camera], fixes: list[Fix | None], points: np.ndarray, up: np.ndarray | None = None) -> GpsFit:
    """`up` is the scene's, if it is known. Raises UntrustedGpsError."""
    known = [fix for fix in fixes if fix]
    if len(known) < _FEWEST_FIXES:
        raise UntrustedGpsError(f"{len(known)} of its {len(fixes)} photos have GPS, and at least {_FEWEST_FIXES} must")
    positions = np.array([camera.position for camera, fix in zip(cameras, fixes, strict=True) if fix])
    origin, places = in_metres(known)
    from_origin = np.linalg.norm(places, axis=1)
    is_near = from_origin <= 2 * _OUTLIER * np.median(from_origin)  # a stale fix may be from another town
    positions, places = positions[is_near], places[is_near]
    radius = _rms(np.linalg.norm((places - places.mean(0))[:, _HORIZONTAL], axis=1))
    if radius < _SHORTEST_RADIUS:
        raise UntrustedGpsError(
            f"its photos lie only {radius:.1f} m from their middle, "
            f"and GPS errs by metres: {_SHORTEST_RADIUS:.0f} m are needed"
        )

    if up is None:
        up = true_up(cameras, points)
    errors = _level_fit(positions, places, up)[1]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of a straight path, whose rotation about itself is unknown
        rotation = Rotation.align_vectors(places - places.mean(0), positions - positions.mean(0))[0]
    gps_up = true_up(cameras, points, guess=rotation.inv().apply(LEVEL_UP))
    gps_errors = _level_fit(positions, places, gps_up)[1]
    if _rms(errors) > _SMALLEST_OUTLIER and _rms(gps_errors) < _MUCH_BETTER * _rms(errors):
        up, errors = gps_up, gps_errors

    is_inlier = errors <= max(_SMALLEST_OUTLIER, _OUTLIER * float(np.median(errors)))
    motion, errors = _level_fit(positions[is_inlier], places[is_inlier], up)
    if _rms(errors) > _LARGEST_ERROR * radius:
        raise UntrustedGpsError(
            f"its GPS positions miss the cameras by {_rms(errors):.0f} m, too much for a path of this size"
        )
    return GpsFit(motion, origin, len(errors), _rms(errors), radius, left_out=len(known) - len(errors))
