"""`transforms.json`, as nerfstudio, instant-ngp and Blender write it."""

import json
from collections import ChainMap, Counter
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from splattrain.formats.point_cloud import read_point_cloud
from splattrain.geometry import extent
from splattrain.scene.model import GivenMotion, Points, PosedPhoto, Reconstruction, Report, SizeOf
from splattrain.scene.names import Finder, entries
from splattrain.scene.readers import colmap
from splattrain.scene.readers.faults import check_some_are_left, skipped_if_bad
from splattrain.scene.readers.poses import OPENGL_AXES, Pose, pose_of
from splattrain.scene.readers.transforms_lens import INTRINSICS, Fields, read_lens, stand_in_for, states_size
from splattrain.support import limits
from splattrain.support.errors import SplatTrainError, reason
from splattrain.support.text import excerpt, open_text

_DEPTH_KEYS = ("depth_file_path", "depth_path")  # nerfstudio's, and instant-ngp's
_DEPTH_UNIT_KEYS = ("depth_unit_scale_factor", "integer_depth_scale")
_REMEDY = "Correct it, or export the scene again."
_SPLITS = ("train", "val", "test")
_LAST_ROW_TOLERANCE = 1e-4
_VELOCITY_KEYS = ("camera_angular_velocity", "camera_linear_velocity")  # these and the times are Spectacular AI's
_TIME_KEYS = ("rolling_shutter_time", "exposure_time")
_LARGEST_TURN = 0.5  # radians, within one photo


def _document(path: Path) -> dict[str, Any]:
    limits.checked_size(path, limits.JSON_BYTES, "Use a COLMAP model for a scene this large.")
    try:
        with open_text(path) as file:
            document = json.load(file)
    except (OSError, ValueError, RecursionError) as error:
        raise SplatTrainError(f"{path} is not readable JSON: {reason(error)}. {_REMEDY}") from error
    if not isinstance(document, dict) or not isinstance(document.get("frames"), list):
        raise SplatTrainError(f'{path} has no "frames" list, so it is not a transforms.json. {_REMEDY}')
    if len(document["frames"]) > limits.IMAGES:
        raise SplatTrainError(f"{path} has more than the limit of {limits.IMAGES} frames. Split the scene.")
    return document


def _text(fields: Mapping[str, Any], key: str) -> str:
    value = fields.get(key)
    if not isinstance(value, str) or not 0 < len(value) <= limits.NAME_BYTES or "\0" in value:
        raise ValueError(f'"{key}" is {excerpt(value)}, not a path')
    return value.removeprefix("./").removeprefix(".\\")


def _matrix(fields: Mapping[str, Any], key: str) -> np.ndarray:
    try:
        matrix = np.array(fields.get(key), np.float64)
    except (TypeError, ValueError, OverflowError):
        matrix = np.zeros(0)
    if matrix.shape not in ((3, 4), (4, 4), (12,), (16,)) or not (np.abs(matrix) < limits.COORDINATE).all():
        raise ValueError(f'"{key}" is not a finite 4x4 or 3x4 matrix')
    matrix = matrix.reshape(-1, 4)
    if len(matrix) == 4 and np.abs(matrix[3, :3]).max() > _LAST_ROW_TOLERANCE:
        raise ValueError(f'the last row of "{key}" is not 0 0 0 1; it may be transposed')
    return matrix[:3]


def _pose(frame: Mapping[str, Any]) -> Pose:
    matrix = _matrix(frame, "transform_matrix")
    return pose_of(matrix[:, :3], matrix[:, 3], OPENGL_AXES, '"transform_matrix"')


def _listed_splits(document: dict[str, Any]) -> dict[str, str]:
    """The split of each photo in nerfstudio's lists, such as "train_filenames". The earliest in `_SPLITS` wins."""
    splits: dict[str, str] = {}
    for split in _SPLITS:
        names = document.get(f"{split}_filenames")
        if isinstance(names, list):
            for name in names:
                splits.setdefault(str(name).removeprefix("./"), split)
    return splits


def _frame_fields(frame: dict[str, Any], document: dict[str, Any]) -> Fields:
    not_null = {key: value for key, value in frame.items() if value is not None}
    return ChainMap(not_null, document)


def _depth_path(frame: dict[str, Any], folder: Path) -> Path | None:
    for key in _DEPTH_KEYS:
        name = frame.get(key)
        if name and isinstance(name, str):
            return folder / name.replace("\\", "/")
    return None


def _depth_unit(document: dict[str, Any]) -> float | None:
    for key in _DEPTH_UNIT_KEYS:
        unit = document.get(key)
        if isinstance(unit, int | float) and 0 < unit < limits.COORDINATE:
            return float(unit)
    return None


def _is_from_a_phone(document: dict[str, Any], photos: list[PosedPhoto]) -> bool:
    """A phone's tracking records depth, velocities, or the focal length of each frame as it focuses."""
    first_frame = next((frame for frame in document["frames"] if isinstance(frame, dict)), {})
    if "colmap_im_id" in first_frame or "applied_transform" in document:
        return False
    has_a_lens_each = len({photo.lens_key for photo in photos}) > max(1, len(photos) / 2)
    return has_a_lens_each or any(key in first_frame for key in (*_DEPTH_KEYS, "camera_linear_velocity"))


