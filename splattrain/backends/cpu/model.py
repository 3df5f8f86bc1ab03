"""The Gaussians on the CPU, in blocked tables."""

import math

import numpy as np
import torch
from torch import Tensor

from splattrain.backends.compact import from_stored, stored_type, stored_width, to_stored
from splattrain.backends.cpu import reorder
from splattrain.backends.cpu.adam import AdamStep, adam_step
from splattrain.backends.cpu.harmonics import MOST_HARMONICS
from splattrain.backends.cpu.lanes import LANES
from splattrain.backends.cpu.layout import Tables, block_count
from splattrain.backends.cpu.pool import Pool
from splattrain.backends.cpu.workspace import aligned
from splattrain.backends.flag import Flag
from splattrain.backends.model import (
    TABLES,
    AdamRule,
    AdamSettings,
    DensifyUpdate,
    Gradients,
    Model,
    Parameters,
    Table,
    table_width,
)
from splattrain.geometry.gaussians import SH, column_count

_LARGEST_SH_DEGREE = math.isqrt(MOST_HARMONICS) - 1
_SPARE_COLUMNS = 8  # of float32. An update needs this much spare room, not a second table
_GROWTH = 1.5  # of the tables, when an update does not fit them


def as_array(tensor: Tensor, dtype: torch.dtype = torch.float32) -> np.ndarray:
    """C-contiguous, as the kernels need it. It is a copy only if it has to be."""
    return tensor.detach().to("cpu", dtype).contiguous().numpy()


def _check_degree(sh_degree: int) -> None:
    if not 0 <= sh_degree <= _LARGEST_SH_DEGREE:
        raise ValueError(f"SH degree {sh_degree} is not between 0 and {_LARGEST_SH_DEGREE}")


def _new_table(name: Table, capacity: int, sh_degree: int) -> np.ndarray:
    dtype = np.int16 if stored_type(name) is torch.int16 else np.float32
    return aligned(block_count(capacity), stored_width(name, sh_degree), LANES, dtype=dtype)


def _by_block(flags: np.ndarray) -> np.ndarray:
    """`[block, lane]`, padded with false."""
    padded = np.zeros(block_count(len(flags)) * LANES, bool)
    padded[: len(flags)] = flags
    return padded.reshape(-1, LANES)


class CpuParameters(Parameters):
    device = torch.device("cpu")
    values: np.ndarray  # [block, column, lane]; there may be more blocks than `count` needs
    version = 0  # grows with every change of the values


class UploadedParameters(CpuParameters):
    """Values alone, for drawing."""

    def __init__(self, pool: Pool, values: Tensor, sh_degree: int) -> None:
        _check_degree(sh_degree)
        if values.shape[1:] != (column_count(sh_degree),):
            raise ValueError(f"rows of shape {tuple(values.shape)} do not fit SH degree {sh_degree}")
        self.count = len(values)
        self.sh_degree = sh_degree
        self.values = aligned(block_count(self.count), column_count(sh_degree), LANES)
        pool.run(reorder.write_rows, self.values, 0, as_array(values))


