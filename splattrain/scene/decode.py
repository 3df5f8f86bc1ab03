"""From a photo's file to the pixels of its pinhole views: decode, turn, mask, resize, undistort."""

import threading
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from splattrain.errors import SplatTrainError, reason
from splattrain.photo import Photo
from splattrain.scene.model import Source, View
from splattrain.scene.photo_files import UnreadablePhotoError, eight_bit, exif_orientation, open_image, same_shape
from splattrain.scene.warp import Warp, source_pixels

_T = Image.Transpose
_TURNS = {
    2: _T.FLIP_LEFT_RIGHT,
    3: _T.ROTATE_180,
    4: _T.FLIP_TOP_BOTTOM,
    5: _T.TRANSPOSE,
    6: _T.ROTATE_270,
    7: _T.TRANSVERSE,
    8: _T.ROTATE_90,
}
_UNDONE_BY = {6: 8, 8: 6}  # every other turn undoes itself
_MAP_BYTES = 2**28  # how much is kept of undistortion maps; one lens's views always fit


def _turned(image: Image.Image, orientation: int) -> Image.Image:
    return image.transpose(_TURNS[orientation]) if orientation in _TURNS else image


def _stored_pixels(path: Path) -> tuple[Image.Image, int]:
    """The decoded image as stored, and its EXIF orientation."""
    with open_image(path) as image:
        orientation = exif_orientation(image)
        try:
            image.load()
        except MemoryError:
            raise
        except Exception as error:  # Pillow's plugins raise all kinds
            raise UnreadablePhotoError(reason(error)) from error
        turned_by_pillow = orientation if image.format == "TIFF" else 1
        return _turned(image, _UNDONE_BY.get(turned_by_pillow, turned_by_pillow)), orientation


def _resized(image: Image.Image, size: tuple[int, int]) -> Image.Image:
    factor = round(image.width / size[0])
    whole = factor >= 2 and abs(image.width / factor - size[0]) <= 1
    return (
        image if image.size == size else image.resize(size, Image.Resampling.BOX if whole else Image.Resampling.HAMMING)
    )


def _mask(source: Source, path: Path, photo_orientation: int) -> Image.Image:
    """255 where the photo is kept and 0 elsewhere, turned like the photo."""
    try:
        mask, _ = _stored_pixels(path)
    except UnreadablePhotoError as error:
        raise SplatTrainError(
            f"Cannot read the mask {path}: {error}. Replace or remove it, or use --no-masks."
        ) from error
    if mask.mode.startswith(("I", "F")):
        values = np.nan_to_num(np.asarray(mask, np.float32))
        half = 32767 if values.max() > 255 else 127
    else:
        bands, half = np.asarray(eight_bit(mask)), 127
        values = bands[..., :3].max(-1)
        if bands.shape[-1] == 4:  # a cut-out: its shape is in its alpha
            values = bands[..., 3] if values.min() == values.max() else np.minimum(values, bands[..., 3])
    kept = values > (values.max() / 2 if values.max() <= 1 else half)
    mask = Image.fromarray((kept != source.invert_mask).astype(np.uint8) * 255)
    if same_shape(_turned(mask, source.orientation).size, source.size) or not same_shape(
        mask.size[::-1] if source.orientation < 5 else mask.size, source.size
    ):
        return _turned(mask, source.orientation)
    # The mask was drawn on the photo as viewers show it.
    return mask if source.orientation >= 5 else _turned(mask, _UNDONE_BY.get(photo_orientation, photo_orientation))


@dataclass(frozen=True)
class _Layers:
    colour: Tensor  # uint8 [3, H, W], or [4, H, W] with premultiplied alpha
    keep: Tensor | None  # uint8 [H, W], 255 where nothing that is ignored went into the pixel


