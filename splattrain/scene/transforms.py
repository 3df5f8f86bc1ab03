"""`transforms.json`, as nerfstudio, instant-ngp and Blender write it."""

import json
import math
from collections import ChainMap, Counter
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from splattrain import limits
from splattrain.errors import SplatTrainError, reason
from splattrain.formats.point_cloud import read_point_cloud
from splattrain.scene import colmap
from splattrain.scene.lenses import MODELS, Lens
from splattrain.scene.model import Points, Posed, Report
from splattrain.scene.names import Finder, entries
from splattrain.text import excerpt, open_text

_REMEDY = "Correct it, or export the scene again."
_SPLITS = ("train", "val", "test")
_INTRINSICS = ("fl_x", "fl_y", "cx", "cy", "w", "h")
SizeOf = Callable[[str], tuple[int, int] | None]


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


def _number(fields: Mapping[str, Any], key: str) -> float | None:
    value = fields.get(key)
    try:
        if value is None:
            return None
        if not isinstance(value, bool) and math.isfinite(number := float(value)):
            return number
    except (TypeError, ValueError, OverflowError):
        pass
    raise ValueError(f'"{key}" is {excerpt(value)}, not a finite number')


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
    if matrix.shape not in ((3, 4), (4, 4), (12,), (16,)) or not (np.abs(matrix) < 1e15).all():
        raise ValueError(f'"{key}" is not a finite 4x4 or 3x4 matrix')
    matrix = matrix.reshape(-1, 4)
    if len(matrix) == 4 and np.abs(matrix[3, :3]).max() > 1e-4:
        raise ValueError(f'the last row of "{key}" is not 0 0 0 1; it may be transposed')
    return matrix[:3]


def _pose(frame: Mapping[str, Any]) -> tuple[np.ndarray, np.ndarray]:
    matrix = _matrix(frame, "transform_matrix")
    left, stretch, right = np.linalg.svd(matrix[:, :3] * (1, -1, -1))  # Blender may leave a scale in it
    if stretch[2] <= 0.5 * stretch[0] or np.linalg.det(left @ right) < 0:
        raise ValueError('"transform_matrix" holds no rotation: it is flat, sheared or mirrored')
    return (left @ right).T, matrix[:, 3]


def _focal_key(fields: "ChainMap[str, Any]", axis: str) -> str | None:
    """The field that gives the focal length. The frame's own wins, in whichever form it comes."""
    for level in fields.maps:
        for key in (f"fl_{axis}", f"{axis}_fov", f"camera_angle_{axis}"):
            if level.get(key) is not None:
                return key
    return None


def _focal(fields: "ChainMap[str, Any]", axis: str, size: float) -> float | None:
    key = _focal_key(fields, axis)
    if key is None or (value := _number(fields, key)) is None:
        return None
    if key == f"fl_{axis}":
        return value
    angle = math.radians(value) if key == f"{axis}_fov" else value
    if not 1e-9 < angle < math.pi:
        raise ValueError(f"the field of view in {axis} is not between 0 and 180 degrees")
    return size / (2 * math.tan(angle / 2))


def _stand_in(fields: "ChainMap[str, Any]", key: str) -> str | None:
    """What is used in place of an intrinsic that is null. None if the lens has no use for it."""
    is_panorama = _model(fields) == "EQUIRECTANGULAR"
    if is_panorama and key not in ("w", "h"):
        return None
    if key == "fl_x":
        source = _focal_key(fields, "x") or _focal_key(fields, "y")
    elif key == "fl_y":
        source = _focal_key(fields, "y") or _focal_key(fields, "x")
    elif fields.get(key) is not None:
        source = key
    else:
        return "the photo's own size" if key in ("w", "h") else "the middle of the photo"
    return f'the top-level "{key}"' if source == key else f'"{source}"'


def _model(fields: Mapping[str, Any]) -> str:
    model = fields.get("camera_model") or ("OPENCV_FISHEYE" if fields.get("is_fisheye") else "OPENCV")
    if not isinstance(model, str) or model.upper() not in MODELS:
        raise ValueError(f"the camera model {excerpt(model)} is unknown")
    return "EQUIRECTANGULAR" if fields.get("latlong") else model.upper()


