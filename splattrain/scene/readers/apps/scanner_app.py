"""The "All Data" export of 3D Scanner App: a JSON file for each frame, of which only some have a photo."""

from pathlib import Path

import msgspec
import numpy as np

from splattrain.scene.model import Points, PosedPhoto, Reconstruction
from splattrain.scene.readers.apps.common import ARKIT_WORLD, App, Export, brown_lens, existing, mentions, read_frames
from splattrain.scene.readers.poses import OPENGL_AXES, pose_of


class _Frame(msgspec.Struct):
    pose: list[float] = msgspec.field(name="cameraPoseARFrame")  # 4x4, row by row
    intrinsics: tuple[float, float, float, float, float, float, float, float, float]


def _read(export: Export) -> Reconstruction:
    def photo_of(path: Path, frame: _Frame) -> PosedPhoto | None:
        name = f"{path.stem}.jpg"
        size = export.size_of(name)
        if size is None:
            if (export.photos / name).exists():
                export.report.skipped.append((name, "not an image"))
            return None
        fx, _, cx, _, fy, cy, *_ = frame.intrinsics
        matrix = np.reshape(frame.pose, (4, 4))
        number = path.stem.removeprefix("frame_")
        return PosedPhoto(
            name,
            brown_lens(size, (fx, fy), (cx, cy)),
            0,
            *pose_of(matrix[:3, :3], matrix[:3, 3], OPENGL_AXES, "its pose"),
            depth=existing(path.with_name(f"depth_{number}.png")),
            confidence=existing(path.with_name(f"conf_{number}.png")),
        )

    photos = read_frames(export, "frame_*.json", _Frame, photo_of)
    return Reconstruction(photos, Points(), has_rough_poses=True, world=ARKIT_WORLD)


SCANNER_APP = App(
    "3D Scanner App",
    ("frame_*.json",),
    mentions('"cameraPoseARFrame"'),
    _read,
    lambda path: [path.parent],
    has_a_file_a_frame=True,
)
