"""The free space around the cameras.

With few photos, Gaussians gather just in front of each camera, where they can correct that photo
and no other sees them. From anywhere else they are floaters. The scene's own points say how near
to a camera a real surface comes. The way from one camera to the next is free too. Left open, it
collects the floaters that the cameras' own spheres keep out.
"""

from typing import NamedTuple

import numpy as np
import torch
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial import KDTree, distance_matrix
from torch import Tensor

from splattrain.geometry.camera import Camera, project
from splattrain.support.sampling import spaced

_MOST_CAMERAS = 2000
_MOST_POINTS_SEARCHED = 100_000
_MOST_POINTS_PROJECTED = 4000
_FEWEST_POINTS = 20  # in a camera's view, for it to have a clearance
_STRAYS = 8  # so many points may be wrongly near a camera
_STRAY_SHARE = 0.02  # and this share of those in its view
_RUN = 64  # rows that share one bounding box
_BOX_TESTS_AT_ONCE = 2**17


def _to_nearest_points(places: np.ndarray, tree: KDTree) -> np.ndarray:
    distances, _ = tree.query(places, [_STRAYS])
    return np.asarray(distances[:, 0])


def _surface_distances(cameras: list[Camera], points: np.ndarray, tree: KDTree) -> np.ndarray:
    """How near the nearest surface is to each camera, in view or not. Zero where it sees too few points to tell."""
    distances = np.zeros(len(cameras))
    nearest_anywhere = _to_nearest_points(np.array([camera.position for camera in cameras]), tree)
    sample = points[spaced(len(points), _MOST_POINTS_PROJECTED)]
    for index, camera in enumerate(cameras):
        seen = sample[project(camera, sample).in_view]
        if len(seen) >= _FEWEST_POINTS:
            nearest_in_view = np.quantile(np.linalg.norm(seen - camera.position, axis=1), _STRAY_SHARE)
            distances[index] = min(nearest_in_view, nearest_anywhere[index])
    return distances


def _spheres_between(centres: np.ndarray, radii: np.ndarray, share: float) -> tuple[np.ndarray, np.ndarray]:
    """The centres and radii that fill the gaps along the shortest tree that joins the given spheres.

    A gap that is longer than the way to the nearest surface stays open: it may well lead across the subject.
    """
    gaps = minimum_spanning_tree(distance_matrix(centres, centres)).tocoo()
    centres_between = [centres[:0]]
    radii_between = [radii[:0]]
    for start, end, length in zip(gaps.row, gaps.col, gaps.data, strict=True):
        radius = min(radii[start], radii[end])
        if length < radius / share:
            count = int(length / radius) + 2  # with both ends
            centres_between.append(np.linspace(centres[start], centres[end], count)[1:-1])
            radii_between.append(np.linspace(radii[start], radii[end], count)[1:-1])
    return np.concatenate(centres_between), np.concatenate(radii_between)


def _within(offsets: Tensor, radii: Tensor) -> Tensor:
    return offsets.square().sum(-1) < radii**2


class Clearance(NamedTuple):
    """Spheres in which nothing should be."""

    centres: Tensor
    radii: Tensor

    @staticmethod
    def around(cameras: list[Camera], points: np.ndarray, share: float) -> "Clearance":
        """Each radius is `share` of the distance to the nearest points, in view or not."""
        cameras = [cameras[index] for index in spaced(len(cameras), _MOST_CAMERAS)]
        if not share or len(points) < _FEWEST_POINTS:
            return Clearance(torch.zeros(0, 3), torch.zeros(0))
        tree = KDTree(points[spaced(len(points), _MOST_POINTS_SEARCHED)], balanced_tree=False)
        radii = share * _surface_distances(cameras, points, tree)
        centres = np.array([camera.position for camera in cameras])[radii > 0]
        radii = radii[radii > 0]
        centres_between, radii_between = _spheres_between(centres, radii, share)
        radii_between = np.minimum(radii_between, share * _to_nearest_points(centres_between, tree))
        return Clearance(
            centres=torch.from_numpy(np.concatenate([centres, centres_between])).float(),
            radii=torch.from_numpy(np.concatenate([radii, radii_between])).float(),
        )

    def contains(self, means: Tensor) -> Tensor:
        """Rows are in spatial order, so most runs of them are ruled out by their bounding box."""
        centres = self.centres.to(means.device)
        radii = self.radii.to(means.device)
        padding = means[-1:].expand(-len(means) % _RUN, 3)
        runs = torch.cat([means, padding]).view(-1, _RUN, 3)
        inside = torch.zeros(runs.shape[:2], dtype=torch.bool, device=means.device)
        batch_size = max(1, _BOX_TESTS_AT_ONCE // max(1, len(radii)))
        for batch, batch_inside in zip(runs.split(batch_size), inside.split(batch_size), strict=True):
            # The pairs of a run and a sphere that touches its box.
            nearest_in_box = centres.clamp(batch.amin(1, keepdim=True), batch.amax(1, keepdim=True))
            run, sphere = _within(nearest_in_box - centres, radii).nonzero(as_tuple=True)
            # For each such pair, the rows that are in the sphere.
            offsets = batch[run] - centres[sphere, None]
            pair, row = _within(offsets, radii[sphere, None]).nonzero(as_tuple=True)
            batch_inside[run[pair], row] = True
        return inside.view(-1)[: len(means)]
