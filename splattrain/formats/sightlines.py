"""From which directions the cameras see each Gaussian."""

from collections.abc import Sequence

import numpy as np

from splattrain.camera import Camera, project
from splattrain.gaussians import SH_FACTORS, sh_basis

_MOST_CAMERAS = 48
_OUT_OF_VIEW = 1e-3  # the weight of a camera that faces elsewhere
_BATCH = 16_384


def as_base_colour(means: np.ndarray, harmonics: np.ndarray, cameras: Sequence[Camera]) -> np.ndarray:
    """The base coefficients `[N, 3]` nearest to view-dependent ones `[N, K, 3]`, as the cameras see them.

    A camera counts by how large a Gaussian looks to it. What lies between the two is ignored.
    """
    import torch

    found = np.empty((len(means), 3), np.float32)
    for start in range(0, len(means), _BATCH):
        rows = slice(start, start + _BATCH)
        basis, total = np.zeros(harmonics[rows].shape[:2]), np.zeros((len(means[rows]), 1))
        for camera in cameras[:: -(-len(cameras) // _MOST_CAMERAS)]:
            rays = means[rows] - camera.position
            weight = (project(camera, means[rows])[3] + _OUT_OF_VIEW) / (np.square(rays).sum(1) + 1e-30)
            basis += weight[:, None] * sh_basis(torch.from_numpy(rays)).numpy()[:, 1 : 1 + harmonics.shape[1]]
            total += weight[:, None]
        found[rows] = np.einsum("nk,nkc->nc", basis / total, harmonics[rows]) / SH_FACTORS[0]
    return found
