"""Record3D's "EXR + JPG sequence", and its own `.r3d`, whose compressed depth is not read."""

from pathlib import Path

import msgspec
from scipy.spatial.transform import Rotation

from splattrain.scene.model import Points, PosedPhoto, Reconstruction
from splattrain.scene.readers.apps.common import ARKIT_WORLD, App, Export, brown_lens, existing, mentions, read_json
from splattrain.scene.readers.poses import OPENGL_AXES, pose_of


class _Metadata(msgspec.Struct):
    w: int
    h: int
    K: tuple[float, float, float, float, float, float, float, float, float]  # column by column
    poses: list[tuple[float, float, float, float, float, float, float]]  # a quaternion with w last, and a position
    per_frame: list[tuple[float, float, float, float]] = msgspec.field(default=[], name="perFrameIntrinsicCoeffs")


def _read(export: Export) -> Reconstruction:
    metadata = read_json(export.path, _Metadata)
    shared = (metadata.K[0], metadata.K[4], metadata.K[6], metadata.K[7])
    photos = []
    for index, numbers in enumerate(metadata.poses):
        fx, fy, cx, cy = metadata.per_frame[index] if index < len(metadata.per_frame) else shared
        lens = brown_lens((metadata.w, metadata.h), (fx, fy), (cx, cy))
        pose = pose_of(Rotation.from_quat(numbers[:4]).as_matrix(), numbers[4:], OPENGL_AXES, f"pose {index}")
        depth = existing(export.path.parent / f"depth/{index}.exr")
        photos.append(PosedPhoto(f"{index}.jpg", lens, 0, *pose, depth=depth))
    return Reconstruction(photos, Points(), has_rough_poses=True, world=ARKIT_WORLD)


def _photo_folders(path: Path) -> list[Path]:
    return [path.parent / "rgb", path.parent / "rgbd"]


def _is_metadata(path: Path) -> bool:
    return any(folder.is_dir() for folder in _photo_folders(path)) or mentions('"poses"', '"dw"')(path)


RECORD3D = App("Record3D", ("metadata.json", "metadata"), _is_metadata, _read, _photo_folders)
