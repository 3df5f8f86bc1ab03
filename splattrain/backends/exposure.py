"""Fitting and applying exposure: its definition in plain torch, to which a device's fused form is held.

A render is multiplied by a gain for each channel, and by exp(-falloff * r²) at the distance r from the lens's axis.
r is in units of the picture's longer side, and r² is measured from its mean over the picture.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from splattrain.geometry.camera import Camera
from splattrain.photo import Photo

CLIPPED = 250 / 255  # a brighter value tells nothing of the exposure
TYPICAL_ERROR = 0.05  # a pixel that is off by more counts for less
DIMMEST = 1e-4  # a mean square value. With a darker render the fit takes smaller steps
LARGEST_STEP = 0.5  # of a log gain


class ExposureSettings(NamedTuple):
    # The share of the way to its fitted value that each goes in a step.
    gain_rate: float
    bias_rate: float
    falloff_rate: float
    # A correction is pulled back to its start by `weak_pull`, and also by `strong_pull` while it is slight.
    weak_pull: float
    strong_pull: float
    slight_log_gain: float  # root mean square over the photos
    slight_falloff: float


class Shot(NamedTuple):
    """A photo, its camera, and its rows in an `ExposureModel`."""

    photo: Photo
    camera: Camera
    photo_id: int
    lens_id: int
    has_vignetting: bool


class PixelGrid(NamedTuple):
    """The pixels that a fit uses."""

    first_row: int
    first_column: int
    spacing: int


class ExposureFit(NamedTuple):
    """How far a corrected render is from its photo, and what follows for the photo's gains."""

    log_gains: Tensor  # [3]
    falloff: Tensor  # a scalar
    change: Tensor  # [3]: what this step adds to the photo's log gains


@lru_cache(maxsize=16)
def _squared_offsets(size: int, centre: float, longer_side: int, device: torch.device) -> Tensor:
    squares = ((torch.arange(size, device=device) + 0.5 - centre) / longer_side).square()
    return squares - squares.mean()


def _squared_radius_parts(camera: Camera, device: torch.device) -> tuple[Tensor, Tensor]:
    """`[H, 1]` and `[W]`, whose sum is r²."""
    longer_side = max(camera.width, camera.height)
    down = _squared_offsets(camera.height, camera.cy, longer_side, device)
    across = _squared_offsets(camera.width, camera.cx, longer_side, device)
    return down[:, None], across


def _gauss_newton_step(render: Tensor, photo: Photo, rows: slice, columns: slice, radii: Tensor) -> list[Tensor]:
    """Of the log gains and of the falloff. `render`, `[3, h, w]`, and `radii`, r², hold those rows and columns."""
    target = photo.pixels[:, rows, columns] / 255
    differences = target - render
    weights = (target < CLIPPED) / (1 + (differences.abs().mean(0) / TYPICAL_ERROR).square())
    if photo.keep is not None:
        weights *= photo.keep[rows, columns]
    if photo.alpha is not None:
        weights *= photo.alpha[rows, columns] == 255
    pulls = weights * render * differences
    stiffness = weights * render.square()
    log_gains = pulls.mean((1, 2)) / (stiffness.mean((1, 2)) + DIMMEST)
    pulls -= stiffness * log_gains[:, None, None]
    falloff = -(pulls * radii).mean() / ((stiffness * radii.square()).mean() + DIMMEST * radii.square().mean())
    return [step.nan_to_num(0, 0, 0).clamp(-LARGEST_STEP, LARGEST_STEP) for step in (log_gains, falloff)]


