"""Whether RealityScan's x and y are longitudes and latitudes. Its CSV does not say."""

from collections.abc import Callable

import numpy as np

from splattrain.scene.readers.apps.common import Vector
from splattrain.support.sampling import spaced

_PHOTOS_SAMPLED = 5
_SAME_PLACE = 0.01  # degrees, between a camera and its photo's GPS
_BULK = 0.8  # the quantile that a spread is measured at, so that no stray camera decides it
_NARROW = 0.05  # in x and y: 5 km, or 5 cm
_WIDEST = 5.0
_FAR_FROM_ORIGIN = 10  # times the width. RealityScan puts a scene without coordinates about the origin
_STEEP = 10  # the spread of heights over the width. In degrees and metres, even a level flight has more
_SHEER = 100
_LEVEL = 1e-6  # the spread of heights that were all set to one value


def _spread(offsets: np.ndarray) -> float:
    return 2 * float(np.quantile(np.abs(offsets), _BULK, method="lower"))


def _offsets(positions: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """The short way round the earth, in x."""
    offsets = positions - centre
    offsets[..., 0] = (offsets[..., 0] + 180) % 360 - 180
    return np.asarray(offsets)


def are_in_degrees(positions: np.ndarray, gps_of: Callable[[int], Vector | None]) -> bool:
    """The photos' GPS settles it, if it agrees. Otherwise degrees show as a path that is thin, or tiny and far off."""
    middle = np.quantile(positions, 0.5, axis=0, method="lower")
    if (np.abs(middle[:2]) > (360, 90)).any():
        return False
    fixes = {index: fix for index in spaced(len(positions), _PHOTOS_SAMPLED) if (fix := gps_of(index))}
    for index, (latitude, longitude, _) in fixes.items():
        if np.abs(_offsets(positions[index, :2], np.array([longitude, latitude]))).max() < _SAME_PLACE:
            return True
    east, north, up = _offsets(positions, middle).T
    width = max(_spread(east), _spread(north))
    height = _spread(up)
    if width > _WIDEST or (fixes and width > _NARROW):
        return False
    is_far = np.abs(middle[:2]).max() > max(1, _FAR_FROM_ORIGIN * width)
    if is_far and (width < _NARROW or height > _STEEP * width or height < _LEVEL):
        return True
    return width > 0 and height > _SHEER * width
