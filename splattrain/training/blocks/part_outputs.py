"""The files of the coarse run, or of one block."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from splattrain.backends.model import Model
from splattrain.formats.ply import write_ply
from splattrain.formats.rows import Rows
from splattrain.storage.record import fingerprint
from splattrain.support.files import atomic_write
from splattrain.training.blocks.reporting import Reporter
from splattrain.training.output.block_checkpoint import Piece
from splattrain.training.output.block_folder import BlockFolder
from splattrain.training.output.checkpoint import write_checkpoint
from splattrain.training.state import RunState


@dataclass(frozen=True)
class PartOutputs:
    """Where an ordinary run would write its splat, a part delivers a piece."""

    folder: BlockFolder
    part: str
    part_id: str | None  # tells its checkpoint from one that another run has left. None for a run that keeps no files
    own_rows: Callable[[Model], Rows]  # the Gaussians that it gives to the whole splat
    deliver: Callable[[RunState, Piece], None]
    reporter: Reporter

    @property
    def checkpoint(self) -> Path:
        return self.folder.checkpoint(self.part)

    def _write_own_checkpoint(self, state: RunState) -> None:
        if self.part_id is None:
            return
        self.reporter.claim_folder()
        with atomic_write(self.checkpoint) as file:
            write_checkpoint(file, replace(state.header(), run_id=self.part_id), state.model, state.terms.state())

    def write_checkpoint(self, state: RunState) -> None:
        self._write_own_checkpoint(state)
        self.reporter.write_checkpoint()

    def write_last(self, state: RunState) -> None:
        self._write_own_checkpoint(state)
        path = self.folder.piece(self.part, state.step)
        rows = self.own_rows(state.model)
        with atomic_write(path) as file:
            write_ply(file, rows)
        self.deliver(state, Piece(state.step, rows.count, fingerprint(path)))

    def write_all(self, state: RunState) -> None:
        self.write_last(state)
        self.reporter.save()

    def write_snapshot(self, state: RunState, step: int) -> None:
        self.write_last(state)
        self.reporter.write_snapshot()
