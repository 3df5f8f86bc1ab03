"""The depth of the surface that each pixel shows.

It is the median: the depth of the Gaussian that takes the pixel's transmittance down to a half. A mean would lie in
empty space wherever a pixel mixes two surfaces. The depth is taken where the pixel's ray meets that Gaussian, not at
its centre, so a tilted disc has a tilted depth (Zhang et al., RaDe-GS, 2024).

This pass follows the rules of `backends/rasterizer.py`, but runs on the CPU and in float64 whichever device draws the
colour. A map's camera is so far away that float32 would round its heights to centimetres or worse.
"""

import math
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from splattrain.backends.cpu.jit import inlined, kernel
from splattrain.backends.rasterizer import BLUR, JACOBIAN_MARGIN, SMALLEST_ALPHA
from splattrain.geometry.camera import Camera, Window, whole_picture
from splattrain.geometry.gaussians import Gaussians, column_count, rotation_matrices
from splattrain.rendering.pieces import Pieces
from splattrain.support import arrays
from splattrain.support.system import thread_count
from splattrain.support.threads import in_order

MEDIAN = 0.5  # the transmittance at the surface
_BAND_ROWS = 64  # of pixels, which one thread takes at a time
_WORKING_BYTES = 400  # for each Gaussian: its shape, and its footprint before and after sorting

# A Gaussian on the screen.
_FOOTPRINT = np.dtype(
    [
        ("u", float),  # its centre, in pixels
        ("v", float),
        ("depth", float),  # of its centre
        ("depth_by_u", float),  # how the depth within it changes from one pixel to the next
        ("depth_by_v", float),
        ("conic_uu", float),  # the inverse of its covariance
        ("conic_uv", float),
        ("conic_vv", float),
        ("opacity", float),
        ("reach", float),  # the squared Mahalanobis distance beyond which it is too faint to count
        ("half_height", float),  # of the ellipse of that distance
    ]
)


class _Shapes(NamedTuple):
    means: np.ndarray  # [N, 3]
    axes: np.ndarray  # [N, 3, 3]: row i is axis i, one standard deviation long
    opacities: np.ndarray  # [N]
    antialiased: bool


class _Lens(NamedTuple):
    width: float
    height: float
    fx: float
    fy: float
    cx: float
    cy: float
    near: float


@inlined
def _rotated(rotation: np.ndarray, x: float, y: float, z: float) -> tuple[float, float, float]:
    return (
        rotation[0, 0] * x + rotation[0, 1] * y + rotation[0, 2] * z,
        rotation[1, 0] * x + rotation[1, 1] * y + rotation[1, 2] * z,
        rotation[2, 0] * x + rotation[2, 1] * y + rotation[2, 2] * z,
    )


@inlined
def _jacobian_tangent(pixel: float, size: float, centre: float, focal: float) -> float:
    return (min(max(pixel, -JACOBIAN_MARGIN * size), (1 + JACOBIAN_MARGIN) * size) - centre) / focal


@kernel
def _project(shapes: _Shapes, lens: _Lens, rotation: np.ndarray, position: np.ndarray, footprints: np.ndarray) -> int:
    """Fills `footprints` with the Gaussians that touch the picture, and gives their number."""
    count = 0
    for row in range(len(shapes.means)):
        mean = shapes.means[row]
        x, y, depth = _rotated(rotation, mean[0] - position[0], mean[1] - position[1], mean[2] - position[2])
        if not depth >= lens.near:
            continue
        u = x / depth * lens.fx + lens.cx
        v = y / depth * lens.fy + lens.cy
        tangent_u = _jacobian_tangent(u, lens.width, lens.cx, lens.fx)
        tangent_v = _jacobian_tangent(v, lens.height, lens.cy, lens.fy)

        uu = uv = vv = uz = vz = 0.0  # the covariances of screen position and depth
        for axis in shapes.axes[row]:
            along_x, along_y, along_z = _rotated(rotation, axis[0], axis[1], axis[2])
            along_u = (along_x - tangent_u * along_z) * lens.fx / depth
            along_v = (along_y - tangent_v * along_z) * lens.fy / depth
            uu += along_u * along_u
            uv += along_u * along_v
            vv += along_v * along_v
            uz += along_u * along_z
            vz += along_v * along_z
        sharp_determinant = uu * vv - uv * uv
        uu += BLUR
        vv += BLUR
        determinant = uu * vv - uv * uv
        opacity = shapes.opacities[row]
        if shapes.antialiased:
            opacity *= math.sqrt(max(sharp_determinant / determinant, 0.0))
        if not (opacity >= SMALLEST_ALPHA and 0 < determinant < math.inf):
            continue

        reach = 2 * math.log(opacity / SMALLEST_ALPHA)
        half_width = math.sqrt(reach * uu)
        half_height = math.sqrt(reach * vv)
        if not (-half_width < u < lens.width + half_width and -half_height < v < lens.height + half_height):
            continue
        footprint = footprints[count]
        footprint.u = u
        footprint.v = v
        footprint.depth = depth
        footprint.conic_uu = vv / determinant
        footprint.conic_uv = -uv / determinant
        footprint.conic_vv = uu / determinant
        footprint.depth_by_u = uz * footprint.conic_uu + vz * footprint.conic_uv
        footprint.depth_by_v = uz * footprint.conic_uv + vz * footprint.conic_vv
        footprint.opacity = opacity
        footprint.reach = reach
        footprint.half_height = half_height
        count += 1
    return count


