"""Many pictures of a splat, packed so that a kernel can look a point up in each."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import cv2
import numpy as np

from splattrain.backends.cpu.jit import inlined
from splattrain.geometry.camera import Camera, unproject
from splattrain.geometry.regions import Box

_WIDEST_PIT = 15  # pixels
_MADE_UP_SHARE = 0.25  # what the made-up views weigh together, if the photos weigh 1

VIEW = np.dtype(
    [
        ("projection", float, (3, 4)),  # from a point to its column and row times its depth, and that depth
        ("position", float, (3,)),
        ("focal", float),
        ("weight", float),
        ("width", np.int64),
        ("height", np.int64),
        ("start", np.int64),  # the index of its first pixel, among those of all views
    ]
)


class Viewpoint(NamedTuple):
    camera: Camera
    is_photo: bool  # or else it is made up, to see what no photo does


class Sighting(NamedTuple):
    """Points of the surface that one view shows."""

    points: np.ndarray
    pixel_sizes: np.ndarray  # how wide a pixel is at each

    def within(self, box: Box) -> "Sighting":
        is_inside = box.holds(self.points)
        return Sighting(self.points[is_inside], self.pixel_sizes[is_inside])


class Views(NamedTuple):
    viewpoints: list[Viewpoint]
    table: np.ndarray  # a `VIEW` for each
    depths: np.ndarray  # float32, infinite where a pixel shows no surface

    def pictures(self, pixels: np.ndarray) -> Iterator[np.ndarray]:
        """Each view's part of `depths`, or of another array with a row for each pixel."""
        for start, height, width in self.table[["start", "height", "width"]].tolist():
            yield pixels[start : start + height * width].reshape(height, width, *pixels.shape[1:])

    def fill_pits(self, width: float) -> None:
        """In place, those that are narrower than this. A splat's surface has gaps, which depth falls through."""
        for viewpoint, depths in zip(self.viewpoints, self.pictures(self.depths), strict=True):
            is_surface = np.isfinite(depths)
            if not is_surface.any():
                continue
            pixels = width * viewpoint.camera.fx / np.median(depths[is_surface])
            side = 2 * min(int(pixels / 2), _WIDEST_PIT // 2) + 1
            depths[:] = cv2.morphologyEx(depths, cv2.MORPH_OPEN, np.ones((side, side), np.uint8))
            depths[depths == np.finfo(np.float32).max] = np.inf  # OpenCV pads a picture with that

    def sightings(self, most_pixels: int) -> Iterator[Sighting]:
        """One for each view, from every so many of its rows and columns."""
        stride = math.ceil(math.sqrt(len(self.depths) / most_pixels))
        for viewpoint, depths in zip(self.viewpoints, self.pictures(self.depths), strict=True):
            rows, columns = (stride * indices for indices in np.nonzero(np.isfinite(depths[::stride, ::stride])))
            distances = depths[rows, columns]
            points = unproject(viewpoint.camera, columns + 0.5, rows + 0.5, distances)
            yield Sighting(points, distances / viewpoint.camera.fx)


def _table(viewpoints: list[Viewpoint]) -> np.ndarray:
    photo_count = sum(viewpoint.is_photo for viewpoint in viewpoints)
    made_up_weight = _MADE_UP_SHARE * photo_count / max(len(viewpoints) - photo_count, 1) or 1
    table = np.zeros(len(viewpoints), VIEW)
    start = 0
    for row, (camera, is_photo) in enumerate(viewpoints):
        lens = np.array([[camera.fx, 0, camera.cx], [0, camera.fy, camera.cy], [0, 0, 1]])
        projection = lens @ np.column_stack([camera.rotation, -camera.rotation @ camera.position])
        weight = 1 if is_photo else made_up_weight
        table[row] = (projection, camera.position, camera.fx, weight, camera.width, camera.height, start)
        start += camera.width * camera.height
    return table


def packed(viewpoints: list[Viewpoint], depth_maps: Iterable[np.ndarray]) -> Views:
    """The maps have NaN where there is no surface."""
    table = _table(viewpoints)
    views = Views(viewpoints, table, np.empty(np.sum(table["width"] * table["height"]), np.float32))
    for drawn, depths in zip(depth_maps, views.pictures(views.depths), strict=True):
        depths[:] = np.nan_to_num(drawn, nan=np.inf)
    return views


@inlined
def projected(view: np.record, x: float, y: float, z: float) -> tuple[float, float, float]:
    """The point's column, row and depth."""
    matrix = view.projection
    depth = matrix[2, 0] * x + matrix[2, 1] * y + matrix[2, 2] * z + matrix[2, 3]
    nearness = 1 / depth
    column = (matrix[0, 0] * x + matrix[0, 1] * y + matrix[0, 2] * z + matrix[0, 3]) * nearness
    row = (matrix[1, 0] * x + matrix[1, 1] * y + matrix[1, 2] * z + matrix[1, 3]) * nearness
    return column, row, depth
