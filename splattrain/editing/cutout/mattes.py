"""For each view, the pixels that show the object, and those that surely do not."""

import math
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import cv2
import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from splattrain.editing.cutout.piece import Piece
from splattrain.editing.cutout.stage import Sight
from splattrain.editing.cutout.surface import VOXEL, points_of, resized_mask, voxels_of
from splattrain.geometry.camera import Camera, near_plane, project, shrunk
from splattrain.rendering.navigation.angles import FULL_TURN, rotation_from
from splattrain.rendering.surface_depth import SurfaceDepth

_MARGIN = 0.12  # of a picture about the object, over the object's longer side there
_LONGEST_SIDE = 800  # pixels
_SMALLEST_SIDE = 16
_HIDING_DEPTH = 3 * VOXEL  # what is this far before the object hides it
_UNDERSIDE_HEIGHT = 10 * VOXEL
_LEAST_HEIGHT = 0.25 * VOXEL  # above a support

_RING_VIEWS = 8  # at each elevation
_RING_ELEVATIONS = (0, math.radians(65))
_RING_DISTANCE = 3  # over the object's reach from its foot
_RING_MARGIN = 1.25  # in voxels
_RING_GAP = 2  # in voxels: the radius of the holes that are closed, since few photos see an underside
_RING_PIXELS_PER_VOXEL = 3


class Matte(NamedTuple):
    """Where a pixel is neither, the view cannot tell."""

    camera: Camera
    is_object: np.ndarray
    is_clear: np.ndarray
    soft_pixels: int = 1  # beyond the outline, over which an edge may fade


def _underside(piece: Piece) -> np.ndarray:
    """Points that fill the space between the piece's low parts and its floor."""
    if piece.floor is None:
        return piece.points[:0]
    heights = piece.floor.heights(piece.points)
    drops = np.arange(VOXEL, _UNDERSIDE_HEIGHT, VOXEL)
    return np.concatenate(
        [piece.points[(drop < heights) & (heights < _UNDERSIDE_HEIGHT)] - drop * piece.up for drop in drops]
    )


class Region:
    """The space in and just about a piece. It reaches down to the floor from a low underside, which few photos see."""

    def __init__(self, piece: Piece) -> None:
        self.piece = piece
        self.points = np.concatenate([piece.points, _underside(piece)])
        voxels = voxels_of(self.points)
        self._first = voxels.min(0) - 2  # which leaves an empty voxel all round
        is_filled = np.zeros(voxels.max(0) - self._first + 3, bool)
        is_filled[tuple((voxels - self._first).T)] = True
        self._is_filled = ndimage.maximum_filter(is_filled, 3)

    def holds(self, points: np.ndarray) -> np.ndarray:
        voxels = (voxels_of(points) - self._first).clip(0, np.subtract(self._is_filled.shape, 1))
        is_held = self._is_filled[tuple(np.moveaxis(voxels, -1, 0))]
        for support in self.piece.supports:
            is_held &= support.heights(points) > max(2 * support.roughness, _LEAST_HEIGHT)
        return np.asarray(is_held)


def _disc(radius: float) -> np.ndarray:
    side = 2 * max(1, round(radius)) + 1
    return cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (side, side))


def _eroded(pixels: np.ndarray, radius: float) -> np.ndarray:
    return np.asarray(cv2.erode(pixels.astype(np.uint8), _disc(radius)), bool)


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


def matte_of(sight: Sight, region: Region, depth: SurfaceDepth, masks_decide: bool) -> Matte | None:
    """None if the object is out of the picture. If masks decide, a view without one leaves the outline to them."""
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
    is_hidden = ndimage.maximum_filter(is_about & (depths < nearest - _HIDING_DEPTH) & ~is_object, 3)
    if mask is not None:
        return Matte(camera, mask & is_object, ~(mask & is_about) & ~is_hidden, soft_pixels=0)
    is_covered = _eroded(is_about, 2 * radius)  # a dark or glossy surface may be see-through
    is_clear = ~(is_object | is_hidden | is_covered)
    if masks_decide:
        is_object = _eroded(is_object, 2 * radius)
    return Matte(camera, is_object, is_clear)


def _ring_camera(piece: Piece, bearing: float, elevation: float) -> Camera:
    """Aimed at the foot, with the whole piece in its picture."""
    foot = piece.foot
    distance = _RING_DISTANCE * float(np.linalg.norm(piece.points - foot, axis=1).max())
    rotation = rotation_from(bearing, elevation) @ Rotation.align_vectors([[0, 0, 1]], [piece.up])[0].as_matrix()
    focal = _RING_PIXELS_PER_VOXEL * distance / VOXEL
    side = round(2 * focal)
    position = foot - distance * rotation[2]
    return Camera(side, side, focal, focal, side / 2, side / 2, rotation, position, near_plane(distance))


def ring_mattes(region: Region) -> list[Matte]:
    """From level with the foot and from above, where spikes show that point at the photos."""
    piece = region.piece
    mattes = []
    for elevation, bearing in product(_RING_ELEVATIONS, np.linspace(0, FULL_TURN, _RING_VIEWS, endpoint=False)):
        closer = _closed_in(Sight(_ring_camera(piece, bearing, elevation)), region.points)
        assert closer is not None
        camera = closer.camera
        radius = _voxel_pixels(camera)
        is_about = np.isfinite(_nearest_depths(camera, region.points, (_RING_MARGIN + _RING_GAP) * radius))
        is_clear = ~_eroded(is_about, _RING_GAP * radius)
        if elevation == 0 and piece.floor is not None and piece.supports:
            is_clear[math.ceil(camera.cy) :] = True
        mattes.append(Matte(camera, np.zeros_like(is_clear), is_clear))
    return mattes
