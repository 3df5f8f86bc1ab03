"""The photometric loss in plain torch: the definition that the fused kernels are held to.

SSIM uses an 11x11 Gaussian window with sigma 1.5, and zeros beyond the image's edge. Ignored
pixels are blanked in both images and left out of the mean.
"""

import math
from functools import cache

import torch
from torch import Tensor
from torch.nn.functional import conv2d

_BELL = [math.exp(-((i - 5) ** 2) / (2 * 1.5**2)) for i in range(11)]
SSIM_TAPS = tuple(tap / sum(_BELL) for tap in _BELL)
SSIM_C1, SSIM_C2 = 0.01**2, 0.03**2
SMALLEST_RMS = 1e-4  # an error under this pulls in proportion to itself


@cache
def _window(planes: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.tensor(SSIM_TAPS, dtype=dtype, device=device).repeat(planes, 1, 1, 1)


def _blur(planes: Tensor) -> Tensor:
    window = _window(len(planes), planes.dtype, planes.device)
    batch = planes[None]
    if planes.device.type == "cpu":  # where a convolution by plane is vectorised only in this layout
        batch = batch.contiguous(memory_format=torch.channels_last)
    rows = conv2d(batch, window, padding=(0, 5), groups=len(planes))
    return conv2d(rows, window.transpose(2, 3), padding=(5, 0), groups=len(planes))[0]


def ssim_map(p: Tensor, q: Tensor) -> Tensor:
    """SSIM at each pixel of two `[C, H, W]` images."""
    mean_p, mean_q, squares, product = _blur(torch.cat([p, q, p * p + q * q, p * q])).chunk(4)
    both, apart = mean_p * mean_q, mean_p * mean_p + mean_q * mean_q
    above = (2 * both + SSIM_C1) * (2 * (product - both) + SSIM_C2)
    return above / ((apart + SSIM_C1) * (squares - apart + SSIM_C2))


def photometric_loss(image: Tensor, target: Tensor, keep: Tensor | None, counted: int, ssim_weight: float) -> Tensor:
    """(1 - ssim_weight) * L1 + ssim_weight * (1 - SSIM), over the `counted` pixels that are kept."""
    if keep is not None:
        image, target = image * keep, target * keep
    loss = (1 - ssim_weight) * (image - target).abs() + ssim_weight * (1 - ssim_map(image, target))
    return (loss if keep is None else loss * keep).sum() / (3 * counted)
