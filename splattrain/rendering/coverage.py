"""What a splat's photos show of it: how finely, and which parts of a map."""

from dataclasses import replace

import cv2
import numpy as np
from scipy.spatial import KDTree

from splattrain.geometry.bounds import is_background
from splattrain.geometry.camera import Camera, project, shrunk, unproject
from splattrain.geometry.gaussians import Gaussians, column_count
from splattrain.geometry.splat import Splat, selected
from splattrain.geometry.world import LEVEL_UP
from splattrain.rendering.surface_depth import SurfaceDepth
from splattrain.support.arrays import by_rows

FEWEST_PHOTOS = 2  # one alone does not tell how far a surface is
_PHOTO_SIDE = 160  # pixels along the longer side of the depth map that stands for a photo
_MOST_CELLS = 512  # along the longer side of a map
_LIFT = 4  # of those pixels. It raises a point clear of the roughness of the surface that it lies on
_NEIGHBOURHOOD = 2.0  # the standard deviation, in cells, of the weights of a cell's neighbours
_LEAST_SEEN_SHARE = 1 / 3  # of the surface in that neighbourhood


def photo_pixel_sizes(points: np.ndarray, cameras: list[Camera]) -> np.ndarray:
    """How wide a pixel of the nearest photo is at each point."""
    distances, nearest = KDTree([camera.position for camera in cameras]).query(points)
    return np.asarray(distances / np.array([camera.fx for camera in cameras])[nearest])


def with_gaps_closed(splat: Splat, pixels: float = 1) -> Gaussians:
    """Each Gaussian is widened by so many pixels of the photos, and keeps its opacity.

    Training cannot tell a solid surface from one with gaps that are finer than that, and depth would fall through them.
    The result is for drawing depth, so it has no view-dependent colour.
    """
    if not splat.cameras:
        return splat.gaussians

    def widened(table: np.ndarray) -> np.ndarray:
        rows = Gaussians(table[:, : column_count(0)].copy())
        widths = pixels * photo_pixel_sizes(rows.means, splat.plain_cameras)
        rows.log_scales[:] = np.log(np.hypot(np.exp(rows.log_scales, dtype=float), widths[:, None]))
        return rows.table

    return replace(splat.gaussians, table=by_rows(widened, splat.gaussians.table))


def _is_unseen_overhead(means: np.ndarray, cameras: list[Camera], up: np.ndarray) -> np.ndarray:
    """The Gaussians above most cameras whose centres are in no photo. A huge one there would veil a whole map."""
    is_unseen = np.zeros(len(means), bool)
    if cameras:
        rows = np.flatnonzero(means @ up > np.median([camera.position @ up for camera in cameras]))
        for camera in cameras:
            if not len(rows):
                break
            rows = rows[~project(camera, means[rows]).in_view]
        is_unseen[rows] = True
    return is_unseen


def without_sky(splat: Splat, up: np.ndarray) -> Splat:
    """Without the far background, and without what hangs unseen over the cameras."""
    is_near = ~is_background(splat)
    is_overhead = by_rows(lambda means: _is_unseen_overhead(means, splat.plain_cameras, up), splat.gaussians.means)
    is_kept = is_near & ~is_overhead
    return selected(splat, is_kept if is_kept.any() else is_near)


def at_most(camera: Camera, side: int) -> Camera:
    return camera.resized(*shrunk(camera.width, camera.height, max(1, camera.width / side, camera.height / side)))


def _shows(camera: Camera, surface: SurfaceDepth, points: np.ndarray) -> np.ndarray:
    """Whether the top of the surface at each of these points is in the picture, with nothing before it."""
    shown = np.zeros(len(points), bool)
    framed = np.flatnonzero(project(camera, points).in_view)
    if not len(framed):
        return shown
    distances = np.linalg.norm(points[framed] - camera.position, axis=1, keepdims=True)
    lifted = project(camera, points[framed] + _LIFT * distances / camera.fx * LEVEL_UP)
    rows = lifted.v.clip(0, camera.height - 1).astype(int)
    columns = lifted.u.clip(0, camera.width - 1).astype(int)
    shown[framed] = ~(surface.draw(camera)[rows, columns] < lifted.depth)
    return shown


def _are_seen(points: np.ndarray, surface: SurfaceDepth, cameras: list[Camera]) -> np.ndarray:
    photos_wanted = np.full(len(points), min(FEWEST_PHOTOS, len(cameras)))
    for camera in cameras:
        pending = np.flatnonzero(photos_wanted)
        photos_wanted[pending] -= _shows(at_most(camera, _PHOTO_SIDE), surface, points[pending])
    return np.asarray(photos_wanted == 0)


def seen_from_above(surface: SurfaceDepth, cameras: list[Camera], above: Camera) -> np.ndarray:
    """For each pixel of a level splat's map, whether the photos of these cameras show the surface there."""
    grid = at_most(above, _MOST_CELLS)
    depths = surface.draw(grid)
    has_surface = np.isfinite(depths)
    rows, columns = np.nonzero(has_surface)
    is_seen = np.zeros_like(has_surface)
    is_seen[has_surface] = _are_seen(unproject(grid, columns + 0.5, rows + 0.5, depths[has_surface]), surface, cameras)

    # Neighbours vote, so that a crevice leaves no hole and a chance line of sight leaves no speck.
    votes = (is_seen - _LEAST_SEEN_SHARE * has_surface).astype(np.float32)
    votes = cv2.GaussianBlur(votes, (0, 0), _NEIGHBOURHOOD)
    return np.asarray(cv2.resize(votes, (above.width, above.height)) > 0)
