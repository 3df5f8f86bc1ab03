"""`reconstruction.json` of OpenSfM, which OpenDroneMap runs too."""

import contextlib
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from scipy.spatial.transform import Rotation

from splattrain.scene.lenses import Lens
from splattrain.scene.model import PosedPhoto, Reconstruction
from splattrain.scene.readers.apps import opensfm_place
from splattrain.scene.readers.apps.common import (
    GREY,
    App,
    Export,
    Size,
    Table,
    Vector,
    as_kind,
    brown_lens,
    mentions,
    panorama_lens,
    points_of,
    read_json,
    unknown_lens,
    with_place,
)
from splattrain.scene.readers.faults import READ_ERRORS, skipped_if_bad
from splattrain.scene.readers.poses import OPENCV_AXES, Pose, pose_of
from splattrain.support.errors import reason

_TOPOCENTRIC_NAME = "reconstruction.topocentric.json"  # OpenDroneMap's copy, from before it is moved to UTM
_PERSPECTIVE = ("perspective", "brown", "radial", "simple_radial")
_FISHEYE = ("fisheye", "fisheye_opencv")
_PANORAMA = ("spherical", "equirectangular")


class _Camera(msgspec.Struct):
    """Lengths are shares of the longer side, and the principal point is from the middle."""

    width: int | None = None
    height: int | None = None
    projection_type: str = "perspective"
    focal: float = 0
    focal_x: float = 0
    focal_y: float = 0
    c_x: float = 0
    c_y: float = 0
    k1: float = 0
    k2: float = 0
    k3: float = 0
    k4: float = 0
    p1: float = 0
    p2: float = 0


class _Shot(msgspec.Struct):
    camera: str
    rotation: Vector  # world to camera, as a rotation vector
    translation: Vector


class _Fixed(msgspec.Struct):
    gps_position: Vector  # of a shot


class _Point(msgspec.Struct):
    coordinates: Vector
    color: Vector = GREY


class _Reference(msgspec.Struct):
    latitude: float
    longitude: float
    altitude: float = 0


class _Part(msgspec.Struct):
    cameras: dict[str, Any]
    shots: dict[str, Any]
    points: dict[str, Any] = {}
    reference_lla: Any = None


def _lens(camera: _Camera, size: Size) -> Lens:
    if camera.projection_type in _PANORAMA:
        return panorama_lens(size)
    if camera.projection_type not in _PERSPECTIVE + _FISHEYE:
        raise unknown_lens(camera.projection_type)
    side = max(size)
    return brown_lens(
        size,
        focal=(side * (camera.focal_x or camera.focal), side * (camera.focal_y or camera.focal)),
        centre=(size[0] / 2 + side * camera.c_x, size[1] / 2 + side * camera.c_y),
        radial=(camera.k1, camera.k2, camera.k3, camera.k4),
        tangential=(camera.p1, camera.p2),
        is_fisheye=camera.projection_type in _FISHEYE,
    )


def _pose(shot: _Shot) -> Pose:
    axes = Rotation.from_rotvec(shot.rotation).as_matrix().T
    return pose_of(axes, -axes @ np.array(shot.translation), OPENCV_AXES, "its pose")


def _position_and_colour(entry: Any) -> tuple[Vector, Vector]:
    point = as_kind(entry, _Point)
    return point.coordinates, point.color


def _reference(export: Export, part: _Part) -> Vector | None:
    """Without GPS, OpenSfM writes zeros."""
    entry = part.reference_lla
    if entry is None and (path := export.path.with_name("reference_lla.json")).is_file():
        export.report.files.add(path)
        entry = read_json(path, dict)
    if entry is None:
        return None
    reference = as_kind(entry, _Reference)
    if reference.latitude == reference.longitude == 0:
        return None
    return reference.latitude, reference.longitude, reference.altitude


def _topocentric_positions(export: Export, part: _Part) -> dict[str, np.ndarray]:
    """By name: from OpenDroneMap's copy, or else roughly, from the GPS."""
    positions = {}
    copy = export.path.with_name(_TOPOCENTRIC_NAME)
    shots = {}
    if copy != export.path and copy.is_file():
        export.report.files.add(copy)
        with contextlib.suppress(*READ_ERRORS):
            shots = {name: shot for each in read_json(copy, list[_Part]) for name, shot in each.shots.items()}
    for name, shot in (shots or part.shots).items():
        with contextlib.suppress(*READ_ERRORS):
            position = _pose(as_kind(shot, _Shot)).position if shots else as_kind(shot, _Fixed).gps_position
            if np.isfinite(position).all() and np.any(position):
                positions[name] = np.array(position)
    return positions


def _on_earth(model: Reconstruction, export: Export, part: _Part) -> Reconstruction:
    try:
        reference = _reference(export, part)
        if reference is None:
            return model
        known = _topocentric_positions(export, part)
        pairs = np.reshape(
            [(each.position, known[each.name]) for each in model.photos if each.name in known], (-1, 2, 3)
        )
        to_degrees = opensfm_place.to_degrees(export.path, reference, pairs[:, 0], pairs[:, 1])
        zone = opensfm_place.zone_of(export.path, reference)
    except READ_ERRORS as error:
        export.report.warnings.append(f"The place on earth that {export.path} states is not used: {reason(error)}")
        return model
    if (coords := opensfm_place.coords_file(export.path)).is_file():
        export.report.files.add(coords)
    return with_place(model, to_degrees, export, zone)


def _read(export: Export) -> Reconstruction:
    parts = read_json(export.path, list[_Part])
    if not parts:
        raise ValueError("it holds no reconstruction")
    part = max(parts, key=lambda each: len(each.shots))
    if len(parts) > 1:
        export.report.notes.append(f"Using the largest of {len(parts)} reconstructions ({len(part.shots)} photos)")
    cameras = Table("camera", _Camera, part.cameras)
    photos = []
    for name, entry in part.shots.items():
        with skipped_if_bad(name, export.report):
            shot = as_kind(entry, _Shot)
            camera = cameras[shot.camera]
            lens = _lens(camera, export.size(name, camera.width, camera.height))
            photos.append(PosedPhoto(name, lens, shot.camera, *_pose(shot)))
    return _on_earth(Reconstruction(photos, points_of(part.points.values(), _position_and_colour)), export, part)


def _is_reconstruction(path: Path) -> bool:
    return path.name.lower().startswith("reconstruction") or mentions('"projection_type"', '"shots"')(path)


_PLACES = ("opensfm/reconstruction.json", "reconstruction.json", f"opensfm/{_TOPOCENTRIC_NAME}", "*.json")
OPENSFM = App("OpenSfM", _PLACES, _is_reconstruction, _read)
