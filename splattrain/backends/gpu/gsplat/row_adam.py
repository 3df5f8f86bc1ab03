"""Adam on some rows of a tensor, each with its own bias correction."""

from typing import NamedTuple

import torch
from torch import Tensor

from splattrain.backends.model import ADAM_EPSILON


class Slot(NamedTuple):
    """One parameter and its Adam moments. All are contiguous."""

    values: Tensor
    first_moments: Tensor
    second_moments: Tensor


def row_adam(
    slot: Slot, gradients: Tensor, bias_corrections: Tensor, learning_rate: float, betas: tuple[float, float]
) -> None:
    """`bias_corrections`, `[N, 2]`, holds 1 / (1 - beta ** steps), or zeros for a row that does not step."""
    row_shape = (-1, *[1] * (slot.values.dim() - 1))
    first_correction = bias_corrections[:, 0].reshape(row_shape)
    second_correction = bias_corrections[:, 1].reshape(row_shape)
    steps = first_correction > 0
    no_change = torch.zeros_like(first_correction)
    slot.first_moments.lerp_(gradients, no_change.masked_fill(steps, 1 - betas[0]))
    slot.second_moments.lerp_(gradients.square(), no_change.masked_fill(steps, 1 - betas[1]))
    denominator = (slot.second_moments * second_correction).sqrt_().add_(ADAM_EPSILON)
    slot.values.addcdiv_(slot.first_moments * first_correction, denominator, value=-learning_rate)
