"""Polycam's raw data: a JSON file for each keyframe. The corrected cameras and photos are preferred."""

from pathlib import Path
from typing import Any

import numpy as np

from splattrain.scene.model import Points, PosedPhoto, Reconstruction
from splattrain.scene.readers.apps.common import (
    ARKIT_WORLD,
    App,
    Export,
    as_kind,
    brown_lens,
    existing,
    looked_up,
    mentions,
    read_frames,
)
from splattrain.scene.readers.poses import OPENGL_AXES, pose_of

_BLACK_MARGIN = 0.01  # of the longer side: what undistorting leaves around a corrected photo


def _is_corrected(path: Path) -> bool:
    return path.parent.name.lower().startswith("corrected")


def _read(export: Export) -> Reconstruction:
    is_corrected = _is_corrected(export.path)
    keyframes = export.path.absolute().parents[1]

    def photo_of(path: Path, fields: dict[str, Any]) -> PosedPhoto:
        def number(key: str) -> float:
            return as_kind(looked_up(fields, key, "field"), float)

        name = f"{path.stem}.jpg"
        size = export.size(name, *(as_kind(fields.get(key) or 0, float) for key in ("width", "height")))
        matrix = np.array([[number(f"t_{row}{column}") for column in range(4)] for row in range(3)])
        return PosedPhoto(
            name,
            brown_lens(size, (number("fx"), number("fy")), (number("cx"), number("cy"))),
            0,
            *pose_of(matrix[:, :3], matrix[:, 3], OPENGL_AXES, "its pose"),
            depth=existing(keyframes / f"depth/{path.stem}.png"),
            confidence=existing(keyframes / f"confidence/{path.stem}.png"),
            margin=_BLACK_MARGIN if is_corrected else 0,
        )

    photos = read_frames(export, "*.json", dict[str, Any], photo_of)
    return Reconstruction(photos, Points(), has_rough_poses=not is_corrected, world=ARKIT_WORLD)


def _photo_folders(path: Path) -> list[Path]:
    keyframes = path.absolute().parents[1]
    return [keyframes / "corrected_images", keyframes / "images"] if _is_corrected(path) else [keyframes / "images"]


_PLACES = tuple(f"{top}{name}/*.json" for top in ("keyframes/", "") for name in ("corrected_cameras", "cameras"))
POLYCAM = App("Polycam", _PLACES, mentions('"t_00"'), _read, _photo_folders, has_a_file_a_frame=True)
