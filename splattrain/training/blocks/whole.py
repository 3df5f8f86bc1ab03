"""The whole of a run in blocks, as the main process keeps it: its checkpoint, its merged splat and its scores."""

import contextlib
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import msgspec

from splattrain.backends.select import open_rasterizer
from splattrain.formats.rows import Rows, blank, collect
from splattrain.geometry.gaussians import Gaussians
from splattrain.rendering.drawable import drawable_of
from splattrain.rendering.lpips.metric import Lpips
from splattrain.rendering.scores import Comparison, compare_views, needs_aligning
from splattrain.settings.config import to_table
from splattrain.settings.migrate import SETTINGS_VERSION
from splattrain.storage.run import Cost
from splattrain.support.errors import SplatTrainError
from splattrain.support.files import naming_failures
from splattrain.support.system import thread_count
from splattrain.training.blocks.parts import with_settled_poses
from splattrain.training.blocks.pieces import Pieces
from splattrain.training.cost import NO_COST, memory_used
from splattrain.training.history import History
from splattrain.training.output.block_checkpoint import (
    Block,
    BlockCheckpoint,
    BlocksHeader,
    CoarseResult,
    Piece,
    header_of,
)
from splattrain.training.output.block_folder import COARSE, BlockFolder, block_name
from splattrain.training.output.checkpoint import new_run_id
from splattrain.training.output.describe import TrainedSplat
from splattrain.training.start.setup import Planned, Setup

_MOST_IN_SNAPSHOT = 10_000_000  # with a larger budget, a snapshot has only one block in full


def _first_document(setup: Setup, planned: Planned, coarse_steps: int) -> BlockCheckpoint:
    settings = to_table(setup.config)
    if isinstance(origin := planned.take_origin(), BlocksHeader):
        stored = origin.document
        return msgspec.structs.replace(
            stored,
            settings_version=SETTINGS_VERSION,
            config=settings,
            budget=planned.plan.budget,
            custom_loss=setup.loss_name or stored.custom_loss,
        )
    poses = setup.scene.pose_fingerprint
    return BlockCheckpoint(
        config=settings,
        run_id=new_run_id(settings, poses),
        block_count=planned.plan.blocks,
        budget=planned.plan.budget,
        coarse_steps=coarse_steps,
        pose_fingerprint=poses.tolist(),
        trained_on=planned.trained_on,
        history=History(),
        cost=NO_COST,
        custom_loss=setup.loss_name,
    )


