"""The Gaussians that the parts of a run give to the whole splat, and their merging."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import msgspec
import numpy as np

from splattrain.backends.model import Model
from splattrain.formats.rows import Rows, is_drawable, spans
from splattrain.formats.splat import read_rows
from splattrain.geometry.gaussians import MEAN, OPACITY, SCALE
from splattrain.geometry.world import DOME_INNER_EDGE
from splattrain.training.output.block_checkpoint import Block, CoarseResult
from splattrain.training.output.block_folder import COARSE, BlockFolder, block_name


def rows_of_model(model: Model, logit_opacities: np.ndarray | None = None) -> Rows:
    """Those of its Gaussians that a viewer could draw. `logit_opacities` replaces theirs, and -inf leaves one out."""

    def chunks() -> Iterator[np.ndarray]:
        for span in spans(model.count):
            rows = model.read("values", span.start, span.stop).cpu().numpy()
            if logit_opacities is not None:
                rows[:, OPACITY] = logit_opacities[span]
            yield rows[is_drawable(rows)]

    return Rows(chunks(), sum(len(rows) for rows in chunks()), model.sh_degree)


@dataclass(frozen=True)
class Pieces:
    """The whole splat, as far as it has been trained. The coarse run fills in for the blocks that have no piece."""

    folder: BlockFolder
    coarse: CoarseResult
    blocks: list[Block]
    offset: np.ndarray

    @property
    def coarse_path(self) -> Path:
        return self.folder.piece(COARSE, self.coarse.piece.step)

    def coarse_chunks(self) -> Iterator[np.ndarray]:
        yield from read_rows(self.coarse_path).chunks

    def is_sky(self, means: np.ndarray) -> np.ndarray:
        dome = self.coarse.world.dome
        if dome is None:
            return np.zeros(len(means), bool)
        return np.asarray(np.linalg.norm(means - (dome.centre - self.offset), axis=1) > DOME_INNER_EDGE * dome.radius)

    @cached_property
    def sky(self) -> np.ndarray:
        """The rows of the coarse run's dome, if it has one."""
        return np.concatenate([rows[self.is_sky(rows[:, MEAN:SCALE])] for rows in self.coarse_chunks()])

    def without_blocks(self) -> "Pieces":
        return replace(self, blocks=[msgspec.structs.replace(block, piece=None) for block in self.blocks])

    def _coarse_rest(self, trained: list[int]) -> Iterator[np.ndarray]:
        """The sky, and all that is not in those blocks."""
        for rows in self.coarse_chunks():
            means = rows[:, MEAN:SCALE]
            is_replaced = np.zeros(len(rows), bool)
            for index in trained:
                is_replaced |= self.blocks[index].cell.holds(means)
            yield rows[~is_replaced | self.is_sky(means)]

    def merged(self, sh_degree: int, in_training: dict[int, Rows] | None = None) -> Rows:
        """It is read a chunk at a time. `in_training` has newer Gaussians than their pieces, for some blocks."""
        newer = in_training or {}
        stored = {index: block.piece for index, block in enumerate(self.blocks) if block.piece and index not in newer}
        trained = [*stored, *newer]

        def chunks() -> Iterator[np.ndarray]:
            for index, piece in stored.items():
                yield from read_rows(self.folder.piece(block_name(index), piece.step)).chunks
            for rows in newer.values():
                yield from rows.chunks
            yield from self._coarse_rest(trained)

        count = sum(piece.count for piece in stored.values()) + sum(rows.count for rows in newer.values())
        count += sum(len(rows) for rows in self._coarse_rest(trained))
        return Rows(chunks(), count, sh_degree, self.offset.copy(), world=self.coarse.world)
