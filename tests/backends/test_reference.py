"""The oracles themselves, against SciPy and finite differences."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import special
from scipy.ndimage import gaussian_filter
from scipy.spatial.transform import Rotation

from splattrain.backends import reference, selfcheck
from splattrain.backends.photometric import ssim_map
from splattrain.backends.rasterizer import RasterSettings
from splattrain.geometry.gaussians import sh_basis
from splattrain.geometry.splat import RenderMode


def test_the_spherical_harmonics_are_scipys():
    directions = np.random.default_rng(0).normal(size=(20, 3))
    x, y, z = (directions / np.linalg.norm(directions, axis=1, keepdims=True)).T
    right = []
    for degree in range(4):
        for order in range(-degree, degree + 1):
            size = abs(order)
            norm = (2 * degree + 1) / (4 * np.pi) * special.factorial(degree - size) / special.factorial(degree + size)
            value = norm**0.5 * special.lpmv(size, degree, z) * np.exp(1j * size * np.arctan2(y, x))
            right.append(value.real if order == 0 else 2**0.5 * (value.imag if order < 0 else value.real))
    np.testing.assert_allclose(sh_basis(torch.from_numpy(directions)), np.stack(right, 1), atol=1e-12)


def test_ssim_is_the_textbook_formula():
    p, q = np.random.default_rng(0).random((2, 20, 31))

    def blur(image):
        return gaussian_filter(image, 1.5, mode="constant", radius=5)

    mp, mq = blur(p), blur(q)
    right = (2 * mp * mq + 1e-4) * (2 * (blur(p * q) - mp * mq) + 9e-4)
    right /= (mp**2 + mq**2 + 1e-4) * (blur(p * p) - mp**2 + blur(q * q) - mq**2 + 9e-4)
    np.testing.assert_allclose(ssim_map(torch.from_numpy(p)[None], torch.from_numpy(q)[None])[0], right, atol=1e-12)


def test_a_cameras_motion_is_a_shift_and_a_turn_in_world_axes():
    values, camera = selfcheck.fixed_scene()
    shift, turn = np.array([0.1, -0.2, 0.05]), np.array([0.03, 0.06, -0.1])
    moved = replace(
        camera, position=camera.position + shift, rotation=Rotation.from_rotvec(turn).apply(camera.rotation)
    )
    motion = reference.CameraMotion(torch.from_numpy(shift), torch.from_numpy(turn))
    found = reference.render(values.double(), RasterSettings(camera, 3), (0, 0, 0), motion)
    torch.testing.assert_close(
        found.colour, reference.render(values.double(), RasterSettings(moved, 3), (0, 0, 0)).colour
    )


def one_gaussian(depth, size):
    return torch.tensor([[0, 0, depth, *[np.log(size)] * 3, 1, 0, 0, 0, 0, 0, 0, 0]], dtype=torch.float64)


def test_depth_is_along_the_cameras_axis():
    camera = replace(selfcheck.fixed_scene()[1], rotation=np.eye(3), position=np.array([0.5, 0, -1]))
    frame = reference.render(one_gaussian(2, 0.2), RasterSettings(camera, 0), (0, 0, 0))
    assert frame.alpha.max() > 0.4
    torch.testing.assert_close(frame.depth, 3 * frame.alpha)


def test_antialiasing_keeps_the_area_of_a_gaussian_that_is_smaller_than_a_pixel():
    camera = replace(selfcheck.fixed_scene()[1], rotation=np.eye(3), position=np.zeros(3))
    area = 0.5 * 2 * np.pi * (0.005 * camera.fx) * (0.005 * camera.fy)
    plain, antialiased = (
        reference.render(one_gaussian(1, 0.005), RasterSettings(camera, 0, RenderMode(mode)), (0, 0, 0)).alpha.sum()
        for mode in (False, True)
    )
    assert antialiased == pytest.approx(area, rel=0.05) and plain > 2.5 * area
