"""A map: the splat from straight above, without perspective."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial.transform import Rotation

from splattrain.formats.world_files import Placement
from splattrain.geometry.bounds import is_background, surface_points, up_of
from splattrain.geometry.camera import Camera
from splattrain.geometry.motion import moved
from splattrain.geometry.splat import Splat, selected
from splattrain.geometry.world import LEVEL_UP, Georeference, Similarity, levelling
from splattrain.rendering.coverage import is_unseen_overhead, seen_from_above, with_gaps_closed
from splattrain.rendering.surface_depth import SurfaceDepth

LONGER_SIDE = 2048  # pixels, unless a width is given
_CAMERA_HEIGHT = 1000  # in sides of the map. From there, perspective moves a point by 1/2000 of its height at most
_STRAY_SHARE = 0.005  # of the points, at each end of an axis
_MARGIN = 0.03  # of the longer side
_LOOKING_DOWN = np.array([[1.0, 0, 0], [0, 0, -1], [0, 1, 0]])  # with north at the top
_FROM_Z_UP = Similarity.of(rotation=Rotation.from_euler("x", 90, degrees=True))
_NEARLY_Z_UP = math.cos(math.radians(20))


@dataclass(frozen=True)
class Map:
    splat: Splat  # with x east, y down and z north, and its offset in the middle of the map
    camera: Camera
    pixel_size: float
    earth: Georeference | None
    in_metres: bool

    @cached_property
    def _surface(self) -> SurfaceDepth:
        return SurfaceDepth(with_gaps_closed(self.splat))

    @property
    def _altitude(self) -> float:
        """Of the splat's offset."""
        return (0.0 if self.earth is None else self.earth.altitude) - float(self.splat.gaussians.offset[1])

    @cached_property
    def has_data(self) -> np.ndarray:
        """For each pixel, whether the photos show that place. Without cameras, nothing says that they do not."""
        if not self.splat.cameras:
            return np.ones((self.camera.height, self.camera.width), bool)
        return seen_from_above(self._surface, self.splat.plain_cameras, self.camera)

    def heights(self) -> np.ndarray:
        """Float32, and NaN where there is no surface or no data."""
        heights = self._altitude - self.camera.position[1] - self._surface.draw(self.camera)
        return np.where(self.has_data, heights, np.nan).astype(np.float32)

    @property
    def placement(self) -> Placement:
        east, _, north = self.splat.gaussians.offset.tolist()
        left = east - (self.camera.width - 1) / 2 * self.pixel_size
        top = north + (self.camera.height - 1) / 2 * self.pixel_size
        return Placement(self.pixel_size, left, top, self._altitude, self.earth)


def _to_map(splat: Splat) -> Similarity:
    if splat.world.earth is not None:
        return splat.world.earth.to_metres
    up = up_of(splat)
    to_metres = Similarity.of(splat.world.unit_in_metres or 1)
    if splat.gaussians.offset.any() and up[2] > _NEARLY_Z_UP:  # a surveyor's coordinates, such as UTM
        return _FROM_Z_UP.then(to_metres)
    return levelling(up).then(to_metres)


def plan_map(splat: Splat, width: int | None) -> Map:
    motion = _to_map(splat)
    splat = selected(splat, ~is_background(splat))
    is_overhead = is_unseen_overhead(splat, motion.rotation.inv().apply(LEVEL_UP))
    if not is_overhead.all():
        splat = selected(splat, ~is_overhead)
    points = motion.apply(surface_points(splat) + splat.gaussians.offset)
    low, high = np.quantile(points, [_STRAY_SHARE, 1 - _STRAY_SHARE], axis=0)
    sides = (high - low)[[0, 2]]
    sides = sides + 2 * _MARGIN * (sides.max() or 1)
    pixel_size = float(sides.max() / LONGER_SIDE if width is None else sides[0] / width)
    columns, rows = (max(1, round(side / pixel_size)) for side in sides)
    height = _CAMERA_HEIGHT * float(sides.max())
    focal = height / pixel_size
    camera = Camera(columns, rows, focal, focal, columns / 2, rows / 2, _LOOKING_DOWN, np.array([0, -height, 0]))
    in_metres = splat.world.unit_in_metres is not None
    return Map(moved(splat, motion, offset=(low + high) / 2), camera, pixel_size, splat.world.earth, in_metres)
