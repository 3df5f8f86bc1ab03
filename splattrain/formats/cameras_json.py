"""`cameras.json`, as Inria's trainer and OpenSplat write it, with the principal point added."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from splattrain import limits
from splattrain.camera import Camera
from splattrain.files import atomic_write


def write_cameras(path: Path, cameras: list[tuple[str, Camera]], shift: np.ndarray) -> None:
    records = [
        {
            "id": index, "img_name": name, "width": camera.width, "height": camera.height,
            "position": (camera.position + shift).tolist(), "rotation": camera.rotation.T.tolist(),
            "fx": camera.fx, "fy": camera.fy, "cx": camera.cx, "cy": camera.cy,
        }
        for index, (name, camera) in enumerate(cameras)
    ]  # fmt: skip
    with atomic_write(path) as file:
        file.write(json.dumps(records).encode())


def _camera(record: dict[str, Any]) -> Camera:
    width, height, fx, fy = int(record["width"]), int(record["height"]), float(record["fx"]), float(record["fy"])
    cx, cy = float(record.get("cx", width / 2)), float(record.get("cy", height / 2))
    rotation, position = (
        np.array(record["rotation"], float).reshape(3, 3).T,
        np.array(record["position"], float).reshape(3),
    )
    finite = np.isfinite([*position, *rotation.ravel(), fx, fy, cx, cy]).all()
    if not finite or min(width, height, fx, fy) <= 0 or abs(np.linalg.det(rotation) - 1) > 1e-2:
        raise ValueError("not a camera")
    return Camera(width, height, fx, fy, cx, cy, rotation, position)


def read_cameras(path: Path) -> list[tuple[str, Camera]]:
    """Named cameras, or none if the file is absent or is something else: every caller can do without."""
    try:
        records = json.loads(path.read_bytes()) if path.is_file() and path.stat().st_size <= limits.JSON_BYTES else []
        return [(str(record["img_name"]), _camera(record)) for record in records]
    except (OSError, ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError):
        return []
