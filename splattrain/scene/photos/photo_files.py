"""Opening photo files within the size limits, and bringing their pixels to 8 bits."""

import contextlib
import os
import warnings
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image

from splattrain.scene.model import Source
from splattrain.scene.names import HEIF, UNDECODED
from splattrain.scene.orientation import (
    exif_orientation,
    orientation_applied_by_pillow,
    oriented_size,
    with_orientation_undone,
)
from splattrain.scene.video_frames import UNTAGGED, Provenance, read_provenance
from splattrain.support import limits
from splattrain.support.errors import SplatTrainError, import_extra, reason


class UnreadablePhotoError(Exception):
    """This photo is skipped, and the run goes on."""


@dataclass(frozen=True)
class PhotoHeader:
    """The size is that of the stored pixels, before any EXIF orientation is applied."""

    width: int
    height: int
    orientation: int
    provenance: Provenance = UNTAGGED


@cache
def _enable_heif() -> None:
    try:
        import_extra("pillow_heif", "sfm", "HEIC").register_heif_opener()
    except SplatTrainError as error:
        raise UnreadablePhotoError(error) from error


def open_image(path: Path) -> Image.Image:
    """Open a file without decoding it. Our size limit stands in for Pillow's lower one."""
    if Image.MAX_IMAGE_PIXELS is not None and Image.MAX_IMAGE_PIXELS < limits.IMAGE_PIXELS:
        Image.MAX_IMAGE_PIXELS = limits.IMAGE_PIXELS
    too_large = SplatTrainError(
        f"{path} is over the limit of {limits.IMAGE_PIXELS // 10**6} megapixels or {limits.IMAGE_SIDE} pixels a side. "
        "Shrink the photos."
    )
    suffix = path.suffix.lower()
    if suffix in UNDECODED:  # Pillow would open some RAW files as TIFF, and give the thumbnail
        raise UnreadablePhotoError(f"in {UNDECODED[suffix]} format: convert it to JPEG or PNG")
    if suffix in HEIF:
        _enable_heif()
    if not os.path.isfile(path):
        raise UnreadablePhotoError("not a plain file")
    try:
        image = Image.open(path)
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise too_large from None
    except Exception as error:  # Pillow's plugins raise all kinds
        cause = "not an image" if isinstance(error, Image.UnidentifiedImageError) else reason(error)
        raise UnreadablePhotoError(cause) from error
    if image.width * image.height > limits.IMAGE_PIXELS or max(image.size) > limits.IMAGE_SIDE:
        image.close()
        raise too_large
    return image


def is_deep(image: Image.Image) -> bool:
    """Whether it is one band of wide integers or floats."""
    return image.mode.startswith(("I", "F"))


def eight_bit(image: Image.Image) -> Image.Image:
    """RGB, or RGBA if some pixel is not opaque."""
    if is_deep(image):  # `convert` would clip these, not scale them
        white = 1 if image.mode == "F" else 65535
        values = np.nan_to_num(np.asarray(image, np.float32)) * (255 / white)
        image = Image.fromarray(values.round().clip(0, 255).astype(np.uint8))
    has_alpha_band = "A" in image.getbands()[1:] and image.mode != "LAB"
    if has_alpha_band or "transparency" in image.info:
        image = image.convert("RGBA")
        least_alpha, _ = image.getchannel("A").getextrema()
        if least_alpha != 255:
            return image
    return image if image.mode == "RGB" else image.convert("RGB")


def read_header(path: Path) -> PhotoHeader:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        with open_image(path) as image:
            width, height = oriented_size(image.size, orientation_applied_by_pillow(image))
            return PhotoHeader(width, height, exif_orientation(image), read_provenance(image))


def pixels_to_decode(source: Source) -> int:
    """Zero for a photo that is given as an array, or that can no longer be read."""
    if source.path is not None:
        with contextlib.suppress(UnreadablePhotoError):
            header = read_header(source.path)
            return header.width * header.height
    return 0


def read_stored_pixels(path: Path) -> tuple[Image.Image, int]:
    """The decoded image as it is stored, and its EXIF orientation."""
    with open_image(path) as image:
        orientation = exif_orientation(image)
        applied = orientation_applied_by_pillow(image)
        try:
            image.load()
        except MemoryError:
            raise
        except Exception as error:  # Pillow's plugins raise all kinds
            raise UnreadablePhotoError(reason(error)) from error
        return with_orientation_undone(image, applied), orientation
