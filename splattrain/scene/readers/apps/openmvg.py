"""`sfm_data.json` of OpenMVG, as its serialiser, cereal, writes it."""

from typing import Any, Generic, TypeVar

import msgspec
import numpy as np

from splattrain.scene.lenses import Lens
from splattrain.scene.model import PosedPhoto, Reconstruction
from splattrain.scene.names import as_posix, is_absolute
from splattrain.scene.readers.apps.common import (
    GREY,
    App,
    Export,
    Table,
    Vector,
    as_kind,
    brown_lens,
    mentions,
    panorama_lens,
    points_of,
    read_json,
    text_at,
)
from splattrain.scene.readers.faults import skipped_if_bad
from splattrain.scene.readers.poses import OPENCV_AXES, pose_of

T = TypeVar("T")


class _Entry(msgspec.Struct, Generic[T]):
    value: T


class _Wrapper(msgspec.Struct, Generic[T]):
    data: T


class _Pointer(msgspec.Struct, Generic[T]):
    ptr_wrapper: _Wrapper[T]


class _View(msgspec.Struct):
    filename: str
    id_intrinsic: int
    id_pose: int
    local_path: str = ""


class _Intrinsic(msgspec.Struct):
    """Only the first of each model is given its name, so the fields tell the model."""

    width: int | None = None
    height: int | None = None
    focal_length: float | None = None
    principal_point: tuple[float, float] = (0, 0)
    disto_k1: list[float] = []
    disto_k3: list[float] = []
    disto_t2: tuple[float, float, float, float, float] | None = None
    fisheye: list[float] = []
    value0: "_Intrinsic | None" = None  # the base class's fields, in a spherical camera


class _Extrinsic(msgspec.Struct):
    rotation: tuple[Vector, Vector, Vector]  # world to camera
    center: Vector


class _Landmark(msgspec.Struct):
    X: Vector


class _Document(msgspec.Struct):
    views: list[Any]
    intrinsics: list[Any]
    extrinsics: list[Any] = []
    structure: list[Any] = []
    root_path: str = ""


def _lens(camera: _Intrinsic, name: str, export: Export) -> Lens:
    base = camera.value0 or camera
    size = export.size(name, base.width, base.height)
    if camera.focal_length is None:
        if any(camera.principal_point):
            raise ValueError("its camera has no focal length")
        return panorama_lens(size)
    focal = (camera.focal_length, camera.focal_length)
    if camera.disto_t2:
        return brown_lens(size, focal, camera.principal_point, camera.disto_t2[:3], camera.disto_t2[3:])
    radial = camera.fisheye or camera.disto_k3 or camera.disto_k1
    return brown_lens(size, focal, camera.principal_point, radial, is_fisheye=bool(camera.fisheye))


def _by_key(entries: list[Any]) -> dict[str, Any]:
    return {text_at(entry, "key"): entry for entry in entries}


def _position_and_colour(entry: Any) -> tuple[Vector, Vector]:
    return as_kind(entry, _Entry[_Landmark]).value.X, GREY  # the file has no colours


def _read(export: Export) -> Reconstruction:
    document = read_json(export.path, _Document)
    cameras = Table("intrinsic", _Entry[_Pointer[_Intrinsic]], _by_key(document.intrinsics))
    poses = Table("pose", _Entry[_Extrinsic], _by_key(document.extrinsics))
    root = as_posix(document.root_path if is_absolute(document.root_path) else "")
    photos = []
    for index, entry in enumerate(document.views):
        filename = text_at(entry, "value", "ptr_wrapper", "data", "filename")
        with skipped_if_bad(filename or f"view {index}", export.report):
            view = as_kind(entry, _Entry[_Pointer[_View]]).value.ptr_wrapper.data
            name = str(root / as_posix(f"./{view.local_path}/{view.filename}"))
            if view.id_pose not in poses:
                export.report.unposed.append(name)
                continue
            lens = _lens(cameras[view.id_intrinsic].value.ptr_wrapper.data, name, export)
            extrinsic = poses[view.id_pose].value
            pose = pose_of(np.transpose(extrinsic.rotation), extrinsic.center, OPENCV_AXES, "its pose")
            photos.append(PosedPhoto(name, lens, view.id_intrinsic, *pose))
    return Reconstruction(photos, points_of(document.structure, _position_and_colour))


# The folder of matches has a file of the same name, without poses.
_PLACES = ("reconstruction*/sfm_data.json", "*/reconstruction*/sfm_data.json", "*.json")
OPENMVG = App("OpenMVG", _PLACES, mentions('"sfm_data_version"'), _read)
