"""A small table of parameters with a row for each photo or lens, of which a step trains one."""

import torch
from torch import Tensor

from splattrain.training.parallel.process_group import ProcessGroup

_EPSILON = 1e-12


class RowAdam:
    """Adam in which each row counts its own steps. Every process holds the same table."""

    def __init__(self, start: Tensor, group: ProcessGroup, betas: tuple[float, float]) -> None:
        self.values = start.clone()
        self.steps = start.new_zeros(len(start), 1)
        self._first_moments = torch.zeros_like(start)
        self._second_moments = torch.zeros_like(start)
        self._group = group
        self._betas = betas

    def state(self, name: str) -> dict[str, Tensor]:
        return {
            name: self.values,
            f"{name}_first_moments": self._first_moments,
            f"{name}_second_moments": self._second_moments,
            f"{name}_steps": self.steps,
        }

    def step(self, row: int, gradient: Tensor, learning_rate: float | Tensor) -> None:
        """Each process gives the gradient of its own row. One that is zero, or not finite, is no step."""
        gradients = torch.zeros_like(self.values)
        gradients[row] = gradient.nan_to_num(0, 0, 0)
        self._group.sum(gradients)
        stepping = gradients.any(1, keepdim=True).to(gradients.dtype)

        first_beta, second_beta = self._betas
        self.steps += stepping
        self._first_moments.lerp_(gradients, stepping * (1 - first_beta))
        self._second_moments.lerp_(gradients.square(), stepping * (1 - second_beta))
        steps = self.steps.clamp(min=1)
        mean = self._first_moments / (1 - first_beta**steps)
        mean_square = self._second_moments / (1 - second_beta**steps)
        self.values -= learning_rate * stepping * mean / (mean_square.sqrt() + _EPSILON)
