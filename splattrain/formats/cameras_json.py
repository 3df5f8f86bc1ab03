"""`cameras.json`, as Inria's trainer and OpenSplat write it, with the principal point and the near plane added."""

import json
from pathlib import Path

import msgspec
import numpy as np

from splattrain.geometry.camera import Camera, NamedCamera
from splattrain.support import limits
from splattrain.support.errors import SplatTrainError, reason

FILE_NAME = "cameras.json"
_Vector = tuple[float, float, float]
_DETERMINANT_TOLERANCE = 0.01


class CameraEntry(msgspec.Struct, kw_only=True):
    id: int | str = 0
    img_name: str | int
    width: int
    height: int
    position: _Vector
    rotation: list[_Vector | float]  # camera to world, as three rows or nine numbers
    fx: float
    fy: float
    cx: float | None = None
    cy: float | None = None
    near: float | None = None


def to_entries(cameras: list[NamedCamera]) -> list[CameraEntry]:
    return [
        CameraEntry(
            id=index,
            img_name=name,
            width=int(camera.width),
            height=int(camera.height),
            position=np.asarray(camera.position, float).tolist(),
            rotation=np.asarray(camera.rotation, float).T.tolist(),
            fx=float(camera.fx),
            fy=float(camera.fy),
            cx=float(camera.cx),
            cy=float(camera.cy),
            near=float(camera.near),
        )
        for index, (name, camera) in enumerate(cameras)
    ]


def _from_entry(entry: CameraEntry) -> NamedCamera:
    camera = Camera(
        width=entry.width,
        height=entry.height,
        fx=entry.fx,
        fy=entry.fy,
        cx=entry.width / 2 if entry.cx is None else entry.cx,
        cy=entry.height / 2 if entry.cy is None else entry.cy,
        rotation=np.array(entry.rotation, float).reshape(3, 3).T,
        position=np.array(entry.position),
        near=Camera.near if entry.near is None else entry.near,
    )
    positive = [camera.width, camera.height, camera.fx, camera.fy, camera.near]
    numbers = np.array([*positive, camera.cx, camera.cy, *camera.position, *camera.rotation.ravel()], float)
    if not np.isfinite(numbers).all() or min(positive) <= 0:
        raise ValueError(f"camera {entry.id} has an impossible size, lens or pose")
    if abs(np.linalg.det(camera.rotation) - 1) > _DETERMINANT_TOLERANCE:
        raise ValueError(f"camera {entry.id} has no proper rotation")
    return NamedCamera(str(entry.img_name), camera)


def from_entries(entries: list[CameraEntry]) -> list[NamedCamera]:
    """Raises ValueError for an entry that describes no camera."""
    return [_from_entry(entry) for entry in entries]


def encode_cameras(cameras: list[NamedCamera]) -> bytes:
    return json.dumps(msgspec.to_builtins(to_entries(cameras))).encode()


def read_cameras(path: Path) -> list[NamedCamera]:
    remedy = "Give the cameras with --scene."
    limits.checked_size(path, limits.JSON_BYTES, remedy)
    try:
        return from_entries(msgspec.convert(json.loads(path.read_bytes()), list[CameraEntry], strict=False))
    except (OSError, ValueError, OverflowError, RecursionError) as error:
        raise SplatTrainError(f"{path} is not a readable list of cameras: {reason(error)}. {remedy}") from error
