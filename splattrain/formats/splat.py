"""Splat files in every format, told apart by their ending."""

import io
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from splattrain import limits
from splattrain.camera import Camera
from splattrain.errors import SplatTrainError, import_extra
from splattrain.files import atomic_write
from splattrain.formats import compressed
from splattrain.formats.ply import chunks_of, is_sound, read_ply, write_ply
from splattrain.formats.read_compressed import read_compressed
from splattrain.formats.sog import write_sog
from splattrain.formats.vertices import element_counts
from splattrain.gaussians import Gaussians

ENDINGS = (".compressed.ply", ".ply", ".spz", ".sog", ".splat")


def split_name(path: Path) -> tuple[str, str]:
    """The file's name without its ending, and the ending."""
    for ending in ENDINGS:
        if path.name.lower().endswith(ending):
            return path.name[: -len(ending)], path.name[-len(ending) :]
    raise SplatTrainError(
        f"{path} is not the name of a splat file. Give a file name that ends in {', '.join(ENDINGS)}."
    )


def _format(path: Path) -> str:
    return split_name(path)[1].lower()[1:]


def check_format(path: Path) -> None:
    """Fail now if this kind of file cannot be written."""
    if _format(path) not in ("ply", "sog"):
        import_extra("gaussforge", "export", f"Writing {path}")


def write_splat(
    path: Path, chunks: Iterable[np.ndarray], count: int, sh_degree: int, offset: np.ndarray, absolute: bool = False,
    cameras: Sequence[Camera] = (),
) -> None:  # fmt: skip
    check_format(path)
    if (kind := _format(path)) == "ply":
        with atomic_write(path) as file:
            return write_ply(file, chunks, count, sh_degree, offset, absolute)
    if not count:
        raise SplatTrainError(f"Cannot write {path}: the splat holds no usable Gaussians. Write a .ply instead.")
    splat = Gaussians(np.concatenate(list(chunks)))
    if kind == "sog":
        with atomic_write(path) as file:
            return write_sog(file, splat, cameras)
    compressed.fit(splat, kind, path)
    plain = io.BytesIO()
    write_ply(plain, chunks_of(splat.table), count, sh_degree, np.zeros(3))
    data = compressed.convert(plain.getvalue(), "ply", kind, path)
    if kind == "spz":
        data = compressed.with_finer_harmonics(data, splat)
    with atomic_write(path) as file:
        file.write(data)


def save_splat(gaussians: Gaussians, path: str | os.PathLike[str], *, cameras: Sequence[Camera] = ()) -> None:
    """Write `.ply`, `.compressed.ply`, `.spz`, `.sog` or `.splat`, atomically. Non-finite rows are left out.

    Given the `cameras` that it was trained from, a large `.sog` keeps its colours better.
    """
    sound = is_sound(gaussians.table)
    table = gaussians.table if sound.all() else gaussians.table[sound]
    write_splat(Path(path), chunks_of(table), len(table), gaussians.sh_degree, gaussians.offset, cameras=cameras)


def load_splat(path: str | os.PathLike[str]) -> Gaussians:
    """Read a splat that any tool wrote, in one of the formats of `save_splat`."""
    path = Path(path)
    limits.checked_size(path, limits.SPLAT_BYTES, "Split the scene.")
    kind = _format(path)
    if kind.endswith("ply"):
        kind = "compressed.ply" if "chunk" in element_counts(path) else "ply"
    splat = read_ply(path) if kind == "ply" else read_compressed(path, kind)
    if not len(splat):
        raise SplatTrainError(f"{path} holds no usable Gaussians. Give the output of a finished run.")
    return splat
