"""Scoring renders against held-out photos."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch

from splattrain.backends.model import Parameters
from splattrain.backends.photometric import ssim_map
from splattrain.backends.rasterizer import Projection, Rasterizer
from splattrain.camera import Camera
from splattrain.errors import SplatTrainError
from splattrain.events import Score
from splattrain.photo import Colour, Photo
from splattrain.scene.decode import Decoder
from splattrain.scene.model import View
from splattrain.scene.photo_files import UnreadablePhotoError
from splattrain.splat import RenderMode

_PERFECT = 100.0  # the PSNR of identical images


class Drawable(NamedTuple):
    """Gaussians on a device, with what draws them."""

    rasterizer: Rasterizer
    parameters: Parameters
    mode: RenderMode

    def draw(self, camera: Camera, background: Colour) -> torch.Tensor:
        projection = Projection(camera, self.parameters.sh_degree, self.mode)
        return self.rasterizer.draw(self.parameters, projection, background).colour


class Comparison(NamedTuple):
    score: Score
    loss: float
    photo: torch.Tensor  # [3, H, W] in [0, 1], black where ignored
    render: torch.Tensor


def to_bytes(image: torch.Tensor) -> np.ndarray:
    """`[3, H, W]` floats as `[H, W, 3]` uint8."""
    return (image.clamp(0, 1) * 255).round().byte().permute(1, 2, 0).contiguous().cpu().numpy()


def _psnr(mean_square_error: float) -> float:
    return min(_PERFECT, -10 * math.log10(mean_square_error)) if mean_square_error else _PERFECT


def _compare(name: str, render: torch.Tensor, photo: Photo, background: Colour, ssim_weight: float) -> Comparison:
    keep = (torch.ones(()) if photo.keep is None else photo.keep).to(render.device)
    truth = photo.over(background).to(render.device) * keep
    render = render.clamp(0, 1) * keep
    values = 3 * photo.counted
    psnr = _psnr(float((render - truth).square().sum()) / values)
    ssim = float((ssim_map(render, truth) * keep).sum()) / values
    l1 = float((render - truth).abs().sum()) / values
    loss = (1 - ssim_weight) * l1 + ssim_weight * (1 - ssim)
    return Comparison(Score(name, psnr, ssim), loss, truth, render)


def compare_views(
    drawable: Drawable, views: list[View], background: Colour, warn: Callable[[str], None], ssim_weight: float = 0.2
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
        yield _compare(view.label, drawable.draw(view.camera, background), photo, background, ssim_weight)
