"""An order of the Gaussians that a compressed PLY stores well.

That format rounds the positions in each chunk of 256 rows to about a two-thousandth of the chunk's box. So a chunk
must hold neighbours, and one Gaussian of the sky among those of the scene would blur them all.
"""

import numpy as np
from scipy.spatial import KDTree
from scipy.special import expit

from splattrain.geometry.gaussians import Gaussians

CHUNK_ROWS = 256
_CORE_QUANTILE = 0.75  # of the distances from the middle
_SHELL_RATIO = 3  # of a shell's outer radius to its inner one
_STEPS = 1023  # along a chunk's box, at the fewest
_HARMLESS_SHARE = 0.001  # of the scene's prominence, which may lose its place


def _shells(means: np.ndarray) -> np.ndarray:
    """0 for the core of the scene, and higher numbers farther out."""
    distances = np.linalg.norm(means - np.median(means, 0), axis=1)
    core = np.quantile(distances, _CORE_QUANTILE) or 1
    return np.asarray(np.log(np.maximum(distances / core, 1)) // np.log(_SHELL_RATIO))


def chunk_order(splat: Gaussians) -> tuple[np.ndarray, np.ndarray]:
    """The rows shell by shell, and which of them are padding.

    The rows that do not fill a chunk join the next shell, so they are the ones that show least. Where even that would
    show, as in a small splat, their chunk is filled up with repeats, which must be made invisible.
    """
    means = splat.means.astype(np.float64)
    shells = _shells(means)
    sizes = np.exp(np.median(splat.log_scales, axis=1).clip(-20, 20))
    prominence = expit(splat.logit_opacities) * sizes**2
    order = []
    left_over = np.zeros(0, int)
    for shell in np.unique(shells):
        rows = np.flatnonzero(shells == shell)
        step = np.ptp(means[np.concatenate([left_over, rows])], axis=0).max() / _STEPS
        displaced = left_over[sizes[left_over] < step]
        if prominence[displaced].sum() > _HARMLESS_SHARE * prominence[shells < shell].sum():
            order.append(np.pad(left_over, (0, CHUNK_ROWS - len(left_over)), "edge"))
            left_over = left_over[:0]
        rows = np.concatenate([left_over, rows])
        rows = rows[np.argsort(prominence[rows], kind="stable")]
        left_over, placed = np.split(rows, [len(rows) % CHUNK_ROWS])
        order.append(placed[KDTree(means[placed]).indices])
    rows = np.concatenate([*order, left_over])
    return rows, np.diff(rows, prepend=-1) == 0
