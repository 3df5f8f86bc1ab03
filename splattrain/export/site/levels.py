"""Cutting a splat into leaves, giving each its levels of detail, and gathering those into chunks."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import torch

from splattrain.export.site.cells import split
from splattrain.export.site.merging import covariances_of, halved
from splattrain.formats import codes
from splattrain.formats.streamed_sog import Bound, Run
from splattrain.geometry.gaussians import Gaussians
from splattrain.geometry.morton import morton_order

LEAF_SIZE = 2**14  # Gaussians at the finest level, about. A leaf has at least half as many
_LEAF_DEPTH = 3  # in a cell, which makes one chunk at the finest level
_MOST_LEVELS = 10  # so that a leaf keeps some dozens of Gaussians
_STRAY_SHARE = 0.02  # at each end of an axis
_DIGITS = 7


class Shape(NamedTuple):
    """Of the tree."""

    cell_depth: int
    leaf_depth: int  # below a cell
    level_count: int

    @staticmethod
    def of(count: int) -> "Shape":
        """The coarsest level has no more Gaussians than one leaf, so that it soon gives a first picture."""
        depth = max(0, math.ceil(math.log2(count / LEAF_SIZE)))
        leaf_depth = min(depth, _LEAF_DEPTH)
        return Shape(depth - leaf_depth, leaf_depth, min(depth + 1, _MOST_LEVELS))


class Leaf(NamedTuple):
    bound: Bound  # of the ellipsoids at one deviation, at every level
    core: Bound  # of the means, without the strays
    grain: float  # the usual size of its finest Gaussians
    runs: list[Run]  # by level, once it is in chunks


class Chunk(NamedTuple):
    level: int
    number: int  # among all chunks
    table: np.ndarray


LeafWithLevels = tuple[Leaf, list[np.ndarray]]


def _rounded(value: float) -> float:
    return float(f"{value:.{_DIGITS}g}")


def _bound(low: np.ndarray, high: np.ndarray) -> Bound:
    (left, top, front), (right, bottom, back) = (map(_rounded, corner) for corner in (low, high))
    return Bound((left, top, front), (right, bottom, back))


def _corners(gaussians: Gaussians) -> np.ndarray:
    reaches = np.sqrt(covariances_of(gaussians).diagonal(axis1=1, axis2=2))
    return np.array([(gaussians.means - reaches).min(0), (gaussians.means + reaches).max(0)])


def _with_levels(finest: Gaussians, level_count: int) -> LeafWithLevels:
    levels = [finest]
    while len(levels) < level_count:
        levels.append(halved(levels[-1]))
    corners = np.concatenate([_corners(level) for level in levels])
    leaf = Leaf(
        bound=_bound(corners.min(0), corners.max(0)),
        core=_bound(*np.quantile(finest.means, [_STRAY_SHARE, 1 - _STRAY_SHARE], axis=0)),
        grain=_rounded(np.median(codes.to_scales(finest.log_scales.max(1)))),
        runs=[],
    )
    return leaf, [level.table[morton_order(torch.from_numpy(level.means)).numpy()] for level in levels]


def leaves_of(cell: np.ndarray, shape: Shape) -> list[LeafWithLevels]:
    return [_with_levels(Gaussians(table), shape.level_count) for table in split(cell, shape.leaf_depth)]


class Gatherer:
    """A chunk of the next coarser level spans twice as many cells, so all have about the same size."""

    def __init__(self, level_count: int) -> None:
        self.leaves: list[Leaf] = []
        self._waiting: list[list[tuple[Leaf, np.ndarray]]] = [[] for _ in range(level_count)]
        self._file_count = 0

    def _close(self, level: int) -> Iterator[Chunk]:
        waiting, self._waiting[level] = self._waiting[level], []
        if not waiting:
            return
        offset = 0
        for leaf, table in waiting:
            leaf.runs.append(Run(self._file_count, offset, len(table)))
            offset += len(table)
        yield Chunk(level, self._file_count, np.concatenate([table for _, table in waiting]))
        self._file_count += 1

    def chunks(self, cells: Iterable[list[LeafWithLevels]]) -> Iterator[Chunk]:
        """In the order of their numbers. A leaf's finer chunks come before its coarser ones."""
        levels = range(len(self._waiting))
        for cells_done, cell in enumerate(cells, 1):
            for leaf, tables in cell:
                self.leaves.append(leaf)
                for waiting, table in zip(self._waiting, tables, strict=True):
                    waiting.append((leaf, table))
            for level in levels:
                if cells_done % 2**level == 0:
                    yield from self._close(level)
        for level in levels:
            yield from self._close(level)
