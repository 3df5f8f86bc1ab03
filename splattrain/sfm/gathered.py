"""A photo in the new scene's folder, and how it is written there."""

import re
from collections.abc import Hashable
from pathlib import Path, PurePath
from typing import NamedTuple

from PIL import Image

from splattrain.scene.names import LENS_FOLDERS
from splattrain.scene.orientation import UPRIGHT
from splattrain.sfm.dual_fisheye import Box
from splattrain.sfm.lens import is_panorama
from splattrain.sfm.request import Request

_DEFAULT_SIZE = 1600
_DEFAULT_PANORAMA_SIZE = 3200  # each of its six views gets a quarter of this
_JPEG_QUALITY = 95
_FULL_CHROMA = 0  # Pillow's number for 4:4:4
_STRAY_BYTE = re.compile("[\udc80-\udcff]")  # how Python holds a byte of a file name that is not UTF-8


class RigPart(NamedTuple):
    """One of the two lenses of a 360° camera."""

    lens: int  # 0 or 1
    box: Box | None  # where it was cut from a picture of both


class Gathered(NamedTuple):
    name: str  # within the scene's folder of photos
    size: tuple[int, int]
    camera: Hashable  # with the size and the part, what tells its camera from the others
    is_panorama: bool
    source_name: str  # what its mask is named after
    origin: Path | None = None  # the file that it is a copy of; None for a video's frame
    orientation: int = UPRIGHT  # the EXIF turn that was applied
    part: RigPart | None = None


def utf8_name(name: PurePath) -> str:
    """The name with each byte that is not UTF-8 written as %xx, since a COLMAP model holds names as text."""
    return _STRAY_BYTE.sub(lambda stray: "%" + stray[0].encode(errors="surrogateescape").hex(), str(name))


def name_in_scene(prefix: str, name: PurePath, part: RigPart | None) -> str:
    """COLMAP pairs a rig's photos by what follows the folder of their lens."""
    return utf8_name(PurePath(prefix, LENS_FOLDERS[part.lens] if part else "", name))


def is_taken_as_panorama(image: Image.Image, request: Request) -> bool:
    return request.lens == "360" or (request.lens == "auto" and is_panorama(image))


def longest_side(request: Request, as_panorama: bool) -> int:
    """Zero for no limit."""
    if request.max_size is not None:
        return request.max_size
    return _DEFAULT_PANORAMA_SIZE if as_panorama else _DEFAULT_SIZE


def shrink(image: Image.Image, max_size: int) -> None:
    if max_size:
        image.thumbnail((max_size, max_size), Image.Resampling.LANCZOS)


def save(image: Image.Image, path: Path, exif: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, quality=_JPEG_QUALITY, subsampling=_FULL_CHROMA, exif=exif, icc_profile=None)
