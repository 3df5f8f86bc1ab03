"""Fitting and applying exposure: its definition in plain torch, to which a device's fused form is held.

A render is multiplied by a gain for each channel, and by exp(-falloff * r²) at the distance r from the lens's axis.
r is in units of the picture's longer side, and r² is measured from its mean over the picture.
"""

from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor

from splattrain.geometry.camera import Camera
from splattrain.photo import Photo

CLIPPED = 250 / 255  # a brighter value tells only that the render should be no darker
CLIPPED_WEIGHT = 0.01  # so such pixels decide only in a photo that has hardly any others
TYPICAL_ERROR = 0.05  # a pixel that is off by more counts for less
DIMMEST = 1e-8  # a mean square value. With a darker render the fit takes smaller steps
LARGEST_RATIO = 10.0  # by which one fit may change a gain
LARGEST_FALLOFF_STEP = 0.5
LARGEST_SURPRISE = 0.3  # of a log gain: how far one photo's fit counts as differing from the bias

# A correction is always pulled weakly towards none, and strongly while it is slight.
WEAK_PULL = 0.03
STRONG_PULL = 0.5
SLIGHT_FALLOFF = 0.15


class ExposureSettings(NamedTuple):
    """The share of the way to its fitted value that each goes in a step."""

    gain_rate: float
    bias_rate: float
    falloff_rate: float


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


def pull_strength(mean_square: Tensor, slight: float) -> Tensor:
    return WEAK_PULL + STRONG_PULL / (1 + (mean_square / slight**2).square())


@lru_cache(maxsize=16)
def _squared_offsets(size: int, centre: float, longer_side: int, device: torch.device) -> Tensor:
    squares = ((torch.arange(size, device=device) + 0.5 - centre) / longer_side).square()
    return squares - squares.mean()


def squared_radius_parts(camera: Camera, device: torch.device) -> tuple[Tensor, Tensor]:
    """`[H, 1]` and `[W]`, whose sum is r²."""
    longer_side = max(camera.width, camera.height)
    down = _squared_offsets(camera.height, camera.cy, longer_side, device)
    across = _squared_offsets(camera.width, camera.cx, longer_side, device)
    return down[:, None], across


def _gauss_newton_step(render: Tensor, photo: Photo, rows: slice, columns: slice, radii: Tensor) -> list[Tensor]:
    """Of the log gains and of the falloff. `render`, `[3, h, w]`, and `radii`, r², hold those rows and columns."""
    target = photo.pixels[:, rows, columns] / 255
    differences = target - render
    weights = torch.where(target < CLIPPED, 1, torch.where(differences > 0, CLIPPED_WEIGHT, 0))
    weights /= 1 + (differences.abs().mean(0) / TYPICAL_ERROR).square()
    if photo.keep is not None:
        weights *= photo.keep[rows, columns]
    if photo.alpha is not None:
        weights *= photo.alpha[rows, columns] == 255
    pulls = weights * render * differences
    stiffness = weights * render.square()
    excesses = pulls.mean((1, 2)) / (stiffness.mean((1, 2)) + DIMMEST)  # of the photo over the render, as a share
    pulls -= stiffness * excesses[:, None, None]
    falloff = -(pulls * radii).mean() / ((stiffness + DIMMEST) * radii.square()).mean()
    log_gains = (1 + excesses.nan_to_num(0, 0, 0)).clamp(1 / LARGEST_RATIO, LARGEST_RATIO).log()
    return [log_gains, falloff.nan_to_num(0, 0, 0).clamp(-LARGEST_FALLOFF_STEP, LARGEST_FALLOFF_STEP)]