def _lens(fields: "ChainMap[str, Any]", file_size: tuple[int, int] | None) -> Lens:
    width, height = (
        round(fallback if (stated := _number(fields, key)) is None else stated)
        for key, fallback in zip("wh", file_size or (1, 1), strict=True)
    )
    model = _model(fields)
    if model == "EQUIRECTANGULAR":
        return Lens.of("EQUIRECTANGULAR", width, height, [width, height])
    fx, fy = _focal(fields, "x", width), _focal(fields, "y", height)
    if fx is None and fy is None:
        raise ValueError('there is no focal length: give "fl_x" or "camera_angle_x"')
    values = {"fx": fy if fx is None else fx, "fy": fx if fy is None else fy, "cx": width / 2, "cy": height / 2}
    listed = fields.get("distortion_params")
    if isinstance(listed, list):
        fields = fields.new_child(dict(zip(("k1", "k2", "k3", "k4", "p1", "p2"), listed, strict=False)))
    keys = {"d1": "k4", "d2": "k5", "d3": "k6"}
    if model in ("SIMPLE_PINHOLE", "PINHOLE", "SIMPLE_RADIAL", "RADIAL", "OPENCV"):
        model = "FULL_OPENCV" if _number(fields, "k3") else "OPENCV"
        keys = {}
    names = [name for name in MODELS[model] if name not in ("f", "fx", "fy")]
    values |= {name: value for name in names if (value := _number(fields, keys.get(name, name))) is not None}
    return Lens.of(model, width, height, [values.get("fx" if name == "f" else name) or 0.0 for name in MODELS[model]])


def _frames(path: Path, document: dict[str, Any], split: str | None, size_of: SizeOf, report: Report) -> list[Posed]:
    listed = {
        str(name).removeprefix("./"): each
        for each in reversed(_SPLITS)
        if isinstance(names := document.get(f"{each}_filenames"), list)
        for name in names
    }
    photos = []
    replaced: Counter[tuple[str, str]] = Counter()  # frames, by their null intrinsic and its stand-in
    for index, frame in enumerate(document["frames"]):
        try:
            if not isinstance(frame, dict):
                raise ValueError("it is not an object")
            name = _text(frame, "file_path")
            fields = ChainMap({key: value for key, value in frame.items() if value is not None}, document)
            states_size = fields.get("w") is not None and fields.get("h") is not None
            lens = _lens(fields, None if states_size else size_of(name))
            # From the JSON alone, so that it does not depend on which photo files are there.
            lens_key = lens if states_size else _lens(fields, None)
            mask = _text(frame, "mask_path") if frame.get("mask_path") else None
            photos.append(Posed(name, lens, lens_key, *_pose(frame), mask, split or listed.get(name)))
        except ValueError as error:
            raise SplatTrainError(f"{path}: frame {index}: {error}. {_REMEDY}") from error
        stated = ChainMap(frame, document)
        for key in _INTRINSICS:
            if key in stated and stated[key] is None and (stand_in := _stand_in(fields, key)):
                replaced[key, stand_in] += 1
    for (key, stand_in), count in replaced.items():
        report.warnings.append(
            f'{path}: "{key}" is null for {count} of {len(photos)} frames, so {stand_in} is used instead'
        )
    return photos


def _points(path: Path, document: dict[str, Any], report: Report) -> Points:
    try:
        if document.get("ply_file_path"):
            name = _text(document, "ply_file_path")
            if cloud := Finder().find(path.parent, name):
                return Points(*read_point_cloud(cloud))
            report.warnings.append(f"{path} names the point cloud {name}, which is missing")
        source = colmap.model_files(path.parent / "colmap/sparse/0") or colmap.model_files(path.parent / "sparse/0")
        if source and document.get("applied_transform") is not None:
            applied, points = _matrix(document, "applied_transform"), colmap.read_points(source, report)
            return Points(points.positions @ applied[:, :3].T + applied[:, 3], points.colours)
    except ValueError as error:
        raise SplatTrainError(f"{path}: {error}. {_REMEDY}") from error
    return Points()


def read_transforms(path: Path, size_of: SizeOf, report: Report) -> tuple[list[Posed], Points]:
    """`size_of` gives a named photo's size, for files that state none."""
    document = _document(path)
    siblings = {name.lower(): path.parent / name for name in entries(path.parent)}
    others = {split: siblings[name] for split in _SPLITS[1:] if (name := f"transforms_{split}.json") in siblings}
    is_split = path.name.lower() == "transforms_train.json" and bool(others)
    frames = _frames(path, document, "train" if is_split else None, size_of, report)
    photos = {photo.name: photo for photo in frames}
    if len(photos) < len(document["frames"]):
        report.warnings.append(
            f"{path} lists {len(document['frames']) - len(photos)} photos twice; the last pose of each is used"
        )
    for split, other in reversed(others.items()) if is_split else ():
        for photo in _frames(other, _document(other), split, size_of, report):
            photos.setdefault(photo.name, photo)
    return list(photos.values()), _points(path, document, report)
