"""Which pinhole views a lens gives, and where in the photo each of their pixels lies."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from splattrain.camera import Camera
from splattrain.scene.lenses import Lens

# Each face's rotation from the lens's axes to its own.
FACES = {
    "front": np.eye(3),
    "right": np.array([[0.0, 0, -1], [0, 1, 0], [1, 0, 0]]),
    "left": np.array([[0.0, 0, 1], [0, 1, 0], [-1, 0, 0]]),
    "down": np.array([[1.0, 0, 0], [0, 0, -1], [0, 1, 0]]),
    "up": np.array([[1.0, 0, 0], [0, 0, 1], [0, -1, 0]]),
    "back": np.array([[-1.0, 0, 0], [0, 1, 0], [0, 0, -1]]),
}
_WIDEST_SINGLE = math.radians(55)  # half the field of view that one pinhole view may have
_GRID = 64  # samples along a face's side when looking for the part that the photo covers
_SMALLEST_FACE = 0.05  # a face that the photo covers less of is dropped


@dataclass(frozen=True)
class Warp:
    """A pinhole view cut from a photo. Equal warps share their map."""

    lens: Lens
    face: str
    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float

    def camera(self, rotation: np.ndarray, position: np.ndarray) -> Camera:
        """The view's camera, given the pose of the lens."""
        return Camera(
            self.width, self.height, self.fx, self.fy, self.cx, self.cy, FACES[self.face] @ rotation, position
        )


@lru_cache(maxsize=64)
def _fold_angle(lens: Lens) -> float:
    """How far from the axis the image keeps growing. Polynomial models fold back beyond that."""
    angles, around = np.linspace(0, math.pi / 2, 1024)[:-1, None], np.arange(8) * math.pi / 4
    u, v = lens.project(np.sin(angles) * np.cos(around), np.sin(angles) * np.sin(around), np.cos(angles))
    with np.errstate(invalid="ignore"):
        grows = (np.diff(np.hypot(u - lens["cx"], v - lens["cy"]), axis=0) > 0).all(1)
    return math.pi / 2 if grows.all() else float(angles[grows.argmin(), 0])


def _locate(lens: Lens, x: np.ndarray, y: np.ndarray, z: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Pixel coordinates, and whether four of the photo's pixels surround them."""
    u, v = lens.project(x, y, z)
    if lens.model == "EQUIRECTANGULAR":
        return u, v, np.ones(u.shape, bool)
    inside = (u >= 0.5) & (v >= 0.5) & (u <= lens.width - 0.5) & (v <= lens.height - 0.5)
    return u, v, inside & (np.arctan2(np.hypot(x, y), z) <= _fold_angle(lens))


def source_pixels(warp: Warp, rows: slice = slice(None)) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each pixel in `rows` of the view: its x and y in the photo, and whether it has a source."""
    across = (np.arange(warp.width) + 0.5 - warp.cx) / warp.fx
    down = (np.arange(warp.height)[rows, None] + 0.5 - warp.cy) / warp.fy
    x, y, z = (across * a + down * b + c for a, b, c in FACES[warp.face].T)
    return _locate(warp.lens, x, y, z)


def _covered_part(lens: Lens, face: str, reach: float, focal: float, least: float) -> Warp | None:
    """The face out to `reach` in x/z and y/z, cropped to what the photo covers."""
    unit = _GRID / (2 * reach)
    covered = source_pixels(Warp(lens, face, _GRID, _GRID, unit, unit, _GRID / 2, _GRID / 2))[2]
    if covered.mean() <= least:
        return None
    (top, bottom), (left, right) = (
        (np.clip(np.flatnonzero(covered.any(axis))[[0, -1]] + (-1, 2), 0, _GRID) - _GRID / 2) / unit * focal
        for axis in (1, 0)
    )
    return Warp(lens, face, max(1, round(right - left)), max(1, round(bottom - top)), focal, focal, -left, -top)


@lru_cache(maxsize=64)
def plan_views(lens: Lens) -> tuple[Warp, ...]:
    """One view of the same size and focal length, or for a wide lens up to six faces of a cube."""
    if not lens.is_wide:
        return (Warp(lens, "front", lens.width, lens.height, lens["fx"], lens["fy"], lens["cx"], lens["cy"]),)
    if lens.model == "EQUIRECTANGULAR":
        side = max(1, round(lens.width / 4))
        return tuple(Warp(lens, face, side, side, side / 2, side / 2, side / 2, side / 2) for face in FACES)
    focal, longest = math.sqrt(lens["fx"] * lens["fy"]), max(lens.width, lens.height)
    angles = np.linspace(0, math.pi / 2, 512)[:, None]
    sideways = np.sin(angles) * np.array([[1, -1, 0, 0], [0, 0, 1, -1]])[:, None]
    widest = float((angles * _locate(lens, sideways[0], sideways[1], np.cos(angles))[2]).max())
    if widest <= _WIDEST_SINGLE:
        reach = math.tan(min(1.1 * widest + 0.01, _WIDEST_SINGLE))
        views = [_covered_part(lens, "front", reach, min(focal, longest / reach), 0)]
    else:  # a face has as many pixels as its 90 degrees have in the photo
        views = [_covered_part(lens, face, 1, min(focal * math.pi / 4, longest), _SMALLEST_FACE) for face in FACES]
    return tuple(view for view in views if view)


def share_lost(lens: Lens) -> float:
    """The share of the directions that the photo sees in front of it that none of its views holds."""
    x, y, z = rays = np.random.default_rng(0).normal(size=(3, 20_000))
    seen, held = _locate(lens, x, y, z)[2], np.zeros(len(x), bool)
    for view in plan_views(lens):
        a, b, c = FACES[view.face] @ rays
        u, v = a / c * view.fx + view.cx, b / c * view.fy + view.cy
        held |= (c > 0) & (u >= 0) & (u <= view.width) & (v >= 0) & (v <= view.height)
    return float((seen & ~held).sum() / max(1, seen.sum()))
