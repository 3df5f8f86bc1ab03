"""Adam on some rows of a tensor, each with its own bias correction: in Triton, and in torch."""

import math
from collections.abc import Callable
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from splattrain.backends.gpu.kernel_check import triton_if_right
from splattrain.backends.model import ADAM_EPSILON


class Slot(NamedTuple):
    """One parameter and its Adam moments. All are contiguous."""

    values: Tensor
    first_moments: Tensor
    second_moments: Tensor


class RowAdam(Protocol):
    def __call__(
        self, slot: Slot, gradients: Tensor, bias_corrections: Tensor, learning_rate: float, betas: tuple[float, float]
    ) -> None:
        """`bias_corrections`, `[N, 2]`, holds 1 / (1 - beta ** steps), or zeros for a row that does not step."""


def torch_row_adam(
    slot: Slot, gradients: Tensor, bias_corrections: Tensor, learning_rate: float, betas: tuple[float, float]
) -> None:
    row_shape = (-1, *[1] * (slot.values.dim() - 1))
    first_correction = bias_corrections[:, 0].reshape(row_shape)
    second_correction = bias_corrections[:, 1].reshape(row_shape)
    steps = first_correction > 0
    no_change = torch.zeros_like(first_correction)
    slot.first_moments.lerp_(gradients, no_change.masked_fill(steps, 1 - betas[0]))
    slot.second_moments.lerp_(gradients.square(), no_change.masked_fill(steps, 1 - betas[1]))
    denominator = (slot.second_moments * second_correction).sqrt_().add_(ADAM_EPSILON)
    slot.values.addcdiv_(slot.first_moments * first_correction, denominator, value=-learning_rate)


def triton_row_adam(
    slot: Slot, gradients: Tensor, bias_corrections: Tensor, learning_rate: float, betas: tuple[float, float]
) -> None:
    from splattrain.backends.gpu import adam_kernel  # Triton may be absent

    programs = math.ceil(slot.values.numel() / adam_kernel.BLOCK.value)
    adam_kernel.row_adam[(programs,)](
        values=slot.values,
        gradients=gradients,
        first_moments=slot.first_moments,
        second_moments=slot.second_moments,
        bias_corrections=bias_corrections,
        row_count=len(slot.values),
        learning_rate=float(learning_rate),
        one_minus_beta1=1 - betas[0],
        one_minus_beta2=1 - betas[1],
        row_width=math.prod(slot.values.shape[1:]),
    )


def _trial(adam: RowAdam, device: torch.device) -> list[Tensor]:
    generator = torch.Generator().manual_seed(0)
    rows = 70
    bias_corrections = 1 + torch.rand(rows, 2, generator=generator)
    bias_corrections[::3] = 0
    results: list[Tensor] = []
    for width in (1, 3, 48):
        gradients, *tensors = (torch.rand(rows, width, generator=generator).to(device) for _ in range(4))
        adam(Slot(*tensors), gradients, bias_corrections.to(device), 0.5, (0.9, 0.8))
        results += tensors
    return results


def choose_row_adam(device: torch.device, warn: Callable[[str], None]) -> RowAdam:
    return triton_if_right("visible-only Adam", triton_row_adam, torch_row_adam, _trial, device, warn)
