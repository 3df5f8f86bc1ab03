"""Moving a whole splat, so that its moved cameras see the same pictures as before."""

import math
from dataclasses import replace

import numpy as np
from scipy.spatial.transform import Rotation

from splattrain.geometry.camera import Camera, NamedCamera
from splattrain.geometry.gaussians import Gaussians, sh_basis
from splattrain.geometry.splat import Splat
from splattrain.geometry.world import FAR, IDENTITY, Similarity
from splattrain.support.arrays import by_rows

_SH_SAMPLES = 64  # directions, many more than the 16 harmonics that are fitted to them


def _sh_rotation(rotation: Rotation, count: int) -> np.ndarray:
    """`[count, count]`: from a colour's coefficients to those of the rotated colour."""
    import torch

    directions = np.random.default_rng(0).normal(size=(_SH_SAMPLES, 3))
    before, after = (sh_basis(torch.from_numpy(each)).numpy() for each in (directions, rotation.apply(directions)))
    return np.asarray(np.linalg.lstsq(after[:, :count], before[:, :count], rcond=None)[0], np.float32)


def _quaternion_rotation(rotation: Rotation) -> np.ndarray:
    """`[4, 4]`: multiplies a wxyz quaternion by the rotation's, from the left."""
    x, y, z, w = rotation.as_quat()
    return np.array([[w, -x, -y, -z], [x, w, -z, y], [y, z, w, -x], [z, -y, x, w]], np.float32)


def moved_camera(camera: Camera, motion: Similarity) -> Camera:
    return replace(
        camera,
        rotation=camera.rotation @ motion.rotation.as_matrix().T,
        position=motion.apply(camera.position),
        near=camera.near * motion.scale,
    )


def moved_table(gaussians: Gaussians, motion: Similarity) -> np.ndarray:
    sh_rotation = _sh_rotation(motion.rotation, gaussians.sh.shape[1])
    quaternion_rotation = _quaternion_rotation(motion.rotation)

    def moved_rows(table: np.ndarray) -> np.ndarray:
        rows = Gaussians(table.copy())
        rows.means[:] = motion.apply(rows.means.astype(float))
        rows.log_scales[:] += math.log(motion.scale)
        if any(motion.rotation_vector):
            rows.quaternions[:] = rows.quaternions @ quaternion_rotation.T
            rows.sh[:, 1:] = sh_rotation[1:, 1:] @ rows.sh[:, 1:]
        return rows.table

    return by_rows(moved_rows, gaussians.table)


def moved(splat: Splat, motion: Similarity, offset: np.ndarray | None = None) -> Splat:
    """`motion` is of the coordinates with their offset. `offset` is the result's, by default a round one that suits."""
    gaussians = splat.gaussians
    new_origin = motion.apply(gaussians.offset)
    if offset is None:
        offset = new_origin if gaussians.offset.any() or np.abs(new_origin).max() > FAR else np.zeros(3)
    if motion == IDENTITY and np.array_equal(offset, gaussians.offset):
        return splat
    local = Similarity.of(motion.scale, motion.rotation, new_origin - offset)
    return Splat(
        replace(gaussians, table=moved_table(gaussians, local), offset=offset, world=splat.world.after(motion)),
        [NamedCamera(name, moved_camera(camera, local)) for name, camera in splat.cameras],
        splat.presentation.after(local),
    )


def moved_in_place(splat: Splat, motion: Similarity) -> Splat:
    """Rotates and scales about the splat's own origin, which for a georeferenced one is its offset."""
    return moved(splat, motion.about(splat.gaussians.offset))
