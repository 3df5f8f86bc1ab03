"""Splat files in every format, told apart by their ending."""

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO

import numpy as np

from splattrain.formats.compressed_ply import read_compressed_ply, write_compressed_ply
from splattrain.formats.gltf import most_gaussians, write_glb
from splattrain.formats.ksplat import read_ksplat
from splattrain.formats.plain_splat import read_plain_splat, write_plain_splat
from splattrain.formats.ply import write_ply
from splattrain.formats.read_gltf import read_gltf
from splattrain.formats.read_ply import read_ply
from splattrain.formats.read_sog import files_in, read_sog
from splattrain.formats.read_spz import read_spz
from splattrain.formats.read_usd import read_usd
from splattrain.formats.rows import REMEDY, Rows, collect, is_drawable, spans
from splattrain.formats.sog import META, write_sog
from splattrain.formats.spz import USUAL_VERSION, write_spz
from splattrain.formats.streamed_sog import INDEX, chunk_folders, read_streamed_sog
from splattrain.formats.usd import import_usd, write_usd_binary, write_usd_text
from splattrain.formats.vertices import element_counts
from splattrain.geometry.camera import Camera
from splattrain.geometry.gaussians import Gaussians
from splattrain.support import limits
from splattrain.support.errors import SplatTrainError, reason

BINARY_USD = (".usdz", ".usdc", ".usd")
_SCENE_GRAPHS = (".glb", ".usda", *BINARY_USD)  # which hold plain floats, and always have y up
ENDINGS = (".compressed.ply", ".ply", ".spz", ".sog", ".splat", *_SCENE_GRAPHS)  # that can be written
_OTHERS = (".lcc", ".lcc2", ".csv")  # that splat-transform converts

ShowShare = Callable[[float], None]  # of the work that is done


@dataclass(frozen=True, kw_only=True)
class Encoding:
    """The choices within a format. None leaves one to the format."""

    y_up: bool | None = None
    spz_version: int | None = None


USUAL_ENCODING = Encoding()


def split_name(path: Path) -> tuple[str, str]:
    """The file's name without its ending, and the ending."""
    for ending in ENDINGS:
        if path.name.lower().endswith(ending):
            return path.name[: -len(ending)], path.name[-len(ending) :]
    raise SplatTrainError(
        f"{path} is not the name of a splat file. Give a file name that ends in {', '.join(ENDINGS)}."
    )


def stem_of(path: Path) -> str:
    """Of any splat that can be read."""
    return split_name(path)[0] if is_splat_name(path.name) else path.stem


def _ending(path: Path) -> str:
    return split_name(path)[1].lower()


def check_format(path: Path, encoding: Encoding = USUAL_ENCODING) -> None:
    """Fail now if this kind of file cannot be written."""
    ending = _ending(path)
    if encoding.y_up is False and ending in _SCENE_GRAPHS:
        raise SplatTrainError(f"Cannot write {path} with y down, which its format does not allow. Write a .ply.")
    if ending in BINARY_USD:
        import_usd("Sdf", path)


def is_splat_name(name: str) -> bool:
    return name.lower().endswith(ENDINGS)


def is_site(path: Path) -> bool:
    """Whether it names the index of a streamed SOG."""
    return path.name == INDEX


def holds_offset(path: Path) -> bool:
    """Whether this kind of file records a georeferenced origin."""
    return is_splat_name(path.name) and _ending(path) == ".ply"


def holds_axes(path: Path) -> bool:
    """Whether this kind of file is turned to y up as it is written, and turned back as it is read."""
    return path.suffix.lower() in (".spz", *_SCENE_GRAPHS)


def is_lossless(path: Path) -> bool:
    return not is_site(path) and _ending(path) in (".ply", *_SCENE_GRAPHS)


def check_capacity(path: Path, count: int, sh_degree: int) -> None:
    """Fail now if this kind of file cannot hold so many Gaussians."""
    if _ending(path) == ".glb" and count > (most := most_gaussians(sh_degree)):
        raise SplatTrainError(
            f"Cannot write {path}: a .glb ends at 4 GiB, which is {most} of these {count} Gaussians. "
            "Write another format, or shrink it with splattrain edit --max-gaussians or --sh-degree."
        )


def _check_count(path: Path, gaussians: Gaussians) -> None:
    if not len(gaussians) and _ending(path) != ".ply":
        raise SplatTrainError(f"Cannot write {path}: the splat holds no usable Gaussians. Write a .ply instead.")
    check_capacity(path, len(gaussians), gaussians.sh_degree)


