"""Choosing the views of a splat, and drawing them."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial

import numpy as np

from splattrain.events import ShowProgress
from splattrain.geometry.bounds import surface_points
from splattrain.geometry.camera import Camera
from splattrain.geometry.dome import is_dome
from splattrain.geometry.regions import Box, Sphere
from splattrain.geometry.splat import Splat, selected
from splattrain.meshing import cameras
from splattrain.meshing.region import gaussian_size, longest_side
from splattrain.meshing.views import Viewpoint, Views, packed
from splattrain.rendering.renderer import Renderer

# The transmittance at the surface. The median lies a little within a splat's soft shell, and loses thin parts.
_THRESHOLD = 0.65
_SOLID_PHOTOS = 100
_SOLID_PIXELS = 50_000_000  # of all those together
_WHOLE_PHOTOS = 400
_WHOLE_PIXELS = 64_000_000
_SIDE_BESIDE_PHOTOS = 320  # pixels, at most, of a made-up view
_SIDE_WITHOUT_PHOTOS = 800
_SIDE_OVER_SITE = 1200
_SIDE_IN_ROOM = 600
_PIXELS_PER_GAUSSIAN = 2  # along its standard deviation
_FEWEST_PIXELS = 64  # along a box's longest side
_PROBE_SIDE = 16
_LEAST_ENCLOSURE = 0.75  # the share of all directions in which a room has a surface
_BLACK = (0.0, 0.0, 0.0)


class Studio:
    """A photo's camera sees the whole splat but its sky. A made-up camera sees only what is in the box."""

    def __init__(
        self, splat: Splat, box: Box, device: str, warn: Callable[[str], None], progress: ShowProgress
    ) -> None:
        self._splat = selected(splat, ~is_dome(splat))
        self._box = box
        self._open = partial(Renderer, device=device, warn=warn)
        self._progress = progress

    @cached_property
    def _for_photos(self) -> Renderer:
        return self._open(self._splat.gaussians)

    @cached_property
    def _for_made_up(self) -> Renderer:
        gaussians = self._splat.gaussians
        return self._open(gaussians.select(self._box.holds(gaussians.means)))

    def _each(self, job: str, viewpoints: list[Viewpoint]) -> Iterator[tuple[Renderer, Camera]]:
        for done, (camera, is_photo) in enumerate(viewpoints, 1):
            self._progress(job, done, len(viewpoints), "view")
            yield (self._for_photos if is_photo else self._for_made_up), camera

    def _draw(self, photos: list[Camera], made_up: list[Camera]) -> Views:
        viewpoints = [Viewpoint(camera, True) for camera in photos] + [Viewpoint(camera, False) for camera in made_up]
        jobs = self._each("Finding the surface", viewpoints)
        return packed(viewpoints, (renderer.depth(camera, _THRESHOLD) for renderer, camera in jobs))

    def pixels(self, views: Views) -> np.ndarray:
        """Uint8 RGBA over black, with a row for each of `views.depths`."""
        pixels = np.empty((len(views.depths), 4), np.uint8)
        jobs = self._each("Finding the colours", views.viewpoints)
        for (renderer, camera), picture in zip(jobs, views.pictures(pixels), strict=True):
            picture[..., :3], picture[..., 3] = renderer.layers(camera, _BLACK)
        return pixels

    @cached_property
    def _pixel_size(self) -> float:
        """That of a made-up view."""
        return min(gaussian_size(self._splat) / _PIXELS_PER_GAUSSIAN, longest_side(self._box) / _FEWEST_PIXELS)

    def views_of_solid(self, from_below: bool) -> Views:
        photos = cameras.photos_of(self._box, self._splat.plain_cameras, _SOLID_PHOTOS, _SOLID_PIXELS)
        most_side = _SIDE_BESIDE_PHOTOS if photos else _SIDE_WITHOUT_PHOTOS
        return self._draw(photos, cameras.around(self._box, self._pixel_size, most_side, from_below))

    def _is_enclosed(self, place: Sphere) -> bool:
        probes = cameras.every_way(place, _PROBE_SIDE)
        return bool(np.isfinite([self._for_made_up.depth(camera) for camera in probes]).mean() >= _LEAST_ENCLOSURE)

    def views_of_whole(self) -> Views:
        """Without photos, a room is seen from inside, and anything else from above and around."""
        if photos := cameras.photos_of(self._box, self._splat.plain_cameras, _WHOLE_PHOTOS, _WHOLE_PIXELS):
            return self._draw(photos, [])
        places = cameras.roomy_places(surface_points(self._splat), self._box.axes)
        indoors = [place for place in places if self._is_enclosed(place)]
        if 2 * len(indoors) <= len(places):
            return self._draw([], cameras.around(self._box, self._pixel_size, _SIDE_OVER_SITE, from_below=False))
        side = min(round(longest_side(self._box) / self._pixel_size), _SIDE_IN_ROOM)
        return self._draw([], [camera for place in indoors for camera in cameras.every_way(place, side)])
