"""How a photo was exposed, from its EXIF."""

import math
import warnings

from PIL import ExifTags

from splattrain.scene.model import View
from splattrain.scene.photos.photo_files import open_image

_BASE_ISO = 100
_PLAUSIBLE = (-10, 25)


def exposure_value(view: View) -> float | None:
    """EV at ISO 100: about 15 in sunshine and 6 indoors. One more means half the light. None if it is not recorded."""
    if view.source.path is None:
        return None
    try:
        with warnings.catch_warnings(), open_image(view.source.path) as image:
            warnings.simplefilter("ignore")
            if image.format == "PNG" and "exif" not in image.info:  # Pillow would decode it whole to look for a tag
                return None
            tags = image.getexif().get_ifd(ExifTags.IFD.Exif)
        seconds = float(tags[ExifTags.Base.ExposureTime])
        f_number = float(tags[ExifTags.Base.FNumber])
        iso = tags[ExifTags.Base.ISOSpeedRatings]
        iso = float(iso[0] if isinstance(iso, tuple) else iso)
        value = math.log2(f_number**2 / seconds * _BASE_ISO / iso)
    except Exception:  # a missing or damaged tag, for which Pillow raises all kinds
        return None
    return value if _PLAUSIBLE[0] < value < _PLAUSIBLE[1] else None
