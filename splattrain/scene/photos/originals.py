"""What a photo was before it was reduced or turned. Ground control points are marked on that."""

import re
from pathlib import Path
from typing import NamedTuple

from PIL import ExifTags, Image

from splattrain.scene.orientation import UPRIGHT, Size, same_shape
from splattrain.scene.photos.photo_files import open_image

_NOTE = "splattrain: made from {}x{} pixels, which EXIF orientation {} had turned upright"
_NOTE_PATTERN = re.compile(_NOTE.format(r"([1-9]\d{0,5})", r"([1-9]\d{0,5})", "([1-8])"))


class Original(NamedTuple):
    size: Size  # in either order
    orientation: int  # that has been applied to it


def _noted(exif: Image.Exif) -> Original | None:
    found = _NOTE_PATTERN.fullmatch(str(exif.get(ExifTags.Base.ImageHistory)))
    return Original((int(found[1]), int(found[2])), int(found[3])) if found else None


def note_original(exif: Image.Exif, original: Original) -> None:
    """In the tags of a copy. The copy of a copy keeps the first note."""
    if _noted(exif) is None:
        exif[ExifTags.Base.ImageHistory] = _NOTE.format(*original.size, original.orientation)


def read_original(path: Path) -> Original | None:
    """From `prepare`'s note; or else from the size in the camera's tags, which many editors leave as it was."""
    try:
        with open_image(path) as image:
            exif = image.getexif()
            if original := _noted(exif):
                return original
            details = exif.get_ifd(ExifTags.IFD.Exif)
            sides = sorted(int(details[tag]) for tag in (ExifTags.Base.ExifImageWidth, ExifTags.Base.ExifImageHeight))
            size = (sides[0], sides[1])
            is_same_picture = min(size) > 0 and same_shape(size, (min(image.size), max(image.size)))
    except Exception:  # a missing or damaged tag, for which Pillow raises all kinds
        return None
    return Original(size, UPRIGHT) if is_same_picture else None
