"""Gaussians on their way to or from a file, a chunk at a time, so that no second copy of them all is needed."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from splattrain.geometry.gaussians import OPACITY, ROTATION, Gaussians, column_count, row_bytes
from splattrain.geometry.world import UNKNOWN_WORLD, World
from splattrain.support import limits
from splattrain.support.arrays import by_rows, new_array
from splattrain.support.errors import SplatTrainError
from splattrain.support.system import available_memory, size_text

CHUNK = 65_536
REMEDY = "Export the file again, or use the .ply that it came from."


@dataclass(frozen=True)
class Rows:
    chunks: Iterable[np.ndarray]
    count: int  # a file's reader may give fewer
    sh_degree: int
    offset: np.ndarray = field(default_factory=lambda: np.zeros(3))
    antialiased: bool | None = None  # None if a file does not say
    world: World = UNKNOWN_WORLD
    notes: tuple[str, ...] = ()  # what a reader has had to change or leave out

    @staticmethod
    def of(gaussians: Gaussians) -> "Rows":
        chunks = chunks_of(gaussians.table)
        return Rows(
            chunks, len(gaussians), gaussians.sh_degree, gaussians.offset, gaussians.antialiased, gaussians.world
        )

    def within(self, most_bytes: float) -> "Rows":
        """Without as many degrees of view-dependent colour as it takes for a table of them all to be so small."""
        sh_degree = self.sh_degree
        while sh_degree > 0 and self.count * column_count(sh_degree) * np.float32().itemsize > most_bytes:
            sh_degree -= 1
        chunks = (chunk[:, : column_count(sh_degree)] for chunk in self.chunks)
        return replace(self, chunks=chunks, sh_degree=sh_degree)


Accept = Callable[[Path, Rows], None]  # raises for a splat that is too large, before its Gaussians are read


def spans(count: int) -> Iterator[slice]:
    return (slice(start, min(start + CHUNK, count)) for start in range(0, count, CHUNK))


def chunks_of(table: np.ndarray) -> Iterator[np.ndarray]:
    return (table[span] for span in spans(len(table)))


def blank(count: int, sh_degree: int) -> Gaussians:
    return Gaussians(np.zeros((count, column_count(sh_degree)), np.float32))


def is_drawable(rows: np.ndarray) -> np.ndarray:
    """Which rows a viewer can draw."""
    return by_rows(lambda chunk: np.isfinite(chunk).all(1) & chunk[:, ROTATION:OPACITY].any(1), rows)


def check_count(path: Path, count: int, most_held: int) -> None:
    """Before anything is allocated. `most_held` is how many Gaussians the file could possibly hold."""
    if count > limits.GAUSSIANS:
        raise SplatTrainError(
            f"{path} announces {count} Gaussians, over the limit of {limits.GAUSSIANS}. Split the scene."
        )
    if count > most_held:
        raise SplatTrainError(f"{path} announces {count} Gaussians, more than it holds. {REMEDY}")


def check_memory(path: Path, count: int, bytes_each: int) -> None:
    """For a reader or a command that holds so many bytes for each of the file's Gaussians."""
    if count * bytes_each > available_memory():
        raise SplatTrainError(
            f"{path} holds {count} Gaussians, which need {size_text(count * bytes_each)}, more memory than is free. "
            "Stop other programs, or use a machine with more."
        )


def only_what_fits(path: Path, rows: Rows) -> None:
    check_memory(path, rows.count, row_bytes(rows.sh_degree))


def any_size(_path: Path, _rows: Rows) -> None:
    """For a caller that works on a part of the table at a time."""


def collect(rows: Rows) -> Gaussians:
    """Without those that cannot be drawn. A table that is too large for memory is kept in a scratch file."""
    table = new_array((rows.count, column_count(rows.sh_degree)), np.float32)
    filled = 0
    for chunk in rows.chunks:
        kept = chunk[is_drawable(chunk)]
        table[filled : filled + len(kept)] = kept
        filled += len(kept)
    return Gaussians(table[:filled], rows.offset, bool(rows.antialiased), rows.world)
