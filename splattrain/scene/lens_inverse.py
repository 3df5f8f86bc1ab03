"""From a place in a photo back to its ray, for any lens."""

from functools import lru_cache

import numpy as np
from scipy.linalg import null_space
from scipy.optimize import root

from splattrain.scene.lenses import Lens
from splattrain.scene.warp import locate

_STARTING_RAYS = 1000  # from the nearest of which a pixel's own is searched for
_FOUND_PIXEL = 0.01  # how near to it that search must end


@lru_cache(maxsize=64)
def _sampled_rays(lens: Lens) -> tuple[np.ndarray, np.ndarray]:
    """Unit rays `[N, 3]` that the photo sees, with its axis among them, and their pixels `[N, 2]`."""
    rays = np.vstack([(0, 0, 1), np.random.default_rng(0).normal(size=(_STARTING_RAYS, 3))])
    u, v, is_seen = locate(lens, *rays.T)
    is_seen[0] = True
    return rays[is_seen] / np.linalg.norm(rays[is_seen], axis=1, keepdims=True), np.column_stack([u, v])[is_seen]


def ray_through(lens: Lens, u: float, v: float) -> np.ndarray | None:
    """The unit ray, in the lens's axes, that it takes to this place in the photo. None if it takes none there."""
    rays, pixels = _sampled_rays(lens)
    start = rays[np.argmin(np.linalg.norm(pixels - (u, v), axis=1))]
    across = null_space(start[None]).T

    def miss(step: np.ndarray) -> np.ndarray:
        return np.asarray(np.subtract(lens.project(*(start + step @ across)), (u, v)))

    found = root(miss, np.zeros(2))
    ray = start + found.x @ across
    return np.asarray(ray / np.linalg.norm(ray)) if np.abs(found.fun).max() < _FOUND_PIXEL else None
