"""Each photo's exposure and white balance, and each lens's vignetting.

A render is multiplied by a gain for each channel, and by exp(-falloff * r²) at the distance r from the lens's axis.
A photo may come up only a dozen times in a run, which is too few for gradient descent. So each step fits these
numbers to a sample of its pixels by robust least squares, and moves them part of the way there.

The gains' logarithms average zero over the photos, and r² is measured from its mean over the picture.
So the splat itself has the photos' average colours.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from splattrain.backends.rasterizer import CameraGradient
from splattrain.photo import Photo
from splattrain.scene.photos.exposure_value import exposure_value
from splattrain.scene.scene import Scene
from splattrain.training.terms.term import Context, Sample, Term

_DISPLAY_GAMMA = 2.2
_SAMPLED_PIXELS = 4000
CLIPPED = 250 / 255  # a brighter value tells nothing of the exposure
TYPICAL_ERROR = 0.05  # a pixel that is off by more counts for less
DIMMEST = 1e-4  # a mean square value. With a darker render the fit takes smaller steps
LARGEST_STEP = 0.5  # of a log gain

WARM_UP = 0.02  # of the run. Until then the render says little about the photo's exposure
GAIN_RATE = 0.6  # the share of the way that a step goes
BIAS_RATE = 0.05
FALLOFF_RATE = 0.02

# A slight change of brightness that follows the viewpoint is as likely to be gloss, which belongs in the splat.
# So the corrections are pulled back to their start: strongly while they are slight, and weakly once they are not.
WEAK_PULL = 0.03
STRONG_PULL = 0.5
SLIGHT_LOG_GAIN = 0.03  # root mean square over the photos
SLIGHT_FALLOFF = 0.15


class Fit(NamedTuple):
    """How far the render is from the photo."""

    log_gains: Tensor  # [3]
    falloff: Tensor  # a scalar


@lru_cache(maxsize=16)
def _squared_offsets(size: int, centre: float, longer_side: int, device: torch.device) -> Tensor:
    """One axis's part of r², less its mean. r is in units of the picture's longer side."""
    squares = ((torch.arange(size, device=device) + 0.5 - centre) / longer_side).square()
    return squares - squares.mean()


def _pull(mean_square: Tensor, slight: float) -> Tensor:
    return WEAK_PULL + STRONG_PULL / (1 + (mean_square / slight**2).square())


def _exif_log_gains(scene: Scene) -> np.ndarray:
    """`[photo_count]`: zero for a photo whose EXIF does not tell."""
    values = np.full(scene.photo_count, np.nan)
    for view in {view.photo_id: view for view in scene.training_views}.values():
        value = exposure_value(view)
        if value is not None:
            values[view.photo_id] = value
    if np.isnan(values).all():
        return np.zeros(scene.photo_count)
    return np.nan_to_num((np.nanmean(values) - values) * math.log(2) / _DISPLAY_GAMMA)


def sampled_grid(sample: Sample) -> tuple[slice, slice]:
    """The rows and the columns that this step fits to."""
    stride = max(1, math.isqrt(sample.camera.width * sample.camera.height // _SAMPLED_PIXELS))
    return slice(sample.step % stride, None, stride), slice(sample.step // stride % stride, None, stride)


def _fit(render: Tensor, photo: Photo, grid: tuple[slice, slice], radii: Tensor) -> Fit:
    """One Gauss-Newton step. `render`, `[3, h, w]`, and `radii`, r², hold the pixels of `grid`."""
    target = photo.pixels[:, grid[0], grid[1]] / 255
    differences = target - render
    weights = (target < CLIPPED) / (1 + (differences.abs().mean(0) / TYPICAL_ERROR).square())
    if photo.keep is not None:
        weights *= photo.keep[grid]
    if photo.alpha is not None:
        weights *= photo.alpha[grid] == 255
    pulls = weights * render * differences
    stiffness = weights * render.square()
    log_gains = pulls.mean((1, 2)) / (stiffness.mean((1, 2)) + DIMMEST)
    pulls -= stiffness * log_gains[:, None, None]
    falloff = -(pulls * radii).mean() / ((stiffness * radii.square()).mean() + DIMMEST * radii.square().mean())
    return Fit(*(part.nan_to_num(0, 0, 0).clamp(-LARGEST_STEP, LARGEST_STEP) for part in (log_gains, falloff)))


class Exposure(Term):
    name = "exposure"

    def __init__(self, context: Context, exif_log_gains: np.ndarray) -> None:
        scene = context.scene
        self._group = context.group
        self._start = torch.tensor(exif_log_gains, dtype=torch.float32, device=context.device)[:, None].repeat(1, 3)
        self.log_gains = self._start.clone()
        self.falloffs = torch.zeros(scene.lens_count, device=context.device)
        # What the recent fits have in common is the splat's error, not the photos' exposure.
        self._bias = torch.zeros(3, device=context.device)
        is_trained = torch.zeros(scene.photo_count, 1)
        is_trained[[view.photo_id for view in scene.training_views]] = 1
        self._is_trained = is_trained.to(context.device)
        self._trained_count = float(is_trained.sum())
        self._pending: tuple[Fit, Tensor] | None = None

    @classmethod
    def create(cls, context: Context) -> "Exposure | None":
        if not context.config.exposure:
            return None
        kind = Exposure
        if context.runs_triton:
            from splattrain.training.terms.exposure_fused import checked_kind

            kind = checked_kind(context)
        return kind(context, _exif_log_gains(context.scene))

    def state(self) -> dict[str, Tensor]:
        return {"log_gains": self.log_gains, "falloffs": self.falloffs, "bias": self._bias}

    def correct(self, image: Tensor, sample: Sample) -> Tensor:
        """The gradient passes back unchanged, which measures each photo's error in the splat's own brightness."""
        camera = sample.camera
        photo_id = sample.view.photo_id
        longer_side = max(camera.width, camera.height)
        across = _squared_offsets(camera.width, camera.cx, longer_side, image.device)
        down = _squared_offsets(camera.height, camera.cy, longer_side, image.device)[:, None]
        # The faces that are cut from a fisheye or 360° photo do not share its axis.
        falloff = self.falloffs[sample.view.lens_id] if sample.view.is_whole_photo else image.new_zeros(())
        log_gains = self.log_gains[photo_id]

        self._pending = None
        if sample.progress >= WARM_UP:
            grid = sampled_grid(sample)
            radii = down[grid[0]] + across[grid[1]]
            render = image[:, grid[0], grid[1]] * (log_gains[:, None, None] - falloff * radii).exp()
            fit = _fit(render, sample.photo, grid, radii)
            mean_square = (self.log_gains - self._start).square().sum() / (3 * self._trained_count)
            pull = _pull(mean_square, SLIGHT_LOG_GAIN) * (self._start[photo_id] - log_gains)
            change = GAIN_RATE * (fit.log_gains - self._bias + pull)
            self._pending = (fit, change)
            log_gains = log_gains + change

        corrected = image * (log_gains[:, None, None] - falloff * down).exp()
        corrected *= (-falloff * across).exp()
        if sample.photo.alpha is not None:  # the background was never exposed
            corrected = image.lerp(corrected, sample.photo.alpha / 255)
        return corrected.clamp_(max=1)

    def step(self, sample: Sample, camera_gradient: CameraGradient | None) -> None:
        if self._pending is None:
            return
        fit, change = self._pending
        sizes = [self.log_gains.numel(), len(self.falloffs), len(self._bias)]
        changes = self.log_gains.new_zeros(sum(sizes))
        of_gains, of_falloffs, of_bias = changes.split(sizes)
        of_gains = of_gains.view_as(self.log_gains)
        of_gains[sample.view.photo_id] = change
        if sample.view.is_whole_photo:
            falloff = self.falloffs[sample.view.lens_id]
            pull = _pull(falloff.square(), SLIGHT_FALLOFF) * falloff
            of_falloffs[sample.view.lens_id] = FALLOFF_RATE * (fit.falloff - pull)
        of_bias += BIAS_RATE * (fit.log_gains - self._bias)
        self._group.sum(changes)

        self.log_gains += of_gains
        self.log_gains -= self._is_trained * self.log_gains.sum(0) / self._trained_count
        self.falloffs += of_falloffs / self._group.world_size
        self._bias += of_bias / self._group.world_size
