"""A trainable model in torch tensors, for any rasterizer that takes `TorchParameters`."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from splattrain.backends.flag import Flag
from splattrain.backends.gpu.gsplat.optimizers import Optimizer, Step
from splattrain.backends.gpu.gsplat.parameters import GEOMETRY_COLUMNS, Groups, TorchParameters
from splattrain.backends.gpu.gsplat.row_adam import Slot
from splattrain.backends.model import (
    LARGEST_LOG_THINNESS,
    SIZE_FACTOR_RANGE,
    STATISTICS,
    AdamSettings,
    DensifyUpdate,
    Gradients,
    Model,
    Table,
)
from splattrain.backends.rasterizer import ScreenGradients
from splattrain.geometry.camera import Camera
from splattrain.geometry.gaussians import rotation_matrices


class _AdamState(NamedTuple):
    first_moments: Groups
    second_moments: Groups
    steps: Tensor  # [N]

    def map(self, function: Callable[[Tensor], Tensor]) -> "_AdamState":
        return _AdamState(
            first_moments=Groups(*map(function, self.first_moments)),
            second_moments=Groups(*map(function, self.second_moments)),
            steps=function(self.steps),
        )


def _mean_factors(log_scales: Tensor, adam: AdamSettings) -> Tensor:
    """`[N, 3]`: what each mean's learning rate is multiplied by, along each axis."""
    longest = log_scales.amax(1, keepdim=True)
    log_range = math.log(SIZE_FACTOR_RANGE)
    by_size = (adam.size_power * (longest - math.log(adam.size))).clamp_(-log_range, log_range)
    log_thinness = (longest - log_scales).clamp_(max=LARGEST_LOG_THINNESS)
    return by_size.sub(log_thinness, alpha=adam.axis_power).exp_()


