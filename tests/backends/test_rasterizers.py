"""Every rasterizer against float64 autograd."""

import dataclasses

import pytest
import torch

from splattrain.backends import model, reference, selfcheck
from splattrain.backends.rasterizer import FrameGradients, Rasterizer, RasterSettings, ScreenGaussians
from splattrain.geometry.gaussians import OPACITY
from splattrain.geometry.splat import RenderMode
from tests.support.gpu_paths import EVERY_PATH
from tests.support.steps import ADAM, BLACK, table, up_to_the_projector

MODES = pytest.mark.parametrize("mode", [RenderMode(), RenderMode(antialiased=True)], ids=["classic", "antialiased"])


def tolerance(backend):
    return selfcheck.TOLERANCE if backend.device.type == "cuda" else 2e-4


def assert_near(found, right, limit):
    assert (found.cpu() - right).norm() < limit * right.norm()


@EVERY_PATH
@MODES
@pytest.mark.parametrize(("degree", "with_extras"), [(3, True), (2, False), (1, True), (0, False)])
def test_render_and_gradients(new_backend, degree, with_extras, mode):
    backend = new_backend()
    values, camera = selfcheck.fixed_scene(seed=3 - degree)
    values[::2, 3:6] -= 1.5  # small enough for antialiasing to matter
    settings = RasterSettings(camera, degree, mode, blur=0.1 if degree == 2 else 0.3)
    errors = selfcheck.measure(backend, values, settings, with_extras, in_halves=not with_extras)
    assert len(errors) == 7 + (degree > 0) + 3 * with_extras
    assert max(errors.values()) < tolerance(backend), errors


@MODES
@pytest.mark.parametrize("case", ["opaque", "clamped jacobian", "needles"])
def test_gradients_at_the_rasterizers_limits(new_backend, case, mode):
    values, camera = selfcheck.fixed_scene(60)
    if case == "opaque":  # alpha is capped, and pixels end early
        values[:, OPACITY] += 7
        values[:, 3:6] += 0.7
    elif case == "clamped jacobian":
        sideways = torch.from_numpy(camera.rotation[0] + camera.rotation[1]).float()
        values[:, :3] = 0.2 * values[:, :3] + 2.6 * sideways * torch.tensor([1, -1]).repeat(30)[:, None]
        values[:, 3:6] = 0.1 * values[:, 3:6] + 0.2
    else:
        values[:, 3:6] += torch.tensor([1.5, -2, -2] if mode.antialiased else [1.5, -4, -4])
    errors = selfcheck.measure(new_backend(), values, RasterSettings(camera, 3, mode), with_extras=True)
    # In float32, a conic's gradient keeps few digits of a needle's length.
    assert max(errors.values()) < selfcheck.TOLERANCE * (3 if case == "needles" else 1), errors


@MODES
def test_opacity_noise(new_backend, mode):
    values, camera = selfcheck.fixed_scene(90)
    backend = new_backend()
    noise = 2 * torch.randn(90, generator=torch.Generator().manual_seed(0)).to(backend.device)
    noisy = RasterSettings(camera, 3, mode, opacity_noise=noise)
    assert max(selfcheck.measure(backend, values, noisy).values()) < selfcheck.TOLERANCE
    plain = backend.rasterizer.draw(backend.model, RasterSettings(camera, 3, mode), BLACK).colour.clone()
    assert (backend.rasterizer.draw(backend.model, noisy, BLACK).colour - plain).norm() > 0.05 * plain.norm()


@EVERY_PATH
def test_the_gradients_are_the_same_without_statistics(new_backend):
    values, camera = selfcheck.fixed_scene()
    backend = new_backend()
    errors = selfcheck.measure(backend, values, RasterSettings(camera, 3, with_statistics=False), with_extras=True)
    assert max(errors.values()) < tolerance(backend), errors
    assert table(backend, "statistics").any() == (backend.name == "CPU")


def test_drawing_needs_no_model(new_backend):
    backend = new_backend()
    assert max(selfcheck.measure_drawing(backend.rasterizer).values()) < tolerance(backend)
    assert backend.model.count == 0


def test_the_fused_step_gives_the_same_camera_gradient(new_backend):
    values, camera = selfcheck.fixed_scene()
    backend = new_backend()
    projector = backend.rasterizer.projector
    backend.model.load(values, 3)
    right = projector.backward(backend.model, *up_to_the_projector(backend, camera)[:2], with_camera=True)[1]
    found = projector.backward_and_step(
        backend.model, *up_to_the_projector(backend, camera)[:2], ADAM, with_camera=True
    )
    assert_near(torch.cat(found), torch.cat(right).cpu(), 1e-4)


