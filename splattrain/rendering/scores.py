"""Scoring renders against held-out photos."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from splattrain.backends.photometric import ssim_map
from splattrain.events import Score
from splattrain.geometry.camera import Camera
from splattrain.photo import Colour, Photo
from splattrain.rendering.alignment import aligned
from splattrain.rendering.drawable import AnyDrawable
from splattrain.rendering.lpips.metric import Lpips
from splattrain.scene.model import View
from splattrain.scene.photos.decode import Decoder
from splattrain.scene.photos.photo_files import UnreadablePhotoError
from splattrain.scene.scene import Scene
from splattrain.settings.config import Config
from splattrain.support.errors import SplatTrainError
from splattrain.support.threads import in_order, torch_threads

_PERFECT = 100.0  # the PSNR of identical images
_MOST_THREADS = 4  # each holds some dozens of planes of a photo's size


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


def colour_fitted(render: torch.Tensor, truth: torch.Tensor, keep: torch.Tensor, camera: Camera) -> torch.Tensor:
    """The render with the gain, vignetting and offset in each channel that bring it nearest to the photo."""
    longer_side = max(camera.width, camera.height)
    x = (torch.arange(camera.width, device=render.device) + 0.5 - camera.cx) / longer_side
    y = (torch.arange(camera.height, device=render.device) + 0.5 - camera.cy) / longer_side
    squared_radii = x.square() + y.square()[:, None]
    channels = []
    for drawn, taken in zip(render, truth, strict=True):
        terms = (torch.stack([drawn, drawn * squared_radii, torch.ones_like(drawn)]) * keep).flatten(1).double()
        factors = torch.linalg.pinv((terms @ terms.T).nan_to_num(0, 0, 0)) @ (terms @ taken.flatten().double())
        channels.append((factors @ terms).view_as(drawn))
    return torch.stack(channels).clamp(0, 1).float()


def _keep(photo: Photo, device: torch.device) -> torch.Tensor:
    return (torch.ones(()) if photo.keep is None else photo.keep).to(device)


def _compare(view: View, render: torch.Tensor, photo: Photo, background: Colour, ssim_weight: float) -> Comparison:
    keep = _keep(photo, render.device)
    truth = photo.over(background).to(render.device) * keep
    render = render.clamp(0, 1) * keep
    values = 3 * photo.counted
    psnr = _psnr(float((render - truth).square().sum()) / values)
    channels = zip(render.split(1), truth.split(1), strict=True)  # one at a time stays in the processor's cache
    ssim = float(sum((ssim_map(drawn, taken) * keep).sum() for drawn, taken in channels)) / values
    l1 = float((render - truth).abs().sum()) / values
    loss = (1 - ssim_weight) * l1 + ssim_weight * (1 - ssim)
    fitted_psnr = _psnr(float((colour_fitted(render, truth, keep, view.camera) - truth).square().sum()) / values)
    return Comparison(Score(view.label, psnr, ssim, fitted_psnr), loss, truth, render)


def needs_aligning(scene: Scene, config: Config) -> bool:
    """Whether the held-out cameras may be out of line with a splat that was trained so."""
    return scene.has_rough_poses or bool(config.refine_poses)


def _with_aligned_psnr(
    comparison: Comparison, drawable: AnyDrawable, view: View, photo: Photo, background: Colour
) -> Comparison:
    keep = _keep(photo, comparison.photo.device)
    draw = partial(drawable.frame, background=background, with_depth=True)
    camera = aligned(view.camera, draw, comparison.photo, keep)
    render = drawable.draw(camera, background).clamp(0, 1) * keep
    psnr = _psnr(float((render - comparison.photo).square().sum()) / (3 * photo.counted))
    # The camera as it was given is one of the poses that the search has tried.
    return comparison._replace(score=replace(comparison.score, aligned_psnr=max(psnr, comparison.score.psnr)))


def _with_lpips(comparison: Comparison, photo: Photo, lpips: Lpips, threads: int) -> Comparison:
    keep = _keep(photo, comparison.photo.device).expand(comparison.photo.shape[1:])
    with torch_threads(threads):
        distance = lpips.distance(comparison.render, comparison.photo, keep)
    return comparison._replace(score=replace(comparison.score, lpips=distance))


def _photos_to_score(views: list[View], warn: Callable[[str], None]) -> Iterator[tuple[View, Photo]]:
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
        yield view, photo


def compare_views(
    drawable: AnyDrawable,
    views: list[View],
    background: Colour,
    warn: Callable[[str], None],
    ssim_weight: float = 0.2,
    align: bool = False,
    *,
    lpips: Lpips | None = None,
    threads: int = 1,
) -> Iterator[Comparison]:
    """Renders are clamped to [0, 1]. Ignored pixels, and those without a source, do not count.

    On the CPU, `threads` take a view each. LPIPS needs too much memory for that, so there they share one view.
    """

    def compared(drawn: tuple[View, Photo, torch.Tensor]) -> tuple[View, Photo, Comparison]:
        view, photo, render = drawn
        return view, photo, _compare(view, render, photo, background, ssim_weight)

    photos = _photos_to_score(views, warn)
    renders = ((view, photo, drawable.draw(view.camera, background).clone()) for view, photo in photos)
    comparisons: Iterator[tuple[View, Photo, Comparison]]
    if drawable.device.type == "cpu" and lpips is None:
        comparisons = in_order(compared, renders, min(threads, _MOST_THREADS))
    else:
        comparisons = map(compared, renders)
    for view, photo, comparison in comparisons:
        if align:
            comparison = _with_aligned_psnr(comparison, drawable, view, photo, background)
        if lpips is not None:
            comparison = _with_lpips(comparison, photo, lpips, threads)
        yield comparison
