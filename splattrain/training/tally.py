"""The losses between two reports, summed on the device so that no step waits for it."""

from typing import NamedTuple

import torch

from splattrain.backends.photometric import Loss


class Totals(NamedTuple):
    loss: float  # over the steps whose loss was finite
    finite_steps: int
    skipped_steps: int


class LossTally:
    def __init__(self, device: torch.device) -> None:
        self._sums = torch.zeros(len(Totals._fields), device=device)

    def add(self, loss: Loss) -> None:
        is_finite = loss.is_finite.on_device
        self._sums += torch.stack([torch.where(is_finite, loss.value, 0), is_finite, ~is_finite])

    def take(self) -> Totals:
        """The totals since the last call. On a GPU this waits for the device."""
        loss, finite_steps, skipped_steps = self._sums.tolist()
        self._sums.zero_()
        return Totals(loss, round(finite_steps), round(skipped_steps))
