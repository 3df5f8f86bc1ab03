"""Pairing a model's photos with files: which file, which way up, and at what size."""

import os
import warnings
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image

from splattrain import limits
from splattrain.camera import shrunk
from splattrain.config import Config
from splattrain.errors import SplatTrainError, reason
from splattrain.scene.layout import reductions
from splattrain.scene.lenses import Lens
from splattrain.scene.names import UNDECODED, Finder

_EXIF_ORIENTATION = 0x0112
_INRIA_WIDTH = 1600  # what `-r -1` caps the width at


class UnreadablePhotoError(Exception):
    """This photo is skipped, and the run goes on."""


@dataclass(frozen=True)
class Header:
    width: int
    height: int
    orientation: int


def open_image(path: Path) -> Image.Image:
    """Open a file without decoding it. Our size limit stands in for Pillow's lower one."""
    if Image.MAX_IMAGE_PIXELS is not None and Image.MAX_IMAGE_PIXELS < limits.IMAGE_PIXELS:
        Image.MAX_IMAGE_PIXELS = limits.IMAGE_PIXELS
    too_large = SplatTrainError(
        f"{path} is over the limit of {limits.IMAGE_PIXELS // 10**6} megapixels or {limits.IMAGE_SIDE} pixels a side. "
        "Shrink the photos."
    )
    kind = UNDECODED.get(path.suffix.lower())
    undecoded = SplatTrainError(
        f"{path} is in {kind} format, which cannot be decoded here. Convert the photos to JPEG or PNG."
    )
    if kind == "RAW":  # Pillow would open some of these as TIFF, and give the thumbnail
        raise undecoded
    if not os.path.isfile(path):
        raise UnreadablePhotoError("not a plain file")
    try:
        image = Image.open(path)
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise too_large from None
    except Exception as error:  # Pillow's plugins raise all kinds
        if kind:
            raise undecoded from error
        raise UnreadablePhotoError(
            "not an image" if isinstance(error, Image.UnidentifiedImageError) else reason(error)
        ) from error
    if image.width * image.height > limits.IMAGE_PIXELS or max(image.size) > limits.IMAGE_SIDE:
        image.close()
        raise too_large
    return image


def eight_bit(image: Image.Image) -> Image.Image:
    """RGB, or RGBA if some pixel is not opaque."""
    if image.mode.startswith(("I", "F")):  # `convert` would clip these, not scale them
        values = np.nan_to_num(np.asarray(image, np.float32)) * (255 if image.mode == "F" else 255 / 65535)
        image = Image.fromarray(values.round().clip(0, 255).astype(np.uint8))
    if ("A" in image.getbands()[1:] and image.mode != "LAB") or "transparency" in image.info:
        image = image.convert("RGBA")
        if image.getchannel("A").getextrema()[0] != 255:
            return image
    return image if image.mode == "RGB" else image.convert("RGB")


def exif_orientation(image: Image.Image) -> int:
    try:  # a PNG would be decoded whole just to look for a tag at its end
        tag = image.getexif().get(_EXIF_ORIENTATION) if image.format != "PNG" or "exif" in image.info else 1
    except Exception:
        return 1
    return tag if isinstance(tag, int) and 1 <= tag <= 8 else 1


def read_header(path: Path) -> Header:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        with open_image(path) as image:
            return Header(*stored_size(image), exif_orientation(image))


def stored_size(image: Image.Image) -> tuple[int, int]:
    """The size before any EXIF turn, which Pillow applies of its own accord to TIFF files."""
    turned = image.format == "TIFF" and exif_orientation(image) >= 5
    return (image.height, image.width) if turned else image.size


def same_shape(a: tuple[int, int], b: tuple[int, int]) -> bool:
    """Whether one size is the other scaled, give or take a pixel of rounding in the smaller."""
    (small_w, small_h), (large_w, large_h) = sorted((a, b), key=lambda size: size[0] * size[1])
    return abs(small_w * large_h - small_h * large_w) <= large_w + large_h


