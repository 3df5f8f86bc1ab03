"""The memory of a model on a GPU. It is reserved once, for the budget, and rows then move within it."""

import contextlib
import math
from abc import abstractmethod
from collections.abc import Iterator

import torch
from torch import Tensor

from splattrain.backends.model import MOMENTS, TABLES, DensifyUpdate, Model, Table
from splattrain.formats.rows import spans

Tensors = dict[Table, list[Tensor]]  # those that make up each table. Their first dimension is the row

_SPARE_BYTES = 32  # for each row: one sector of a GPU's memory. An update needs so much room, not a second table


def _gather_in_place(tensor: Tensor, source: Tensor, spare: Tensor) -> None:
    """Make row i a copy of row `source[i]`, a few columns at a time. This allocates nothing."""
    count = len(source)
    table = tensor.view(len(tensor), math.prod(tensor.shape[1:]))
    for columns in table.split(_SPARE_BYTES // tensor.itemsize, dim=1):
        width = columns.shape[1]
        moved = spare.view(tensor.dtype)[: count * width].view(count, width)
        torch.index_select(columns, 0, source, out=moved)
        columns[:count] = moved


def _padded(rows: Tensor, capacity: int, device: torch.device) -> Tensor:
    tensor = torch.zeros(capacity, *rows.shape[1:], dtype=rows.dtype, device=device)
    tensor[: len(rows)] = rows
    return tensor


def _kept_on_host(tensor: Tensor, keep: Tensor) -> Tensor:
    kept = torch.empty(int(keep.sum()), *tensor.shape[1:], dtype=tensor.dtype)
    filled = 0
    for span in spans(len(keep)):
        rows = tensor[span].cpu()[keep[span]]
        kept[filled : filled + len(rows)] = rows
        filled += len(rows)
    return kept


class ReservingModel(Model):
    """A subclass lays out the tables, and works on the first `count` rows of each."""

    _reserve: Tensors

    @abstractmethod
    def _zeros(self, name: Table, count: int) -> list[Tensor]:
        """A new table."""

    @abstractmethod
    def _adopt(self, tensors: Tensors) -> None:
        """Use these from now on, and keep no reference to the earlier ones."""

    @abstractmethod
    def _write_geometry(self, geometry: Tensor) -> None:
        """Overwrite the first 11 columns of "values", without allocating."""

    @property
    def reserved_rows(self) -> int:
        return len(self._reserve["values"][0]) - self.count

    def _new_tables(self, count: int) -> Tensors:
        return {name: self._zeros(name, count) for name in TABLES}

    def _use_rows(self, count: int) -> None:
        self._adopt({name: [tensor[:count] for tensor in tensors] for name, tensors in self._reserve.items()})
        self.count = count

    def allocate(self, count: int, sh_degree: int, capacity: int = 0) -> None:
        self.sh_degree = sh_degree
        self.dense_steps = 0
        self._reserve = self._new_tables(0)
        self._use_rows(0)
        with contextlib.suppress(torch.cuda.OutOfMemoryError):
            self._reserve = self._new_tables(max(count, capacity))
        if self.reserved_rows < count:
            self._reserve = self._new_tables(count)
        self._use_rows(count)

    @contextlib.contextmanager
    def _replacing_tensors(self) -> Iterator[None]:
        """Meanwhile only the reserve refers to a tensor, so each is freed as soon as it is replaced."""
        self._adopt(self._new_tables(0))
        try:
            yield
        finally:
            self._use_rows(self.count)

    def _enlarge(self, capacity: int) -> None:
        with self._replacing_tensors():
            for name in reversed(TABLES):  # the values come last, since `reserved_rows` goes by them
                tensors = self._reserve[name]
                for index in reversed(range(len(tensors))):
                    tensors[index] = _padded(tensors[index], max(capacity, len(tensors[index])), self.device)

    def apply_update(self, update: DensifyUpdate) -> None:
        count = len(update.source)
        if count > self.count + self.reserved_rows:
            self._enlarge(count)
        spare = torch.empty(count * _SPARE_BYTES, dtype=torch.uint8, device=self.device)
        for tensor in self._reserve["values"]:
            _gather_in_place(tensor, update.source, spare)
        for name in (*MOMENTS, "steps"):
            for tensor in self._reserve[name]:
                _gather_in_place(tensor, update.source, spare)
                tensor[:count].masked_fill_(update.reset_moments.view(-1, *[1] * (tensor.dim() - 1)), 0)
        self._clear_statistics()
        self._use_rows(count)
        self._write_geometry(update.geometry)

    def _clear_statistics(self) -> None:
        for tensor in self._reserve["statistics"]:
            tensor.zero_()

    def keep_rows(self, keep: Tensor, capacity: int = 0) -> None:
        """One tensor at a time waits on the host while its old memory is freed."""
        count = int(keep.sum())
        with self._replacing_tensors():
            for tensors in self._reserve.values():
                for index in range(len(tensors)):
                    tensors[index] = _kept_on_host(tensors[index], keep)
                    torch.cuda.empty_cache()
                    tensors[index] = _padded(tensors[index], max(count, capacity), self.device)
            self.count = count
        self._clear_statistics()
