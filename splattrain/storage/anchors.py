"""Anchors: the means of a few Gaussians, by which a record knows a copy that another program converted or cropped."""

from collections.abc import Iterable

import numpy as np
from scipy.spatial import KDTree

from splattrain.geometry.gaussians import MEAN, OPACITY, SCALE
from splattrain.geometry.world import Vector

_ANCHORS = 32
_CANDIDATES = 4 * _ANCHORS
# An anchor is found if some Gaussian is this much nearer to it than the fourth nearest is.
# In an unrelated splat that happens to about 3% of them.
_NEARNESS = 0.1
NEIGHBOURS = 4
_MEANS_AT_ONCE = 2**18
LEAST_SHARE_FOUND = 0.25  # a copy has more than this share of its original's anchors


def candidates_in(rows: np.ndarray, count: int) -> np.ndarray:
    """A sample of one chunk of a splat that has `count` Gaussians in all."""
    return rows[:: max(1, count // _CANDIDATES), : OPACITY + 1].copy()


def choose_anchors(samples: Iterable[np.ndarray]) -> list[Vector]:
    """The most opaque are taken, since those survive a clean-up."""
    candidates = np.concatenate([np.empty((0, OPACITY + 1)), *samples])
    candidates = candidates[np.isfinite(candidates).all(1)]
    most_opaque = np.argsort(-candidates[:, OPACITY], kind="stable")[:_ANCHORS]
    return [(x, y, z) for x, y, z in candidates[most_opaque, MEAN:SCALE].tolist()]


def are_found(anchors: np.ndarray, means: np.ndarray) -> np.ndarray:
    """For anchors of any shape `[..., 3]`."""
    distances = np.full((*anchors.shape[:-1], NEIGHBOURS), np.inf)
    for start in range(0, len(means), _MEANS_AT_ONCE):
        tree = KDTree(means[start : start + _MEANS_AT_ONCE], balanced_tree=False)
        distances = np.sort(np.concatenate([distances, tree.query(anchors, NEIGHBOURS)[0]], -1))[..., :NEIGHBOURS]
    return np.asarray(distances[..., 0] < _NEARNESS * distances[..., -1])
