"""Which pinhole views a lens gives, and where in the photo each of their pixels lies."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from splattrain.geometry.camera import Camera, project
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
_FOLD_ANGLES = 1024  # samples from the axis outward, when looking for where a lens folds back
_FOLD_DIRECTIONS = 8  # and around the axis
_FIELD_ANGLES = 512  # samples from the axis outward, when looking for the edge of the photo
_RANDOM_RAYS = 20_000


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
        face_rotation = FACES[self.face] @ rotation
        return Camera(self.width, self.height, self.fx, self.fy, self.cx, self.cy, face_rotation, position)


class SourcePixels(NamedTuple):
    u: np.ndarray  # x in the photo
    v: np.ndarray  # y in the photo
    valid: np.ndarray  # whether four of the photo's pixels surround that place


@lru_cache(maxsize=64)
def _fold_angle(lens: Lens) -> float:
    """How far from the axis the image keeps growing. Polynomial models fold back beyond that."""
    angles = np.linspace(0, math.pi / 2, _FOLD_ANGLES)[:-1, None]
    around = np.linspace(0, 2 * math.pi, _FOLD_DIRECTIONS, endpoint=False)
    u, v = lens.project(np.sin(angles) * np.cos(around), np.sin(angles) * np.sin(around), np.cos(angles))
    with np.errstate(invalid="ignore"):
        radii = np.hypot(u - lens["cx"], v - lens["cy"])
        grows = (np.diff(radii, axis=0) > 0).all(1)
    if grows.all():
        return math.pi / 2
    first_fold = grows.argmin()
    return float(angles[first_fold, 0])


def locate(lens: Lens, x: np.ndarray, y: np.ndarray, z: np.ndarray) -> SourcePixels:
    """Where rays in the lens's axes meet the photo."""
    u, v = lens.project(x, y, z)
    if lens.model == "EQUIRECTANGULAR":
        return SourcePixels(u, v, np.ones(u.shape, bool))
    inside = (u >= 0.5) & (v >= 0.5) & (u <= lens.width - 0.5) & (v <= lens.height - 0.5)
    before_fold = np.arctan2(np.hypot(x, y), z) <= _fold_angle(lens)
    return SourcePixels(u, v, inside & before_fold)


def source_pixels(warp: Warp, rows: slice = slice(None)) -> SourcePixels:
    """Where each pixel in `rows` of the view lies in the photo."""
    across = (np.arange(warp.width) + 0.5 - warp.cx) / warp.fx
    down = (np.arange(warp.height)[rows, None] + 0.5 - warp.cy) / warp.fy
    # The rays (across, down, 1), rotated from the face's axes to the lens's.
    x, y, z = (across * a + down * b + c for a, b, c in FACES[warp.face].T)
    return locate(warp.lens, x, y, z)


def _square(lens: Lens, face: str, side: int, focal: float) -> Warp:
    return Warp(lens, face, width=side, height=side, fx=focal, fy=focal, cx=side / 2, cy=side / 2)


def _covered_span(indices: np.ndarray) -> np.ndarray:
    """The edges of the covered samples with one to spare on each side, counted from the middle of the grid."""
    edges = np.clip([indices[0] - 1, indices[-1] + 2], 0, _GRID)
    return np.asarray(edges - _GRID / 2)


def _covered_part(lens: Lens, face: str, reach: float, focal: float, least_share: float) -> Warp | None:
    """The face out to `reach` in x/z and y/z, cropped to what the photo covers."""
    grid_focal = _GRID / (2 * reach)
    covered = source_pixels(_square(lens, face, _GRID, grid_focal)).valid
    if covered.mean() <= least_share:
        return None
    top, bottom = _covered_span(np.flatnonzero(covered.any(1))) / grid_focal * focal
    left, right = _covered_span(np.flatnonzero(covered.any(0))) / grid_focal * focal
    width = max(1, round(right - left))
    height = max(1, round(bottom - top))
    return Warp(lens, face, width, height, fx=focal, fy=focal, cx=-left, cy=-top)


def _widest_angle(lens: Lens) -> float:
    """How far from the axis the photo reaches, to the right, to the left, down or up."""
    angles = np.linspace(0, math.pi / 2, _FIELD_ANGLES)[:, None]
    x = np.sin(angles) * (1, -1, 0, 0)
    y = np.sin(angles) * (0, 0, 1, -1)
    in_photo = locate(lens, x, y, np.cos(angles)).valid
    return float(np.where(in_photo, angles, 0).max())


@lru_cache(maxsize=64)
def plan_views(lens: Lens) -> tuple[Warp, ...]:
    """One view of the same size and focal length, or for a wide lens up to six faces of a cube."""
    if not lens.is_wide:
        return (Warp(lens, "front", lens.width, lens.height, lens["fx"], lens["fy"], lens["cx"], lens["cy"]),)
    if lens.model == "EQUIRECTANGULAR":
        side = max(1, round(lens.width / 4))
        return tuple(_square(lens, face, side, focal=side / 2) for face in FACES)
    focal = math.sqrt(lens["fx"] * lens["fy"])
    longest_side = max(lens.width, lens.height)
    widest = _widest_angle(lens)
    if widest <= _WIDEST_SINGLE:
        with_margin = 1.1 * widest + 0.01
        reach = math.tan(min(with_margin, _WIDEST_SINGLE))
        views = [_covered_part(lens, "front", reach, min(focal, longest_side / reach), least_share=0)]
    else:
        # A face has as many pixels as its 90 degrees have in the photo.
        face_focal = min(focal * math.pi / 4, longest_side)
        views = [_covered_part(lens, face, 1, face_focal, _SMALLEST_FACE) for face in FACES]
    return tuple(view for view in views if view)


def share_lost(lens: Lens) -> float:
    """The share of the directions that the photo sees in front of it that none of its views holds."""
    rays = np.random.default_rng(0).normal(size=(3, _RANDOM_RAYS))
    seen = locate(lens, *rays).valid
    held = np.zeros(_RANDOM_RAYS, bool)
    for view in plan_views(lens):
        held |= project(view.camera(np.eye(3), np.zeros(3)), rays.T).in_view
    return float((seen & ~held).sum() / max(1, seen.sum()))
