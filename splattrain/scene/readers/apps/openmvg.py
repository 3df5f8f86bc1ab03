"""`sfm_data.json` of OpenMVG, as its serialiser, cereal, writes it."""

from typing import Generic, TypeVar

import msgspec
import numpy as np

from splattrain.scene.lenses import Lens
from splattrain.scene.model import PosedPhoto, Reconstruction
from splattrain.scene.names import as_posix, is_absolute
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
)
from splattrain.scene.readers.poses import OPENCV_AXES, pose_of

T = TypeVar("T")
_GREY = (128.0, 128.0, 128.0)  # the file has no colours


class _Entry(msgspec.Struct, Generic[T]):
    key: int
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

    width: int = 0
    height: int = 0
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
    views: list[_Entry[_Pointer[_View]]]
    intrinsics: list[_Entry[_Pointer[_Intrinsic]]]
    extrinsics: list[_Entry[_Extrinsic]] = []
    structure: list[_Entry[_Landmark]] = []
    root_path: str = ""


def _lens(camera: _Intrinsic) -> Lens:
    if camera.focal_length is None:
        base = camera.value0 or camera
        return panorama_lens((base.width, base.height))
    size = (camera.width, camera.height)
    focal = (camera.focal_length, camera.focal_length)
    if camera.disto_t2:
        return brown_lens(size, focal, camera.principal_point, camera.disto_t2[:3], camera.disto_t2[3:])
    radial = camera.fisheye or camera.disto_k3 or camera.disto_k1
    return brown_lens(size, focal, camera.principal_point, radial, is_fisheye=bool(camera.fisheye))


def _read(export: Export) -> Reconstruction:
    document = read_json(export.path, _Document)
    cameras = {entry.key: entry.value.ptr_wrapper.data for entry in document.intrinsics}
    poses = {entry.key: entry.value for entry in document.extrinsics}
    root = as_posix(document.root_path if is_absolute(document.root_path) else "")
    photos = []
    for entry in document.views:
        view = entry.value.ptr_wrapper.data
        name = str(root / as_posix(f"./{view.local_path}/{view.filename}"))
        if extrinsic := poses.get(view.id_pose):
            lens = _lens(looked_up(cameras, view.id_intrinsic, "intrinsic"))
            pose = pose_of(np.transpose(extrinsic.rotation), extrinsic.center, OPENCV_AXES, f"the pose of {name}")
            photos.append(PosedPhoto(name, lens, view.id_intrinsic, *pose))
        else:
            export.report.unposed.append(name)
    positions = [entry.value.X for entry in document.structure]
    return Reconstruction(photos, points_of(positions, [_GREY] * len(positions)))


# The folder of matches has a file of the same name, without poses.
_PLACES = ("reconstruction*/sfm_data.json", "*/reconstruction*/sfm_data.json", "*.json")
OPENMVG = App("OpenMVG", _PLACES, mentions('"sfm_data_version"'), _read)
