"""The photometric loss in two Triton launches."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from splattrain.backends.flag import Flag
from splattrain.backends.gpu.triton.kernel_check import triton_if_right
from splattrain.backends.photometric import Loss, LossFunction, LossWeights, torch_loss
from splattrain.photo import Colour, Photo


def triton_loss(
    image: Tensor, photo: Photo, background: Colour, weights: LossWeights, pixel_weights: Tensor | None = None
) -> Loss:
    """A `LossFunction` for float32 images."""
    from splattrain.backends.gpu.triton import loss_kernels as kernels  # Triton may be absent

    channels, height, width = image.shape
    value_count = channels * photo.counted
    tiles = (math.ceil(width / kernels.TILE.value), math.ceil(height / kernels.TILE.value))
    pixels = photo.pixels.contiguous()
    totals = image.new_zeros(kernels.TOTALS)
    channel_stride, row_stride, pixel_stride = image.stride()
    red, green, blue = map(float, background)
    shared = {
        "image": image,
        "channel_stride": channel_stride,
        "row_stride": row_stride,
        "pixel_stride": pixel_stride,
        "pixels": pixels,
        "alpha": pixels if photo.alpha is None else photo.alpha.contiguous(),
        "keep": pixels if photo.keep is None else photo.keep.contiguous(),
        "pixel_weights": totals if pixel_weights is None else pixel_weights.contiguous(),
        "has_alpha": int(photo.alpha is not None),
        "has_keep": int(photo.keep is not None),
        "has_weights": int(pixel_weights is not None),
        "background_red": red,
        "background_green": green,
        "background_blue": blue,
        "ssim_derivatives": image.new_empty(kernels.SSIM_DERIVATIVES, channels, height, width),
        "totals": totals,
        "height": height,
        "width": width,
        "l1_factor": (1 - weights.ssim) / value_count,
        "ssim_factor": weights.ssim / value_count,
        "num_warps": kernels.WARPS,
    }
    kernels.loss_forward[(*tiles, channels)](square_factor=1 / value_count, **shared)

    gradient = image.new_empty(channels, height, width)
    error = image.new_empty(height, width)
    is_finite = image.new_empty((), dtype=torch.bool)
    kernels.loss_backward[tiles](
        is_finite=is_finite, gradient=gradient, error=error, rms_factor=weights.rms / value_count, **shared
    )
    return Loss(totals[kernels.LOSS.value], gradient, error, Flag(is_finite))


def _trial(loss: LossFunction, device: torch.device) -> list[Tensor]:
    generator = torch.Generator().manual_seed(0)
    image, noise, extras = torch.rand(3, 3, 21, 37, generator=generator).to(device)
    pixels = (255 * (0.7 * image + 0.3 * noise)).byte()
    keep = (extras[0] > 0.2).byte()
    masked = Photo(pixels, alpha=(255 * extras[1]).byte(), keep=keep, kept=int(keep.sum()))
    results = []
    for photo, pixel_weights in ((Photo(pixels), None), (masked, extras[2])):
        found = loss(image, photo, (0.1, 0.2, 0.4), LossWeights(ssim=0.4, rms=0.7), pixel_weights)
        results += [found.value, found.gradient, found.error]
    return results


def choose_loss(device: torch.device, warn: Callable[[str], None]) -> LossFunction:
    return triton_if_right("the loss", triton_loss, torch_loss, _trial, device, warn)
