"""The photometric loss in two Triton launches."""

import math

import torch
from torch import Tensor

from splattrain.backends.flag import Flag
from splattrain.backends.gpu.triton import loss_kernels as kernels
from splattrain.backends.photometric import Loss, LossWeights
from splattrain.photo import Colour, Photo


def triton_loss(
    image: Tensor, photo: Photo, background: Colour, weights: LossWeights, pixel_weights: Tensor | None = None
) -> Loss:
    """A `LossFunction` for float32 images."""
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
        is_finite=is_finite,
        gradient=gradient,
        error=error,
        derivative_count=kernels.SSIM_DERIVATIVES,
        rms_factor=weights.rms / value_count,
        **shared,
    )
    return Loss(totals[kernels.LOSS.value], gradient, error, Flag(is_finite))
