"""Gaussians as tables with whole rows side by side, so that a kernel touches only the rows that a view sees."""

import math

import torch
import triton.language as tl
from torch import Tensor

from splattrain.backends.compact import from_stored, stored_type, stored_width, to_stored
from splattrain.backends.flag import Flag, upload
from splattrain.backends.gpu.reserve import ReservingModel, Tensors
from splattrain.backends.gpu.triton.adam import adam_numbers, adam_step
from splattrain.backends.gpu.triton.layout import STEPPED_ROWS, warps_for_rows
from splattrain.backends.model import AdamRule, AdamSettings, Gradients, Parameters, Table
from splattrain.geometry.gaussians import SH, column_count


class RowParameters(Parameters):
    def __init__(self, values: Tensor, sh_degree: int) -> None:
        self.device = values.device
        self.sh_degree = sh_degree
        self.count = len(values)
        self.tables: dict[Table, Tensor] = {"values": values}

    def grid(self, block_rows: tl.constexpr) -> tuple[int]:
        """Of a kernel that takes a block of rows for each program."""
        return (math.ceil(self.count / block_rows.value),)

    def row_arguments(self, lanes: int) -> dict[str, Tensor | int]:
        """Those that all such kernels have."""
        values = self.tables["values"]
        return {"values": values, "count": self.count, "row_width": values.shape[1], "num_warps": warps_for_rows(lanes)}


class FusedModel(RowParameters, ReservingModel):
    has_compact_moments = True

    def __init__(self, device: torch.device, rule: AdamRule, lanes: int) -> None:
        self.device = device
        self.rule = rule
        self.optimizer_name = f"Adam in the backward kernel, {rule} rule"
        self._lanes = lanes
        self._always = torch.ones((), dtype=torch.bool, device=device)
        self._dense_steps = torch.zeros((), dtype=torch.int64, device=device)
        self.allocate(0, 0)

    @property
    def dense_steps(self) -> int:
        """Only the device knows which steps it skipped, so it keeps this count, and reading it waits."""
        return int(self._dense_steps)

    @dense_steps.setter
    def dense_steps(self, count: int) -> None:
        self._dense_steps.fill_(count)

    def _zeros(self, name: Table, count: int) -> list[Tensor]:
        return [torch.zeros(count, stored_width(name, self.sh_degree), dtype=stored_type(name), device=self.device)]

    def _adopt(self, tensors: Tensors) -> None:
        self.tables = {name: table for name, (table,) in tensors.items()}

    def _write_geometry(self, geometry: Tensor) -> None:
        self.tables["values"][:, :SH] = geometry

    def write(self, name: Table, start: int, rows: Tensor) -> None:
        self.tables[name][start : start + len(rows)] = to_stored(name, rows.detach())

    def read(self, name: Table, start: int, stop: int) -> Tensor:
        return from_stored(name, self.tables[name][start:stop].clone())

    def geometry(self) -> Tensor:
        return self.tables["values"][:, :SH].clone(memory_format=torch.contiguous_format)

    def gradient_rows(self, gradients: Gradients) -> Tensor:
        rows = gradients.values[0]
        return torch.nn.functional.pad(rows, (0, column_count(self.sh_degree) - rows.shape[1]))

    def _add_rows(self, gradients: Gradients, rows: Tensor) -> None:
        gradients.values[0][:, : rows.shape[1]] += rows

    def adam_arguments(self, adam: AdamSettings, only_if: Flag | None) -> dict[str, Tensor]:
        """What a kernel needs to take the next step. Call `count_step` after it."""
        return {
            "first_moments": self.tables["first_moments"],
            "second_moments": self.tables["second_moments"],
            "row_steps": self.tables["steps"],
            "dense_steps": self._dense_steps,
            "adam": upload(adam_numbers(adam, self.rule), self.device),
            "is_taken": self._is_taken(only_if),
        }

    def _is_taken(self, only_if: Flag | None) -> Tensor:
        return self._always if only_if is None else only_if.on_device

    def count_step(self, only_if: Flag | None) -> None:
        self._dense_steps.add_(self._is_taken(only_if))

    def step(self, gradients: Gradients, adam: AdamSettings, only_if: Flag | None = None) -> None:
        adam_step[self.grid(STEPPED_ROWS)](
            gradients=gradients.values[0],
            gradient_width=gradients.values[0].shape[1],
            seen_rows=gradients.seen,
            **self.row_arguments(self._lanes),
            **self.adam_arguments(adam, only_if),
        )
        self.count_step(only_if)
