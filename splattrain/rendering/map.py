"""A map: the splat from straight above, without perspective."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.ndimage import grey_closing

from splattrain.formats.world_files import Placement
from splattrain.geometry.bounds import surface_points
from splattrain.geometry.camera import Camera, NamedCamera, Window, windows
from splattrain.geometry.motion import moved
from splattrain.geometry.splat import Splat
from splattrain.geometry.world import LEVEL_UP
from splattrain.rendering.coverage import photo_pixel_sizes, seen_from_above, with_gaps_closed, without_sky
from splattrain.rendering.map_frame import MapFrame, local_frame
from splattrain.rendering.surface_depth import SurfaceDepth
from splattrain.support import limits
from splattrain.support.arrays import by_rows
from splattrain.support.errors import SplatTrainError
from splattrain.support.sampling import one_digit

LONGER_SIDE = 2048  # pixels, unless a size is given
_SURVEY_SIDES = (1024, 8192)  # about the fewest and the most pixels along a map that follows its photos' resolution
_TILE_SIDE = 2048  # pixels that are drawn at once
_CAMERA_HEIGHT = 1000  # in sides of the map. From there, perspective moves a point by 1/2000 of its height at most
_STRAY_SHARE = 0.005  # of the points, at each end of an axis
_MARGIN = 0.03  # of the longer side
_LOOKING_DOWN = np.array([[1.0, 0, 0], [0, 0, -1], [0, 1, 0]])  # with north at the top
_LEVEL_AXES = [0, 2]
# Of a false pit, in pixels of the photos.
_PIT_RADIUS = 4
_PIT_DEPTH = 4
_PIT_WIDENING = 2


@dataclass(frozen=True)
class MapSize:
    """With none of these, the longer side has `LONGER_SIDE` pixels."""

    width: int | None = None
    pixel_size: float | None = None  # in the unit of the map's x and y
    follows_photos: bool = False  # a pixel is as large as one of the photos on the ground, unless a size is given


@dataclass(frozen=True)
class Map:
    splat: Splat  # with the map's x as x and its y as z, y down, and its offset in the middle of the map
    camera: Camera
    pixel_size: float
    frame: MapFrame

    def tiles(self) -> Iterator[tuple[Window, Camera]]:
        """The parts of the map, each with a camera straight above it."""
        whole = self.camera
        for window in windows(whole.width, whole.height, _TILE_SIDE):
            rows, columns = window
            width = columns.stop - columns.start
            height = rows.stop - rows.start
            shift = np.array([columns.start + width / 2 - whole.cx, 0, whole.cy - rows.start - height / 2])
            position = whole.position + self.pixel_size * shift
            yield window, replace(whole, width=width, height=height, cx=width / 2, cy=height / 2, position=position)

    @cached_property
    def _surface(self) -> SurfaceDepth:
        return SurfaceDepth(with_gaps_closed(self.splat))

    def _height_at(self, down: np.ndarray | float) -> np.ndarray:
        return np.asarray(-(self.splat.gaussians.offset[1] + down) / self.frame.height_scale)

    @cached_property
    def has_data(self) -> np.ndarray:
        """For each pixel, whether the photos show that place. Without cameras, nothing says that they do not."""
        if not self.splat.cameras:
            return np.ones((self.camera.height, self.camera.width), bool)
        return seen_from_above(self._surface, self.splat.plain_cameras, self.camera)

    def _heights_of(self, surface: SurfaceDepth) -> np.ndarray:
        heights = np.empty((self.camera.height, self.camera.width), np.float32)
        for window, camera in self.tiles():
            heights[window] = self._height_at(camera.position[1] + surface.draw(camera))
        return heights

    def _fill_false_pits(self, heights: np.ndarray) -> None:
        """Training may paint the ground as specks over a backing far below, and heights then fall between the specks.

        A pit is false if it is narrow and deep, and is gone once the Gaussians are a little wider.
        """
        photo_pixel = _photo_pixel_size(self.splat)
        known = np.nan_to_num(heights, nan=-np.inf)
        rims = grey_closing(known, size=2 * round(_PIT_RADIUS * photo_pixel / self.pixel_size) + 1)
        covers = np.minimum(rims, self._heights_of(SurfaceDepth(with_gaps_closed(self.splat, _PIT_WIDENING))), out=rims)
        is_false = covers > known + _PIT_DEPTH * photo_pixel / self.frame.height_scale
        heights[is_false] = covers[is_false]

    def heights(self) -> np.ndarray:
        """Float32, and NaN where there is no surface or no data."""
        heights = self._heights_of(self._surface)
        if self.splat.cameras:
            self._fill_false_pits(heights)
        heights[~self.has_data] = np.nan
        return heights

    @property
    def placement(self) -> Placement:
        x, _, y = self.splat.gaussians.offset.tolist()
        left = x - (self.camera.width - 1) / 2 * self.pixel_size
        top = y + (self.camera.height - 1) / 2 * self.pixel_size
        return Placement(self.pixel_size, left, top, float(self._height_at(0)), self.frame.earth, self.frame.system)


def _photo_pixel_size(splat: Splat) -> float:
    """On a typical part of the surface."""
    return float(np.median(photo_pixel_sizes(surface_points(splat), splat.plain_cameras)))


def _on_grid(frame: MapFrame, splat: Splat, positions: np.ndarray) -> np.ndarray:
    """Positions in the splat, in the axes of `Map.splat`."""
    x, y, heights = frame.coordinates(positions + splat.gaussians.offset).T
    return np.column_stack([x, -heights * frame.height_scale, y])


def _moved_to_grid(frame: MapFrame, splat: Splat, middle: np.ndarray) -> Splat:
    """Each centre goes exactly where the projection and the curve of the earth take it. Shapes are only turned."""
    turned = moved(splat, frame.to_grid, offset=middle)
    gaussians = turned.gaussians
    if gaussians is splat.gaussians:  # nothing had to move, so nothing was copied
        gaussians = replace(gaussians, table=by_rows(np.copy, gaussians.table))
    gaussians.means[:] = by_rows(lambda means: _on_grid(frame, splat, means) - middle, splat.gaussians.means)
    positions = _on_grid(frame, splat, np.reshape([camera.position for camera in splat.plain_cameras], (-1, 3)))
    cameras = [
        NamedCamera(name, replace(camera, position=position - middle))
        for (name, camera), position in zip(turned.cameras, positions, strict=True)
    ]
    return Splat(gaussians, cameras)


def _round_pixel_size(splat: Splat, frame: MapFrame, longer_side: float) -> float:
    if not splat.cameras:
        return one_digit(longer_side / LONGER_SIDE)
    of_photos = frame.to_grid.scale * _photo_pixel_size(splat)
    fewest, most = _SURVEY_SIDES
    return one_digit(np.clip(of_photos, longer_side / most, longer_side / fewest))


def _check_size(sides: np.ndarray, pixel_size: float) -> None:
    finest = max(sides.max() / limits.IMAGE_SIDE, math.sqrt(sides.prod() / limits.IMAGE_PIXELS))
    if pixel_size < finest:
        raise SplatTrainError(
            f"A map of {sides[0]:.4g} by {sides[1]:.4g} would have over {limits.IMAGE_SIDE} pixels along a side, "
            f"or over {limits.IMAGE_PIXELS} in all. Give a --pixel-size above {finest:.3g}, or crop the splat."
        )


def plan_map(splat: Splat, size: MapSize, frame: MapFrame | None = None) -> Map:
    """By default it is in the splat's local frame."""
    frame = frame or local_frame(splat)
    splat = without_sky(splat, frame.to_level.rotation.inv().apply(LEVEL_UP))
    low, high = np.quantile(_on_grid(frame, splat, surface_points(splat)), [_STRAY_SHARE, 1 - _STRAY_SHARE], axis=0)
    middle = (low + high) / 2
    sides = (high - low)[_LEVEL_AXES]
    sides = sides + 2 * _MARGIN * (sides.max() or 1)
    if size.width is not None:
        pixel_size = float(sides[0] / size.width)
    elif size.pixel_size is not None:
        pixel_size = size.pixel_size
    elif size.follows_photos:
        pixel_size = _round_pixel_size(splat, frame, sides.max())
    else:
        pixel_size = float(sides.max() / LONGER_SIDE)
    _check_size(sides, pixel_size)
    counts = np.maximum(1, np.round(sides / pixel_size))
    if size.width is None and (size.pixel_size or size.follows_photos):
        # The edges go on whole multiples of the pixel size, so that two surveys of a site share their pixels.
        middle[_LEVEL_AXES] = (np.round(middle[_LEVEL_AXES] / pixel_size - counts / 2) + counts / 2) * pixel_size
    columns, rows = map(int, counts)
    height = _CAMERA_HEIGHT * float(sides.max())
    focal = height / pixel_size
    camera = Camera(columns, rows, focal, focal, columns / 2, rows / 2, _LOOKING_DOWN, np.array([0, -height, 0]))
    return Map(_moved_to_grid(frame, splat, middle), camera, pixel_size, frame)
