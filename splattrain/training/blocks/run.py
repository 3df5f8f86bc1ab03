"""A run in blocks: the coarse run on the main process, then the blocks on all processes, and then the merged splat."""

import contextlib
import shutil
import tempfile
import weakref
from collections.abc import Callable
from pathlib import Path

import msgspec

from splattrain.backends.model import Model
from splattrain.events import Control
from splattrain.formats.rows import Rows
from splattrain.geometry.gaussians import Gaussians
from splattrain.rendering.scores import needs_aligning
from splattrain.support.errors import SplatTrainError
from splattrain.support.text import counted
from splattrain.training.blocks.confinement import Territory
from splattrain.training.blocks.dispatch import Dispatcher
from splattrain.training.blocks.layout import lay_out
from splattrain.training.blocks.part_outputs import PartOutputs
from splattrain.training.blocks.part_runner import PartRunner
from splattrain.training.blocks.parts import block_part, coarse_part, coarse_result
from splattrain.training.blocks.pieces import Pieces, rows_of_model
from splattrain.training.blocks.reporting import MainReporter, Reporter
from splattrain.training.blocks.tally import Tally
from splattrain.training.blocks.whole import WholeRun
from splattrain.training.output import checkpoint
from splattrain.training.output.block_checkpoint import BlockCheckpoint, Piece
from splattrain.training.output.block_folder import COARSE, BlockFolder, block_name
from splattrain.training.output.paths import RunPaths
from splattrain.training.parallel.files import copy_to_all
from splattrain.training.parallel.heartbeat import keep_in_touch
from splattrain.training.start import resources
from splattrain.training.start.coarse import coarse_run
from splattrain.training.start.setup import Planned, Setup, StoppedEarlyError
from splattrain.training.state import RunState