@EVERY_PATH
@MODES
def test_the_plain_forms_and_the_statistics(new_backend, mode):
    values, camera = selfcheck.fixed_scene()
    backend = new_backend()
    settings = RasterSettings(camera, 3, mode, for_training=True)
    planes = torch.rand(6, camera.height, camera.width, generator=torch.Generator().manual_seed(0))
    given, error = FrameGradients(planes[:3] - 0.3, planes[3] - 0.5, planes[4] - 0.5), planes[5]

    exact = reference.project(values.double().requires_grad_(), settings)
    exact = reference.Projected(exact.rows, *(field.detach().requires_grad_() for field in exact[1:]))
    offsets = reference.pixel_offsets(exact.centres, camera)
    weights = reference.blend_weights(offsets, exact.conics, exact.opacities)
    frame = reference.composite(weights, exact, BLACK)
    outputs = [frame.colour, frame.alpha, frame.depth]
    *right, by_pixel = torch.autograd.grad(outputs, [*exact[1:], offsets], [plane.double() for plane in given])
    right += [by_pixel.abs().sum((1, 2)), (weights * error).sum((1, 2)).detach()]
    seen = weights.sum((1, 2)) > 0

    backend.model.load(values, 3)
    projected = backend.rasterizer.projector.forward(backend.model, settings)
    for name in ScreenGaussians._fields[:5]:
        assert_near(getattr(projected.plain(), name).cpu()[exact.rows[seen]], getattr(exact, name)[seen], 1e-4)
    drawn = backend.rasterizer.blender.forward(projected, BLACK, with_depth=True)
    on_device = FrameGradients(*(plane.to(backend.device) for plane in given))
    gradients = backend.rasterizer.blender.backward(drawn, on_device, error.to(backend.device))
    for found, expected in zip(gradients.plain(), right, strict=True):
        assert_near(found.cpu()[exact.rows], expected, 10 * tolerance(backend))

    backend.rasterizer.projector.backward(backend.model, projected, gradients)
    half = torch.tensor([camera.width, camera.height]) / 2
    statistics = {
        model.VIEWS: seen.double(),
        model.ABSOLUTE_GRADIENT: (right[5] * half).norm(dim=1),
        model.SIGNED_GRADIENT: (right[0] * half).norm(dim=1),
        model.ERROR: right[6] / (camera.width * camera.height),
    }
    for column, expected in statistics.items():
        assert_near(table(backend, "statistics")[exact.rows, column], expected, 10 * tolerance(backend))


@pytest.mark.parametrize("fault", ["changed in place", "stale"])
def test_a_frame_that_was_misused_never_gives_wrong_gradients(new_backend, fault):
    values, camera = selfcheck.fixed_scene()
    backend = new_backend()
    backend.model.load(values, 3)
    rasterizer, settings = backend.rasterizer, RasterSettings(camera, 3, for_training=True)
    given = FrameGradients(torch.ones(3, camera.height, camera.width, device=backend.device))
    error = given.colour[0]
    right = rasterizer.blender.backward(rasterizer.draw(backend.model, settings, BLACK), given, error).plain()
    right = right.opacities.cpu().clone()
    frame = rasterizer.draw(backend.model, settings, BLACK)
    if fault == "stale":
        rasterizer.draw(backend.model, dataclasses.replace(settings, camera=camera.resized(30, 20)), (1, 1, 1))
    else:
        frame.colour.mul_(2)
    try:
        found = rasterizer.blender.backward(frame, given, error).plain().opacities
    except RuntimeError:
        return
    assert_near(found, right, 1e-4)


@MODES
@pytest.mark.parametrize("projector_is_the_cpus", [False, True])
def test_the_halves_of_two_rasterizers_work_together(gsplat_on_cpu, projector_is_the_cpus, mode):
    from splattrain.backends.cpu.backend import cpu_backend
    from tests.support import standins

    own, other = cpu_backend(), standins.backend()
    if not projector_is_the_cpus:
        own, other = other, own
    mixed = dataclasses.replace(own, rasterizer=Rasterizer(own.rasterizer.projector, other.rasterizer.blender))
    values, camera = selfcheck.fixed_scene()
    errors = selfcheck.measure(mixed, values, RasterSettings(camera, 3, mode), with_extras=True)
    assert max(errors.values()) < 1e-3, errors