def write_gaussians(
    file: BinaryIO,
    path: Path,
    gaussians: Gaussians,
    cameras: Sequence[Camera],
    encoding: Encoding = USUAL_ENCODING,
    progress: ShowShare = lambda _share: None,
) -> None:
    """Write to `file` in the format of `path`. A format that does not hold its axes gets the Gaussians as they are."""
    drawable = is_drawable(gaussians.table)
    if not drawable.all():
        gaussians = gaussians.select(drawable)
    _check_count(path, gaussians)

    def chunks() -> Iterator[np.ndarray]:
        for span in spans(len(gaussians)):
            yield gaussians.table[span]
            progress(span.stop / len(gaussians))

    rows = replace(Rows.of(gaussians), chunks=chunks())
    match _ending(path):
        case ".ply":
            write_ply(file, rows)
        case ".compressed.ply":
            write_compressed_ply(file, gaussians, progress)
        case ".splat":
            write_plain_splat(file, rows)
        case ".spz":
            write_spz(file, gaussians, encoding.spz_version or USUAL_VERSION, encoding.y_up is not False, progress)
        case ".sog":
            write_sog(file, gaussians, cameras, progress)
        case ".glb":
            write_glb(file, gaussians, progress)
        case ".usda":
            write_usd_text(file, gaussians, progress)
        case _:
            write_usd_binary(file, path, gaussians, progress)


def write_rows(file: BinaryIO, path: Path, rows: Rows, cameras: Sequence[Camera], absolute: bool = False) -> None:
    """A PLY is written as the rows come. With `absolute`, its positions include the offset."""
    if _ending(path) == ".ply":
        write_ply(file, rows, absolute)
    else:
        write_gaussians(file, path, collect(rows), cameras)


def _read_any_ply(path: Path) -> Rows:
    return read_compressed_ply(path) if "chunk" in element_counts(path) else read_ply(path)


_READERS = {
    ".ply": _read_any_ply,
    ".spz": read_spz,
    ".sog": read_sog,
    ".splat": read_plain_splat,
    ".ksplat": read_ksplat,
    ".glb": read_gltf,
    ".gltf": read_gltf,
    **dict.fromkeys((".usda", *BINARY_USD), read_usd),
}


def _is_sog_folder(path: Path) -> bool:
    return path.name == META or os.path.isfile(path / META)


def main_file(path: Path) -> Path:
    """A site's folder stands for its index."""
    return path / INDEX if os.path.isfile(path / INDEX) else path


def is_readable_splat(path: Path) -> bool:
    """Going by its name, or for a folder by what it holds."""
    if is_site(main_file(path)):
        return True
    if os.path.isdir(path):
        return _is_sog_folder(path) and any(path.glob("*.webp"))
    return path.suffix.lower() in _READERS or path.name == META


def files_of(path: Path) -> list[Path]:
    """The files that hold a splat: one, or those of a SOG's folder or of a site."""
    if is_site(path):
        return [path, *(file for folder in chunk_folders(path) for file in files_in(folder))]
    if not _is_sog_folder(path):
        return [path]
    return files_in(path.parent if path.name == META else path)


@contextlib.contextmanager
def blaming(path: Path) -> Iterator[None]:
    """Whatever goes wrong in reading it becomes one clear error."""
    try:
        with np.errstate(all="ignore"):
            yield
    except (SplatTrainError, MemoryError):
        raise
    except PermissionError as error:
        raise SplatTrainError(f"Cannot read {path}: {reason(error)}. Check its permissions.") from error
    except Exception as error:  # gzip, Zstandard, ZIP, WebP, USD, NumPy and misshapen JSON raise all kinds
        raise SplatTrainError(f"{path} is damaged: {reason(error)}. {REMEDY}") from error


def _reader_of(path: Path) -> Callable[[Path], Rows] | None:
    if is_site(path):
        return read_streamed_sog
    return read_sog if _is_sog_folder(path) else _READERS.get(path.suffix.lower())


def read_rows(path: Path) -> Rows:
    if path.name.lower().endswith(_OTHERS):
        raise SplatTrainError(
            f"{path} is of a kind that cannot be read. Convert it to .ply with PlayCanvas's splat-transform."
        )
    if not (os.path.isdir(path) and _is_sog_folder(path)):
        limits.checked_size(path, limits.SPLAT_BYTES, "Split the scene.")
    reader = _reader_of(path)
    if reader is None:
        raise SplatTrainError(
            f"{path} is not the name of a splat file. "
            f"Give a file name that ends in {', '.join(_READERS)}, or the folder of a SOG or a site."
        )
    with blaming(path):
        rows = reader(path)

    def chunks() -> Iterator[np.ndarray]:
        remaining = iter(rows.chunks)
        while True:
            with blaming(path):
                chunk = next(remaining, None)
            if chunk is None:
                return
            yield chunk

    return replace(rows, chunks=chunks())


def gaussians_in(path: Path, rows: Rows) -> Gaussians:
    splat = collect(rows)
    if not len(splat):
        raise SplatTrainError(f"{path} holds no usable Gaussians. Give the output of a finished run.")
    return splat
