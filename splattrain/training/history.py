"""The curves of a run: its loss, as it is summed between reports, and its scores on the held-out photos."""

import math
from typing import NamedTuple

import msgspec
import torch
from torch import Tensor

from splattrain.backends.photometric import Loss
from splattrain.events import Score, mean_score
from splattrain.storage.run import MeanScore

_LOSS_POINTS = 200


class LossPoint(msgspec.Struct, array_like=True):
    step: int  # the last that it covers
    total: float
    reports: int


class History(msgspec.Struct):
    losses: list[LossPoint] = []
    held_out: list[MeanScore] = []

    def add_loss(self, step: int, loss: float, num_iters: int) -> None:
        """Reports are merged into about 200 points, however long the run is."""
        if not math.isfinite(loss):
            return
        span = math.ceil(num_iters / _LOSS_POINTS)
        if self.losses and math.ceil(self.losses[-1].step / span) == math.ceil(step / span):
            last = self.losses.pop()
            self.losses.append(LossPoint(step, last.total + loss, last.reports + 1))
        else:
            self.losses.append(LossPoint(step, loss, 1))

    def add_scores(self, step: int, scores: list[Score]) -> None:
        mean = mean_score(scores)
        self.held_out = [point for point in self.held_out if point.step < step]
        self.held_out.append(MeanScore(step, mean.psnr, mean.ssim))

    def loss_curve(self) -> list[tuple[int, float]]:
        return [(point.step, round(point.total / max(1, point.reports), 6)) for point in self.losses]


class Totals(NamedTuple):
    loss: float  # over the steps whose loss was finite
    finite_steps: int
    skipped_steps: int


class LossTally:
    """The losses between two reports, which stay on the device until then so that no step waits for it."""

    def __init__(self) -> None:
        self._values: list[Tensor] = []
        self._are_finite: list[Tensor] = []

    def add(self, loss: Loss) -> None:
        self._values.append(loss.value)
        self._are_finite.append(loss.is_finite.on_device)

    def take(self) -> Totals:
        """The totals of the steps since the last call, which are one or more. On a GPU this waits for the device."""
        finite = torch.stack(self._values)[torch.stack(self._are_finite)].tolist()
        skipped_steps = len(self._values) - len(finite)
        self._values.clear()
        self._are_finite.clear()
        return Totals(sum(finite), len(finite), skipped_steps)
