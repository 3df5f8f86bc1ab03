"""For each view, the pixels that show the object, and those that surely do not."""

import math
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np
from scipy import ndimage

from splattrain.editing.cutout.piece import Piece
from splattrain.editing.cutout.stage import Sight
from splattrain.editing.cutout.surface import VOXEL, points_of, resized_mask, voxels_of
from splattrain.geometry.camera import Camera, near_plane, project, shrunk
from splattrain.rendering.navigation.angles import FULL_TURN, direction, rotation_from
from splattrain.rendering.surface_depth import SurfaceDepth

_MARGIN = 0.12  # of a picture about the object, over the object's longer side there
_LONGEST_SIDE = 800  # pixels
_SMALLEST_SIDE = 16
_HIDING_DEPTH = 3 * VOXEL  # what is this far before the object hides it
_LEAST_HEIGHT = 0.25 * VOXEL  # above a support

_RING_VIEWS = 8  # at each elevation
_RING_ELEVATIONS = (0, math.radians(65))
_RING_DISTANCE = 4  # in the object's radii
_RING_PIXELS_PER_VOXEL = 3


class Matte(NamedTuple):
    """Where a pixel is neither, the view cannot tell."""

    camera: Camera
    is_object: np.ndarray
    is_clear: np.ndarray


class Region:
    """The space in and just about a piece."""

    def __init__(self, piece: Piece) -> None:
        voxels = voxels_of(piece.points)
        self.piece = piece
        self._first = voxels.min(0) - 2  # which leaves an empty voxel all round
        is_filled = np.zeros(voxels.max(0) - self._first + 3, bool)
        is_filled[tuple((voxels - self._first).T)] = True
        self._is_filled = ndimage.maximum_filter(is_filled, 3)

    def is_above_supports(self, points: np.ndarray) -> np.ndarray:
        is_above = np.ones(points.shape[:-1], bool)
        for support in self.piece.supports:
            is_above &= support.heights(points) > max(2 * support.roughness, _LEAST_HEIGHT)
        return is_above

    def holds(self, points: np.ndarray) -> np.ndarray:
        voxels = (voxels_of(points) - self._first).clip(0, np.subtract(self._is_filled.shape, 1))
        return np.asarray(self._is_filled[tuple(np.moveaxis(voxels, -1, 0))] & self.is_above_supports(points))


def _disc(radius: float) -> np.ndarray:
    side = 2 * max(1, round(radius)) + 1
    return cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (side, side))


def _voxel_pixels(camera: Camera) -> float:
    return VOXEL * camera.fx / float(np.linalg.norm(camera.position))


def _nearest_depths(camera: Camera, points: np.ndarray, radius: float) -> np.ndarray:
    """Of the points within `radius` pixels of each pixel, and infinite where there is none."""
    u, v, depths, in_view = project(camera, points)
    nearest = np.full((camera.height, camera.width), np.inf, np.float32)
    np.minimum.at(nearest, (v[in_view].astype(int), u[in_view].astype(int)), depths[in_view].astype(np.float32))
    return np.asarray(cv2.erode(nearest, _disc(radius)))


def _closed_in(sight: Sight, points: np.ndarray) -> Sight | None:
    """The part of the picture that the points are in."""
    camera = sight.camera
    u, v, _, in_view = project(camera, points)
    if not in_view.any():
        return None
    pixels = np.stack([u, v], 1)[in_view]
    margin = _MARGIN * np.ptp(pixels, axis=0).max() + _SMALLEST_SIDE / 2
    left, top = (pixels.min(0) - margin).clip(0).astype(int).tolist()
    right, bottom = np.minimum(pixels.max(0) + margin, (camera.width, camera.height)).astype(int).tolist()
    part = replace(camera, width=right - left, height=bottom - top, cx=camera.cx - left, cy=camera.cy - top)
    part = part.resized(*shrunk(part.width, part.height, max(1, max(part.width, part.height) / _LONGEST_SIDE)))
    if sight.mask is None:
        return Sight(part)
    return Sight(part, resized_mask(resized_mask(sight.mask, camera)[top:bottom, left:right], part))


def matte_of(sight: Sight, region: Region, depth: SurfaceDepth) -> Matte | None:
    """None if the object is out of the picture."""
    closer = _closed_in(sight, region.piece.points)
    if closer is None:
        return None
    camera, mask = closer
    depths = depth.draw(camera)
    is_solid = np.isfinite(depths)
    is_object = is_solid & region.holds(points_of(camera, np.where(is_solid, depths, 0)))

    radius = _voxel_pixels(camera)
    nearest = _nearest_depths(camera, region.piece.points, radius)
    is_about = np.isfinite(nearest)
    is_hidden = cv2.dilate(np.uint8(is_about & (depths < nearest - _HIDING_DEPTH) & ~is_object), None) > 0
    if mask is not None:
        return Matte(camera, mask & is_object, ~(mask & is_about) & ~is_hidden)
    is_covered = cv2.erode(np.uint8(is_about), _disc(2 * radius)) > 0  # a dark or glossy surface may be see-through
    return Matte(camera, is_object, ~(is_object | is_hidden | is_covered))


def ring_mattes(piece: Piece) -> list[Matte]:
    """From level with the foot and from above, where spikes show that point at the photos."""
    low, high = piece.points.min(0), piece.points.max(0)
    radius = float(np.linalg.norm(high - low)) / 2 + VOXEL
    distance = _RING_DISTANCE * radius
    focal = _RING_PIXELS_PER_VOXEL * distance / VOXEL
    side = round(2 * focal * (1 + 2 * _MARGIN) / _RING_DISTANCE) * 2
    mattes = []
    for elevation in _RING_ELEVATIONS:
        for bearing in np.linspace(0, FULL_TURN, _RING_VIEWS, endpoint=False):
            target = np.append((low + high)[:2] / 2, low[2])
            position = target + distance * direction(bearing, elevation)
            rotation = rotation_from(bearing, elevation)
            whole = Camera(side, side, focal, focal, side / 2, side / 2, rotation, position, near_plane(distance))
            closer = _closed_in(Sight(whole), piece.points)
            assert closer is not None
            pixels_per_voxel = VOXEL * closer.camera.fx / distance
            is_clear = np.isinf(_nearest_depths(closer.camera, piece.points, 1.5 * pixels_per_voxel))
            mattes.append(Matte(closer.camera, np.zeros_like(is_clear), is_clear))
    return mattes
