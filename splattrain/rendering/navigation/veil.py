"""What is in a camera's way: walls, trees, and haze that no photo saw."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from splattrain.geometry.gaussians import Gaussians
from splattrain.support.arrays import by_rows
from splattrain.support.sampling import spaced

_MOST_BLOBS = 20_000  # of the largest Gaussians, and as many again that stand for the rest
_TANGENT = 0.6  # of half of the picture's angle
_MOST_DEVIATIONS = 3
_SURFACE = 0.5  # the optical depth at which a ray has met one


class Blobs(NamedTuple):
    """Gaussians, as discs that face the camera."""

    means: np.ndarray
    variances: np.ndarray
    opacities: np.ndarray  # times the number of Gaussians that each stands for

    @staticmethod
    def of(gaussians: Gaussians, axes: np.ndarray) -> "Blobs":
        log_variances = by_rows(lambda log_scales: log_scales.sum(1) - log_scales.min(1), gaussians.log_scales)
        by_size = np.argsort(-log_variances)
        large, small = by_size[:_MOST_BLOBS], by_size[_MOST_BLOBS:]
        chosen = small[spaced(len(small), _MOST_BLOBS)]
        rows = np.concatenate([large, chosen])
        opacities = expit(gaussians.logit_opacities[rows])
        opacities[len(large) :] *= len(small) / max(1, len(chosen))
        return Blobs(gaussians.means[rows] @ axes.T, np.exp(log_variances[rows], dtype=float), opacities)

    def veil(self, start: np.ndarray, backward: np.ndarray, retreats: np.ndarray) -> np.ndarray:
        """The optical depth over the picture, once a camera has backed away from `start` by each of these distances."""
        offsets = self.means - start
        behind = offsets @ backward
        rows = np.flatnonzero((behind > 0) & (behind < retreats.max()))
        squared_aside = np.sum(offsets[rows] ** 2, 1) - behind[rows] ** 2
        depths = retreats[:, None] - behind[rows]
        # The picture is taken as a Gaussian too, so that its overlap with a blob has a closed form.
        spreads = self.variances[rows] + (_TANGENT * depths / math.sqrt(2)) ** 2
        overlaps = self.variances[rows] / spreads * np.exp(-squared_aside / (2 * spreads))
        return np.asarray((overlaps * (depths > 0)) @ self.opacities[rows])

    def reach(self, start: np.ndarray, direction: np.ndarray) -> float:
        """How far a ray goes before it meets a surface, however few and large the Gaussians of that are."""
        offsets = self.means - start
        ahead = offsets @ direction
        squared_deviations = (np.einsum("ni,ni->n", offsets, offsets) - ahead**2) / self.variances
        rows = np.flatnonzero((ahead > 0) & (squared_deviations < _MOST_DEVIATIONS**2))
        rows = rows[np.argsort(ahead[rows])]
        is_stopped = np.cumsum(self.opacities[rows] * np.exp(-squared_deviations[rows] / 2)) > _SURFACE
        return float(ahead[rows[is_stopped.argmax()]]) if is_stopped.any() else math.inf
