"""A trainable model in torch tensors, for any rasterizer that takes `TorchParameters`."""

import math

import torch
from torch import Tensor

from splattrain.backends.flag import Flag
from splattrain.backends.gpu.gsplat.optimizers import Optimizer, Step
from splattrain.backends.gpu.gsplat.parameters import GEOMETRY_COLUMNS, Groups, TorchParameters
from splattrain.backends.gpu.gsplat.row_adam import Slot
from splattrain.backends.gpu.reserve import ReservingModel, Tensors
from splattrain.backends.model import (
    LARGEST_LOG_THINNESS,
    MOMENTS,
    SIZE_FACTOR_RANGE,
    AdamSettings,
    Gradients,
    Table,
    table_width,
)
from splattrain.backends.rasterizer import ScreenGradients
from splattrain.geometry.camera import Camera
from splattrain.geometry.gaussians import rotation_matrices

_IN_GROUPS: tuple[Table, ...] = ("values", *MOMENTS)  # each of the other tables is one tensor


def _mean_factors(log_scales: Tensor, adam: AdamSettings) -> Tensor:
    """`[N, 3]`: what each mean's learning rate is multiplied by, along each axis."""
    longest = log_scales.amax(1, keepdim=True)
    log_range = math.log(SIZE_FACTOR_RANGE)
    by_size = (adam.size_power * (longest - math.log(adam.size))).clamp_(-log_range, log_range)
    log_thinness = (longest - log_scales).clamp_(max=LARGEST_LOG_THINNESS)
    return by_size.sub(log_thinness, alpha=adam.axis_power).exp_()


class TorchModel(TorchParameters, ReservingModel):
    has_compact_moments = False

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

    def _zeros(self, name: Table, count: int) -> list[Tensor]:
        if name in _IN_GROUPS:
            return list(Groups.zeros(count, self.sh_degree, self.device))
        return [torch.zeros(count, table_width(name, self.sh_degree), device=self.device)]

    def _adopt(self, tensors: Tensors) -> None:
        self._tables = tensors
        self.values = Groups(*tensors["values"])
        groups = zip(self.values, tensors["first_moments"], tensors["second_moments"], strict=True)
        self.optimizer.bind([Slot(*group) for group in groups])

    def _write_geometry(self, geometry: Tensor) -> None:
        for tensor, columns in zip(self.values.geometry, GEOMETRY_COLUMNS, strict=True):
            tensor.copy_(geometry[:, columns])

    def write(self, name: Table, start: int, rows: Tensor) -> None:
        if name in _IN_GROUPS:
            Groups(*self._tables[name]).write(start, rows)
        else:
            self._tables[name][0][start : start + len(rows)] = rows.detach()

    def read(self, name: Table, start: int, stop: int) -> Tensor:
        if name in _IN_GROUPS:
            return Groups(*self._tables[name]).read(start, stop)
        return self._tables[name][0][start:stop].clone()

    def geometry(self) -> Tensor:
        return torch.cat(self.values.geometry, 1)

    def gradient_rows(self, gradients: Gradients) -> Tensor:
        return Groups(*gradients.values).read()

    def _add_rows(self, gradients: Gradients, rows: Tensor) -> None:
        Groups(*gradients.values).add(rows)

    def add_statistics(self, gradients: ScreenGradients, seen: Tensor, camera: Camera) -> None:
        """Count one view for the rows in which `seen`, bool `[N]`, is true."""

        def length_in_half_images(by_pixel: Tensor) -> Tensor:
            return torch.hypot(by_pixel[:, 0] * (camera.width / 2), by_pixel[:, 1] * (camera.height / 2))

        views = seen.float()
        absolute_gradient = length_in_half_images(gradients.absolute_centres)
        signed_gradient = length_in_half_images(gradients.centres)
        error = gradients.errors / (camera.width * camera.height)
        rows = torch.stack([views, absolute_gradient, signed_gradient, error], 1)
        self._tables["statistics"][0].add_(torch.where(seen[:, None], rows, 0))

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
            row_steps=self._tables["steps"][0][:, 0],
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
