"""`cameras.sfm` of Meshroom: AliceVision's SfMData, as JSON."""

import msgspec

from splattrain.scene.lenses import Lens
from splattrain.scene.model import PosedPhoto, Reconstruction
from splattrain.scene.readers.apps.common import (
    App,
    Export,
    Vector,
    brown_lens,
    looked_up,
    mentions,
    points_of,
    read_json,
    unknown_lens,
)
from splattrain.scene.readers.poses import OPENCV_AXES, pose_of

_Version = tuple[int, int, int]

_CENTRED_SINCE = (1, 2, 1)  # the principal point is from the middle of the photo
_PIXEL_RATIO_SINCE = (1, 2, 5)  # before it, the field held the ratio of the focal lengths
_RADIAL = ("pinhole", "none", "radial1", "radial3", "radialk1", "radialk3")
_FISHEYE = ("fisheye", "fisheye4")


class _View(msgspec.Struct, rename="camel"):
    path: str
    pose_id: str | int = ""
    intrinsic_id: str | int = ""
    rig_id: str | int | None = None


class _Intrinsic(msgspec.Struct, rename="camel"):
    intrinsic_id: str | int
    width: int
    height: int
    type: str
    principal_point: tuple[float, float]
    px_focal_length: float | tuple[float, float] | None = None
    focal_length: float = 0  # in the sensor's unit
    sensor_width: float = 36
    pixel_ratio: float = 1
    distortion_type: str | None = None
    distortion_params: list[float] | str = ""  # an empty list is written as an empty string


class _Transform(msgspec.Struct):
    rotation: list[float]  # world to camera, column by column
    center: Vector


class _Pose(msgspec.Struct):
    transform: _Transform


class _PoseEntry(msgspec.Struct, rename="camel"):
    pose_id: str | int
    pose: _Pose


class _Landmark(msgspec.Struct):
    X: Vector
    color: Vector


class _Document(msgspec.Struct):
    version: _Version
    views: list[_View]
    intrinsics: list[_Intrinsic]
    poses: list[_PoseEntry] = []
    structure: list[_Landmark] = []


def _focal(camera: _Intrinsic, version: _Version) -> tuple[float, float]:
    if isinstance(camera.px_focal_length, tuple):
        return camera.px_focal_length
    if camera.px_focal_length is not None:
        return camera.px_focal_length, camera.px_focal_length
    fx = camera.focal_length / camera.sensor_width * camera.width
    return fx, fx * camera.pixel_ratio if version >= _PIXEL_RATIO_SINCE else fx / camera.pixel_ratio


def _lens(camera: _Intrinsic, version: _Version) -> Lens:
    size = (camera.width, camera.height)
    cx, cy = camera.principal_point
    centre = (cx + camera.width / 2, cy + camera.height / 2) if version >= _CENTRED_SINCE else (cx, cy)
    terms = [] if isinstance(camera.distortion_params, str) else camera.distortion_params
    model = (camera.distortion_type or camera.type) if camera.type == "pinhole" else camera.type
    if model == "brown":
        return brown_lens(size, _focal(camera, version), centre, terms[:3], terms[3:])
    if model not in _RADIAL + _FISHEYE:
        raise unknown_lens(model)
    return brown_lens(size, _focal(camera, version), centre, terms, is_fisheye=model in _FISHEYE)


def _read(export: Export) -> Reconstruction:
    document = read_json(export.path, _Document)
    cameras = {camera.intrinsic_id: camera for camera in document.intrinsics}
    transforms = {entry.pose_id: entry.pose.transform for entry in document.poses}
    photos = []
    for view in document.views:
        if view.rig_id is not None:
            raise ValueError("it holds a rig of cameras, which splattrain does not read")
        if transform := transforms.get(view.pose_id):
            lens = _lens(looked_up(cameras, view.intrinsic_id, "intrinsic"), document.version)
            pose = pose_of(transform.rotation, transform.center, OPENCV_AXES, f"the pose of {view.path}")
            photos.append(PosedPhoto(view.path, lens, view.intrinsic_id, *pose))
        else:
            export.report.unposed.append(view.path)
    pose_fingerprint = document.structure
    return Reconstruction(
        photos, points_of([each.X for each in pose_fingerprint], [each.color for each in pose_fingerprint])
    )


_PLACES = ("sfm.sfm", "cameras.sfm", "*.sfm", "*.json", "MeshroomCache/StructureFromMotion/*/cameras.sfm")
MESHROOM = App("Meshroom", _PLACES, mentions('"views"', '"viewId"'), _read)
