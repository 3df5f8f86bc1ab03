"""What the apps' readers share. A reader raises ValueError with the cause, and the registry words the error."""

import json
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec
import numpy as np

from splattrain.formats.point_cloud import read_point_cloud
from splattrain.geometry.crs import CoordinateSystem
from splattrain.geometry.world import World
from splattrain.scene.lenses import Lens
from splattrain.scene.model import Points, PosedPhoto, Reconstruction, Report, SizeOf
from splattrain.scene.names import entries, matching
from splattrain.scene.readers import earth
from splattrain.scene.readers.faults import READ_ERRORS, skipped_if_bad
from splattrain.support import limits
from splattrain.support.errors import reason
from splattrain.support.text import first_few, open_text

Vector = tuple[float, float, float]
Size = tuple[int, int]
T = TypeVar("T")

_OPENING_CHARACTERS = 2**16
ARKIT_WORLD = World(up=(0.0, 1.0, 0.0), metres_per_unit=1.0)  # an iPhone's tracking has y against gravity
GREY = (128.0, 128.0, 128.0)

_CLOUD_STEMS = ("points3d", "points", "pointcloud", "point_cloud", "sparse", "sparse_pc")
_RADIAL_TERMS = 4


class Export(NamedTuple):
    """What a reader is given."""

    path: Path  # the file that it recognised
    photos: Path  # the folder of photos
    size_of: SizeOf
    names_for: Callable[[str], list[str]]  # the files in any folder that a bare name fits
    gps_of: Callable[[str], Vector | None]  # a named photo's latitude, longitude and altitude, from its EXIF
    report: Report

    def size(self, name: str, width: float | None, height: float | None) -> Size:
        """The size that is stated for a photo's camera, or else the photo's own."""
        if width and height:
            return round(width), round(height)
        if size := self.size_of(name):
            return size
        raise ValueError("no size is stated, and the photo is missing or unreadable")


class App(NamedTuple):
    name: str
    places: tuple[str, ...]  # patterns for its file, within a scene's folder, best first
    recognises: Callable[[Path], bool]
    read: Callable[[Export], Reconstruction]
    photo_folders: Callable[[Path], list[Path]] | None = None  # given its file, if the app has places of its own
    has_a_file_a_frame: bool = False  # then any of a folder's files stands for them all


def opening_of(path: Path) -> str:
    with open_text(path) as file:
        return file.read(_OPENING_CHARACTERS)


def mentions(*words: str) -> Callable[[Path], bool]:
    """A test of whether a text file has all of these words near its start."""

    def test(path: Path) -> bool:
        opening = opening_of(path)
        return all(word in opening for word in words)

    return test


def read_text(path: Path) -> str:
    limits.checked_size(path, limits.EXPORT_BYTES, "Export a COLMAP model for a scene this large.")
    with open_text(path) as file:
        return file.read()


def as_kind(value: Any, kind: type[T]) -> T:
    """Numbers may be in quotes."""
    return msgspec.convert(value, kind, strict=False)


def read_json(path: Path, kind: type[T]) -> T:
    """Leave each photo's entries as `Any` in `kind`, and convert them one by one, so that a bad one costs no other."""
    return as_kind(json.loads(read_text(path)), kind)  # unlike msgspec, `json` takes NaN


def text_at(entry: Any, *keys: str) -> str:
    """A field deep in an entry that may be damaged, as text. Empty if it is not there."""
    for key in keys:
        entry = entry.get(key) if isinstance(entry, dict) else None
    return "" if entry is None else str(entry)


def looked_up(table: Mapping[Any, T], key: object, what: str) -> T:
    if key not in table:
        raise ValueError(f"there is no {what} {key!r}")
    return table[key]


class Table(Generic[T]):
    """Entries by their ids, each converted when a photo needs it."""

    def __init__(self, what: str, kind: type[T], entries_by_id: Mapping[str, Any]) -> None:
        self._what = what
        self._kind = kind
        self._entries = entries_by_id

    def __contains__(self, key: object) -> bool:
        return str(key) in self._entries

    def __getitem__(self, key: object) -> T:
        try:
            return as_kind(looked_up(self._entries, str(key), self._what), self._kind)
        except msgspec.ValidationError as error:
            raise ValueError(f"{self._what} {key}: {error}") from error


