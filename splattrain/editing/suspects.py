"""Guessing from their places which Gaussians may be floaters. `cleaning.py` lets the photos decide."""

import numpy as np
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree
from scipy.special import expit

from splattrain.geometry.bounds import bulk_of, surface_points
from splattrain.geometry.clearance import Clearance
from splattrain.geometry.splat import Splat, selected

_NEIGHBOURS = 10
_GAP = 0.04  # of the bulk's radius: what is nearer than this to another Gaussian touches it
_GAP_IN_WIDTHS = 4  # so does what is within so many of the narrower one's standard deviations
_SMALLEST_SURFACE = 0.002  # of the Gaussians. A smaller group that touches no such surface is an island
_FEWEST_IN_SURFACE = 20
_CLEARANCE = 0.3  # of the way from a camera to its nearest surface
_FEWEST_VIEWS = 3  # that must show a Gaussian, unless it lies on a surface that so many show
_SUPPORT_NEIGHBOUR = 5
_HAZE_OPACITY = 0.5  # what is more opaque is a surface, however few views show it
_LARGEST_UNSEEN_CLUMP = 64  # Gaussians. A larger one may be a surface whose photos are missing
_ROWS_AT_ONCE = 2**18


def _reaches(splat: Splat) -> np.ndarray:
    """How far from each Gaussian another may be, and still touch it. Far things are made of sparser Gaussians."""
    centre, radius = bulk_of(splat)
    gaussians = splat.gaussians
    distances = np.maximum(radius, np.linalg.norm(gaussians.means - centre, axis=1))
    widths = np.exp(np.median(gaussians.log_scales, axis=1).clip(max=np.log(distances)))
    return np.asarray(
        np.maximum(_GAP * distances, np.minimum(_GAP_IN_WIDTHS * widths, _GAP_IN_WIDTHS * _GAP * distances))
    )


def _is_apart(means: np.ndarray, reaches: np.ndarray, is_anchor: np.ndarray, neighbour: int = 1) -> np.ndarray:
    """Which of the others have fewer than `neighbour` anchors within their reach."""
    is_apart = np.zeros(len(means), bool)
    if is_anchor.sum() >= neighbour:
        distances, _ = KDTree(means[is_anchor], balanced_tree=False).query(means[~is_anchor], [neighbour], workers=-1)
        is_apart[~is_anchor] = distances[:, 0] > reaches[~is_anchor]
    return is_apart


def _group_sizes(means: np.ndarray, reaches: np.ndarray) -> np.ndarray:
    """For each Gaussian, how many are in its group of those that touch."""
    count = len(means)
    if count <= _NEIGHBOURS:
        return np.full(count, count)
    tree = KDTree(means, balanced_tree=False)
    links = []
    for rows in np.array_split(np.arange(count), 1 + count // _ROWS_AT_ONCE):
        distances, neighbours = tree.query(means[rows], _NEIGHBOURS, workers=-1)
        row, column = np.nonzero(distances < np.minimum(reaches[rows, None], reaches[neighbours]))
        links.append(np.stack([rows[row], neighbours[row, column]]).astype(np.int32))
    starts, ends = np.concatenate(links, 1)
    _, groups = connected_components(coo_array((np.ones(len(starts), bool), (starts, ends)), (count, count)), False)
    return np.asarray(np.bincount(groups)[groups])


def is_out_of_place(splat: Splat, views: np.ndarray) -> np.ndarray:
    """Islands, haze that few cameras see, and what is close to a camera. `views` counts those that show each."""
    means = splat.gaussians.means
    reaches = _reaches(splat)
    is_surface = _group_sizes(means, reaches) >= max(_FEWEST_IN_SURFACE, _SMALLEST_SURFACE * len(means))
    floats = _is_apart(means, reaches, is_surface)
    if not splat.cameras:
        return floats
    cameras = splat.plain_cameras
    is_supported = views >= min(_FEWEST_VIEWS, len(cameras) // 2)
    is_haze = ~is_supported & (expit(splat.gaussians.logit_opacities) < _HAZE_OPACITY)
    is_unseen = views == 0
    is_haze[is_unseen] |= _group_sizes(means[is_unseen], reaches[is_unseen]) <= _LARGEST_UNSEEN_CLUMP
    floats |= is_haze & _is_apart(means, reaches / 2, is_supported & ~floats, _SUPPORT_NEIGHBOUR)
    if not floats.all():
        surfaces = surface_points(selected(splat, ~floats))
        floats |= Clearance.around(cameras, surfaces, _CLEARANCE).contains(torch.from_numpy(means)).numpy()
    return floats