class ExposureModel:
    """Each photo's gains and each lens's falloff, on any device. A back end may supply a faster subclass."""

    def __init__(self, photo_count: int, lens_count: int, settings: ExposureSettings, device: torch.device) -> None:
        self._settings = settings
        self.log_gains = torch.zeros(photo_count, 3, device=device)
        # The model only reads these two.
        self.pulls = torch.zeros_like(self.log_gains)  # how much of a photo's misfit its gains leave to the splat
        self.strengths = torch.ones(photo_count, device=device)  # the share of its log gains that `correct` applies
        self.falloffs = torch.zeros(lens_count, device=device)
        # What the recent fits have in common is the splat's error, not the photos' exposure.
        self.bias = torch.zeros(3, device=device)

    def state(self) -> dict[str, Tensor]:
        return {name: getattr(self, name) for name in ("log_gains", "pulls", "strengths", "falloffs", "bias")}

    def _falloff(self, shot: Shot) -> Tensor:
        return self.falloffs[shot.lens_id] if shot.has_vignetting else self.falloffs.new_zeros(())

    def fit(self, image: Tensor, shot: Shot, grid: PixelGrid) -> ExposureFit:
        """One step of robust least squares, which changes nothing yet. `image` is `[3, H, W]`, with any strides."""
        rows = slice(grid.first_row, None, grid.spacing)
        columns = slice(grid.first_column, None, grid.spacing)
        down, across = squared_radius_parts(shot.camera, image.device)
        radii = down[rows] + across[columns]
        log_gains = self.log_gains[shot.photo_id]
        render = image[:, rows, columns] * (log_gains[:, None, None] - self._falloff(shot) * radii).exp()
        gain_steps, falloff_step = _gauss_newton_step(render, shot.photo, rows, columns, radii)
        change = self._settings.gain_rate * (gain_steps - self.bias - self.pulls[shot.photo_id])
        return ExposureFit(gain_steps, falloff_step, change)

    def _room_for(self, image: Tensor) -> Tensor:
        return image.new_empty(image.shape)

    def correct(self, image: Tensor, shot: Shot, fit: ExposureFit | None) -> Tensor:
        """The render as the photo would show it, with the gains as they will be after the fit's change."""
        log_gains = self.log_gains[shot.photo_id]
        if fit is not None:
            log_gains = log_gains + fit.change
        gains = (self.strengths[shot.photo_id] * log_gains).exp()
        corrected = torch.mul(image, gains[:, None, None], out=self._room_for(image))
        if shot.has_vignetting:
            for squares in squared_radius_parts(shot.camera, image.device):
                corrected *= (-self.falloffs[shot.lens_id] * squares).exp()
        if shot.photo.alpha is not None:  # the background was never exposed
            torch.lerp(image, corrected, shot.photo.alpha / 255, out=corrected)
        return corrected.clamp_(max=1)

    def _split(self, changes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        of_gains, of_falloffs, of_bias = changes.split([self.log_gains.numel(), len(self.falloffs), len(self.bias)])
        return of_gains.view_as(self.log_gains), of_falloffs, of_bias

    def _falloff_change(self, shot: Shot, fit: ExposureFit) -> Tensor:
        falloff = self.falloffs[shot.lens_id]
        pull = pull_strength(falloff.square(), SLIGHT_FALLOFF) * falloff
        return self._settings.falloff_rate * (fit.falloff - pull)

    def changes(self, shot: Shot, fit: ExposureFit) -> Tensor:
        """What a fit adds to the log gains, the falloffs and the bias, in one vector that processes can sum."""
        changes = self.log_gains.new_zeros(self.log_gains.numel() + len(self.falloffs) + len(self.bias))
        of_gains, of_falloffs, of_bias = self._split(changes)
        of_gains[shot.photo_id] = fit.change
        if shot.has_vignetting:
            of_falloffs[shot.lens_id] = self._falloff_change(shot, fit)
        of_bias += self._settings.bias_rate * (fit.log_gains - self.bias).clamp(-LARGEST_SURPRISE, LARGEST_SURPRISE)
        return changes

    def add(self, changes: Tensor, fit_count: int) -> None:
        """Apply the sum of the changes of so many fits."""
        of_gains, of_falloffs, of_bias = self._split(changes)
        self.log_gains += of_gains
        self.falloffs += of_falloffs / fit_count
        self.bias += of_bias / fit_count

    def step(self, shot: Shot, fit: ExposureFit) -> None:
        """`changes`, then `add`. A device may fuse the two."""
        self.add(self.changes(shot, fit), fit_count=1)