class BlockRun:
    """Every process makes one. `setup` is that of the whole run, and has made `planned`."""

    def __init__(self, setup: Setup, planned: Planned, control: Control) -> None:
        self._setup = setup
        self._group = setup.group
        self._control = control
        self._count = planned.plan.blocks
        self._budget = planned.plan.budget
        self._runner = PartRunner(setup, control)
        self._folder = self._own_folder()
        self._dispatcher = Dispatcher(self._group, setup.requests, self._folder)
        self._reporter = Reporter(self._dispatcher)
        self._coarse = coarse_run(planned.workload, planned.plan, needs_aligning(setup.scene, setup.config))
        self.whole: WholeRun | None = None  # only the main process has it
        if self._group.is_main_process:
            self.whole = WholeRun(setup, planned, self._coarse.steps, self._folder)
            self._coarse = self._coarse._replace(steps=self.whole.document.coarse_steps)
            tally = Tally(self._coarse, self._count, setup.config.num_iters, self._group.world_size)
            self._reporter = MainReporter(self._dispatcher, self.whole, tally, setup.emit, setup.requests)

    def _own_folder(self) -> BlockFolder:
        """With no output it is a temporary one, which lasts as long as the splat can be asked for."""
        if self._setup.output is not None:
            return BlockFolder.beside(RunPaths(self._setup.output).checkpoint)
        path = Path(tempfile.mkdtemp(prefix="splattrain-"))
        weakref.finalize(self, shutil.rmtree, path, ignore_errors=True)
        return BlockFolder(path)

    def _outputs(
        self, part: str, part_id: str, own_rows: Callable[[Model], Rows], deliver: Callable[[RunState, Piece], None]
    ) -> PartOutputs:
        kept_id = None if self._setup.output is None else part_id
        return PartOutputs(self._folder, part, kept_id, own_rows, deliver, self._reporter)

    def _train_coarse(self, whole: WholeRun) -> None:
        def deliver(state: RunState, piece: Piece) -> None:
            whole.accept_coarse(coarse_result(state, piece), state.start.trained_on)

        coarse = self._coarse
        self._setup.say(
            f"Coarse run: {coarse.steps} steps with {coarse.budget} gaussians, at {coarse.longest_side} pixels a side"
        )
        outputs = self._outputs(COARSE, whole.document.run_id, rows_of_model, deliver)
        self._reporter.begin(None)
        part = coarse_part(self._setup.scene, self._setup.config, coarse)
        state, views = self._runner.train(part, outputs, resumes=self._setup.resume is not None)
        if state.finished:
            whole.accept_blocks(lay_out(state, views, whole.pieces, self._count))

    def _begin(self) -> None:
        whole = self.whole
        if whole is None:
            return
        if self._count < self._group.world_size:
            self._setup.warn(
                f"Only {self._count} of the {self._group.world_size} processes get a block. "
                f"A new run with --blocks {self._group.world_size} would use them all"
            )
        if self._setup.resume is not None:
            whole.take_over(self._setup.resume)
        if not whole.document.blocks:
            with contextlib.suppress(StoppedEarlyError):
                self._train_coarse(whole)

    def _checkpoint_step(self, document: BlockCheckpoint, index: int) -> int:
        """That of the block's checkpoint on this process's disk, or 0."""
        if self._setup.resume is not None:
            with contextlib.suppress(SplatTrainError):
                header = checkpoint.read_header(self._folder.checkpoint(block_name(index)))
                if header.run_id == document.block_id(index):
                    return header.step
        return 0

    def _train_block(self, document: BlockCheckpoint, pieces: Pieces, index: int) -> None:
        def deliver(_state: RunState, piece: Piece) -> None:
            self._reporter.deliver(index, piece)

        block = document.blocks[index]
        self._reporter.begin(index)
        self._reporter.announce(f"Block {index + 1} of {self._count}: {counted(len(block.views), 'view')}")
        territory = Territory(pieces, block.cell, share=(self._budget - len(pieces.sky)) // self._count)
        capacity = resources.held_at_once(self._budget, self._count)
        part = block_part(self._setup.scene, self._setup.config, block, territory, capacity)
        outputs = self._outputs(block_name(index), document.block_id(index), territory.own_rows, deliver)
        self._runner.train(part, outputs, resumes=self._checkpoint_step(document, index) > 0)

    def _train_blocks(self, document: BlockCheckpoint) -> None:
        group = self._group
        assert document.coarse is not None
        pieces = Pieces(self._folder, document.coarse, document.blocks, self._setup.scene.offset)
        copy_to_all(group, pieces.coarse_path, has_it=self._folder.has(COARSE, document.coarse.piece))
        waiting = document.unfinished_blocks(self._setup.config.num_iters)
        steps = group.gather([self._checkpoint_step(document, index) for index in range(self._count)])
        self._dispatcher.offer(sorted(waiting, key=lambda index: -len(document.blocks[index].views)), steps)
        self._reporter.count_from({index: max(own[index] for own in steps) for index in waiting})

        def work() -> None:
            with contextlib.suppress(StoppedEarlyError):
                while (index := self._dispatcher.next_block()) is not None:
                    self._train_block(document, pieces, index)

        try:
            keep_in_touch(group, self._control, work, self._dispatcher.exchange, self._reporter.while_waiting)
        finally:
            self._reporter.while_waiting()

    def _merge(self) -> None:
        whole = self.whole
        if whole is not None and whole.has_something_to_save:
            self._setup.requests.has_work_to_save = True
            whole.write_checkpoint()
            whole.write_result()

    def run(self) -> tuple[int, bool]:
        """Gives the step that the whole run has reached, and whether it has finished."""
        group = self._group
        whole = self.whole
        keep_in_touch(group, self._control, self._begin)
        shared = group.from_main_process(lambda: whole and msgspec.to_builtins(whole.document))
        document = msgspec.convert(shared, BlockCheckpoint)
        if document.blocks and not group.any([self._setup.requests.stop])[0]:
            self._train_blocks(document)
        keep_in_touch(group, self._control, self._merge)
        step, finished = group.gather((whole.step, whole.finished) if whole else (0, False))[0]
        return step, finished

    def read_gaussians(self) -> Gaussians:
        if self.whole is None:
            raise SplatTrainError("Only rank 0 has the splat of a run in blocks. Ask for it there, or load the output.")
        return self.whole.snapshot()
