"""From which directions the cameras see each Gaussian."""

import math
from collections.abc import Sequence

import numpy as np

from splattrain.geometry.camera import Camera, project
from splattrain.geometry.gaussians import SH_FACTORS, sh_basis

_MOST_CAMERAS = 48
_OUT_OF_VIEW = 1e-3  # the weight of a camera that faces elsewhere
_BATCH = 16_384


def _weights(means: np.ndarray, camera: Camera) -> np.ndarray:
    squared_distances = np.square(means - camera.position).sum(1) + 1e-30
    return np.asarray(np.where(project(camera, means).in_view, 1 + _OUT_OF_VIEW, _OUT_OF_VIEW) / squared_distances)


def visibilities(means: np.ndarray, cameras: Sequence[Camera]) -> np.ndarray:
    """In proportion to how much of all their pictures a unit of area at each mean would cover."""
    return np.asarray(sum(_weights(means, camera) for camera in cameras))


def _mean_sh_basis(means: np.ndarray, cameras: Sequence[Camera], count: int) -> np.ndarray:
    """`[N, count]`: the spherical harmonics after the constant one, averaged over the directions from the cameras."""
    import torch

    weighted_sum = np.zeros((len(means), count))
    total_weight = np.zeros((len(means), 1))
    for camera in cameras:
        weight = _weights(means, camera)
        basis = sh_basis(torch.from_numpy(means - camera.position)).numpy()[:, 1 : 1 + count]
        weighted_sum += weight[:, None] * basis
        total_weight += weight[:, None]
    return weighted_sum / total_weight


def as_base_colour(means: np.ndarray, sh_rest: np.ndarray, cameras: Sequence[Camera]) -> np.ndarray:
    """The base coefficients `[N, 3]` nearest to view-dependent ones `[N, K, 3]`, as the cameras see them.

    A camera counts by how large a Gaussian looks to it. What lies between the two is ignored.
    """
    cameras = cameras[:: math.ceil(len(cameras) / _MOST_CAMERAS)]
    sh_base = np.empty((len(means), 3), np.float32)
    for start in range(0, len(means), _BATCH):
        rows = slice(start, start + _BATCH)
        basis = _mean_sh_basis(means[rows], cameras, sh_rest.shape[1])
        sh_base[rows] = np.einsum("nk,nkc->nc", basis, sh_rest[rows]) / SH_FACTORS[0]
    return sh_base