def brown_lens(
    size: Size,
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
    return Lens.of("FULL_OPENCV", *size, [*focal, *centre, k1, k2, p1, p2, k3, 0, 0, 0]).with_terms(k4=k4)


def panorama_lens(size: Size) -> Lens:
    return Lens.of("EQUIRECTANGULAR", *size, size)


def unknown_lens(model: str) -> ValueError:
    return ValueError(f"its lens model {model!r} is not one that splattrain reads")


def points_of(landmarks: Iterable[Any], position_and_colour: Callable[[Any], tuple[Vector, Vector]]) -> Points:
    """A damaged one comes out as not finite, and so is dropped and counted with any others."""
    rows = []
    for landmark in landmarks:
        try:
            rows.append(position_and_colour(landmark))
        except READ_ERRORS:
            rows.append(((math.nan,) * 3, GREY))
    positions, colours = np.array(rows, float).reshape(-1, 2, 3).transpose(1, 0, 2)
    return Points(positions.copy(), np.nan_to_num(colours).clip(0, 255).astype(np.uint8), is_triangulated=True)


def _cloud_file(export: Export) -> Path | None:
    """Not just any PLY, which might be a mesh or a trained splat."""
    folder = export.path.parent
    names = {name.lower(): name for name in entries(folder) if name.lower().endswith(".ply")}
    wanted = dict.fromkeys(f"{stem}.ply" for stem in (export.path.stem.lower(), *_CLOUD_STEMS))
    clouds = [names[name] for name in wanted if name in names]
    if clouds:
        others = f", and not {first_few(clouds[1:])}" if len(clouds) > 1 else ""
        export.report.notes.append(f"Points: {folder / clouds[0]}{others}")
        return folder / clouds[0]
    if names:
        export.report.notes.append(
            f"No points are read from {first_few(list(names.values()))}; name the point cloud points.ply to use it"
        )
    return None


def positions_of(photos: list[PosedPhoto]) -> np.ndarray:
    return np.array([photo.position for photo in photos])


def with_place(
    model: Reconstruction, to_degrees: earth.ToDegrees, export: Export, system: CoordinateSystem | None = None
) -> Reconstruction:
    """For a model whose coordinates are tied to the earth. `system` is the one that its app gives results in."""
    if not model.photos:
        return model
    try:
        world = earth.placed_world(positions_of(model.photos), to_degrees, system)
    except ValueError as error:
        export.report.warnings.append(f"The place on earth that {export.path} states is not used: {reason(error)}")
        return model
    return replace(model, world=world)


def with_cloud_beside(
    model: Reconstruction,
    export: Export,
    systems: Sequence[earth.ToDegrees] = (earth.from_geocentric, earth.from_longitudes),
) -> Reconstruction:
    """For apps that export their points apart. On earth, they may be in any of `systems`."""
    path = _cloud_file(export)
    if path is None:
        return model
    export.report.files.add(path)
    positions, colours = read_point_cloud(path)
    if model.world.earth is None or not np.isfinite(positions).any():
        return replace(model, points=Points(positions, colours))
    converted = earth.cloud_among(positions, positions_of(model.photos), model.world.earth, systems)
    if converted is None:
        export.report.warnings.append(
            f"The points of {path} are not used, since they are not in the cameras' coordinates. "
            "Export them in degrees, or as geocentric (EPSG 4978)"
        )
        return model
    return replace(model, points=Points(converted, colours))


def existing(path: Path) -> Path | None:
    return path if path.is_file() else None


def read_frames(
    export: Export, pattern: str, kind: type[T], photo_of: Callable[[Path, T], PosedPhoto | None]
) -> list[PosedPhoto]:
    """For apps that write a JSON file for each frame."""
    photos = []
    for path in matching(export.path.parent, pattern):
        export.report.files.add(path)
        with skipped_if_bad(path.name, export.report):
            if photo := photo_of(path, read_json(path, kind)):
                photos.append(photo)
    return photos
