"""Sharing a splat's surface out among its cameras: each place goes to the one that shows it most finely.

The depths of two views never quite agree, so a cloud that took every view's points would be several layers thick.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from splattrain.geometry.camera import Camera, project, unproject
from splattrain.rendering.coverage import FEWEST_PHOTOS, at_most
from splattrain.rendering.surface_depth import SurfaceDepth
from splattrain.support.sampling import spaced

_SIDE = 160  # pixels along the longer side of the depth map that stands for a photo
_SAME_SURFACE = 2.0  # in widths of those pixels: how far apart two depths of one surface may be
_MOST_SLANT = 5.0  # a pixel that covers this many times its width of a surface only grazes it
_OVERLAP_SAMPLES = 200  # points of a view, which tell the cameras that it overlaps
_BESIDE = np.ones((3, 3), np.uint8)


def _least_steps(depths: np.ndarray, axis: int) -> np.ndarray:
    """To the neighbour on either side, whichever is nearer in depth, so that an outline does not count as a slope."""
    steps = np.abs(np.diff(depths, axis=axis, prepend=np.nan, append=np.nan))
    return np.asarray(np.fmin(np.delete(steps, 0, axis), np.delete(steps, -1, axis)))


@dataclass(frozen=True, eq=False)
class CoarseView:
    photo: Camera
    camera: Camera  # the same, with fewer pixels
    depths: np.ndarray  # NaN where it shows no surface, or only grazes one

    @staticmethod
    def of(photo: Camera, surface: SurfaceDepth) -> "CoarseView":
        camera = at_most(photo, _SIDE)
        depths = surface.draw(camera).astype(np.float32)
        slants = np.hypot(_least_steps(depths, 0), _least_steps(depths, 1)) / (depths / camera.fx)
        return CoarseView(photo, camera, np.where(slants < _MOST_SLANT, depths, np.float32(np.nan)))

    def photo_pixel_sizes(self, points: np.ndarray) -> np.ndarray:
        return np.asarray(np.linalg.norm(points - self.photo.position, axis=1) / self.photo.fx)

    def shows(self, points: np.ndarray) -> np.ndarray:
        seen = project(self.camera, points)
        shown = seen.in_view.copy()
        depths = seen.depth[shown]
        own_depths = self.depths[seen.v[shown].astype(int), seen.u[shown].astype(int)]
        shown[seen.in_view] = np.abs(own_depths - depths) < _SAME_SURFACE * depths / self.camera.fx
        return shown


@dataclass(frozen=True, eq=False)
class Share:
    view: CoarseView
    is_own: np.ndarray  # for each of its pixels

    @property
    def depths(self) -> np.ndarray:
        return np.asarray(self.view.depths[self.is_own])

    def depth_limits(self) -> tuple[np.ndarray, np.ndarray]:
        """For each pixel, the depths between which a point is this view's. They reach a pixel into its neighbours'."""
        slack = _SAME_SURFACE * self.view.depths / self.view.camera.fx
        nearest = cv2.erode(np.where(self.is_own, self.view.depths - slack, np.inf), _BESIDE)
        farthest = cv2.dilate(np.where(self.is_own, self.view.depths + slack, -np.inf), _BESIDE)
        return nearest, farthest


class _Overlaps:
    """Tells which of thousands of views have some points in their picture."""

    def __init__(self, views: list[CoarseView]) -> None:
        self._views = views
        cameras = [view.camera for view in views]
        self._positions = np.array([camera.position for camera in cameras])
        # From an offset to its depth, and to its place in the picture, from 0 to that depth.
        self._matrices = np.array([_to_unit_picture(camera) @ camera.rotation for camera in cameras])

    def others(self, view: CoarseView, points: np.ndarray) -> list[CoarseView]:
        """The nearest to `view` first."""
        samples = points[spaced(len(points), _OVERLAP_SAMPLES)]
        u, v, depths = np.moveaxis(self._matrices @ (samples.T - self._positions[..., None]), 1, 0)
        overlapping = np.flatnonzero(((u > 0) & (u < depths) & (v > 0) & (v < depths)).any(1))
        distances = np.linalg.norm(self._positions[overlapping] - view.camera.position, axis=1)
        return [self._views[index] for index in overlapping[np.argsort(distances)] if self._views[index] is not view]


def _to_unit_picture(camera: Camera) -> np.ndarray:
    intrinsics = np.array([[camera.fx, 0, camera.cx], [0, camera.fy, camera.cy], [0, 0, 1]])
    return np.asarray(intrinsics / [[camera.width], [camera.height], [1]])


def _share_of(view: CoarseView, overlaps: _Overlaps, fewest_photos: int) -> Share:
    rows, columns = np.nonzero(np.isfinite(view.depths))
    points = unproject(view.camera, columns + 0.5, rows + 0.5, view.depths[rows, columns])
    pixel_sizes = view.photo_pixel_sizes(points)
    photo_counts = np.ones(len(points), int)
    kept = np.arange(len(points))
    for other in overlaps.others(view, points):
        is_shown = other.shows(points[kept])
        photo_counts[kept] += is_shown
        kept = kept[~(is_shown & (other.photo_pixel_sizes(points[kept]) < pixel_sizes[kept]))]
    kept = kept[photo_counts[kept] >= fewest_photos]
    is_own = np.zeros(view.depths.shape, bool)
    is_own[rows[kept], columns[kept]] = True
    return Share(view, is_own)


def shares_of(views: list[CoarseView]) -> Iterator[Share]:
    """For each view, what it shows more finely than any other, as long as another bears it out."""
    overlaps = _Overlaps(views)
    return (_share_of(view, overlaps, min(FEWEST_PHOTOS, len(views))) for view in views)