def _motion(fields: Fields) -> GivenMotion | None:
    """None if the velocities are missing or make no sense, since training can find the motion without them."""
    try:
        velocities = np.array([fields[key] for key in _VELOCITY_KEYS], np.float64).reshape(2, 3) * OPENGL_AXES
        seconds = [float(fields.get(key) or 0) for key in _TIME_KEYS]
    except (KeyError, TypeError, ValueError, OverflowError):
        return None
    with np.errstate(all="ignore"):
        motions = np.outer(seconds, velocities)
    is_plausible = (np.abs(motions) < np.repeat([_LARGEST_TURN, limits.COORDINATE], 3)).all()
    return GivenMotion(*motions) if is_plausible else None


def _photo(frame: dict[str, Any], document: dict[str, Any], size_of: SizeOf) -> PosedPhoto:
    name = _text(frame, "file_path")
    fields = _frame_fields(frame, document)
    if states_size(fields):
        lens = read_lens(fields, None)
        lens_key = lens
    else:
        lens = read_lens(fields, size_of(name))
        lens_key = read_lens(fields, None)  # from the JSON alone, whichever photo files are there
    mask = _text(frame, "mask_path") if frame.get("mask_path") else None
    rotation, position = _pose(frame)
    return PosedPhoto(name, lens, lens_key, rotation, position, mask, motion=_motion(fields))


def _warn_of_nulls(path: Path, frames: list[dict[str, Any]], document: dict[str, Any], report: Report) -> None:
    replaced: Counter[tuple[str, str]] = Counter()  # frames, by their null intrinsic and its stand-in
    for frame in frames:
        stated = ChainMap(frame, document)
        null_keys = [key for key in INTRINSICS if key in stated and stated[key] is None]
        for key in null_keys:
            if stand_in := stand_in_for(_frame_fields(frame, document), key):
                replaced[key, stand_in] += 1
    for (key, stand_in), count in replaced.items():
        report.warnings.append(
            f'{path}: "{key}" is null for {count} of {len(frames)} frames, so {stand_in} is used instead'
        )


def _frames(
    path: Path, document: dict[str, Any], split: str | None, size_of: SizeOf, report: Report
) -> list[PosedPhoto]:
    listed_splits = _listed_splits(document)
    photos = []
    sound_frames = []
    for index, frame in enumerate(document["frames"]):
        name = frame.get("file_path") if isinstance(frame, dict) else None
        with skipped_if_bad(name if isinstance(name, str) else "a photo", report, f"{path.name}: frame {index}"):
            if not isinstance(frame, dict):
                raise ValueError("it is not an object")
            photo = _photo(frame, document, size_of)
            depth = _depth_path(frame, path.parent)
            photos.append(replace(photo, split=split or listed_splits.get(photo.name), depth=depth))
            sound_frames.append(frame)
    _warn_of_nulls(path, sound_frames, document, report)
    return photos


def _points(path: Path, document: dict[str, Any], report: Report) -> Points:
    try:
        if document.get("ply_file_path"):
            name = _text(document, "ply_file_path")
            if cloud := Finder().find(path.parent, name):
                report.files.add(cloud)
                return Points(*read_point_cloud(cloud))
            report.warnings.append(f"{path} names the point cloud {name}, which is missing")
        source = colmap.model_files(path.parent / "colmap/sparse/0") or colmap.model_files(path.parent / "sparse/0")
        if source and document.get("applied_transform") is not None:
            applied = _matrix(document, "applied_transform")
            points = colmap.read_points(source, report)
            return Points(points.positions @ applied[:, :3].T + applied[:, 3], points.colours)
    except ValueError as error:
        raise SplatTrainError(f"{path}: {error}. {_REMEDY}") from error
    return Points()


def _held_out_files(path: Path) -> dict[str, Path]:
    """The files by split that go with a transforms_train.json, in order of precedence."""
    if path.name.lower() != "transforms_train.json":
        return {}
    siblings = {name.lower(): path.parent / name for name in entries(path.parent)}
    names = {split: f"transforms_{split}.json" for split in ("test", "val")}
    return {split: siblings[name] for split, name in names.items() if name in siblings}


def read_transforms(path: Path, size_of: SizeOf, report: Report) -> Reconstruction:
    """`size_of` gives a named photo's size, for files that state none."""
    document = _document(path)
    held_out_files = _held_out_files(path)
    report.files.update([path, *held_out_files.values()])
    frames = _frames(path, document, "train" if held_out_files else None, size_of, report)
    check_some_are_left(frames, path, report)
    photos = {photo.name: photo for photo in frames}
    if len(photos) < len(frames):
        report.warnings.append(f"{path} lists {len(frames) - len(photos)} photos twice; the last pose of each is used")
    for split, file in held_out_files.items():
        for photo in _frames(file, _document(file), split, size_of, report):
            photos.setdefault(photo.name, photo)
    points = _points(path, document, report)
    positions = np.array([frame.position for frame in frames])
    axes = np.array([frame.rotation[2] for frame in frames])
    if not len(points.positions) and extent.face_away(positions, axes):
        report.warnings.append(
            f"The cameras of {path} face away from each other. Unless they look out from the middle of a room, the "
            "matrices have OpenCV's axes and not OpenGL's: negate the second and third column of each"
        )
    return Reconstruction(
        photos=list(photos.values()),
        points=points,
        has_rough_poses=_is_from_a_phone(document, frames),
        depth_unit=_depth_unit(document),
    )
