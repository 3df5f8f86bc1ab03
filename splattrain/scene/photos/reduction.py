"""Smaller copies of a decoded photo."""

import torch
from torch import Tensor

from splattrain.photo import Photo

_NEARLY_ALL = 240  # of 255


def _resized(planes: Tensor, width: int, height: int, mode: str) -> Tensor:
    # On a GPU this filter raises an error at large factors, and it needs a float copy of the whole photo.
    source = planes.cpu()[None]
    return torch.nn.functional.interpolate(source, (height, width), mode=mode, antialias=True)[0].contiguous()


def reduced(photo: Photo, width: int, height: int) -> Photo:
    """A smaller copy, made on the CPU. A pixel counts if nearly all that went into it did."""
    if photo.pixels.shape[1:] == (height, width):
        return photo
    pixels = _resized(photo.pixels, width, height, "bicubic")
    alpha = None if photo.alpha is None else _resized(photo.alpha[None], width, height, "bicubic")[0]
    if photo.keep is None:
        return Photo(pixels, alpha)
    keep = (_resized(photo.keep[None] * 255, width, height, "bilinear")[0] > _NEARLY_ALL).byte()
    return Photo(pixels, alpha, keep, int(keep.count_nonzero()))
