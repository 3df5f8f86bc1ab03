"""The checkpoint of a run in blocks: a JSON document, which says how far the files in the folder beside it have come.

docs/formats.md describes the fields.
"""

import json
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np

from splattrain.formats.cameras_json import CameraEntry, from_entries
from splattrain.geometry.cells import Cell
from splattrain.geometry.world import Pose, World
from splattrain.settings.config import Config
from splattrain.settings.migrate import SETTINGS_VERSION, migrated
from splattrain.storage.run import Cost, Device
from splattrain.support import limits
from splattrain.support.documents import DocumentFormat
from splattrain.support.errors import SplatTrainError
from splattrain.training.header import Header
from splattrain.training.history import History
from splattrain.training.output import checkpoint

FORMAT = "splattrain checkpoint of blocks"
VERSION = 1
_Count = Annotated[int, msgspec.Meta(ge=0, le=limits.GAUSSIANS)]
_Step = Annotated[int, msgspec.Meta(ge=0)]


class Piece(msgspec.Struct, frozen=True):
    """A PLY in the folder, with the Gaussians that the coarse run or a block had at some step. It never changes."""

    step: _Step
    count: _Count
    fingerprint: str


class CoarseResult(msgspec.Struct, kw_only=True):
    """What the coarse run has settled for all the blocks."""

    piece: Piece
    cameras: list[CameraEntry]  # by the label of their view
    world: World  # with the sky's dome
    exposure: dict[str, list[float]]  # the term's tensors, flattened
    motion: dict[str, list[float]] = {}  # the same, without its latest fits
    device: Device

    def __post_init__(self) -> None:
        from_entries(self.cameras)


class Block(msgspec.Struct, kw_only=True):
    cell: Cell
    views: Annotated[list[str], msgspec.Meta(min_length=1)]  # the labels of those that it trains on
    held_out_views: list[str]  # of those that show it, for the scores during training
    piece: Piece | None = None


class BlockCheckpoint(msgspec.Struct, kw_only=True):
    format: str = FORMAT
    version: int = VERSION
    settings_version: int = SETTINGS_VERSION
    config: dict[str, Any]
    run_id: str
    block_count: Annotated[int, msgspec.Meta(ge=2, le=limits.BLOCKS)]
    budget: _Count  # of the whole splat
    coarse_steps: Annotated[int, msgspec.Meta(ge=1, le=10**9)]
    step: _Step = 0  # summed over the coarse run and the blocks
    pose_fingerprint: list[Pose]
    trained_on: list[str]
    history: History
    cost: Cost
    custom_loss: str | None
    coarse: CoarseResult | None = None
    blocks: list[Block] = []  # none until the coarse run has finished

    def __post_init__(self) -> None:
        if len(self.blocks) not in (0, self.block_count):
            raise ValueError("it has the wrong number of blocks")
        if self.blocks and self.coarse is None:
            raise ValueError("it has blocks, but no coarse run")

    def block_id(self, index: int) -> str:
        """What a block's own checkpoint has as its run's id."""
        assert self.coarse is not None
        return f"{self.run_id} {self.coarse.piece.fingerprint} {index}"

    def unfinished_blocks(self, steps: int) -> list[int]:
        return [index for index, block in enumerate(self.blocks) if block.piece is None or block.piece.step < steps]

    def encode(self) -> bytes:
        return json.dumps(msgspec.to_builtins(self)).encode()


_FORMAT = DocumentFormat(
    name=FORMAT,
    version=VERSION,
    struct=BlockCheckpoint,
    remedy="Use another copy, or start from the splat with --init.",
)


@dataclass(frozen=True, kw_only=True)
class BlocksHeader(Header):
    """Its `step` is summed over the coarse run and the blocks. Once those have their shares, `count` is the budget."""

    document: BlockCheckpoint

    @property
    def total_steps(self) -> int:
        return self.document.coarse_steps + self.document.block_count * self.config.num_iters

    @property
    def scheduled_steps(self) -> int:
        return max((block.piece.step for block in self.document.blocks if block.piece), default=0)


def header_of(document: BlockCheckpoint, config: Config) -> BlocksHeader:
    return BlocksHeader(
        config=config,
        step=document.step,
        count=document.budget if document.blocks else 0,
        dense_steps=0,
        start_count=0,
        budget=document.budget,
        first_sh_degree=0,
        pose_fingerprint=np.array(document.pose_fingerprint, np.float64).reshape(-1, 6),
        trained_on=document.trained_on,
        run_id=document.run_id,
        history=document.history,
        custom_loss=document.custom_loss,
        document=document,
    )


def _is_json(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return file.read(1) == b"{"
    except OSError:
        return False


def read_any_header(path: Path, warn: Callable[[str], None] = lambda _text: None) -> Header:
    """Of the checkpoint of any run, in blocks or not."""
    if not (os.path.isfile(path) and _is_json(path)):
        return checkpoint.read_header(path, warn)
    document = _FORMAT.read(path)
    return header_of(document, migrated(document.config, document.settings_version, str(path), warn))


def blocks_to_resume(path: Path, header: Header, config: Config) -> int:
    """A run keeps the number of blocks that it began with."""
    stored = header.document.block_count if isinstance(header, BlocksHeader) else 1
    if config.blocks not in (stored, "auto"):
        raise SplatTrainError(
            f"{path} is of a run with --blocks {stored}. Keep that, or start from its splat with --init."
        )
    return stored