class CpuModel(CpuParameters, Model):
    has_compact_moments = True

    def __init__(self, pool: Pool, rule: AdamRule) -> None:
        self.pool = pool
        self.rule = rule
        self.optimizer_name = f"vectorised Adam, {rule} rule"
        self.allocate(0, 0)

    def allocate(self, count: int, sh_degree: int, capacity: int = 0) -> None:
        _check_degree(sh_degree)
        try:
            tables = self._new_tables(max(count, capacity), sh_degree)
        except MemoryError:
            tables = self._new_tables(count, sh_degree)
        self._adopt(tables, count)
        self.sh_degree = sh_degree
        self.dense_steps = 0

    @staticmethod
    def _new_tables(capacity: int, sh_degree: int) -> Tables:
        return Tables(*(_new_table(name, capacity, sh_degree) for name in TABLES))

    def _adopt(self, tables: Tables, count: int) -> None:
        self.tables = tables
        self.values = tables.values
        self.count = count
        self.version += 1

    def write(self, name: Table, start: int, rows: Tensor) -> None:
        if not 0 <= start <= self.count - len(rows) or rows.shape[1:] != (table_width(name, self.sh_degree),):
            raise ValueError(f"rows of shape {tuple(rows.shape)} from {start} do not fit table {name}")
        stored = as_array(to_stored(name, rows), stored_type(name))
        self.pool.run(reorder.write_rows, getattr(self.tables, name), start, stored)
        if name == "values":
            self.version += 1

    def read(self, name: Table, start: int, stop: int) -> Tensor:
        table = getattr(self.tables, name)
        return from_stored(name, self._read(table, range(self.count)[start:stop], table.shape[1]))

    def geometry(self) -> Tensor:
        return self._read(self.values, range(self.count), SH)

    def _read(self, table: np.ndarray, rows: range, columns: int) -> Tensor:
        found = np.empty((len(rows), columns), table.dtype)
        self.pool.run(reorder.read_rows, table, rows.start, found)
        return torch.from_numpy(found)

    def apply_update(self, update: DensifyUpdate) -> None:
        source = as_array(update.source, torch.int64)
        geometry = as_array(update.geometry)
        keeps_moments = ~as_array(update.reset_moments, torch.bool)
        count = len(source)
        if geometry.shape != (count, SH) or keeps_moments.shape != (count,):
            raise ValueError("the parts of the update do not fit each other")
        if count and not 0 <= source.min() <= source.max() < self.count:
            raise ValueError("the update names rows that do not exist")
        self._gather_rows(source, keeps_moments, first_value_column=SH)
        self.pool.run(reorder.write_rows, self.values, 0, geometry)

    def keep_rows(self, keep: Tensor, capacity: int = 0) -> None:
        if keep.shape != (self.count,):
            raise ValueError(f"a mask of shape {tuple(keep.shape)} does not fit {self.count} rows")
        source = np.flatnonzero(as_array(keep, torch.bool))
        self._gather_rows(source, np.ones(len(source), bool), first_value_column=0)

    def _gather_rows(self, source: np.ndarray, keeps_moments: np.ndarray, first_value_column: int) -> None:
        """Make row i a copy of row `source[i]`, and clear the statistics. All is allocated before anything moves."""
        count = len(source)
        blocks = block_count(count)
        spare_memory = aligned(blocks, _SPARE_COLUMNS * LANES)
        every_row = _by_block(np.ones(count, bool))
        rows_with_moments = _by_block(keeps_moments)
        old = self.tables
        new = old if blocks <= len(old.values) else self._new_tables(int(count * _GROWTH), self.sh_degree)
        for before, after, kept, first_column in (
            (old.values, new.values, every_row, first_value_column),
            (old.first_moments, new.first_moments, rows_with_moments, 0),
            (old.second_moments, new.second_moments, rows_with_moments, 0),
            (old.steps, new.steps, rows_with_moments, 0),
        ):
            spare = spare_memory.view(before.dtype)
            spare = spare.reshape(blocks, spare.shape[1] // LANES, LANES)
            for column in range(first_column, before.shape[1], spare.shape[1]):
                self.pool.run(reorder.gather_columns, before, column, source, spare)
                self.pool.run(reorder.restore_columns, after, column, kept, spare)
        new.statistics[:blocks] = 0
        self._adopt(new, count)

    def begin_step(self, adam: AdamSettings, columns: int) -> AdamStep:
        """Count a step of the first `columns` columns, and give its settings for a kernel."""
        self.dense_steps += 1
        self.version += 1
        return AdamStep(
            learning_rates=adam.learning_rates.by_column()[:columns],
            beta1=float(adam.betas[0]),
            beta2=float(adam.betas[1]),
            is_dense=self.rule == "dense",
            dense_steps=int(self.dense_steps),
            size_power=float(adam.size_power),
            log_size=math.log(adam.size),
            axis_power=float(adam.axis_power),
            sh_decay=float(adam.sh_decay),
        )

    def step(self, gradients: Gradients, adam: AdamSettings, only_if: Flag | None = None) -> None:
        if only_if is not None and not only_if.read():
            return
        values = as_array(gradients.values[0])
        seen = as_array(gradients.seen)
        blocks = block_count(self.count)
        shapes = [(blocks, column_count(sh_degree), LANES) for sh_degree in range(self.sh_degree + 1)]
        if values.shape not in shapes or seen.shape != (blocks, LANES):
            raise ValueError(f"gradients of shape {values.shape} do not fit {self.count} rows")
        self.pool.run(adam_step, self.tables, self.begin_step(adam, values.shape[1]), values, seen)

    def gradient_rows(self, gradients: Gradients) -> Tensor:
        rows = gradients.values[0].transpose(1, 2).flatten(0, 1)[: self.count]
        return torch.nn.functional.pad(rows, (0, column_count(self.sh_degree) - rows.shape[1]))

    def _add_rows(self, gradients: Gradients, rows: Tensor) -> None:
        blocks = block_count(self.count)
        columns = rows.shape[1]
        padded = torch.nn.functional.pad(rows, (0, 0, 0, blocks * LANES - self.count))
        gradients.values[0][:, :columns] += padded.view(blocks, LANES, columns).transpose(1, 2)
