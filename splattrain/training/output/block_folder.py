"""The folder of a run in blocks. Each part of the run, which is the coarse run or a block, has its files there."""

import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from splattrain.storage.record import fingerprint
from splattrain.support.files import naming_failures
from splattrain.training.output.block_checkpoint import Piece

COARSE = "coarse"
_FILE_NAME = re.compile(rf"({COARSE}|block-\d+)(\.ckpt|_\d+\.ply)")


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

    def files(self) -> list[Path]:
        """Those that a run writes. Any others are the user's."""
        return sorted(path for path in self.path.glob("*") if _FILE_NAME.fullmatch(path.name))

    def copy_to(self, other: "BlockFolder") -> None:
        """With hard links if the disk has them. That is safe, since a run replaces its files and never changes one."""
        with naming_failures(other.path):
            other.path.mkdir(parents=True, exist_ok=True)
            for path in self.files():
                copy = other.path / path.name
                copy.unlink(missing_ok=True)
                try:
                    os.link(path, copy)
                except OSError:
                    shutil.copyfile(path, copy)
