"""A 360° camera's raw pictures: where the two circles are, and how the two lenses are turned against each other."""

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps
from scipy.ndimage import gaussian_filter, gaussian_filter1d, map_coordinates

Box = tuple[float, float, float, float]  # left, top, right and bottom, as shares of the picture's sides

_HALVES: tuple[Box, Box] = ((0, 0, 0.5, 1), (0.5, 0, 1, 1))
_RAW_ENDINGS = (".insv", ".insp", ".osv")  # Insta360's and DJI's, whose corners need not be black
_CIRCLE_SIDE = 64  # pixels, at which circles are looked for
_SHAPES = (1.7, 2.05)  # the longer side over the shorter: from 16:9, with a black bar, to two squares
_OUTSIDE = 1.12  # of a circle's radius. Some circles are cut by the frame
_RIM = (0.75, 0.9)
_DARK = 24  # of 255, or this share of the rim's brightness:
_DARK_SHARE = 0.3
_LEAST_DARK = 0.95  # of what is outside
_LEAST_LIT = 0.5  # of the rim

_SEAM_SIDE = 384  # pixels, at which the lenses are compared
_SEAM_SAMPLES = 720
_SEAM_RADII = np.arange(0.78, 0.985, 0.005)  # of the circle's: fields of view from 183° to 230°
_COARSEST_DETAIL = 10  # degrees along the seam. What changes more slowly is vignetting
_LEAST_AGREEMENT = 0.3  # a correlation
_STEREO_AGREEMENT = 0.6


class BackToBack(NamedTuple):
    roll: float  # radians. The second lens is the first after half a turn about its y, and then this about its axis
    seam: float  # the radius in pixels at which both lenses look 90° off their axes


def _is_circle(picture: Image.Image) -> bool:
    square = np.asarray(picture.convert("L").resize((_CIRCLE_SIDE, _CIRCLE_SIDE), Image.Resampling.BOX))
    offsets = (np.indices(square.shape) + 0.5) / (_CIRCLE_SIDE / 2) - 1
    radii = np.hypot(*offsets)
    is_rim = (radii > _RIM[0]) & (radii < _RIM[1])
    is_dark = square[radii > _OUTSIDE] <= max(_DARK, _DARK_SHARE * float(np.median(square[is_rim])))
    is_at_the_sides = np.abs(offsets[1]) > np.abs(offsets[0])  # a picture between black bars is lit only there
    lit_shares = [np.mean(square[is_rim & part] > _DARK) for part in (is_at_the_sides, ~is_at_the_sides)]
    return bool(is_dark.mean() >= _LEAST_DARK and min(lit_shares) >= _LEAST_LIT)


def find_circles(picture: Image.Image) -> tuple[Box, Box] | None:
    """Two image circles with black around them, side by side or one above the other."""
    if not _SHAPES[0] < max(picture.size) / min(picture.size) < _SHAPES[1]:
        return None
    if picture.height > picture.width:
        boxes = find_circles(picture.transpose(Image.Transpose.TRANSPOSE))
        return boxes and (_transposed(boxes[0]), _transposed(boxes[1]))
    height = min(1, picture.width / 2 / picture.height)
    grey = picture.convert("L")
    for top in dict.fromkeys((0, (1 - height) / 2)):
        boxes = (0, top, 0.5, top + height), (0.5, top, 1, top + height)
        if all(_is_circle(cut(grey, box)) for box in boxes):
            return boxes
    return None


def _is_said_to_be_dual(path: Path, chosen_lens: str) -> bool:
    return chosen_lens == "dual-fisheye" or (chosen_lens == "auto" and path.suffix.lower() in _RAW_ENDINGS)


def circles_for(picture: Image.Image, path: Path, chosen_lens: str) -> tuple[Box, Box] | None:
    """Where to cut a picture from this file into its two lenses, if it has two. `chosen_lens` is the user's word."""
    if chosen_lens in ("perspective", "360"):
        return None
    if boxes := find_circles(picture):
        return boxes
    if not _is_said_to_be_dual(path, chosen_lens) or max(picture.size) < _SHAPES[0] * min(picture.size):
        return None
    return _HALVES if picture.width > picture.height else (_transposed(_HALVES[0]), _transposed(_HALVES[1]))


def is_lens_picture(picture: Image.Image, path: Path, chosen_lens: str) -> bool:
    """Whether a picture from one of a file's two tracks is that of one lens."""
    if chosen_lens in ("perspective", "360"):
        return False
    side = min(picture.size)
    return _is_said_to_be_dual(path, chosen_lens) or _is_circle(ImageOps.fit(picture, (side, side)))


def _transposed(box: Box) -> Box:
    left, top, right, bottom = box
    return top, left, bottom, right


def cut(picture: Image.Image, box: Box) -> Image.Image:
    left, top, right, bottom = box
    x = round(left * picture.width)
    y = round(top * picture.height)
    width = round((right - left) * picture.width)  # the same for both circles
    height = round((bottom - top) * picture.height)
    return picture.crop((x, y, x + width, y + height))


def _grey(path: Path) -> np.ndarray:
    with Image.open(path) as image:
        return np.asarray(ImageOps.fit(image.convert("L"), (_SEAM_SIDE, _SEAM_SIDE)), float)


def _rings(grey: np.ndarray, radius: float) -> np.ndarray:
    """`[radii, samples]`: unit vectors of the detail along each ring that may be the seam, clockwise from x."""
    angles = np.linspace(0, 2 * math.pi, _SEAM_SAMPLES, endpoint=False)
    places = _SEAM_SIDE / 2 - 0.5 + radius * _SEAM_RADII[:, None] * np.array([np.sin(angles), np.cos(angles)])[:, None]
    rings = map_coordinates(gaussian_filter(grey, 1), places, order=1, mode="nearest")
    rings -= gaussian_filter1d(rings, _COARSEST_DETAIL * _SEAM_SAMPLES / 360, axis=1, mode="wrap")
    return np.asarray(rings / (np.linalg.norm(rings, axis=1, keepdims=True) + 1))


def _are_alike(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether the middles of two pictures show the same, as those of a stereo camera do."""
    middle = slice(_SEAM_SIDE // 4, -_SEAM_SIDE // 4)
    one, other = (each[middle, middle] - each[middle, middle].mean(1, keepdims=True) for each in (first, second))
    return bool(np.sum(one * other) > _STEREO_AGREEMENT * np.linalg.norm(one) * np.linalg.norm(other))


def measure_rig(pairs: list[tuple[Path, Path]], side: int, radius: float) -> BackToBack | None:
    """From some moments' two photos, of this `side`, with circles of this `radius`. None unless they are back to back.

    Both lenses see the ring at 90° from their axes, one clockwise and the other anticlockwise.
    """
    greys = [(_grey(first), _grey(second)) for first, second in pairs]
    if np.mean([_are_alike(*pair) for pair in greys]) > 0.5:
        return None
    agreement = np.zeros((len(_SEAM_RADII), _SEAM_SAMPLES))
    for pair in greys:
        first, second = (np.fft.rfft(_rings(grey, radius / side * _SEAM_SIDE)) for grey in pair)
        agreement += np.fft.irfft(first * second) / len(greys)  # a convolution, by the sum of the two angles
    ring, shift = np.unravel_index(agreement.argmax(), agreement.shape)
    if agreement[ring, shift] < _LEAST_AGREEMENT:
        return None
    return BackToBack(roll=2 * math.pi * int(shift) / _SEAM_SAMPLES - math.pi, seam=float(radius * _SEAM_RADII[ring]))
