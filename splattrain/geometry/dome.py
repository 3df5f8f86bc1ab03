"""Which of a splat's Gaussians are the dome of its sky."""

import numpy as np

from splattrain.geometry.gaussians import are_beyond
from splattrain.geometry.splat import Splat
from splattrain.geometry.world import DOME_INNER_EDGE
from splattrain.support.sampling import spaced

# For a splat whose record names no dome:
_MOST_SAMPLES = 20_000
_FINEST_SHARE = 0.1  # of the Gaussians. So many are taken to be in the scene, however many the sky has
_RADIUS_QUANTILES = (0.9, 0.99)  # of the distances from the centre; the second finds a dome of few Gaussians
_SCENE_EDGE = 0.3  # of the radius
_MOST_IN_THE_GAP = 0.2  # between the scene and the dome, over the count of the smaller of those
_LEAST_SIZE_RATIO = 4  # of the dome's Gaussians to the scene's. A second building has them as fine as the first


def _guessed_dome(splat: Splat, radius_quantile: float) -> np.ndarray:
    """A shell of large Gaussians, with next to nothing between it and the scene with its cameras."""
    gaussians = splat.gaussians
    rows = spaced(len(gaussians), _MOST_SAMPLES)
    means = gaussians.means[rows]
    log_sizes = gaussians.log_scales[rows].max(1)
    centre = np.median(means[log_sizes <= np.quantile(log_sizes, _FINEST_SHARE)], 0)
    distances = np.linalg.norm(means - centre, axis=1)
    radius = np.quantile(distances, radius_quantile)
    in_scene = distances < _SCENE_EDGE * radius
    on_shell = distances > DOME_INNER_EDGE * radius
    looks_like_one = (
        np.sum(~in_scene & ~on_shell) < _MOST_IN_THE_GAP * min(in_scene.sum(), on_shell.sum())
        and np.median(log_sizes[on_shell]) - np.median(log_sizes[in_scene]) > np.log(_LEAST_SIZE_RATIO)
        and all(np.linalg.norm(camera.position - centre) < DOME_INNER_EDGE * radius for camera in splat.plain_cameras)
    )
    if not looks_like_one:
        return np.zeros(len(gaussians), bool)
    return are_beyond(gaussians, centre, DOME_INNER_EDGE * radius)


def is_dome(splat: Splat) -> np.ndarray:
    """Never all of the Gaussians."""
    gaussians = splat.gaussians
    if not len(gaussians):
        return np.zeros(0, bool)
    if dome := splat.world.dome:
        centre = (dome.centre - gaussians.offset).astype(np.float32)
        on_dome = are_beyond(gaussians, centre, DOME_INNER_EDGE * dome.radius)
        if not on_dome.all():  # else a program has moved the Gaussians, and left the record as it was
            return on_dome
    return np.asarray(np.any([_guessed_dome(splat, quantile) for quantile in _RADIUS_QUANTILES], 0))
