"""Cutting a view into windows that each show no more Gaussians than can be held at once.

A pixel depends only on the Gaussians that touch it. So the same camera, given only those that may touch a window, draws
that window exactly as it would with all of them. Where a few pixels still show too many, they come in slabs of depth.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from splattrain.backends.rasterizer import BLUR, JACOBIAN_MARGIN, SMALLEST_ALPHA
from splattrain.geometry.camera import Camera, Window, whole_picture
from splattrain.geometry.gaussians import Gaussians
from splattrain.support.arrays import by_rows

_REACH = 1.01 * math.sqrt(-2 * math.log(SMALLEST_ALPHA))  # in standard deviations, with room for rounding
_PADDING = _REACH * math.sqrt(BLUR)  # pixels
_ROUNDING = 1e-6  # of a coordinate: how far float32 may move a Gaussian against a camera
_GROUP_ROWS = 512  # consecutive Gaussians that one sphere bounds. Training leaves neighbours next to each other
_GROUPS_AT_ONCE = 128
_SMALLEST_WINDOW = 8  # pixels along the longer side


class Piece(NamedTuple):
    window: Window
    slabs: list[np.ndarray]  # the rows of the Gaussians that may touch it, nearest slab first. Nearly always one


def _spheres_of(table: np.ndarray) -> np.ndarray:
    """`[N, 4]`: each Gaussian's centre, and the radius beyond which it is too faint to count."""
    gaussians = Gaussians(table)
    with np.errstate(over="ignore"):
        radii = _REACH * np.exp(gaussians.log_scales.max(1)) + _ROUNDING * np.abs(gaussians.means).max(1)
    return np.column_stack([gaussians.means, radii])


def _bounding_spheres(groups: np.ndarray) -> np.ndarray:
    """`[G, 4]`, for `[G, rows, 4]`. A Gaussian that is not finite is not drawn, and does not count."""
    low = np.fmin.reduce(groups[..., :3], 1).astype(float)
    high = np.fmax.reduce(groups[..., :3], 1)
    with np.errstate(invalid="ignore"):
        radii = np.linalg.norm(high - low, axis=1) / 2 + np.fmax.reduce(groups[..., 3], 1)
        return np.nan_to_num(np.column_stack([(low + high) / 2, radii]))


class _Frustum(NamedTuple):
    """Five planes. A sphere lies wholly outside one if `sphere @ planes.T > limits`."""

    planes: np.ndarray  # [5, 4]
    limits: np.ndarray

    @staticmethod
    def of(camera: Camera, window: Window) -> "_Frustum":
        right, down, forward = camera.rotation
        rows, columns = window
        planes = [[*-forward, -1]]
        for axis, span, size, centre, focal in (
            (right, columns, camera.width, camera.cx, camera.fx),
            (down, rows, camera.height, camera.cy, camera.fy),
        ):
            # Projection stretches a Gaussian that is off the axis, up to the margin where its Jacobian stops changing.
            steepest = (max(abs(centre), abs(size - centre)) + JACOBIAN_MARGIN * size + _PADDING) / focal
            stretch = math.hypot(1, steepest)
            planes.append([*((span.start - _PADDING - centre) / focal * forward - axis), -stretch])
            planes.append([*(axis - (span.stop + _PADDING - centre) / focal * forward), -stretch])
        normals = np.array(planes)[:, :3]
        limits = normals @ camera.position + _ROUNDING * np.abs(normals) @ np.abs(camera.position)
        limits[0] -= camera.near
        return _Frustum(np.array(planes), limits)

    def touches(self, spheres: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            return np.asarray((self.planes @ spheres.T <= self.limits[:, None]).all(0))


def _halves(window: Window) -> list[Window]:
    """Across its longer side. None if it is too small to be cut."""
    rows, columns = window
    height = rows.stop - rows.start
    width = columns.stop - columns.start
    if max(height, width) <= _SMALLEST_WINDOW:
        return []
    if height > width:
        middle = rows.start + height // 2
        return [(slice(rows.start, middle), columns), (slice(middle, rows.stop), columns)]
    middle = columns.start + width // 2
    return [(rows, slice(columns.start, middle)), (rows, slice(middle, columns.stop))]


class Pieces:
    def __init__(self, gaussians: Gaussians, capacity: int) -> None:
        """`capacity` is the most Gaussians in a slab."""
        self.gaussians = gaussians
        self._capacity = capacity
        self._spheres = by_rows(_spheres_of, gaussians.table)
        starts = range(0, len(gaussians), _GROUP_ROWS)
        self._group_spheres = np.concatenate(
            [_bounding_spheres(self._spheres[None, start : start + _GROUP_ROWS]) for start in starts]
        )

    def _rows_in(self, frustum: _Frustum, most: float) -> np.ndarray | None:
        """In their order. None if there are more than `most`."""
        groups = np.flatnonzero(frustum.touches(self._group_spheres))
        found = [np.zeros(0, np.intp)]
        count = 0
        for start in range(0, len(groups), _GROUPS_AT_ONCE):
            rows = (_GROUP_ROWS * groups[start : start + _GROUPS_AT_ONCE, None] + np.arange(_GROUP_ROWS)).ravel()
            rows = rows[rows < len(self._spheres)]
            found.append(rows[frustum.touches(self._spheres.take(rows, axis=0))])
            count += len(found[-1])
            if count > most:
                return None
        return np.concatenate(found)

    def _slabs(self, rows: np.ndarray, camera: Camera) -> list[np.ndarray]:
        if len(rows) <= self._capacity:
            return [rows] if len(rows) else []
        depths = by_rows(lambda some: self._spheres[some, :3] @ camera.rotation[2], rows)
        rows = rows[np.argsort(depths, kind="stable")]
        return [np.sort(rows[start : start + self._capacity]) for start in range(0, len(rows), self._capacity)]

    def of_view(self, camera: Camera) -> Iterator[Piece]:
        """Their windows cover the picture once."""
        pending = [whole_picture(camera)]
        while pending:
            window = pending.pop()
            halves = _halves(window)
            rows = self._rows_in(_Frustum.of(camera, window), self._capacity if halves else math.inf)
            if rows is None:
                pending += halves
            else:
                yield Piece(window, self._slabs(rows, camera))