@inlined
def _pixels_within(centre: float, radius: float, count: int) -> range:
    """Of `count` pixels in a line, those whose centres lie in the interval."""
    first = min(max(centre - radius - 0.5, 0.0), count)
    last = min(max(centre + radius - 0.5, -1.0), count - 1)
    return range(math.ceil(first), math.floor(last) + 1)


@kernel
def _find_depths(
    footprints: np.ndarray, top: int, threshold: float, transmittances: np.ndarray, depths: np.ndarray
) -> None:
    """For the band of the picture that starts at row `top`. The footprints are sorted, nearest first."""
    rows, columns = depths.shape
    for each in footprints:
        for row in _pixels_within(each.v - top, each.half_height, rows):
            dv = top + row + 0.5 - each.v
            # Along this row, the squared distance is a parabola.
            vertex = -each.conic_uv * dv / each.conic_uu
            least = (each.conic_vv * dv + each.conic_uv * vertex) * dv
            half_chord = math.sqrt(max(each.reach - least, 0.0) / each.conic_uu)
            for column in _pixels_within(each.u + vertex, half_chord, columns):
                if transmittances[row, column] <= threshold:
                    continue
                du = column + 0.5 - each.u
                squared_distance = least + each.conic_uu * (du - vertex) ** 2
                transmittances[row, column] *= 1 - each.opacity * math.exp(-squared_distance / 2)
                if transmittances[row, column] <= threshold:
                    depths[row, column] = each.depth + each.depth_by_u * du + each.depth_by_v * dv


def _shapes_of(gaussians: Gaussians) -> _Shapes:
    rotations = rotation_matrices(torch.tensor(gaussians.quaternions))
    axes = rotations.mT * torch.tensor(gaussians.log_scales).exp()[..., None]
    opacities = torch.tensor(gaussians.logit_opacities, dtype=torch.float64).sigmoid()
    return _Shapes(
        np.array(gaussians.means, np.float32, order="C"),
        np.ascontiguousarray(axes.numpy(), np.float32),
        opacities.numpy(),
        gaussians.antialiased,
    )


def _footprints(shapes: _Shapes, camera: Camera) -> np.ndarray:
    """Nearest first."""
    lens = _Lens(*(float(getattr(camera, name)) for name in _Lens._fields))
    rotation = np.array(camera.rotation, float, order="C")
    footprints = np.empty(len(shapes.means), _FOOTPRINT)
    count = _project(shapes, lens, rotation, np.array(camera.position, float), footprints)
    return footprints.take(np.argsort(footprints["depth"][:count], kind="stable"))


def _window_depths(slabs: Iterable[_Shapes], camera: Camera, window: Window, threshold: float) -> np.ndarray:
    """The slabs come nearest first."""
    rows, columns = window
    depths = np.full((rows.stop - rows.start, columns.stop - columns.start), np.nan)
    transmittances = np.ones_like(depths)

    def draw_band(footprints: np.ndarray, top: int) -> None:
        band = slice(top, top + _BAND_ROWS)
        _find_depths(footprints, rows.start + top, threshold, transmittances[band], depths[band])

    for shapes in slabs:
        footprints = _footprints(shapes, camera)
        footprints["u"] -= columns.start
        list(in_order(partial(draw_band, footprints), range(0, len(depths), _BAND_ROWS), thread_count()))
    return np.asarray(np.maximum(depths, camera.near, out=depths))  # a large Gaussian may reach behind the camera


class SurfaceDepth:
    def __init__(self, gaussians: Gaussians) -> None:
        capacity = arrays.allowance() // _WORKING_BYTES
        plain = replace(gaussians, table=gaussians.table[:, : column_count(0)])  # so that a piece gathers less
        self._source = _shapes_of(plain) if len(plain) <= capacity else Pieces(plain, capacity)

    def draw(self, camera: Camera, threshold: float = MEDIAN) -> np.ndarray:
        """Float64 `[height, width]`, along the camera's axis, and NaN where more light than `threshold` passes."""
        source = self._source
        if isinstance(source, _Shapes):
            return _window_depths([source], camera, whole_picture(camera), threshold)
        depths = np.empty((camera.height, camera.width))
        for window, slabs in source.of_view(camera):
            shapes = (_shapes_of(source.gaussians.select(rows)) for rows in slabs)
            depths[window] = _window_depths(shapes, camera, window, threshold)
        return depths
