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
from splattrain.scene import extent

_FEWEST_POINTS = 20  # in a camera's view, for it to have a clearance
_STRAYS = 8  # so many points may be wrongly near a camera
_RUN = 64  # rows that share one bounding box


class Clearance(NamedTuple):
    """Spheres in which nothing should be."""

    centres: Tensor
    radii: Tensor

    @staticmethod
    def around(cameras: list[Camera], points: np.ndarray, share: float) -> "Clearance":
        """Each radius is `share` of the distance to the nearest points, in view or not."""
        cameras = [cameras[index] for index in extent.spaced(len(cameras), 2000)]
        centres, radii = np.array([camera.position for camera in cameras]), np.zeros(len(cameras))
        if share and len(points) >= _FEWEST_POINTS:
            tree = KDTree(points[extent.spaced(len(points), 100_000)], balanced_tree=False)
            nearest, sample = tree.query(centres, [_STRAYS])[0][:, 0], points[extent.spaced(len(points), 4000)]
            for index, camera in enumerate(cameras):
                distances = np.linalg.norm(sample[project(camera, sample)[3]] - camera.position, axis=1)
                if len(distances) >= _FEWEST_POINTS:
                    radii[index] = share * min(np.quantile(distances, 0.02), nearest[index])
        return Clearance(torch.from_numpy(centres[radii > 0]).float(), torch.from_numpy(radii[radii > 0]).float())

    def contains(self, means: Tensor) -> Tensor:
        """Rows are in spatial order, so most runs of them are ruled out by their bounding box."""
        centres, radii = self.centres.to(means.device), self.radii.to(means.device)
        runs = torch.cat([means, means[-1:].expand(-len(means) % _RUN, 3)]).view(-1, _RUN, 3)
        inside = torch.zeros(runs.shape[:2], dtype=torch.bool, device=means.device)
        batch = max(1, 2**17 // max(1, len(radii)))
        for some, found in zip(runs.split(batch), inside.split(batch), strict=True):
            gaps = centres.clamp(some.amin(1, keepdim=True), some.amax(1, keepdim=True)) - centres
            run, sphere = (gaps.square().sum(2) < radii**2).nonzero().unbind(1)
            pair, row = (
                ((some[run] - centres[sphere, None]).square().sum(2) < radii[sphere, None] ** 2).nonzero().unbind(1)
            )
            found[run[pair], row] = True
        return inside.view(-1)[: len(means)]