class ExposureModel:
    """Each photo's gains and each lens's falloff, on any device. A back end may supply a faster subclass."""

    def __init__(
        self,
        first_log_gains: np.ndarray,
        trained_photo_ids: Sequence[int],
        lens_count: int,
        settings: ExposureSettings,
        device: torch.device,
    ) -> None:
        """`first_log_gains` has one number for each photo."""
        self._settings = settings
        self._start = torch.tensor(first_log_gains, dtype=torch.float32, device=device)[:, None].repeat(1, 3)
        self.log_gains = self._start.clone()
        self.falloffs = torch.zeros(lens_count, device=device)
        # What the recent fits have in common is the splat's error, not the photos' exposure.
        self.bias = torch.zeros(3, device=device)
        is_trained = torch.zeros(len(first_log_gains), 1)
        is_trained[list(trained_photo_ids)] = 1
        self._is_trained = is_trained.to(device)
        self._trained_count = float(is_trained.sum())

    def _pull(self, mean_square: Tensor, slight: float) -> Tensor:
        return self._settings.weak_pull + self._settings.strong_pull / (1 + (mean_square / slight**2).square())

    def _falloff(self, shot: Shot) -> Tensor:
        return self.falloffs[shot.lens_id] if shot.has_vignetting else self.falloffs.new_zeros(())

    def fit(self, image: Tensor, shot: Shot, grid: PixelGrid) -> ExposureFit:
        """One step of robust least squares, which changes nothing yet. `image` is `[3, H, W]`, with any strides."""
        rows = slice(grid.first_row, None, grid.spacing)
        columns = slice(grid.first_column, None, grid.spacing)
        down, across = _squared_radius_parts(shot.camera, image.device)
        radii = down[rows] + across[columns]
        log_gains = self.log_gains[shot.photo_id]
        render = image[:, rows, columns] * (log_gains[:, None, None] - self._falloff(shot) * radii).exp()
        gain_steps, falloff_step = _gauss_newton_step(render, shot.photo, rows, columns, radii)

        mean_square = (self.log_gains - self._start).square().sum() / (3 * self._trained_count)
        pull = self._pull(mean_square, self._settings.slight_log_gain) * (self._start[shot.photo_id] - log_gains)
        change = self._settings.gain_rate * (gain_steps - self.bias + pull)
        return ExposureFit(gain_steps, falloff_step, change)

    def correct(self, image: Tensor, shot: Shot, fit: ExposureFit | None) -> Tensor:
        """The render as the photo would show it, with the gains as they will be after the fit's change."""
        down, across = _squared_radius_parts(shot.camera, image.device)
        falloff = self._falloff(shot)
        log_gains = self.log_gains[shot.photo_id]
        if fit is not None:
            log_gains = log_gains + fit.change
        corrected = image * (log_gains[:, None, None] - falloff * down).exp()
        corrected *= (-falloff * across).exp()
        if shot.photo.alpha is not None:  # the background was never exposed
            corrected = image.lerp(corrected, shot.photo.alpha / 255)
        return corrected.clamp_(max=1)

    def _split(self, changes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        of_gains, of_falloffs, of_bias = changes.split([self.log_gains.numel(), len(self.falloffs), len(self.bias)])
        return of_gains.view_as(self.log_gains), of_falloffs, of_bias

    def changes(self, shot: Shot, fit: ExposureFit) -> Tensor:
        """What a fit adds to the log gains, the falloffs and the bias, in one vector that processes can sum."""
        changes = self.log_gains.new_zeros(self.log_gains.numel() + len(self.falloffs) + len(self.bias))
        of_gains, of_falloffs, of_bias = self._split(changes)
        of_gains[shot.photo_id] = fit.change
        if shot.has_vignetting:
            falloff = self.falloffs[shot.lens_id]
            pull = self._pull(falloff.square(), self._settings.slight_falloff) * falloff
            of_falloffs[shot.lens_id] = self._settings.falloff_rate * (fit.falloff - pull)
        of_bias += self._settings.bias_rate * (fit.log_gains - self.bias)
        return changes

    def add(self, changes: Tensor, fit_count: int) -> None:
        """Apply the sum of the changes of so many fits. The trained photos' log gains then average zero."""
        of_gains, of_falloffs, of_bias = self._split(changes)
        self.log_gains += of_gains
        self.log_gains -= self._is_trained * self.log_gains.sum(0) / self._trained_count
        self.falloffs += of_falloffs / fit_count
        self.bias += of_bias / fit_count

    def step(self, shot: Shot, fit: ExposureFit) -> None:
        """`changes`, then `add`. A device may fuse the two."""
        self.add(self.changes(shot, fit), fit_count=1)
