"""`reconstruction.json` of OpenSfM, which OpenDroneMap runs too."""

from pathlib import Path

import msgspec
import numpy as np
from scipy.spatial.transform import Rotation

from splattrain.scene.lenses import Lens
from splattrain.scene.model import PosedPhoto, Reconstruction
from splattrain.scene.readers.apps.common import (
    App,
    Export,
    Vector,
    brown_lens,
    looked_up,
    mentions,
    panorama_lens,
    points_of,
    read_json,
    unknown_lens,
)
from splattrain.scene.readers.poses import OPENCV_AXES, pose_of

_PERSPECTIVE = ("perspective", "brown", "radial", "simple_radial")
_FISHEYE = ("fisheye", "fisheye_opencv")
_PANORAMA = ("spherical", "equirectangular")


class _Camera(msgspec.Struct):
    """Lengths are shares of the longer side, and the principal point is from the middle."""

    width: int
    height: int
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


class _Point(msgspec.Struct):
    coordinates: Vector
    color: Vector = (128, 128, 128)


class _Part(msgspec.Struct):
    cameras: dict[str, _Camera]
    shots: dict[str, _Shot]
    points: dict[str, _Point] = {}


def _lens(camera: _Camera) -> Lens:
    size = (camera.width, camera.height)
    if camera.projection_type in _PANORAMA:
        return panorama_lens(size)
    if camera.projection_type not in _PERSPECTIVE + _FISHEYE:
        raise unknown_lens(camera.projection_type)
    side = max(size)
    return brown_lens(
        size,
        focal=(side * (camera.focal_x or camera.focal), side * (camera.focal_y or camera.focal)),
        centre=(camera.width / 2 + side * camera.c_x, camera.height / 2 + side * camera.c_y),
        radial=(camera.k1, camera.k2, camera.k3, camera.k4),
        tangential=(camera.p1, camera.p2),
        is_fisheye=camera.projection_type in _FISHEYE,
    )


def _read(export: Export) -> Reconstruction:
    parts = read_json(export.path, list[_Part])
    if not parts:
        raise ValueError("it holds no reconstruction")
    part = max(parts, key=lambda each: len(each.shots))
    if len(parts) > 1:
        export.report.notes.append(f"Using the largest of {len(parts)} reconstructions ({len(part.shots)} photos)")
    photos = []
    for name, shot in part.shots.items():
        lens = _lens(looked_up(part.cameras, shot.camera, "camera"))
        axes = Rotation.from_rotvec(shot.rotation).as_matrix().T
        pose = pose_of(axes, -axes @ np.array(shot.translation), OPENCV_AXES, f"the pose of {name}")
        photos.append(PosedPhoto(name, lens, shot.camera, *pose))
    points = part.points.values()
    return Reconstruction(photos, points_of([each.coordinates for each in points], [each.color for each in points]))


def _is_reconstruction(path: Path) -> bool:
    return path.name.lower().startswith("reconstruction") or mentions('"projection_type"', '"shots"')(path)


OPENSFM = App("OpenSfM", ("opensfm/reconstruction.json", "reconstruction.json", "*.json"), _is_reconstruction, _read)
