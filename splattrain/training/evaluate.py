"""Scoring renders against held-out photos."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch

from splattrain.backends.base import Backend
from splattrain.backends.photometric import ssim_map
from splattrain.errors import SplatTrainError
from splattrain.events import Score
from splattrain.gaussians import degree_of
from splattrain.photo import Colour
from splattrain.scene.decode import Decoder
from splattrain.scene.model import View
from splattrain.scene.photo_files import UnreadablePhotoError

_PERFECT = 100.0  # the PSNR of identical images


class Comparison(NamedTuple):
    score: Score
    loss: float
    photo: torch.Tensor  # [3, H, W] in [0, 1], black where ignored
    render: torch.Tensor


def to_bytes(image: torch.Tensor) -> np.ndarray:
    """`[3, H, W]` floats as `[H, W, 3]` uint8."""
    return (image.clamp(0, 1) * 255).round().byte().permute(1, 2, 0).contiguous().cpu().numpy()


def compare_views(
    backend: Backend, views: list[View], background: Colour, warn: Callable[[str], None], ssim_weight: float = 0.2
) -> Iterator[Comparison]:
    """Renders are clamped to [0, 1]. Ignored pixels, and those without a source, do not count."""
    decoder = Decoder()
    for view in views:
        try:
            (photo,) = decoder.read([view])
        except (UnreadablePhotoError, SplatTrainError) as error:
            warn(f"Cannot score {view.label}: {error}")
            continue
        if photo.kept == 0:
            warn(f"Cannot score {view.label}: its mask excludes every pixel")
            continue
        keep = torch.ones(()) if photo.keep is None else photo.keep
        keep, values = keep.to(backend.device), 3 * photo.counted
        truth = photo.over(background).to(backend.device) * keep
        render = backend.render(view.camera, degree_of(backend.columns), background).colour.clamp(0, 1) * keep
        squared = float((render - truth).square().sum()) / values
        ssim = float((ssim_map(render, truth) * keep).sum()) / values
        loss = (1 - ssim_weight) * float((render - truth).abs().sum()) / values + ssim_weight * (1 - ssim)
        yield Comparison(
            Score(view.label, min(_PERFECT, -10 * math.log10(squared or 1e-30)), ssim), loss, truth, render
        )
