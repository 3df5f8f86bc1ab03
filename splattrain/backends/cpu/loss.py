"""The CPU's `LossFunction`."""

import math

import numpy as np
import torch
from torch import Tensor

from splattrain.backends.cpu import loss_kernels
from splattrain.backends.cpu.layout import triple
from splattrain.backends.cpu.loss_kernels import BAND, PARTIALS, TERMS, LossPlanes, PhotoArrays
from splattrain.backends.cpu.model import as_array
from splattrain.backends.cpu.planes import PlaneStore, Size
from splattrain.backends.cpu.pool import Pool
from splattrain.backends.flag import Flag
from splattrain.backends.photometric import SMALLEST_RMS, Loss, LossWeights
from splattrain.photo import Colour, Photo


def _optional_plane(name: str, plane: Tensor | None, size: Size, dtype: torch.dtype) -> np.ndarray:
    if plane is None:
        return torch.empty(0, 0, dtype=dtype).numpy()
    if plane.shape != size:
        raise ValueError(f"{name} of shape {tuple(plane.shape)} does not fit an image of {size}")
    return as_array(plane, dtype)


def photo_arrays(photo: Photo, pixel_weights: Tensor | None, size: Size) -> PhotoArrays:
    if photo.pixels.shape != (3, *size):
        raise ValueError(f"a photo of shape {tuple(photo.pixels.shape)} does not fit an image of {size}")
    return PhotoArrays(
        pixels=as_array(photo.pixels, torch.uint8),
        alpha=_optional_plane("an alpha", photo.alpha, size, torch.uint8),
        keep=_optional_plane("a mask", photo.keep, size, torch.uint8),
        weights=_optional_plane("a plane of weights", pixel_weights, size, torch.float32),
    )


class CpuLoss:
    """It keeps only working memory. The blender's frames come in with no copy, and the results go back with none."""

    def __init__(self, pool: Pool) -> None:
        self.pool = pool
        self._planes = PlaneStore()

    def __call__(
        self, image: Tensor, photo: Photo, background: Colour, weights: LossWeights, pixel_weights: Tensor | None = None
    ) -> Loss:
        height, width = image.shape[-2:]
        planes = self._prepare(image, photo_arrays(photo, pixel_weights, (height, width)), background)
        totals = np.empty((math.ceil(height / BAND), 3, TERMS), np.float64)
        self.pool.run(loss_kernels.loss_sums, height, width, planes, totals)
        values = 3 * photo.counted
        with np.errstate(invalid="ignore"):  # the sums need not be finite
            l1, dissimilarity, mean_square = (totals.sum((0, 1)) / values).tolist()
            rms = float(np.sqrt(mean_square))
        value = (1 - weights.ssim) * l1 + weights.ssim * dissimilarity
        is_finite = math.isfinite(value + rms)

        gradient = self._planes.get("gradient", channels=3)
        error = self._planes.get("error")
        if is_finite:
            square_weight = weights.rms / max(rms, SMALLEST_RMS)
            factors = triple(((1 - weights.ssim) / values, weights.ssim / values, square_weight / values))
            self.pool.run(loss_kernels.loss_gradient, height, width, planes, factors, gradient.padded, error.padded)
        else:
            gradient.padded.fill(0)
            error.padded.fill(0)
        return Loss(torch.tensor(value), gradient.image(), error.image(), Flag(torch.tensor(is_finite)))

    def _prepare(self, image: Tensor, photo: PhotoArrays, background: Colour) -> LossPlanes:
        store = self._planes
        _, height, width = photo.pixels.shape
        store.resize((height, width))
        render = store.padded("image", image, channels=3)
        keep = store.get("keep").padded
        planes = LossPlanes(
            image=store.get("image", channels=3).padded if len(photo.keep) else render,  # blanking needs a copy
            target=store.get("target", channels=3).padded,
            keep=keep,
            weight=store.get("weight").padded if len(photo.weights) else keep,
            partials=store.get("partials", channels=3 * PARTIALS).padded,
        )
        self.pool.run(loss_kernels.unpack_photo, photo, triple(background), render, planes)
        return planes
