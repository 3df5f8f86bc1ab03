"""The folder of a run in blocks. Each part of the run, which is the coarse run or a block, has its files there."""

import contextlib
import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from splattrain.storage.record import fingerprint
from splattrain.support.files import naming_failures
from splattrain.training.output.block_checkpoint import Piece

COARSE = "coarse"
_PATTERNS = (f"{COARSE}.ckpt", f"{COARSE}_*.ply", "block-*.ckpt", "block-*_*.ply")


def block_name(index: int) -> str:
    return f"block-{index + 1}"


@dataclass(frozen=True)
class BlockFolder:
    path: Path

    @staticmethod
    def beside(checkpoint: Path) -> "BlockFolder":
        return BlockFolder(checkpoint.with_suffix(".blocks"))

    def checkpoint(self, part: str) -> Path:
        return self.path / f"{part}.ckpt"

    def piece(self, part: str, step: int) -> Path:
        return self.path / f"{part}_{step}.ply"

    def has(self, part: str, piece: Piece) -> bool:
        path = self.piece(part, piece.step)
        return path.is_file() and fingerprint(path) == piece.fingerprint

    @property
    def is_of_a_run(self) -> bool:
        return os.path.isfile(self.checkpoint(COARSE))

    def _files(self) -> list[Path]:
        return [path for pattern in _PATTERNS for path in self.path.glob(pattern)]

    def copy_to(self, other: "BlockFolder") -> None:
        """With hard links if the disk has them. That is safe, since a run replaces its files and never changes one."""
        with naming_failures(other.path):
            other.path.mkdir(parents=True, exist_ok=True)
            for path in self._files():
                copy = other.path / path.name
                copy.unlink(missing_ok=True)
                try:
                    os.link(path, copy)
                except OSError:
                    shutil.copyfile(path, copy)

    def remove(self) -> None:
        """Any file of the user's stays, and then the folder does too."""
        with contextlib.suppress(OSError):
            for path in self._files():
                path.unlink()
            self.path.rmdir()
