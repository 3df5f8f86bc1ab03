"""The curves of a run: its loss, and its scores on the held-out photos."""

import math

import msgspec

from splattrain.events import Score, mean_score
from splattrain.formats.record import MeanScore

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
