"""The CSV of RealityScan's and RealityCapture's "Internal/External camera parameters"."""

import csv
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pymap3d
from scipy.spatial.transform import Rotation

from splattrain.scene.lenses import Lens
from splattrain.scene.model import Points, PosedPhoto, Reconstruction
from splattrain.scene.readers import earth
from splattrain.scene.readers.apps.common import (
    App,
    Export,
    Size,
    brown_lens,
    opening_of,
    positions_of,
    read_text,
    with_cloud_beside,
    with_place,
)
from splattrain.scene.readers.apps.realityscan_units import are_in_degrees
from splattrain.scene.readers.apps.repeated_names import Listed, unique_names
from splattrain.scene.readers.faults import skipped_if_bad
from splattrain.scene.readers.poses import OPENGL_AXES, pose_of
from splattrain.support.text import excerpt

_FILM_WIDTH = 36  # millimetres
_OTHER_NAMES = {"yaw": "heading", "f_35mm": "f", "px_norm": "px", "py_norm": "py", "z": "alt"}
_TELLING_COLUMNS = {"name", "x", "pitch", "roll"}
_DELIMITERS = ",;\t"
_MOST_UNNAMED_COLUMNS = 3  # a row with more has commas inside its numbers
_MISSING_PHOTO_SIZE = (1, 1)  # it is skipped later


class _Row(NamedTuple):
    x: float
    y: float
    alt: float
    heading: float
    pitch: float
    roll: float
    f: float  # as on 35 mm film
    px: float = 0  # from the middle, as a share of the longer side
    py: float = 0
    k1: float = 0
    k2: float = 0
    k3: float = 0
    k4: float = 0
    t1: float = 0
    t2: float = 0


def _table(text: str) -> tuple[list[str], Iterator[list[str]]]:
    """The columns, which are none if there is no header, and the rows below them."""
    lines = iter(text.split("\n"))
    header = next((line for line in lines if "pitch" in line.lower()), None)
    if header is None:
        return [], iter([])
    delimiter = csv.Sniffer().sniff(header, _DELIMITERS).delimiter
    # Each line is read alone, so that a stray quote cannot swallow the rows after it.
    rows = (next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)) for line in (header, *lines) if line)
    columns = [name.strip('# "').lower() for name in next(rows)]
    return [_OTHER_NAMES.get(name, name) for name in columns], (row for row in rows if "".join(row).strip())


def _is_export(path: Path) -> bool:
    columns, _ = _table(opening_of(path))
    return _TELLING_COLUMNS.issubset(columns)


def _number(column: str, text: str) -> float:
    try:
        return float(text.replace(",", "."))  # as a spreadsheet saves it in much of the world
    except ValueError:
        raise ValueError(f"its {column} is {excerpt(text)}, not a number") from None


def _row(columns: list[str], cells: list[str]) -> _Row:
    if sum(map(bool, cells[len(columns) :])) > _MOST_UNNAMED_COLUMNS:
        raise ValueError(f"its row has {len(cells)} cells, for {len(columns)} columns")
    texts = dict(zip(columns, cells, strict=False))
    return _Row(**{column: _number(column, texts.get(column, "")) for column in _Row._fields if column in columns})


def _lens(row: _Row, size: Size) -> Lens:
    side = max(size)
    focal = row.f / _FILM_WIDTH * side
    centre = (size[0] / 2 + row.px * side, size[1] / 2 + row.py * side)
    return brown_lens(size, (focal, focal), centre, (row.k1, row.k2, row.k3, row.k4), (row.t2, row.t1))


def _photos(export: Export) -> list[PosedPhoto]:
    columns, lines = _table(read_text(export.path))
    if absent := [column for column in _Row._fields if column not in (*columns, *_Row._field_defaults)]:
        raise ValueError(f"it has no column {', '.join(absent)}")
    table = list(lines)
    listed = [Listed(dict(zip(columns, cells, strict=False)).get("name", "").strip()) for cells in table]
    photos = []
    for name, cells in zip(unique_names(listed, export.names_for, export.report), table, strict=True):
        with skipped_if_bad(name, export.report):
            row = _row(columns, cells)
            angles = [-row.heading, row.pitch, row.roll]
            if not np.isfinite(angles).all():
                raise ValueError("its pose is not finite")
            axes = Rotation.from_euler("ZXY", angles, degrees=True).as_matrix()
            pose = pose_of(axes, (row.x, row.y, row.alt), OPENGL_AXES, "its pose")
            lens = _lens(row, export.size_of(name) or _MISSING_PHOTO_SIZE)
            photos.append(PosedPhoto(name, lens, _lens(row, _MISSING_PHOTO_SIZE), *pose))
    return photos


def _in_metres(photo: PosedPhoto, origin: tuple[float, float]) -> PosedPhoto:
    """East, north and up of a latitude and longitude. Its angles are from the north and up at its own place."""
    longitude, latitude, altitude = photo.position
    position = np.array(pymap3d.geodetic2enu(latitude, longitude, altitude, *origin, 0))
    own_axes = np.array(pymap3d.uvw2enu(*pymap3d.enu2uvw(*np.eye(3), latitude, longitude), *origin))
    return replace(photo, rotation=photo.rotation @ own_axes.T, position=position)


def _from_degrees(photos: list[PosedPhoto], export: Export) -> Reconstruction:
    on_earth = []
    for photo in photos:
        with skipped_if_bad(photo.name, export.report):
            if (np.abs(photo.position[:2]) > (360, 90)).any():
                raise ValueError("its longitude and latitude are not on the earth")
            on_earth.append(photo)
    longitude, latitude, _ = on_earth[0].position
    export.report.notes.append("Longitudes and latitudes are turned into metres east and north of the first photo")
    model = Reconstruction([_in_metres(photo, (latitude, longitude)) for photo in on_earth], Points())
    return with_place(model, earth.from_topocentric(latitude, longitude, 0), export)


def _read(export: Export) -> Reconstruction:
    photos = _photos(export)
    if len(photos) > 1 and are_in_degrees(positions_of(photos), lambda index: export.gps_of(photos[index].name)):
        return with_cloud_beside(_from_degrees(photos, export), export)
    return with_cloud_beside(Reconstruction(photos, Points()), export)


REALITYSCAN = App("RealityScan", ("*.csv", "*.tsv"), _is_export, _read)
