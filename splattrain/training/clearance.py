"""The free space around the cameras.

With few photos, Gaussians gather just in front of each camera, where they can correct that photo
and no other sees them. From anywhere else they are floaters. The scene's own points say how near
to a camera a real surface comes.
"""

from typing import NamedTuple

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from splattrain.camera import Camera, project
from splattrain.sampling import spaced

_MOST_CAMERAS = 2000
_MOST_POINTS_SEARCHED = 100_000
_MOST_POINTS_PROJECTED = 4000
_FEWEST_POINTS = 20  # in a camera's view, for it to have a clearance
_STRAYS = 8  # so many points may be wrongly near a camera
_STRAY_SHARE = 0.02  # and this share of those in its view
_RUN = 64  # rows that share one bounding box
_BOX_TESTS_AT_ONCE = 2**17


def _surface_distances(cameras: list[Camera], points: np.ndarray) -> np.ndarray:
    """How near the nearest surface is to each camera, in view or not. Zero where it sees too few points to tell."""
    distances = np.zeros(len(cameras))
    tree = KDTree(points[spaced(len(points), _MOST_POINTS_SEARCHED)], balanced_tree=False)
    nearest_anywhere, _ = tree.query([camera.position for camera in cameras], [_STRAYS])
    sample = points[spaced(len(points), _MOST_POINTS_PROJECTED)]
    for index, camera in enumerate(cameras):
        seen = sample[project(camera, sample).in_view]
        if len(seen) >= _FEWEST_POINTS:
            nearest_in_view = np.quantile(np.linalg.norm(seen - camera.position, axis=1), _STRAY_SHARE)
            distances[index] = min(nearest_in_view, nearest_anywhere[index, 0])
    return distances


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
        centres = np.array([camera.position for camera in cameras])
        radii = np.zeros(len(cameras))
        if share > 0 and len(points) >= _FEWEST_POINTS:
            radii = share * _surface_distances(cameras, points)
        has_sphere = radii > 0
        return Clearance(torch.from_numpy(centres[has_sphere]).float(), torch.from_numpy(radii[has_sphere]).float())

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
