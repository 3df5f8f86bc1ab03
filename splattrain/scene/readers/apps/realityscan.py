"""The CSV of RealityScan's and RealityCapture's "Internal/External camera parameters"."""

import csv
import io

import msgspec
import numpy as np
import pymap3d
from scipy.spatial.transform import Rotation

from splattrain.scene.lenses import Lens
from splattrain.scene.model import Points, PosedPhoto, Reconstruction
from splattrain.scene.readers.apps.common import App, Export, brown_lens, cloud_beside, mentions, read_text
from splattrain.scene.readers.poses import OPENGL_AXES, pose_of

_FILM_WIDTH = 36  # millimetres
_NEWER_NAMES = {"yaw": "heading", "f_35mm": "f", "px_norm": "px", "py_norm": "py", "z": "alt"}
_WIDEST_IN_DEGREES = 0.05  # of a survey in longitude and latitude: about 5 km
_MISSING_PHOTO_SIZE = (1, 1)  # it is skipped later


class _Row(msgspec.Struct):
    name: str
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


def _rows(text: str) -> list[_Row]:
    header, *lines = (line for line in csv.reader(io.StringIO(text), skipinitialspace=True) if any(line))
    names = [name.strip("# ").lower() for name in header]
    names = [_NEWER_NAMES.get(name, name) for name in names]
    rows = []
    for number, line in enumerate(lines, 1):
        try:
            fields = {name: text if name == "name" else float(text) for name, text in zip(names, line, strict=False)}
            rows.append(msgspec.convert(fields, _Row))
        except (ValueError, msgspec.ValidationError) as error:
            raise ValueError(f"camera {number}: {error}") from error
    return rows


def _lens(row: _Row, size: tuple[int, int]) -> Lens:
    side = max(size)
    focal = row.f / _FILM_WIDTH * side
    centre = (size[0] / 2 + row.px * side, size[1] / 2 + row.py * side)
    return brown_lens(size, (focal, focal), centre, (row.k1, row.k2, row.k3, row.k4), (row.t2, row.t1))


def _is_in_degrees(positions: np.ndarray) -> bool:
    """The file does not say. In any other unit, cameras so close together would be near the origin."""
    across = positions[:, :2]
    is_on_earth = (np.abs(across) <= (180, 90)).all()
    return bool(is_on_earth and np.ptp(across, axis=0).max() < _WIDEST_IN_DEGREES and np.abs(across).max() > 1)


def _read(export: Export) -> Reconstruction:
    rows = _rows(read_text(export.path))
    positions = np.array([(row.x, row.y, row.alt) for row in rows])
    points = Points()
    if len(rows) > 1 and _is_in_degrees(positions):
        longitude, latitude, altitude = positions.T
        positions = np.stack(pymap3d.geodetic2enu(latitude, longitude, altitude, latitude[0], longitude[0], 0), 1)
        export.report.notes.append("Longitudes and latitudes are turned into metres east and north of the first photo")
    else:
        points = cloud_beside(export)
    photos = []
    for row, position in zip(rows, positions, strict=True):
        axes = Rotation.from_euler("ZXY", [-row.heading, row.pitch, row.roll], degrees=True).as_matrix()
        pose = pose_of(axes, position, OPENGL_AXES, f"the pose of {row.name}")
        lens = _lens(row, export.size_of(row.name) or _MISSING_PHOTO_SIZE)
        photos.append(PosedPhoto(row.name, lens, _lens(row, _MISSING_PHOTO_SIZE), *pose))
    return Reconstruction(photos, points)


REALITYSCAN = App("RealityScan", ("*.csv",), mentions("name", "pitch", "roll", ",f"), _read)
