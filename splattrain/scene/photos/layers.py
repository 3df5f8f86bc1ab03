"""A photo and its mask as planes in the lens's own pixels: decoded, oriented, masked and resized."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from splattrain.scene.model import Source
from splattrain.scene.orientation import (
    UPRIGHT,
    is_sideways,
    oriented,
    oriented_size,
    same_shape,
    with_orientation_undone,
)
from splattrain.scene.photos.colour_profiles import in_srgb
from splattrain.scene.photos.photo_files import UnreadablePhotoError, eight_bit, is_deep, read_stored_pixels
from splattrain.support.errors import SplatTrainError

_HALF_OF_8_BITS = 127
_HALF_OF_16_BITS = 32767


@dataclass(frozen=True)
class Layers:
    colour: Tensor  # uint8 [3, H, W], or [4, H, W] with premultiplied alpha
    keep: Tensor | None  # uint8 [H, W], 255 where nothing that is ignored went into the pixel


def _resized(image: Image.Image, size: tuple[int, int]) -> Image.Image:
    if image.size == size:
        return image
    factor = round(image.width / size[0])
    is_whole_factor = factor >= 2 and abs(image.width / factor - size[0]) <= 1
    return image.resize(size, Image.Resampling.BOX if is_whole_factor else Image.Resampling.HAMMING)


def _black_and_white(is_white: np.ndarray) -> Image.Image:
    return Image.fromarray(is_white.astype(np.uint8) * 255)


def _mask_levels(mask: Image.Image) -> np.ndarray:
    """`[H, W]`: one number for each pixel, in the file's own range."""
    if is_deep(mask):
        return np.nan_to_num(np.asarray(mask, np.float32))
    bands = np.asarray(eight_bit(mask))
    brightness = np.asarray(bands[..., :3].max(-1))
    if bands.shape[-1] == 3:
        return brightness
    alpha = bands[..., 3]
    if brightness.min() == brightness.max():  # a cut-out: its shape is in its alpha alone
        return alpha
    return np.asarray(np.minimum(brightness, alpha))


def _is_white(levels: np.ndarray) -> np.ndarray:
    """Above half of the range, which the brightest pixel gives away: up to 1, 8 bits or 16 bits."""
    brightest = levels.max()
    if brightest <= 1:
        return np.asarray(levels > brightest / 2)
    return levels > (_HALF_OF_8_BITS if brightest <= 255 else _HALF_OF_16_BITS)


def _oriented_like_photo(mask: Image.Image, source: Source, tagged_orientation: int) -> Image.Image:
    """A mask is taken to be stored like its photo, unless only a quarter turn from that makes it fit."""
    size = oriented_size(mask.size, source.orientation)
    if same_shape(size, source.size) or not same_shape(size[::-1], source.size):
        return oriented(mask, source.orientation)
    # The mask was drawn on the photo as viewers show it.
    if is_sideways(source.orientation):
        return mask
    return with_orientation_undone(mask, tagged_orientation)


def read_mask(path: Path, source: Source, tagged_orientation: int) -> Image.Image:
    """255 where the photo is kept and 0 elsewhere."""
    try:
        mask, _ = read_stored_pixels(path)
    except UnreadablePhotoError as error:
        raise SplatTrainError(
            f"Cannot read the mask {path}: {error}. Replace or remove it, or use --no-masks."
        ) from error
    kept = _is_white(_mask_levels(mask))
    if source.invert_mask:
        kept = ~kept
    return _oriented_like_photo(_black_and_white(kept), source, tagged_orientation)


def _inside_margin(source: Source) -> Image.Image:
    width, height = source.size
    margin = round(source.margin * max(width, height))
    mask = Image.new("L", source.size)
    mask.paste(255, (margin, margin, width - margin, height - margin))
    return mask


def _cut_out(image: Image.Image, mask: Image.Image) -> None:
    """Make the image transparent, in place, where the mask is black."""
    alpha = np.asarray(_resized(mask, image.size))
    if image.mode == "RGBA":
        alpha = np.minimum(alpha, np.asarray(image.getchannel("A")))
    image.putalpha(Image.fromarray(alpha))


def _stored_pixels(source: Source) -> tuple[Image.Image, int]:
    if source.path is None:
        return Image.fromarray(np.asarray(source.pixels)), UPRIGHT
    return read_stored_pixels(source.path)


def read_layers(source: Source) -> Layers:
    """Raises UnreadablePhotoError."""
    image, tagged_orientation = _stored_pixels(source)
    image = in_srgb(image)
    image = oriented(image, source.orientation)

    keep_masks = []
    if image.mode == "RGBA" and source.alpha_mode == "ignore":
        keep_masks.append(image.getchannel("A").point(lambda level: 255 if level > _HALF_OF_8_BITS else 0))
        image = image.convert("RGB")
    if source.margin:
        keep_masks.append(_inside_margin(source))
    if source.mask is not None:
        mask = read_mask(source.mask, source, tagged_orientation)
        if source.mask_mode == "ignore":
            keep_masks.append(mask)
        else:
            _cut_out(image, mask)

    if image.mode == "RGBA":
        image = image.convert("RGBa")  # premultiplied
    image = _resized(image, source.size)
    colour = torch.from_numpy(np.stack([np.asarray(band) for band in image.split()]))
    if not keep_masks:
        return Layers(colour, None)
    keep = np.minimum.reduce([np.asarray(_resized(mask, source.size)) for mask in keep_masks])
    return Layers(colour, torch.from_numpy(keep))
