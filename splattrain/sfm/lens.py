"""Which kind of lens took some photos, and the COLMAP camera to start it from."""

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image

from splattrain.support.sampling import spaced

_PHOTOS_SAMPLED = 8
_SIDE = 256  # the longer one, at which they are compared
_SMOOTH_SEAM = 2  # the step from the last column to the first, over that between neighbouring columns
_PLAIN_POLE = 0.35  # the change along the top and bottom rows, over that along the middle one
_DARK = 24  # of 255
_LEAST_DARK_SHARE = 0.04  # of the frame, outside an image circle
_ROUND = 0.97  # the share of the frame on which a disc and the lit part must agree
_SMALLEST_CIRCLE = 0.9  # its diameter, over the frame's shorter side
_FISHEYE_FIELD = math.pi  # a first guess, across the image circle or the diagonal


class Lens(NamedTuple):
    kind: str  # "perspective", "fisheye" or "360"
    circle: float | None = None  # the radius in pixels of a fisheye's image circle, if the frame shows its rim
    seam: float | None = None  # the radius in pixels at which it looks 90° off its axis, if that was measured

    def colmap_camera(self, width: int, height: int) -> tuple[str, str]:
        """The model, and its first parameters if COLMAP cannot guess them."""
        if self.kind == "360":
            return "EQUIRECTANGULAR", f"{width},{height}"
        if self.kind == "fisheye":
            focal = 2 * (self.seam or self.circle or math.hypot(width, height) / 2) / _FISHEYE_FIELD
            return "RADIAL_FISHEYE", f"{focal},{width / 2},{height / 2},0,0"
        return "SIMPLE_RADIAL", ""


def is_panorama(image: Image.Image) -> bool:
    """Twice as wide as high, and either tagged so, or with sides that meet and poles that are points."""
    if abs(image.width - 2 * image.height) > 2:
        return False
    xmp = image.info.get("xmp") or b""
    if b"equirectangular" in (xmp if isinstance(xmp, bytes) else xmp.encode()):
        return True
    grey = np.asarray(image.convert("L").resize((_SIDE, _SIDE // 2), Image.Resampling.BOX), float)
    steps = np.abs(grey - np.roll(grey, 1, axis=1))
    has_no_seam = steps[:, 0].mean() < _SMOOTH_SEAM * steps[:, [1, -1]].mean()
    return bool(has_no_seam and steps[[0, -1]].mean() < _PLAIN_POLE * steps.mean())


def distances_from_middle(width: int, height: int) -> np.ndarray:
    rows, columns = np.indices((height, width)) + 0.5
    return np.asarray(np.hypot(columns - width / 2, rows - height / 2))


def _image_circle(paths: list[Path]) -> float | None:
    """The radius of the disc outside which every photo is black, if that disc reaches about to the frame's edge."""
    greys = []
    for path in paths:
        with Image.open(path) as image:
            longer_side = max(image.size)
            image.thumbnail((_SIDE, _SIDE))
            greys.append(np.asarray(image.convert("L")))
    is_lit = np.max(greys, axis=0) > _DARK
    if not is_lit.any() or is_lit.mean() > 1 - _LEAST_DARK_SHARE:
        return None
    distances = distances_from_middle(*is_lit.shape[::-1])
    radius = float(np.quantile(distances, is_lit.mean()))
    is_round = np.mean((distances <= radius) == is_lit) > _ROUND
    fills_frame = radius > _SMALLEST_CIRCLE * min(is_lit.shape) / 2
    return radius * longer_side / max(is_lit.shape) if is_round and fills_frame else None


def _is_named_fisheye(path: Path) -> bool:
    with Image.open(path) as image:
        name = image.getexif().get_ifd(ExifTags.IFD.Exif).get(ExifTags.Base.LensModel, "")
    return "fisheye" in str(name).lower().replace("-", "")


def find_lens(paths: list[Path], are_panoramas: bool, chosen: str) -> Lens:
    """For photos of one size. `chosen` is the user's word, or "auto"."""
    if chosen == "360" or (chosen == "auto" and are_panoramas):
        return Lens("360")
    if chosen == "perspective":
        return Lens("perspective")
    circle = _image_circle([paths[index] for index in spaced(len(paths), _PHOTOS_SAMPLED)])
    if chosen in ("fisheye", "dual-fisheye") or circle or _is_named_fisheye(paths[0]):
        return Lens("fisheye", circle)
    return Lens("perspective")
