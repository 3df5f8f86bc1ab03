"""The CPU's `ExposureModel`. In torch, its many small operations would take a tenth of a small step."""

import numpy as np
import torch
from torch import Tensor

from splattrain.backends.cpu.exposure_kernels import SUMS, exposure_sums
from splattrain.backends.cpu.layout import triple
from splattrain.backends.cpu.loss import photo_arrays
from splattrain.backends.cpu.planes import PlaneStore
from splattrain.backends.exposure import (
    DIMMEST,
    LARGEST_FALLOFF_STEP,
    LARGEST_RATIO,
    LARGEST_SURPRISE,
    ExposureFit,
    ExposureModel,
    ExposureSettings,
    PixelGrid,
    Shot,
    squared_radius_parts,
)


def _finite_or_zero(values: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(values), values, 0)


class CpuExposure(ExposureModel):
    def __init__(self, photo_count: int, lens_count: int, settings: ExposureSettings, device: torch.device) -> None:
        super().__init__(photo_count, lens_count, settings, device)
        self._planes = PlaneStore()

    def _room_for(self, image: Tensor) -> Tensor:
        """The loss takes it with no copy. It is valid until the next correction."""
        self._planes.resize((image.shape[1], image.shape[2]))
        return self._planes.get("corrected", channels=3).image()

    def _means(self, image: Tensor, shot: Shot, grid: PixelGrid) -> np.ndarray:
        """`[SUMS, channel]`, over the grid's pixels."""
        _, height, width = image.shape
        self._planes.resize((height, width))
        down, across = (part.numpy().ravel() for part in squared_radius_parts(shot.camera, image.device))
        if (len(down), len(across)) != (height, width):
            raise ValueError(f"an image of shape {tuple(image.shape)} does not fit its camera")
        sums = np.zeros((3, SUMS))
        exposure_sums(
            self._planes.padded("image", image, channels=3),
            photo_arrays(shot.photo, None, (height, width)),
            grid,
            down,
            across,
            triple(np.exp(self.log_gains.numpy()[shot.photo_id])),
            float(self._falloff(shot)),
            sums,
        )
        rows = range(grid.first_row, height, grid.spacing)
        columns = range(grid.first_column, width, grid.spacing)
        return sums.T / max(1, len(rows) * len(columns))

    def fit(self, image: Tensor, shot: Shot, grid: PixelGrid) -> ExposureFit:
        pull, pull_r2, stiffness, stiffness_r2, stiffness_r4, r4 = self._means(image, shot, grid)
        with np.errstate(all="ignore"):  # the render need not be finite
            excesses = pull / (stiffness + DIMMEST)
            falloff = (excesses * stiffness_r2 - pull_r2).sum() / (stiffness_r4 + DIMMEST * r4).sum()
        log_gains = np.log((1 + _finite_or_zero(excesses)).clip(1 / LARGEST_RATIO, LARGEST_RATIO))
        falloff = _finite_or_zero(falloff).clip(-LARGEST_FALLOFF_STEP, LARGEST_FALLOFF_STEP)
        change = self._settings.gain_rate * (log_gains - self.bias.numpy() - self.pulls.numpy()[shot.photo_id])
        return ExposureFit(*(torch.from_numpy(np.array(each, np.float32)) for each in (log_gains, falloff, change)))

    def step(self, shot: Shot, fit: ExposureFit) -> None:
        if shot.has_vignetting:
            self.falloffs[shot.lens_id] += self._falloff_change(shot, fit)
        bias = self.bias.numpy()
        bias += self._settings.bias_rate * (fit.log_gains.numpy() - bias).clip(-LARGEST_SURPRISE, LARGEST_SURPRISE)
        self.log_gains.numpy()[shot.photo_id] += fit.change.numpy()