class TorchModel(TorchParameters, Model):
    def __init__(self, device: torch.device, optimizer: Optimizer) -> None:
        super().__init__(device, count=0, sh_degree=0)
        self.optimizer = optimizer
        self.optimizer_name = optimizer.name
        self.rule = optimizer.rule
        self._dense_steps = 0
        self._last_step_was_taken: Flag | None = None
        self.allocate(0, 0)

    @property
    def dense_steps(self) -> int:
        """A step is counted when it is queued, and taken back here if the device skipped it."""
        if self._last_step_was_taken is not None and not self._last_step_was_taken.read():
            self._dense_steps -= 1
        self._last_step_was_taken = None
        return self._dense_steps

    @dense_steps.setter
    def dense_steps(self, count: int) -> None:
        self._dense_steps = count
        self._last_step_was_taken = None

    def _adopt(self, values: Groups, adam_state: _AdamState) -> None:
        count = len(values.means)
        self._statistics = torch.zeros(count, STATISTICS, device=self.device)  # first, since it may not fit
        self.count = count
        self.values = values
        self._adam_state = adam_state
        tensors = zip(values, adam_state.first_moments, adam_state.second_moments, strict=True)
        self.optimizer.bind([Slot(*group) for group in tensors])

    def _fill_with_zeros(self, count: int) -> None:
        adam_state = _AdamState(
            first_moments=Groups.zeros(count, self.sh_degree, self.device),
            second_moments=Groups.zeros(count, self.sh_degree, self.device),
            steps=torch.zeros(count, device=self.device),
        )
        self._adopt(Groups.zeros(count, self.sh_degree, self.device), adam_state)

    def allocate(self, count: int, sh_degree: int, capacity: int = 0) -> None:
        self.sh_degree = sh_degree
        self.dense_steps = 0
        self._fill_with_zeros(count)

    def _table(self, name: Table) -> Groups | Tensor:
        tables: dict[Table, Groups | Tensor] = {
            "values": self.values,
            "first_moments": self._adam_state.first_moments,
            "second_moments": self._adam_state.second_moments,
            "steps": self._adam_state.steps[:, None],
            "statistics": self._statistics,
        }
        return tables[name]

    def write(self, name: Table, start: int, rows: Tensor) -> None:
        table = self._table(name)
        if isinstance(table, Groups):
            table.write(start, rows)
        else:
            table[start : start + len(rows)] = rows.detach()

    def read(self, name: Table, start: int, stop: int) -> Tensor:
        table = self._table(name)
        if isinstance(table, Groups):
            return table.read(start, stop)
        return table[start:stop].clone()

    def geometry(self) -> Tensor:
        return torch.cat(self.values.geometry, 1)

    def gradient_rows(self, gradients: Gradients) -> Tensor:
        return Groups(*gradients.values).read()

    def _add_rows(self, gradients: Gradients, rows: Tensor) -> None:
        Groups(*gradients.values).add(rows)

    def apply_update(self, update: DensifyUpdate) -> None:
        def copied_or_reset(state: Tensor) -> Tensor:
            reset = update.reset_moments.view(-1, *[1] * (state.dim() - 1))
            return state[update.source].masked_fill_(reset, 0)

        geometry = [
            update.geometry[:, columns].clone(memory_format=torch.contiguous_format) for columns in GEOMETRY_COLUMNS
        ]
        colours = [self.values.base_colours[update.source], self.values.sh[update.source]]
        self._adopt(Groups(*geometry, *colours), self._adam_state.map(copied_or_reset))

    def keep_rows(self, keep: Tensor) -> None:
        """The rows wait on the host while the old tensors are freed, so the device never holds two models."""

        def kept_on_host(tensor: Tensor) -> Tensor:
            return tensor.cpu()[keep]

        def to_device(tensor: Tensor) -> Tensor:
            return tensor.to(self.device)

        values = Groups(*map(kept_on_host, self.values))
        adam_state = self._adam_state.map(kept_on_host)
        self._fill_with_zeros(0)
        torch.cuda.empty_cache()
        self._adopt(Groups(*map(to_device, values)), adam_state.map(to_device))

    def add_statistics(self, gradients: ScreenGradients, seen: Tensor, camera: Camera) -> None:
        """Count one view for the rows in which `seen`, bool `[N]`, is true."""

        def length_in_half_images(by_pixel: Tensor) -> Tensor:
            return torch.hypot(by_pixel[:, 0] * (camera.width / 2), by_pixel[:, 1] * (camera.height / 2))

        views = seen.float()
        absolute_gradient = length_in_half_images(gradients.absolute_centres)
        signed_gradient = length_in_half_images(gradients.centres)
        error = gradients.errors / (camera.width * camera.height)
        rows = torch.stack([views, absolute_gradient, signed_gradient, error], 1)
        self._statistics += torch.where(seen[:, None], rows, 0)

    def _step_with_scaled_moves(self, step: Step, adam: AdamSettings) -> None:
        """The fused Adams take one learning rate for a whole tensor, so each mean's move is scaled afterwards."""
        means = self.values.means
        factors = _mean_factors(self.values.log_scales, adam)
        axes = rotation_matrices(self.values.quaternions) if adam.axis_power else None
        if axes is not None:
            d_means, *others = step.gradients
            step = step._replace(gradients=[(axes * d_means[:, :, None]).sum(1), *others])
        means_before = means.clone()
        means.zero_()
        try:
            self.optimizer.step(step)
            moves = factors * means
            if axes is not None:
                moves = (axes * moves[:, None]).sum(2)
            means_before += moves
        finally:  # a run that is out of memory goes on with these means
            means.copy_(means_before)

    def step(self, gradients: Gradients, adam: AdamSettings, only_if: Flag | None = None) -> None:
        # Reading the count does not wait: the rasterizer's read-back came after the last step's flag.
        step = Step(
            gradients=gradients.values,
            learning_rates=adam.learning_rates,
            betas=adam.betas,
            number=self.dense_steps + 1,
            seen=gradients.seen,
            row_steps=self._adam_state.steps,
            only_if=only_if,
        )
        if adam.sh_decay:
            self.values.sh.mul_(torch.where(gradients.seen > 0, 1 - adam.sh_decay, 1.0)[:, None, None])
        if adam.size_power or adam.axis_power:
            self._step_with_scaled_moves(step, adam)
        else:
            self.optimizer.step(step)
        self.dense_steps = step.number
        self._last_step_was_taken = only_if
