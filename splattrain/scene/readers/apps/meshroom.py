"""`cameras.sfm` of Meshroom: AliceVision's SfMData, as JSON."""

from typing import Any

import msgspec
import numpy as np

from splattrain.scene.lenses import Lens
from splattrain.scene.model import PosedPhoto, Reconstruction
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
    points_of,
    read_json,
    text_at,
    unknown_lens,
)
from splattrain.scene.readers.faults import skipped_if_bad
from splattrain.scene.readers.poses import OPENCV_AXES, Pose, pose_of

_Version = tuple[int, int, int]

_CENTRED_SINCE = (1, 2, 1)  # the principal point is from the middle of the photo
_PIXEL_RATIO_SINCE = (1, 2, 5)  # before it, the field held the ratio of the focal lengths
_FOCAL_IN_Y_SINCE = (1, 2, 11)  # before it, the focal length was that in x
_RADIAL = ("pinhole", "none", "radial1", "radial3", "radialk1", "radialk3")
_FISHEYE = ("fisheye", "fisheye4")


class _View(msgspec.Struct, rename="camel"):
    path: str
    pose_id: str | int = ""
    intrinsic_id: str | int = ""
    rig_id: str | int | None = None
    sub_pose_id: int = 0
    is_pose_independant: bool = True  # as AliceVision spells it. If not, the pose is that of its rig


class _Intrinsic(msgspec.Struct, rename="camel"):
    type: str
    principal_point: tuple[float, float]
    width: int | None = None
    height: int | None = None
    px_focal_length: float | tuple[float, float] | None = None
    focal_length: float = 0  # in the sensor's unit
    sensor_width: float = 36
    pixel_ratio: float = 1
    distortion_type: str | None = None
    distortion_params: list[float] | str = ""  # an empty list is written as an empty string
    undistortion_type: str = "none"
    undistortion_params: list[float] | str = ""


class _Transform(msgspec.Struct):
    rotation: list[float]  # world to camera, column by column
    center: Vector


class _Pose(msgspec.Struct):
    transform: _Transform


class _PoseEntry(msgspec.Struct):
    pose: _Pose


class _SubPose(msgspec.Struct):
    pose: _Transform  # in the rig's frame
    status: str = "estimated"


class _Rig(msgspec.Struct, rename="camel"):
    sub_poses: list[Any]


class _Landmark(msgspec.Struct):
    X: Vector
    color: Vector = GREY


class _Document(msgspec.Struct):
    version: _Version
    views: list[Any]
    intrinsics: list[Any]
    poses: list[Any] | str = ""
    rigs: list[Any] | str = ""
    structure: list[Any] | str = ""


def _focal(camera: _Intrinsic, width: int, version: _Version) -> tuple[float, float]:
    if isinstance(camera.px_focal_length, tuple):
        return camera.px_focal_length
    if camera.px_focal_length is not None:
        return camera.px_focal_length, camera.px_focal_length
    focal = camera.focal_length / camera.sensor_width * width
    if version >= _FOCAL_IN_Y_SINCE:
        return focal / camera.pixel_ratio, focal
    if version >= _PIXEL_RATIO_SINCE:
        return focal, focal * camera.pixel_ratio
    return focal, focal / camera.pixel_ratio


def _lens(camera: _Intrinsic, size: Size, version: _Version) -> Lens:
    if camera.undistortion_type != "none" and any(camera.undistortion_params):
        raise unknown_lens(camera.undistortion_type)
    width, height = size
    focal = _focal(camera, width, version)
    cx, cy = camera.principal_point
    centre = (cx + width / 2, cy + height / 2) if version >= _CENTRED_SINCE else (cx, cy)
    terms = [] if isinstance(camera.distortion_params, str) else camera.distortion_params
    model = (camera.distortion_type or camera.type) if camera.type == "pinhole" else camera.type
    if model == "brown":
        return brown_lens(size, focal, centre, terms[:3], terms[3:])
    if model not in _RADIAL + _FISHEYE:
        raise unknown_lens(model)
    return brown_lens(size, focal, centre, terms, is_fisheye=model in _FISHEYE)


def _as_pose(transform: _Transform) -> Pose:
    return pose_of(transform.rotation, transform.center, OPENCV_AXES, "its pose")


def _pose(view: _View, poses: Table[_PoseEntry], rigs: Table[_Rig]) -> Pose | None:
    if view.pose_id not in poses:
        return None
    pose = _as_pose(poses[view.pose_id].pose.transform)
    if view.rig_id is None or view.is_pose_independant:
        return pose
    sub_poses = {str(index): entry for index, entry in enumerate(rigs[view.rig_id].sub_poses)}
    sub_pose = Table("sub-pose", _SubPose, sub_poses)[view.sub_pose_id]
    if sub_pose.status == "uninitialized":
        return None
    in_rig = _as_pose(sub_pose.pose)
    return Pose(in_rig.rotation @ pose.rotation, pose.position + np.transpose(pose.rotation) @ in_rig.position)


def _position_and_colour(entry: Any) -> tuple[Vector, Vector]:
    landmark = as_kind(entry, _Landmark)
    return landmark.X, landmark.color


def _read(export: Export) -> Reconstruction:
    document = read_json(export.path, _Document)
    cameras = Table("intrinsic", _Intrinsic, {text_at(each, "intrinsicId"): each for each in document.intrinsics})
    poses = Table("pose", _PoseEntry, {text_at(each, "poseId"): each for each in document.poses})
    rigs = Table("rig", _Rig, {text_at(each, "rigId"): each for each in document.rigs})
    photos = []
    for index, entry in enumerate(document.views):
        with skipped_if_bad(text_at(entry, "path") or f"view {index}", export.report):
            view = as_kind(entry, _View)
            if pose := _pose(view, poses, rigs):
                camera = cameras[view.intrinsic_id]
                lens = _lens(camera, export.size(view.path, camera.width, camera.height), document.version)
                photos.append(PosedPhoto(view.path, lens, view.intrinsic_id, *pose))
            else:
                export.report.unposed.append(view.path)
    return Reconstruction(photos, points_of(document.structure, _position_and_colour))


_CACHES = ("MeshroomCache/StructureFromMotion/", "StructureFromMotion/")  # each run has a folder, named by a hash
_PLACES = ("sfm.sfm", "cameras.sfm", "*.sfm", "*.json", *(f"{top}*/cameras.sfm" for top in _CACHES))
MESHROOM = App("Meshroom", _PLACES, mentions('"views"', '"viewId"'), _read)
