"""Flat surfaces tiled with discs, and where rays truly meet them."""

from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from splattrain import Gaussians
from splattrain.geometry.camera import pixel_rays
from splattrain.geometry.gaussians import column_count, logit


class Rectangle(NamedTuple):
    centre: tuple
    sides: tuple  # along x and z, before it is tilted
    tilt: float = 0  # degrees about z

    @property
    def rotation(self):
        return Rotation.from_euler("z", self.tilt, degrees=True)

    def discs(self, spacing, radius=None, opacity=0.9):
        """A table of Gaussians. By default they overlap, so that little light passes."""
        radius = radius or 0.6 * spacing
        x, z = np.meshgrid(*(np.arange((spacing - side) / 2, side / 2, spacing) for side in self.sides))
        discs = Gaussians(np.zeros((x.size, column_count(0)), np.float32))
        discs.means[:] = self.centre + self.rotation.apply(np.stack([x, 0 * x, z], -1).reshape(-1, 3))
        discs.log_scales[:] = np.log([radius, radius / 1000, radius])
        discs.quaternions[:] = np.roll(self.rotation.as_quat(), 1)
        discs.logit_opacities[:] = logit(opacity)
        return discs.table

    def depth_map(self, camera):
        """Along the camera's axis, and infinite where a ray misses."""
        rays = pixel_rays(camera)
        axes = self.rotation.as_matrix()
        origin = (camera.position - self.centre) @ axes
        directions = rays @ axes
        distances = -origin[1] / directions[..., 1]
        hits = (origin + distances[..., None] * directions)[..., [0, 2]]
        is_hit = (distances > 0) & (np.abs(hits) < np.array(self.sides) / 2).all(-1)
        return np.where(is_hit, distances * (rays @ camera.rotation[2]), np.inf)


def gaussians_of(*tables):
    return Gaussians(np.concatenate(tables))
