"""What depth maps say about the start of a run: where surfaces are, and where there is nothing."""

import numpy as np

from splattrain.geometry.camera import Camera, project, unproject
from splattrain.scene.model import Points
from splattrain.scene.photos.store import ImageStore
from splattrain.support.sampling import spaced
from splattrain.training.thumbnails import thumbnail

_MOST_VIEWS = 64
_FREE_SHARE = 0.9  # of a map's depth. Nearer than that, the space is empty


def _some_maps(store: ImageStore, depths: dict[str, np.ndarray]) -> list[tuple[int, Camera, np.ndarray]]:
    """Each with its view's index, and the view's camera at the map's size."""
    indices = [index for index, view in enumerate(store.views) if view.label in depths]
    maps = [(index, depths[store.views[index].label]) for index in np.take(indices, spaced(len(indices), _MOST_VIEWS))]
    return [(index, store.views[index].camera.resized(*each.shape[::-1]), each) for index, each in maps]


def surface_points(store: ImageStore, depths: dict[str, np.ndarray], count: int, random: np.random.Generator) -> Points:
    """At most `count`, coloured by the photos."""
    maps = _some_maps(store, depths)
    positions = [np.zeros((0, 3))]
    colours = [np.zeros((0, 3))]
    for index, camera, depth_map in maps:
        known = np.argwhere(np.isfinite(depth_map))
        rows, columns = random.permutation(known)[: count // len(maps)].T
        points = unproject(camera, columns + 0.5, rows + 0.5, depth_map[rows, columns])
        photo = thumbnail(store, index, min(depth_map.shape))
        seen = project(photo.camera, points)
        pixels = (seen.v.astype(int), seen.u.astype(int))
        is_solid = photo.solid[pixels]
        positions.append(points[is_solid])
        colours.append(photo.pixels[pixels][is_solid])
    return Points(np.concatenate(positions), np.concatenate(colours).astype(np.uint8))


def is_in_free_space(store: ImageStore, depths: dict[str, np.ndarray], positions: np.ndarray) -> np.ndarray:
    in_free_space = np.zeros(len(positions), bool)
    for _, camera, depth_map in _some_maps(store, depths):
        u, v, depth, in_view = project(camera, positions)
        surface = depth_map[v[in_view].astype(int), u[in_view].astype(int)]
        in_free_space[in_view] |= depth[in_view] < _FREE_SHARE * surface
    return in_free_space
