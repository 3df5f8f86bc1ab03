"""Splats and meshes of simple solids, whose true sizes are known. y is down."""

import numpy as np
import trimesh
from scipy.spatial.transform import Rotation

from splattrain import Camera, Gaussians
from splattrain.geometry.camera import look_at
from splattrain.geometry.gaussians import SH_FACTORS, column_count, logit

UP = np.array([0.0, -1, 0])
RED, BLUE = (0.9, 0.1, 0.1), (0.1, 0.2, 0.9)


def discs_on(shape, spacing=0.05):
    """Red where x is positive, and blue elsewhere."""
    vertices, faces, sources = trimesh.remesh.subdivide_to_size(
        shape.vertices, shape.faces, 2 * spacing, return_index=True
    )
    discs = Gaussians(np.zeros((len(faces), column_count(0)), np.float32))
    discs.means[:] = vertices[faces].mean(1)
    discs.log_scales[:] = np.log([0.6 * spacing, 0.6 * spacing, spacing / 100])
    x, y, z = shape.face_normals[sources].T
    turns = Rotation.from_euler("yz", np.stack([np.arccos(z.clip(-1, 1)), np.arctan2(y, x)], 1))
    discs.quaternions[:] = np.roll(turns.as_quat(), 1, axis=1)
    discs.logit_opacities[:] = logit(0.9)
    discs.sh[:, 0] = (np.where(discs.means[:, :1] > 0, RED, BLUE) - 0.5) / SH_FACTORS[0]
    return discs


def without_floor(shape):
    """As photos from above show it."""
    return shape.submesh([shape.face_normals @ UP > -0.99], append=True, repair=False)


def camera_at(position, target=(0, 0, 0), side=48, focal=70):
    position = np.array(position, float)
    return Camera(side, side, focal, focal, side / 2, side / 2, look_at(position, np.array(target), UP), position)


def ring_of_cameras(distance=4, count=16):
    """Low and high in turn."""
    bearings = np.linspace(0, 2 * np.pi, count, endpoint=False)
    heights = np.resize([0.3, 0.9], count)
    directions = np.stack([np.cos(bearings), -heights, np.sin(bearings)], 1)
    return [camera_at(distance * each / np.linalg.norm(each)) for each in directions]


def as_trimesh(mesh):
    """With the vertices that coincide joined, as a slicer joins them."""
    return trimesh.Trimesh(mesh.vertices, mesh.faces)
