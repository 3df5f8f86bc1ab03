"""The pinhole camera. Axes are COLMAP's: x right, y down, z forward."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

# From a small move, in viewing distances, to the turn that keeps the same spot in view. Both are in the camera's axes.
KEEP_FACING = np.array([[0, 1, 0], [-1, 0, 0], [0, 0, 0]])
_LEAST_AGREEMENT = 0.05  # the length of the cameras' mean up vector, below which they have no up in common
_QUARTER_TURN = np.array([[0.0, -1, 0], [1, 0, 0], [0, 0, 1]])
_STEEP = np.sin(np.radians(70))


@dataclass(frozen=True, eq=False)
class Camera:
    """Intrinsics in pixels, with the first pixel's centre at (0.5, 0.5), and a float64 pose."""

    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float
    rotation: np.ndarray = field(default_factory=lambda: np.eye(3))  # world to camera
    position: np.ndarray = field(default_factory=lambda: np.zeros(3))  # in the world
    near: float = 0.01  # nothing closer than this is drawn

    def resized(self, width: int, height: int) -> "Camera":
        """The same view on another grid of pixels."""
        scale_x = width / self.width
        scale_y = height / self.height
        return replace(
            self,
            width=width,
            height=height,
            fx=self.fx * scale_x,
            fy=self.fy * scale_y,
            cx=self.cx * scale_x,
            cy=self.cy * scale_y,
        )


class Projection(NamedTuple):
    """Points as a camera sees them. Each field is `[N]`."""

    u: np.ndarray  # pixel x
    v: np.ndarray  # pixel y
    depth: np.ndarray
    in_view: np.ndarray


def project(camera: Camera, positions: np.ndarray) -> Projection:
    x, y, z = camera.rotation @ np.subtract(positions.T, camera.position[:, None], order="C")
    with np.errstate(all="ignore"):
        u = x / z * camera.fx + camera.cx
        v = y / z * camera.fy + camera.cy
    in_view = (z > 0) & (u >= 0) & (u < camera.width) & (v >= 0) & (v < camera.height)
    return Projection(u, v, z, in_view)


def unproject(camera: Camera, u: np.ndarray, v: np.ndarray, depths: np.ndarray) -> np.ndarray:
    """The points at those places in the picture, and at those depths along the camera's axis."""
    at_unit_depth = np.stack([(u - camera.cx) / camera.fx, (v - camera.cy) / camera.fy, np.ones_like(u)], -1)
    return np.asarray(camera.position + depths[..., None] * at_unit_depth @ camera.rotation)


def pixel_rays(camera: Camera) -> np.ndarray:
    """`[H, W, 3]`: the unit direction of each pixel, in world axes."""
    rows, columns = np.indices((camera.height, camera.width)) + 0.5
    rays = np.stack([(columns - camera.cx) / camera.fx, (rows - camera.cy) / camera.fy, np.ones_like(rows)], -1)
    return np.asarray(rays / np.sqrt(np.einsum("...i,...i", rays, rays))[..., None] @ camera.rotation)


def near_plane(viewing_distance: float) -> float:
    """The usual near plane, or a closer one for a scene whose units make it tiny."""
    return Camera.near * min(1.0, viewing_distance)


class NamedCamera(NamedTuple):
    name: str  # of its photo
    camera: Camera


def shrunk(width: int, height: int, factor: float) -> tuple[int, int]:
    """An image size divided by `factor`."""
    return max(1, round(width / factor)), max(1, round(height / factor))


Window = tuple[slice, slice]  # rows and columns


def whole_picture(camera: Camera) -> Window:
    return slice(0, camera.height), slice(0, camera.width)


def windows(right: int, bottom: int, side: int, left: int = 0, top: int = 0) -> Iterator[Window]:
    """Squares of that side, and narrower ones at the ends, which cover the pixels between those edges."""
    for row in range(top, bottom, side):
        for column in range(left, right, side):
            yield slice(row, min(row + side, bottom)), slice(column, min(column + side, right))


def cropped(camera: Camera, window: Window) -> Camera:
    rows, columns = window
    width = int(columns.stop - columns.start)
    height = int(rows.stop - rows.start)
    return replace(camera, width=width, height=height, cx=camera.cx - columns.start, cy=camera.cy - rows.start)


def look_at(position: np.ndarray, target: np.ndarray, up: np.ndarray) -> np.ndarray:
    """The world-to-camera rotation of an upright camera that faces `target`."""
    forward = (target - position) / np.linalg.norm(target - position)
    right = np.cross(forward, up)
    right /= np.linalg.norm(right)
    down = np.cross(forward, right)
    return np.stack([right, down, forward])


def rolled(camera: Camera, turns: int) -> Camera:
    """The camera of the same picture, once that is turned clockwise by so many quarter turns."""
    for _ in range(turns % 4):
        camera = Camera(
            width=camera.height,
            height=camera.width,
            fx=camera.fy,
            fy=camera.fx,
            cx=camera.height - camera.cy,
            cy=camera.cx,
            rotation=_QUARTER_TURN @ camera.rotation,
            position=camera.position,
            near=camera.near,
        )
    return camera


def turns_to_upright(camera: Camera, up: np.ndarray) -> int:
    """The quarter turns for `rolled` that bring `up` to the top. Zero for a camera that looks nearly along it."""
    right, down, forward = camera.rotation @ up
    return 0 if abs(forward) > _STEEP else int(np.argmax([-down, -right, down, right]))


def upright(camera: Camera, up: np.ndarray) -> Camera:
    return rolled(camera, turns_to_upright(camera, up))


def upright_together(cameras: list[Camera], up: np.ndarray) -> list[Camera]:
    """All turned as most of them need, so that a path through them does not spin."""
    turns = int(np.bincount([turns_to_upright(camera, up) for camera in cameras]).argmax())
    return [rolled(camera, turns) for camera in cameras]


def upward(cameras: list[Camera]) -> np.ndarray:
    """The world's up direction, as the cameras were held."""
    mean = -np.mean([camera.rotation[1] for camera in cameras], axis=0)
    length = np.linalg.norm(mean)
    if length > _LEAST_AGREEMENT:
        return np.asarray(mean / length)
    return np.asarray(-cameras[0].rotation[1])
