"""Splat files in every format, told apart by their ending."""

import io
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

import numpy as np

from splattrain import limits
from splattrain.camera import Camera
from splattrain.errors import SplatTrainError, import_extra
from splattrain.formats import compressed, render_mode
from splattrain.formats.ply import Rows, is_drawable, read_ply, write_ply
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


def is_splat_name(name: str) -> bool:
    return name.lower().endswith(ENDINGS)


def holds_offset(path: Path) -> bool:
    """Whether this kind of file records a georeferenced origin."""
    return _format(path) == "ply"


def holds_mode(path: Path) -> bool:
    """Whether this kind of file records that a splat is antialiased."""
    return _format(path) != "splat"


def write_rows(file: BinaryIO, path: Path, rows: Rows, cameras: Sequence[Camera], absolute: bool = False) -> None:
    """Write to `file` in the format of `path`. With `absolute`, a PLY's positions include the offset."""
    check_format(path)
    kind = _format(path)
    if kind == "ply":
        write_ply(file, rows, absolute)
        return
    if not rows.count:
        raise SplatTrainError(f"Cannot write {path}: the splat holds no usable Gaussians. Write a .ply instead.")
    gaussians = Gaussians(np.concatenate(list(rows.chunks)), antialiased=rows.antialiased)
    if kind == "sog":
        write_sog(file, gaussians, cameras)
        return
    compressed.fit(gaussians, kind, path)
    plain = io.BytesIO()
    write_ply(plain, Rows.of(gaussians))
    data = compressed.convert(plain.getvalue(), "ply", kind, path)
    if kind == "spz":
        data = compressed.finished_spz(data, gaussians)
    if kind == "compressed.ply" and rows.antialiased:
        data = render_mode.with_antialiased_line(data)
    file.write(data)


def write_gaussians(file: BinaryIO, path: Path, gaussians: Gaussians, cameras: Sequence[Camera]) -> None:
    drawable = is_drawable(gaussians.table)
    table = gaussians.table if drawable.all() else gaussians.table[drawable]
    write_rows(file, path, Rows.of(replace(gaussians, table=table)), cameras)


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
