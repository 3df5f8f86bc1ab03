"""An order of the Gaussians that a compressed PLY stores well.

That format rounds the positions in each chunk of 256 rows to about a two-thousandth of the chunk's box. So a chunk
must hold neighbours, and one Gaussian of the sky among those of the scene would blur them all.
"""

import numpy as np
from scipy.spatial import KDTree
from scipy.special import expit

from splattrain.gaussians import Gaussians

_CHUNK = 256
_CORE_QUANTILE = 0.75  # of the distances from the middle
_SHELL_RATIO = 3  # of a shell's outer radius to its inner one


def _shells(means: np.ndarray) -> np.ndarray:
    """0 for the core of the scene, and higher numbers farther out."""
    distances = np.linalg.norm(means - np.median(means, 0), axis=1)
    core = np.quantile(distances, _CORE_QUANTILE) or 1
    return np.asarray(np.log(np.maximum(distances / core, 1)) // np.log(_SHELL_RATIO))


def chunk_order(splat: Gaussians) -> np.ndarray:
    """Shell by shell. The rows that do not fill a chunk join the next shell, so they are the ones that show least."""
    means = splat.means.astype(np.float64)
    shells = _shells(means)
    prominence = expit(splat.logit_opacities) * np.exp(np.median(splat.log_scales, axis=1).clip(max=20))
    order = []
    left_over = np.zeros(0, int)
    for shell in np.unique(shells):
        rows = np.concatenate([left_over, np.flatnonzero(shells == shell)])
        rows = rows[np.argsort(prominence[rows], kind="stable")]
        left_over, placed = np.split(rows, [len(rows) % _CHUNK])
        order.append(placed[KDTree(means[placed]).indices])
    return np.concatenate([*order, left_over])