class WholeRun:
    def __init__(self, setup: Setup, planned: Planned, coarse_steps: int, folder: BlockFolder) -> None:
        self.document = _first_document(setup, planned, coarse_steps)
        self._scene = setup.scene
        self._config = setup.config
        self._outputs = setup.outputs
        self._device = planned.opening.device
        self._launch = replace(
            planned.launch,
            clock_at_first_step=time.monotonic(),
            earlier_cost=self.document.cost,
            first_step=self.document.step,
        )
        self._folder = folder
        self._has_new_pieces = False

    @property
    def step(self) -> int:
        return self.document.step

    @property
    def history(self) -> History:
        return self.document.history

    @property
    def finished(self) -> bool:
        return bool(self.document.blocks) and not self.document.unfinished_blocks(self._config.num_iters)

    @property
    def has_something_to_save(self) -> bool:
        return self._has_new_pieces or self.finished

    @property
    def pieces(self) -> Pieces:
        assert self.document.coarse is not None
        return Pieces(self._folder, self.document.coarse, self.document.blocks, self._scene.offset)

    def note_progress(self, step: int, total: int, loss: float) -> None:
        document = self.document
        document.step = step
        document.history.add_loss(step, loss, total)
        seconds = (self._launch.earlier_cost.seconds or 0) + time.monotonic() - self._launch.clock_at_start
        document.cost = Cost(round(seconds, 2), max(document.cost.memory, memory_used(self._device)))

    def _has_coarse_run(self, source: BlockFolder) -> bool:
        """Its checkpoint until it has finished, and its piece once it has one."""
        coarse = self.document.coarse
        has_piece = coarse is None or source.has(COARSE, coarse.piece)
        return has_piece and (bool(self.document.blocks) or source.checkpoint(COARSE).is_file())

    def take_over(self, resume: Path) -> None:
        """Go on with that checkpoint's files. A block whose piece is lost makes it again."""
        source = BlockFolder.beside(resume)
        if not self._has_coarse_run(source):
            raise SplatTrainError(
                f"{resume} is of a run in blocks, whose coarse run is missing from {source.path} or has changed. "
                f"Put the run's folder {source.path.name} beside it."
            )
        for index, block in enumerate(self.document.blocks):
            if block.piece is not None and not source.has(block_name(index), block.piece):
                block.piece = None
        if self._outputs is None:
            source.copy_to(self._folder)
        elif not self._outputs.earlier_run.is_continued:
            self._copy_past_earlier_run(source)

    def _copy_past_earlier_run(self, source: BlockFolder) -> None:
        """The first checkpoint moves an earlier run's folder out of the way, and that may be `source` itself."""
        parent = self._folder.path.parent
        with naming_failures(parent), tempfile.TemporaryDirectory(prefix=".", suffix=".part", dir=parent) as name:
            held = BlockFolder(Path(name))
            source.copy_to(held)
            self.write_checkpoint()
            held.copy_to(self._folder)

    def claim_folder(self) -> None:
        """The run's first checkpoint moves an earlier run's folder out of the way."""
        if self._outputs is not None and self._outputs.earlier_run.is_in_the_way:
            self.write_checkpoint()

    def write_checkpoint(self) -> None:
        if self._outputs is not None:
            self._outputs.write_block_checkpoint(self.document)

    def _replace_piece(self, part: str, old: Piece | None, new: Piece) -> None:
        self._has_new_pieces = True
        self.write_checkpoint()
        if old is not None and old.step != new.step:
            with contextlib.suppress(OSError):
                self._folder.piece(part, old.step).unlink()

    def accept_coarse(self, result: CoarseResult, trained_on: list[str]) -> None:
        old = self.document.coarse
        self.document.step = result.piece.step
        self.document.trained_on = trained_on
        self.document.coarse = result
        self._replace_piece(COARSE, old.piece if old else None, result.piece)

    def accept_blocks(self, blocks: list[Block]) -> None:
        self.document.blocks = blocks
        self.write_checkpoint()

    def accept(self, index: int, piece: Piece) -> None:
        block = self.document.blocks[index]
        old = block.piece
        block.piece = piece
        self._replace_piece(block_name(index), old, piece)

    def _rows(self, pieces: Pieces, in_training: dict[int, Rows] | None = None) -> Rows:
        return replace(pieces.merged(self._config.sh_degree, in_training), antialiased=self._config.antialias)

    def _trained_splat(self) -> TrainedSplat:
        pieces = self.pieces
        return TrainedSplat(
            rows=self._rows(pieces),
            cameras=with_settled_poses(self._scene, pieces.coarse).named_cameras(),
            scene=self._scene,
            header=header_of(self.document, self._config),
            launch=self._launch,
            device=msgspec.structs.replace(pieces.coarse.device, processes=self._launch.processes),
            budget=self.document.budget,
            cost=self.document.cost,
            blocks=self.document.block_count,
        )

    def write_snapshot(self) -> None:
        if self._outputs is not None:
            self._outputs.write_splat_of_step(self._trained_splat(), self.step)

    def write_result(self) -> None:
        if self._outputs is not None:
            self._outputs.write_result_after_checkpoint(self._trained_splat())

    def snapshot(self) -> Gaussians:
        if self.document.coarse is None:
            return replace(blank(0, self._config.sh_degree), offset=self._scene.offset.copy())
        return collect(self._rows(self.pieces))

    def snapshot_during(self, in_training: dict[int, Rows], most_bytes: float) -> Gaussians:
        pieces = self.pieces
        if self.document.budget > _MOST_IN_SNAPSHOT:
            pieces = pieces.without_blocks()
        return collect(self._rows(pieces, in_training).within(most_bytes))

    def compare_held_out(self, warn: Callable[[str], None], lpips: Lpips | None) -> Iterator[Comparison]:
        config = self._config
        views = self._scene.held_out_views
        if not views:
            return iter(())
        drawable = drawable_of(self.snapshot(), open_rasterizer(config.device, warn, config.rasterizer))
        align = needs_aligning(self._scene, config)
        return compare_views(
            drawable, views, config.background, warn, config.ssim_weight, align, lpips=lpips, threads=thread_count()
        )
