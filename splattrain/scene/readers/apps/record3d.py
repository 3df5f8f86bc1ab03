"""Record3D's "EXR + JPG sequence", and its own `.r3d`, whose compressed depth is not read."""

from pathlib import Path
from typing import Any

import msgspec
from scipy.spatial.transform import Rotation

from splattrain.scene.model import Points, PosedPhoto, Reconstruction
from splattrain.scene.readers.apps.common import (
    ARKIT_WORLD,
    App,
    Export,
    as_kind,
    brown_lens,
    existing,
    mentions,
    read_json,
)
from splattrain.scene.readers.faults import skipped_if_bad
from splattrain.scene.readers.poses import OPENGL_AXES, pose_of

_POSE_NUMBERS = 7


class _Metadata(msgspec.Struct):
    poses: list[Any]
    K: Any = None
    w: int | None = None
    h: int | None = None
    per_frame: list[Any] = msgspec.field(default=[], name="perFrameIntrinsicCoeffs")


def _intrinsics(metadata: _Metadata, index: int) -> list[float]:
    """fx, fy, cx and cy."""
    if index < len(metadata.per_frame):
        return as_kind(metadata.per_frame[index], list[float])
    fx, _, _, _, fy, _, cx, cy, _ = as_kind(metadata.K, list[float])  # column by column
    return [fx, fy, cx, cy]


def _read(export: Export) -> Reconstruction:
    metadata = read_json(export.path, _Metadata)
    photos = []
    for index, entry in enumerate(metadata.poses):
        name = f"{index}.jpg"
        with skipped_if_bad(name, export.report):
            fx, fy, cx, cy = _intrinsics(metadata, index)
            lens = brown_lens(export.size(name, metadata.w, metadata.h), (fx, fy), (cx, cy))
            numbers = as_kind(entry, list[float])  # a quaternion with w last, and a position
            if len(numbers) != _POSE_NUMBERS:
                raise ValueError(f"its pose has {len(numbers)} numbers, not {_POSE_NUMBERS}")
            pose = pose_of(Rotation.from_quat(numbers[:4]).as_matrix(), numbers[4:], OPENGL_AXES, "its pose")
            depth = existing(export.path.parent / f"depth/{index}.exr")
            photos.append(PosedPhoto(name, lens, 0, *pose, depth=depth))
    return Reconstruction(photos, Points(), has_rough_poses=True, world=ARKIT_WORLD)


def _photo_folders(path: Path) -> list[Path]:
    return [path.parent / "rgb", path.parent / "rgbd"]


def _is_metadata(path: Path) -> bool:
    return any(folder.is_dir() for folder in _photo_folders(path)) or mentions('"poses"', '"dw"')(path)


RECORD3D = App("Record3D", ("metadata.json", "metadata"), _is_metadata, _read, _photo_folders)
