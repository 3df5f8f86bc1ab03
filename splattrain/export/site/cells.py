"""Sorting Gaussians into the cells of a k-d tree, through a scratch file, so that they need not fit in memory."""

import io
from typing import BinaryIO

import numpy as np

from splattrain.geometry.gaussians import MEAN, SCALE

_STRAY_SHARE = 0.05  # at each end of an axis. They do not count toward its length


def _halves(means: np.ndarray) -> tuple[int, np.ndarray, np.ndarray]:
    """The longest axis, and the indices of the lower and the upper half along it. The upper is never empty."""
    low, high = np.quantile(means, [_STRAY_SHARE, 1 - _STRAY_SHARE], axis=0)
    axis = int(np.argmax(high - low))
    lower, upper = np.split(np.argsort(means[:, axis], kind="stable"), [len(means) // 2])
    return axis, lower, upper


def split(table: np.ndarray, depth: int) -> list[np.ndarray]:
    """Into `2 ** depth` parts of equal count, in the tree's order. Empty ones are left out."""
    if not len(table):
        return []
    if not depth:
        return [table]
    _, lower, upper = _halves(table[:, MEAN:SCALE])
    return split(table[lower], depth - 1) + split(table[upper], depth - 1)


class Cells:
    """`2 ** depth` of them, each with an equal share of the means in `sample`."""

    def __init__(self, sample: np.ndarray, depth: int, scratch: BinaryIO) -> None:
        self._depth = depth
        self._scratch = scratch
        # Node 1 is the root, and the children of node n are 2n and 2n + 1.
        self._axes = np.zeros(len(self), int)
        self._cuts = np.zeros(len(self), np.float32)
        self._cut(1, sample)
        self._batches: list[tuple[int, np.ndarray]] = []  # where each starts in the file, and each cell's first row
        self._columns = 0

    def __len__(self) -> int:
        return 1 << self._depth

    def _cut(self, node: int, means: np.ndarray) -> None:
        if node >= len(self) or not len(means):
            return
        axis, lower, upper = _halves(means)
        self._axes[node] = axis
        self._cuts[node] = means[upper[0], axis]
        self._cut(2 * node, means[lower])
        self._cut(2 * node + 1, means[upper])

    def _cells_of(self, table: np.ndarray) -> np.ndarray:
        rows = np.arange(len(table))
        nodes = np.ones(len(table), int)
        for level in range(self._depth):
            beyond_cut = table[rows, MEAN + self._axes[nodes]] - self._cuts[nodes]
            shared_out = (rows >> level) & 1  # however many lie on the cut, they fill no cell alone
            nodes = 2 * nodes + np.where(beyond_cut == 0, shared_out, beyond_cut > 0)
        return nodes - len(self)

    def add(self, table: np.ndarray) -> None:
        cells = self._cells_of(table)
        order = np.argsort(cells, kind="stable")
        first_rows = np.searchsorted(cells[order], np.arange(len(self) + 1)).astype(np.int32)
        self._batches.append((self._scratch.seek(0, io.SEEK_END), first_rows))
        self._columns = table.shape[1]
        self._scratch.write(table[order].astype(np.float32, copy=False).tobytes())

    def read(self, cell: int) -> np.ndarray:
        """Its rows."""
        row_bytes = self._columns * np.float32().itemsize
        content = bytearray()
        for start, first_rows in self._batches:
            first, end = first_rows[cell : cell + 2].tolist()
            self._scratch.seek(start + first * row_bytes)
            content += self._scratch.read((end - first) * row_bytes)
        return np.frombuffer(content, np.float32).reshape(-1, self._columns)
