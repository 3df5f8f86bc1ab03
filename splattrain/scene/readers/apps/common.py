"""What the apps' readers share. A reader raises ValueError with the cause, and the registry words the error."""

import csv
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, TypeVar
from xml.etree.ElementTree import ParseError

import msgspec
import numpy as np

from splattrain.formats.point_cloud import read_point_cloud
from splattrain.geometry.world import World
from splattrain.scene.lenses import Lens
from splattrain.scene.model import Points, PosedPhoto, Reconstruction, Report, SizeOf
from splattrain.scene.names import entries, matching
from splattrain.support import limits
from splattrain.support.errors import reason
from splattrain.support.text import open_text

Vector = tuple[float, float, float]
T = TypeVar("T")

READ_ERRORS = (OSError, ValueError, ArithmeticError, RecursionError, msgspec.MsgspecError, ParseError, csv.Error)
_OPENING_CHARACTERS = 2**16
ARKIT_WORLD = World(up=(0.0, 1.0, 0.0), metres_per_unit=1.0)  # an iPhone's tracking has y against gravity

_CLOUD_STEMS = ("points3d", "points", "pointcloud", "point_cloud", "sparse", "sparse_pc")
_RADIAL_TERMS = 4


class Export(NamedTuple):
    """What a reader is given."""

    path: Path  # the file that it recognised
    photos: Path  # the folder of photos
    size_of: SizeOf
    report: Report


class App(NamedTuple):
    name: str
    places: tuple[str, ...]  # patterns for its file, within a scene's folder, best first
    recognises: Callable[[Path], bool]
    read: Callable[[Export], Reconstruction]
    photo_folders: Callable[[Path], list[Path]] | None = None  # given its file, if the app has places of its own


def mentions(*words: str) -> Callable[[Path], bool]:
    """A test of whether a text file has all of these words near its start."""

    def test(path: Path) -> bool:
        with open_text(path) as file:
            opening = file.read(_OPENING_CHARACTERS)
        return all(word in opening for word in words)

    return test


def read_text(path: Path) -> str:
    limits.checked_size(path, limits.EXPORT_BYTES, "Export a COLMAP model for a scene this large.")
    with open_text(path) as file:
        return file.read()


def read_json(path: Path, kind: type[T]) -> T:
    """Numbers may be in quotes."""
    return msgspec.json.decode(read_text(path), type=kind, strict=False)


def looked_up(table: Mapping[Any, T], key: object, what: str) -> T:
    if key not in table:
        raise ValueError(f"there is no {what} {key!r}")
    return table[key]


def brown_lens(
    size: tuple[int, int],
    focal: tuple[float, float],
    centre: tuple[float, float],
    radial: Sequence[float] = (),
    tangential: Sequence[float] = (0, 0),
    is_fisheye: bool = False,
) -> Lens:
    """With up to four radial terms, and the tangential ones in OpenCV's order."""
    k1, k2, k3, k4 = [*radial, *[0.0] * (_RADIAL_TERMS - len(radial))]
    p1, p2 = tangential
    if is_fisheye:
        return Lens.of("THIN_PRISM_FISHEYE", *size, [*focal, *centre, k1, k2, p1, p2, k3, k4, 0, 0])
    if not (k3 or k4):
        return Lens.of("OPENCV", *size, [*focal, *centre, k1, k2, p1, p2])
    lens = Lens.of("FULL_OPENCV", *size, [*focal, *centre, k1, k2, p1, p2, k3, k4, 0, 0])
    # COLMAP has no fourth term in the numerator. It went in as the denominator's first, to be checked with the rest.
    return replace(lens, parameters=tuple(("k4" if name == "d1" else name, value) for name, value in lens.parameters))


def panorama_lens(size: tuple[int, int]) -> Lens:
    return Lens.of("EQUIRECTANGULAR", *size, size)


def unknown_lens(model: str) -> ValueError:
    return ValueError(f"its lens model {model!r} is not one that splattrain reads")


def points_of(positions: list[Vector], colours: list[Vector]) -> Points:
    eight_bit = np.array(colours, float).reshape(-1, 3).clip(0, 255).astype(np.uint8)
    return Points(np.array(positions, float).reshape(-1, 3), eight_bit, is_triangulated=True)


def cloud_beside(export: Export) -> Points:
    """For apps that export their points apart. Not just any PLY, which might be a mesh or a trained splat."""
    folder = export.path.parent
    names = {name.lower(): name for name in entries(folder)}
    for stem in (export.path.stem.lower(), *_CLOUD_STEMS):
        if name := names.get(f"{stem}.ply"):
            export.report.notes.append(f"Points: {folder / name}")
            export.report.files.add(folder / name)
            return Points(*read_point_cloud(folder / name))
    return Points()


def existing(path: Path) -> Path | None:
    return path if path.is_file() else None


def read_frames(
    export: Export, pattern: str, kind: type[T], photo_of: Callable[[Path, T], PosedPhoto | None]
) -> list[PosedPhoto]:
    """For apps that write a JSON file for each frame. A damaged one costs only its own photo."""
    photos = []
    for path in matching(export.path.parent, pattern):
        export.report.files.add(path)
        try:
            photo = photo_of(path, read_json(path, kind))
        except READ_ERRORS as error:
            export.report.skipped.append((path.name, reason(error)))
        else:
            photos += [photo] if photo else []
    return photos
