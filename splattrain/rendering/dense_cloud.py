"""A dense cloud of coloured points on a splat's surface.

The points come from rendered depth, since the centres of Gaussians are sparse and need not lie on any surface.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from splattrain.events import ShowProgress
from splattrain.formats.point_cloud import ColouredPoints
from splattrain.geometry.bounds import bulk_of, up_of
from splattrain.geometry.camera import Camera, Window, cropped, look_at, unproject, windows
from splattrain.geometry.splat import Splat
from splattrain.geometry.world import levelling
from splattrain.rendering.coverage import with_gaps_closed, without_sky
from splattrain.rendering.renderer import Renderer, cut_out
from splattrain.rendering.surface_depth import SurfaceDepth
from splattrain.rendering.view_shares import CoarseView, Share, shares_of
from splattrain.support.sampling import one_digit

_BLACK = (0.0, 0.0, 0.0)
_FAR_QUANTILE = 0.9  # of a share's depths. Nearer than this, the pixels are no farther apart than the points are to be
_MOST_ENLARGEMENT = 64  # of a coarse view, in each direction, for a part of it that is far off
_TILE_SIDE = 1024  # pixels that are drawn at once
_USUAL_MOST_POINTS = 30_000_000  # unless a spacing is asked for
# The cameras that stand in for a splat's own: rings of so many, at these degrees above the horizon.
_RINGS = ((4, 80), (8, 45), (12, 10))
_RING_DISTANCE = 4  # in radii of the splat's bulk
_RING_SIDE = 1024  # pixels, which is also their focal length


def _cameras_around(splat: Splat) -> list[Camera]:
    centre, radius = bulk_of(splat)
    up = up_of(splat)
    from_level = levelling(up).rotation.inv()
    side = _RING_SIDE
    cameras = []
    for count, degrees in _RINGS:
        elevation = math.radians(degrees)
        for bearing in np.linspace(0, 2 * math.pi, count, endpoint=False):
            level = math.cos(elevation) * np.array([math.sin(bearing), -math.tan(elevation), math.cos(bearing)])
            position = centre + _RING_DISTANCE * radius * from_level.apply(level)
            rotation = look_at(position, centre, up)
            cameras.append(Camera(side, side, side, side, side / 2, side / 2, rotation, position, near=radius))
    return cameras


def _first_in_each_cube(positions: np.ndarray, side: float) -> np.ndarray:
    """The indices of the points that are the first in their cube of a grid, in the order of the cubes."""
    if not len(positions):
        return np.zeros(0, int)
    cubes = np.floor((positions - positions.min(0)) / side).astype(np.int32)
    return np.unique(np.ravel_multi_index(tuple(cubes.T), cubes.max(0) + 1), return_index=True)[1]


def _thinned(points: ColouredPoints, spacing: float) -> ColouredPoints:
    kept = _first_in_each_cube(points.positions, spacing)
    return ColouredPoints(points.positions[kept], points.colours[kept])


@dataclass(frozen=True)
class CloudPlan:
    """Lengths and positions are in the splat's units, and relative to its offset."""

    splat: Splat
    surface: SurfaceDepth
    shares: list[Share]  # none is empty

    @property
    def area(self) -> float:
        """Roughly, of the surface."""
        return sum(float(np.sum((share.depths / share.view.camera.fx) ** 2)) for share in self.shares)

    def usual_spacing(self, scale: float) -> float:
        """The size of a photo's pixel on the surface, times `scale`, as a round number."""
        of_photos = np.median(np.concatenate([share.depths / share.view.photo.fx for share in self.shares]))
        return one_digit(scale * max(of_photos, math.sqrt(self.area / _USUAL_MOST_POINTS)))

    def _tile(self, share: Share, fine: Camera, window: Window, renderer: Renderer) -> ColouredPoints | None:
        """What is the share's own in a window of its enlarged view."""
        rows, columns = (np.arange(span.start, span.stop) + 0.5 for span in window)
        coarse = share.view.camera
        coarse_pixels = np.ix_(
            (rows * coarse.height / fine.height).astype(int), (columns * coarse.width / fine.width).astype(int)
        )
        nearest, farthest = (limit[coarse_pixels] for limit in share.depth_limits())
        if not (nearest < farthest).any():
            return None
        camera = cropped(fine, window)
        depths = self.surface.draw(camera)
        colours = cut_out(renderer.layers(camera, _BLACK), _BLACK)
        is_own = (nearest < depths) & (depths < farthest) & (colours[..., 3] > 0)
        v, u = np.nonzero(is_own)
        positions = unproject(camera, u + 0.5, v + 0.5, depths[is_own])
        return ColouredPoints(positions.astype(np.float32), colours[is_own, :3])

    def _points_of(self, share: Share, spacing: float, renderer: Renderer) -> Iterator[ColouredPoints]:
        coarse = share.view.camera
        enlargement = np.quantile(share.depths, _FAR_QUANTILE) / coarse.fx / spacing
        enlargement = min(max(float(enlargement), 1), _MOST_ENLARGEMENT * share.view.photo.width / coarse.width)
        fine = coarse.resized(math.ceil(enlargement * coarse.width), math.ceil(enlargement * coarse.height))
        rows, columns = np.nonzero(np.less(*share.depth_limits()))
        top, bottom = np.array([rows.min(), rows.max() + 1]) * fine.height // coarse.height
        left, right = np.array([columns.min(), columns.max() + 1]) * fine.width // coarse.width
        for window in windows(right, bottom, _TILE_SIDE, left, top):
            if points := self._tile(share, fine, window, renderer):
                yield _thinned(points, spacing / 2)  # or a surface close to the camera would fill the memory

    def points(
        self, spacing: float, device: str, warn: Callable[[str], None], progress: ShowProgress
    ) -> ColouredPoints:
        """At most one in each cube of that side."""
        renderer = Renderer(self.splat.gaussians, device, warn)
        parts = [ColouredPoints(np.zeros((0, 3), np.float32), np.zeros((0, 3), np.uint8))]
        for done, share in enumerate(self.shares, 1):
            parts += self._points_of(share, spacing, renderer)
            progress("Drawing the points", done, len(self.shares), "view")
        return _thinned(ColouredPoints(*map(np.concatenate, zip(*parts, strict=True))), spacing)


def plan_cloud(splat: Splat, progress: ShowProgress) -> CloudPlan:
    """A splat without cameras is seen from around and above."""
    splat = without_sky(splat, up_of(splat))
    surface = SurfaceDepth(with_gaps_closed(splat))
    cameras = splat.plain_cameras or _cameras_around(splat)
    views = []
    for camera in cameras:
        views.append(CoarseView.of(camera, surface))
        progress("Finding the surface", len(views), len(cameras), "view")
    shares = []
    for share in shares_of(views):
        shares.append(share)
        progress("Comparing the views", len(shares), len(views), "view")
    return CloudPlan(splat, surface, [share for share in shares if share.is_own.any()])
