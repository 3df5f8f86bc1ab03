"""The photometric loss in two Triton launches."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from splattrain.backends.flag import Flag
from splattrain.backends.gpu.kernel_check import triton_if_right
from splattrain.backends.photometric import SMALLEST_RMS, Loss, LossFunction, LossWeights, torch_loss
from splattrain.photo import Colour, Photo


def triton_loss(
    image: Tensor, photo: Photo, background: Colour, weights: LossWeights, pixel_weights: Tensor | None = None
) -> Loss:
    """A `LossFunction` for float32 images."""
    from splattrain.backends.gpu import loss_kernels as kernels  # Triton may be absent

    image = image.detach().contiguous()
    channels, height, width = image.shape
    value_count = channels * photo.counted
    tiles = (math.ceil(width / kernels.TILE.value), math.ceil(height / kernels.TILE.value))
    shared = {
        "image": image,
        "target": photo.over(background).contiguous(),
        "keep": None if photo.keep is None else photo.keep.contiguous(),
        "pixel_weights": None if pixel_weights is None else pixel_weights.detach().contiguous(),
        "ssim_derivatives": image.new_empty(kernels.SSIM_DERIVATIVES, channels, height, width),
        "height": height,
        "width": width,
        "l1_factor": (1 - weights.ssim) / value_count,
        "ssim_factor": weights.ssim / value_count,
    }

    tile_sums = image.new_empty(2, channels * math.prod(tiles))
    kernels.loss_forward[(*tiles, channels)](tile_losses=tile_sums[0], tile_squares=tile_sums[1], **shared)
    value, squared_error = tile_sums.sum(1)
    rms = (squared_error / value_count).sqrt_().clamp_(min=SMALLEST_RMS)
    is_finite = (value + rms).isfinite()

    gradient = torch.empty_like(image)
    error = image.new_empty(height, width)
    kernels.loss_backward[tiles](
        rms=rms, is_finite=is_finite, gradient=gradient, error=error, rms_factor=weights.rms / value_count, **shared
    )
    return Loss(value, gradient, error, Flag(is_finite))


def _trial(loss: LossFunction, device: torch.device) -> list[Tensor]:
    """Each combination of a mask and pixel weights is compiled apart, so each is tried."""
    generator = torch.Generator().manual_seed(0)
    image, noise, extras = torch.rand(3, 3, 21, 37, generator=generator).to(device)
    pixels = (255 * (0.7 * image + 0.3 * noise)).byte()
    keep = (extras[0] > 0.2).byte()
    results = []
    for photo in (Photo(pixels), Photo(pixels, keep=keep, kept=int(keep.sum()))):
        for pixel_weights in (None, extras[1]):
            found = loss(image, photo, (0, 0, 0), LossWeights(ssim=0.4, rms=0.7), pixel_weights)
            results += [found.value, found.gradient, found.error]
    return results


def choose_loss(device: torch.device, warn: Callable[[str], None]) -> LossFunction:
    return triton_if_right("the loss", triton_loss, torch_loss, _trial, device, warn)
