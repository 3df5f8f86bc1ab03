"""A moving camera: the definitions against cameras that really move, and each back end against the definitions."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from splattrain.backends import motion, reference, selfcheck
from splattrain.backends.cpu.backend import cpu_backend
from splattrain.backends.exposure import PixelGrid
from splattrain.backends.motion import Comparison, MotionKernels
from splattrain.backends.photometric import LossWeights
from splattrain.backends.rasterizer import RasterSettings
from splattrain.geometry.camera import Camera, pixel_rays, project
from splattrain.photo import Photo

READOUT = 3 * np.array([[0.01, -0.02, 0.03, 0.05, -0.04, 0.06], [-0.02, 0.01, -0.03, -0.06, 0.05, 0.08]])
VALUES, CAMERA = selfcheck.fixed_scene()
EVERY_PIXEL = PixelGrid(motion.FIT_MARGIN, motion.FIT_MARGIN, 1)
INSIDE = np.s_[:, 8:-8, 8:-8]


def moved(camera, turn_and_move):
    turn, move = np.split(turn_and_move, 2)
    rotation = Rotation.from_rotvec(turn).as_matrix().T @ camera.rotation
    return replace(camera, rotation=rotation, position=camera.position + move @ camera.rotation)


def slope_seen_by(camera):
    """The colours and the depths of a smoothly painted slope in front of `CAMERA`."""
    rays = pixel_rays(camera) @ CAMERA.rotation.T
    origin = CAMERA.rotation @ (camera.position - CAMERA.position)
    normal = np.array([0.7, 0.8, 1])
    distances = (3 - origin @ normal) / (rays @ normal)
    points = origin + distances[..., None] * rays
    x, y = np.moveaxis(CAMERA.fx * points[..., :2] / points[..., 2:], -1, 0)
    waves = [np.sin(0.4 * x + 0.1 * y) * np.sin(0.35 * y), np.sin(0.3 * x - 0.3 * y), np.cos(0.25 * x + 0.3 * y)]
    return torch.from_numpy(0.5 + 0.3 * np.stack(waves)), torch.from_numpy(points[..., 2])


def while_turning(turn):
    """The mean of the light of many moments."""
    cameras = [moved(CAMERA, np.append(moment * turn, [0, 0, 0])) for moment in (np.arange(30) - 14.5) / 30]
    return torch.stack([slope_seen_by(camera)[0].square() for camera in cameras]).mean(0).sqrt()


def test_a_shifted_gaussian_is_where_the_camera_of_its_moment_sees_it():
    projected = reference.project(VALUES.double(), RasterSettings(CAMERA, 0, readout=READOUT / 30))
    means = VALUES[projected.rows, :3].double().numpy()
    at_rest = project(CAMERA, means)
    shifts, errors = [], []
    for row in np.flatnonzero(at_rest.in_view):
        times = np.array([at_rest.u[row] / CAMERA.width, at_rest.v[row] / CAMERA.height]) - 0.5
        seen = project(moved(CAMERA, times @ READOUT / 30), means[row : row + 1])
        shifts.append(np.hypot(seen.u - at_rest.u[row], seen.v - at_rest.v[row]))
        errors.append(np.linalg.norm(projected.centres[row].numpy() - np.concatenate([seen.u, seen.v])))
    assert np.mean(shifts) > 0.05 and np.max(errors) < 0.01 * np.max(shifts)


def test_each_projector_shifts_as_the_reference_does(new_backend):
    backend = new_backend()
    settings = RasterSettings(CAMERA, 3, readout=READOUT)
    errors = selfcheck.measure(backend, VALUES, settings, with_extras=True)
    assert max(errors.values()) < (selfcheck.TOLERANCE if backend.device.type == "cuda" else 2e-4), errors
    shifted = reference.render(VALUES.double(), settings, (0, 0, 0))
    at_rest = reference.render(VALUES.double(), RasterSettings(CAMERA, 3), (0, 0, 0))
    assert selfcheck.distance(shifted.colour, at_rest.colour) > 3 * selfcheck.TOLERANCE


def test_a_smear_is_the_photo_of_a_camera_that_turns():
    turn = np.array([0.03, -0.04, 0.02])
    sharp, _ = slope_seen_by(CAMERA)
    blurred = while_turning(turn)
    smeared = MotionKernels().smear(sharp, CAMERA, turn, is_light=True)
    assert (smeared - blurred)[INSIDE].norm() < 0.15 * (sharp - blurred)[INSIDE].norm()


@pytest.mark.parametrize("length", [0.3, 1, 2.82, 2.83, 4.5, 13])
def test_a_smear_has_the_variance_of_its_line(length):
    camera = Camera(48, 48, 1e4, 1e4, 24, 24)
    dot = torch.zeros(3, 48, 48, dtype=torch.float64)
    dot[:, 24, 24] = 1
    spread = MotionKernels().smear(dot, camera, np.array([0, length / camera.fx, 0]), is_light=False)[0].sum(0)
    assert spread.sum() == pytest.approx(1, rel=1e-4)
    assert spread @ (torch.arange(48.0).double() - 24) ** 2 == pytest.approx(length**2 / 12, rel=1e-4)


def test_smearing_a_gradient_is_nearly_autograds_way_back():
    image, gradient = torch.randn(2, 3, CAMERA.height, CAMERA.width, generator=torch.Generator().manual_seed(0))
    turn = np.array([0.02, 0.03, 0.01])
    smeared = MotionKernels().smear(image.requires_grad_(), CAMERA, turn, is_light=False)
    (right,) = torch.autograd.grad((smeared * gradient).sum(), image)
    found = MotionKernels().smear(gradient, CAMERA, turn, is_light=False)
    assert (found - right)[INSIDE].norm() < 0.15 * (gradient - right)[INSIDE].norm()


def solved(picture, columns, travel):
    """The least squares of those columns, which take the render at rest to that picture."""
    image, depth = slope_seen_by(CAMERA)
    photo = Photo(255 * picture)  # not rounded, so that a slight motion shows
    comparison = Comparison(image, torch.full_like(depth, 0.5), depth / 2, photo, CAMERA, travel, EVERY_PIXEL)
    equations = MotionKernels().equations(comparison)
    return np.linalg.lstsq(equations[:, columns], equations[:, motion.RESIDUAL], rcond=None)[0]


@pytest.mark.parametrize(("axis", "first_column"), [(2, motion.ACROSS), (1, motion.DOWN)])
def test_the_equations_give_a_readout(axis, first_column):
    travel = np.array([0, -1, 0, 3, 0, 1.0])
    right = np.array([0.004, -0.003, 0.005, 0.006])
    whole = np.append(right[:3], [0, 0, 0]) + right[3] * travel
    count = CAMERA.width if first_column == motion.ACROSS else CAMERA.height
    cameras = [moved(CAMERA, ((line + 0.5) / count - 0.5) * whole) for line in range(count)]
    picture = torch.stack([slope_seen_by(camera)[0].select(axis, line) for line, camera in enumerate(cameras)], axis)
    found = solved(picture, slice(first_column, first_column + motion.READOUT_COLUMNS), travel)
    np.testing.assert_allclose(found, right, rtol=0.1)


def test_the_equations_give_a_blur():
    turn = np.array([0.012, -0.018, 0.02])
    found = solved(while_turning(turn), slice(motion.BLUR, motion.GAIN), np.zeros(6))
    right = [turn[first] * turn[second] * (1 + (first != second)) for first, second in motion.BLUR_PAIRS]
    np.testing.assert_allclose(found, right, rtol=0.3)


def test_the_kernels_match_float64(new_backend):
    errors = selfcheck.measure_motion(new_backend(whole=True))
    assert len(errors) == 2 + motion.COLUMNS and max(errors.values()) < 1e-4, errors


@pytest.mark.parametrize(
    ("size", "turn"),
    [((1, 1), (0.1, 0.1, 0)), ((17, 3), (0, 0, 0)), ((16, 32), (0.2, 0.2, 0)), ((33, 5), (-3, 0.4, 1))],
    ids=["one pixel", "at rest", "diagonal", "past the longest"],
)
def test_smears_at_their_limits(new_backend, size, turn):
    backend = new_backend(whole=True)
    camera = Camera(*size, 30, 30, 8, 8)
    image = torch.rand(*size[::-1], 3, generator=torch.Generator().manual_seed(0)).permute(2, 0, 1)
    found = backend.motion.smear(image.to(backend.device), camera, np.array(turn, float), is_light=True)
    right = MotionKernels().smear(image.double(), camera, np.array(turn, float), is_light=True)
    assert selfcheck.distance(found, right) < 1e-4


def test_the_cpus_loss_sees_nothing_beyond_a_smears_edge():
    backend = cpu_backend(threads=2)
    camera = Camera(37, 21, 30, 30, 18, 10)
    smeared = backend.motion.smear(torch.rand(3, 21, 37), camera, np.array([0.1, 0.2, 0]), is_light=True)
    photo = Photo(torch.zeros(3, 21, 37, dtype=torch.uint8))
    in_place, copied = (
        backend.loss(each, photo, (0, 0, 0), LossWeights(1)).value for each in (smeared, smeared.clone())
    )
    assert in_place == copied