def choose_orientation(path: Path, header: Header, lens: Lens, policy: str) -> int:
    """The EXIF turn under which the photo fits its camera. Poses refer to the stored pixels."""
    stated, stored = (lens.width, lens.height), (header.width, header.height)
    choices = {"auto": (1, header.orientation), "apply": (header.orientation,), "ignore": (1,)}[policy]
    for orientation in choices:
        if same_shape(stored[::-1] if orientation >= 5 else stored, stated):
            return orientation
    sizes = f"{path} is {header.width}x{header.height}, but its camera is {lens.width}x{lens.height}"
    if same_shape(stored[::-1], stated) or same_shape(stored, stated):
        raise SplatTrainError(
            f"{sizes}, and no EXIF orientation that --exif {policy} allows makes it fit. "
            "Use the photos that the poses were computed from."
        )
    raise SplatTrainError(
        f"{sizes}: it was cropped, or belongs to another model. "
        "Give --images the folder that the poses were computed from."
    )


def requested_factor(config: Config) -> float:
    return max(1, config.downscale_factor) * (config.resolution if config.resolution in (1, 2, 4, 8) else 1)


def training_size(width: int, height: int, reduced_by: int, config: Config) -> tuple[int, int]:
    """The size to train at, for a file from a folder that is `reduced_by` smaller than the originals."""
    factor = requested_factor(config) / reduced_by
    if config.resolution == -1:
        factor = max(factor, width / _INRIA_WIDTH)
    elif config.resolution not in (None, 1, 2, 4, 8):
        factor = width / (config.resolution or width) * max(1, config.downscale_factor)
    return shrunk(width, height, max(1, factor))


@dataclass(frozen=True)
class PhotoFile:
    path: Path
    folder: Path  # such as images or images_4
    reduced_by: int  # how much smaller than the originals that folder's photos are
    exact: bool  # whether the file is spelled as the model has it


class PhotoFinder:
    """Finds photos in the reduced folder that best fits the requested size."""

    def __init__(self, folder: Path, folder_in_names: bool, replacement: Path | None) -> None:
        """With `folder_in_names`, names start with their folder. `replacement` overrides that folder."""
        self._folder = folder
        self._folder_in_names = folder_in_names
        self._replacement = replacement
        self._finder = Finder()
        self._reductions = cache(reductions)

    def _best_first(self, folder: Path, factor: float) -> list[tuple[int, Path]]:
        """The smallest photos that are large enough come first. Those that are too small come last."""
        folders = sorted(self._reductions(folder).items())
        large_enough = [pair for pair in folders if pair[0] <= factor]
        too_small = [pair for pair in folders if pair[0] > factor]
        return large_enough[::-1] + too_small

    def _places(self, name: str, factor: float) -> list[tuple[int, Path, str]]:
        """Where to look, in order: how reduced a folder is, the folder, and the name within it."""
        first, _, rest = name.replace("\\", "/").partition("/")
        if self._replacement:
            return [(1, self._replacement, rest if self._folder_in_names and rest else name)]
        if not self._folder_in_names:
            return [(*choice, name) for choice in self._best_first(self._folder, factor)]
        places = []
        if rest and first not in ("", ".."):
            places += [(*choice, rest) for choice in self._best_first(self._folder / first, factor)]
        places.append((1, self._folder, name))
        if not first or first.endswith(":"):  # an absolute path, perhaps on another machine
            file_name = rest.rpartition("/")[2]
            places += [(*choice, file_name) for choice in self._best_first(self._folder / "images", factor)]
        return places

    def find(self, name: str, factor: float) -> PhotoFile | None:
        """The file to use for a photo that is wanted `factor` times smaller than its original."""
        for reduced_by, folder, relative in self._places(name, factor):
            if path := self._finder.find(folder, relative):
                exact = path in (folder / relative, folder / f"{relative}.png")
                return PhotoFile(path, folder, reduced_by, exact)
        return None