def _layers(source: Source) -> _Layers:
    image, orientation = _stored_pixels(source.path)
    image, keeps = _turned(eight_bit(image), source.orientation), []
    if image.mode == "RGBA" and source.alpha_mode == "ignore":
        keeps.append(image.getchannel("A").point(lambda level: 255 * (level > 127)))
        image = image.convert("RGB")
    if source.mask is not None:
        mask = _mask(source, source.mask, orientation)
        if source.mask_mode == "ignore":
            keeps.append(mask)
        else:
            opacity = np.asarray(_resized(mask, image.size))
            image.putalpha(
                Image.fromarray(np.minimum(opacity, np.asarray(image)[..., 3]) if image.mode == "RGBA" else opacity)
            )
    image = _resized(image.convert("RGBa") if image.mode == "RGBA" else image, source.size)
    colour = np.stack([np.asarray(band) for band in image.split()])
    keep = np.minimum.reduce([np.asarray(_resized(each, source.size)) for each in keeps]) if keeps else None
    return _Layers(torch.from_numpy(colour), None if keep is None else torch.from_numpy(keep))


def _sampling_map(warp: Warp) -> tuple[Tensor, Tensor]:
    """The grid for `grid_sample`, and which pixels have a source."""
    grid, valid = np.empty((1, warp.height, warp.width, 2), np.float32), np.empty((warp.height, warp.width), bool)
    for top in range(0, warp.height, 32):  # in strips, to keep the float64 temporaries small
        rows = slice(top, top + 32)
        u, v, valid[rows] = source_pixels(warp, rows)
        grid[0, rows] = np.where(
            valid[rows, :, None], np.stack([u / warp.lens.width, v / warp.lens.height], -1) * 2 - 1, 0
        )
    return torch.from_numpy(grid), torch.from_numpy(valid)


def _sampled(planes: Tensor, grid: Tensor) -> Tensor:
    sample = torch.nn.functional.grid_sample
    return torch.stack([
        sample(plane[None, None].float(), grid, padding_mode="border", align_corners=False)[0, 0].round_().byte()
        for plane in planes
    ])  # fmt: skip


class Decoder:
    """Safe to share between threads. It keeps the maps of the lenses that it met last."""

    def __init__(self) -> None:
        self._maps: dict[Warp, tuple[Tensor, Tensor]] = {}
        self._lock = threading.Lock()

    def _map(self, warp: Warp) -> tuple[Tensor, Tensor]:
        found = self._maps.get(warp) or _sampling_map(warp)
        with self._lock:
            self._maps.pop(warp, None)
            self._maps[warp] = found
            while len(self._maps) > 12 or (
                next(iter(self._maps)).lens != warp.lens
                and sum(9 * w.width * w.height for w in self._maps) > _MAP_BYTES
            ):
                del self._maps[next(iter(self._maps))]
        return found

    def read(self, views: list[View]) -> list[Photo]:
        """The pixels of views that share one source. Raises UnreadablePhotoError."""
        layers = _layers(views[0]._source)
        return [self._cut(layers, view._warp) for view in views]

    def _cut(self, layers: _Layers, warp: Warp | None) -> Photo:
        colour, keep = layers.colour, None if layers.keep is None else layers.keep == 255
        if warp is not None:
            grid, valid = self._map(warp)
            colour = _sampled(colour, grid)
            keep = valid if layers.keep is None else valid & (_sampled(layers.keep[None], grid)[0] == 255)
        if keep is not None and keep.all():
            keep = None
        if keep is not None and layers.keep is not None:  # so that what is ignored cannot bleed into a reduced copy
            mean = colour[:, ::4, ::4][:, keep[::4, ::4]].float().mean(1).nan_to_num().byte()
            colour = torch.where(keep, colour, mean[:, None, None])
        alpha = colour[3] if len(colour) == 4 else None
        if keep is None:
            return Photo(colour[:3], alpha)
        return Photo(colour[:3], alpha, keep.to(torch.uint8), int(keep.count_nonzero()))
