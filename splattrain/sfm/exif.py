"""What EXIF says of a photo's camera, and keeping that true of a smaller copy.

COLMAP's first guess of a focal length is from the 35 mm equivalent. Failing that, it is from the length in millimetres,
with the sensor's resolution or with the size that it knows for that model of camera.
"""

import math
from collections.abc import Collection
from typing import Any, NamedTuple

from PIL import ExifTags, Image
from PIL.TiffImagePlugin import IFDRational

from splattrain.scene.orientation import Size, same_shape

_Tag = ExifTags.Base
_SIDES = (_Tag.ExifImageWidth, _Tag.ExifImageHeight)
_RESOLUTIONS = (_Tag.FocalPlaneXResolution, _Tag.FocalPlaneYResolution)


class CameraTags(NamedTuple):
    """Photos that differ in any of these have different focal lengths. A number that is not given is zero."""

    name: tuple[str, ...]  # the maker, the model and the lens
    focal: float  # in millimetres
    equivalent: float  # on 35 mm film
    zoom: float  # digital; 1 for none
    shrunk_by: float  # since the sensor's resolution was written; 1 if it is not given

    def focal_correction(self, others: Collection["CameraTags"]) -> float:
        """What COLMAP's first guess must be multiplied by. Some cameras count the zoom into the equivalent."""
        if not self.equivalent:
            return self.zoom / self.shrunk_by
        is_zoom_left_out = any(each[:3] == self[:3] and each.zoom != self.zoom for each in others)
        return self.zoom if is_zoom_left_out else 1


def _positive(value: Any) -> float:
    try:
        number = float(value)
    except (TypeError, ValueError, ZeroDivisionError):
        return 0
    return number if 0 < number < math.inf else 0


def _shrunk_by(details: dict[int, Any], size: Size) -> float:
    """An editor may reduce a photo and leave its tags. A crop changes the shape, and leaves the resolution true."""
    short_side, long_side = sorted(round(_positive(details.get(tag))) for tag in _SIDES)
    is_same_picture = short_side and same_shape((long_side, short_side), (max(size), min(size)))
    return long_side / max(size) if is_same_picture and _positive(details.get(_RESOLUTIONS[0])) else 1


def camera_tags(exif: Image.Exif, size: Size) -> CameraTags:
    details = exif.get_ifd(ExifTags.IFD.Exif)
    return CameraTags(
        name=(str(exif.get(_Tag.Make)), str(exif.get(_Tag.Model)), str(details.get(_Tag.LensModel))),
        focal=_positive(details.get(_Tag.FocalLength)),
        equivalent=_positive(details.get(_Tag.FocalLengthIn35mmFilm)),
        zoom=max(1, round(_positive(details.get(_Tag.DigitalZoomRatio)), 2)),
        shrunk_by=_shrunk_by(details, size),
    )


def resize_tags(exif: Image.Exif, before: Size, after: Size) -> None:
    """Make the tags of a photo fit its resized copy."""
    details = exif.get_ifd(ExifTags.IFD.Exif)
    scale = max(after) / max(before) / _shrunk_by(details, before)
    for tag in _RESOLUTIONS:
        if resolution := _positive(details.get(tag)):
            details[tag] = IFDRational(resolution * scale)
    for tag, side in zip(_SIDES, after, strict=True):
        if tag in details:
            details[tag] = side
