"""The normal loss: its value on known surfaces, and its gradients on every back end."""

from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import torch

from splattrain import Config
from splattrain.backends import reference, selfcheck
from splattrain.backends.photometric import LossWeights, loss_terms
from splattrain.backends.rasterizer import BLUR, Frame, RasterSettings
from splattrain.backends.selfcheck.rasterizer import GROUPS
from splattrain.geometry.camera import Camera, pixel_rays
from splattrain.geometry.splat import RenderMode
from splattrain.training.parallel.process_group import ProcessGroup
from splattrain.training.step import StepSettings, training_step
from splattrain.training.terms import normals
from splattrain.training.terms.normals import Normals, gaussian_normals, normal_loss
from splattrain.training.terms.term import Context, Sample
from tests.support.steps import ADAM, random_photo

CAMERA = Camera(42, 32, 60, 50, 20, 17, np.eye(3), np.zeros(3))
INNER_SHARE = 40 * 30 / (42 * 32)
TILTED = np.array([0.36, -0.48, -0.8])
FACING = np.array([0.0, 0.0, -1.0])
BACKGROUND = (0.2, 0.5, 0.8)


def plane(normal, blended_normal, distance=3.0):
    """An opaque one."""
    rays = pixel_rays(CAMERA)
    depth = torch.tensor(-distance * rays[..., 2] / (rays @ normal))
    return Frame(torch.tensor(blended_normal)[:, None, None].expand(3, *depth.shape), torch.ones_like(depth), depth)


@pytest.mark.parametrize("distance", [1e-6, 3, 1e6])
def test_on_a_plane_the_loss_is_one_less_the_cosine(distance):
    assert normal_loss(plane(TILTED, TILTED, distance), CAMERA, None) == pytest.approx(0, abs=1e-6)
    assert normal_loss(plane(TILTED, FACING, distance), CAMERA, None) == pytest.approx(0.2 * INNER_SHARE, abs=1e-6)


def test_an_objects_edge_and_masked_pixels_cost_nothing():
    step = plane(FACING, FACING)
    step.depth[:, 20:] *= 2
    assert normal_loss(step, CAMERA, None) == pytest.approx(0, abs=1e-6)
    assert normal_loss(plane(TILTED, FACING), CAMERA, torch.zeros(32, 42)) == 0


def test_a_discs_normal_is_its_thin_axis_and_a_balls_points_at_the_camera():
    quarter_turn_about_x = [1, 1, 0, 0]  # it takes y to z
    discs = [[1.0, 0, depth, 0, -8, 0, *quarter_turn_about_x, 0] for depth in (2, -2)]
    ball = [3.0, 0, 4, -2, -2, -2, *quarter_turn_about_x, 0]
    found = gaussian_normals(torch.tensor([*discs, ball]), CAMERA)
    np.testing.assert_allclose(found, [[0, 0, -1], [0, 0, 1], [-0.6, 0, -0.8]], atol=1e-6)


def exact_gradients(values, camera, weight):
    values = values.double().requires_grad_()
    projected = reference.project(values, RasterSettings(camera, 3))
    offsets = reference.pixel_offsets(projected.centres, camera)
    weights = reference.blend_weights(offsets, projected.conics, projected.opacities)
    image = reference.composite(weights, projected, BACKGROUND).colour
    with_normals = projected._replace(colours=gaussian_normals(values[projected.rows], camera))
    on_normals = normal_loss(reference.composite(weights, with_normals, (0, 0, 0)), camera, None)
    on_photo = loss_terms(image, random_photo(camera, False, False), BACKGROUND).reported(LossWeights(0.2))
    return torch.autograd.grad(on_photo + weight * on_normals, values)[0]


def test_the_gradients_are_those_of_float64_autograd(new_backend, monkeypatch):
    monkeypatch.setattr(normals, "_EVERY", 1)
    values, camera = selfcheck.fixed_scene(60)
    camera = replace(camera, cx=camera.cx + 5)
    backend = new_backend("dense")
    backend.model.load(values, 3)
    group = ProcessGroup()
    config = Config(smooth_surfaces=True).replace(recipe={"normal_weight": 1})
    term = Normals.create(Context(config, None, None, backend.device, group, print, pytest.fail))
    sample = Sample(0, 0.5, None, camera, random_photo(camera, False, False, backend.device), BACKGROUND)
    settings = StepSettings(3, RenderMode(), None, 0.0, BLUR, True, LossWeights(0.2), ADAM)
    with mock.patch.object(backend.model, "step") as adams_step:
        training_step(backend, term, group, sample, settings)

    found = backend.model.gradient_rows(adams_step.call_args.args[0]).cpu()
    exact = exact_gradients(values, camera, weight=1)
    assert (exact - exact_gradients(values, camera, weight=0)).norm() > 0.1 * exact.norm()
    for name, columns in GROUPS.items():
        assert (found[:, columns] - exact[:, columns]).norm() < 1e-3 * exact[:, columns].norm(), name
