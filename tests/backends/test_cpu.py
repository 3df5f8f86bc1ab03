"""The CPU kernels use raw pointers, so they get extreme values, odd sizes and other processors.

Their wrappers lend out working memory, so they are also checked for needless copies and for stale use.
"""

import dataclasses
import json
import platform
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from splattrain.backends import reference, selfcheck
from splattrain.backends.channels import PlainGradients, PlainProjected
from splattrain.backends.cpu import blender as cpu_blender
from splattrain.backends.cpu.backend import cpu_backend, cpu_rasterizer
from splattrain.backends.cpu.totals import register_lanes
from splattrain.backends.model import TABLES, AdamSettings, Gradients, LearningRates
from splattrain.backends.photometric import LossWeights, torch_loss
from splattrain.backends.rasterizer import (
    FrameGradients,
    RasterSettings,
    ScreenGaussians,
)
from splattrain.geometry.splat import RenderMode
from splattrain.photo import Photo
from tests.support.runs import succeed
from tests.support.steps import BLACK, random_photo, table, up_to_the_projector

pytestmark = pytest.mark.slow

ADAM = AdamSettings(LearningRates(1e-3, 1e-2, 1e-3, 1e-2, 1e-2, 1e-3))
EXTREMES = [np.nan, np.inf, -np.inf, 0.0, 3e38, -3e38, 1e19, -1e19, 1e-40, 88.0, -88.0, 40.0, -40.0, 15.0, 1e6, -3.4]
GREY = (0.1, 0.2, 0.3)


def loaded(count=96, rule="visible"):
    values, camera = selfcheck.fixed_scene(count)
    backend = cpu_backend(rule)
    backend.model.load(values, 3)
    return backend, camera


def step(backend, camera, with_extras=False):
    """Gives the image and the loss, and with the extras the camera's gradient."""
    projector = backend.rasterizer.projector
    blender = backend.rasterizer.blender
    projected = projector.forward(backend.model, RasterSettings(camera, 3, RenderMode(with_extras), for_training=True))
    frame = blender.forward(projected, GREY, with_depth=with_extras)
    photo = Photo(torch.full((3, camera.height, camera.width), 90, dtype=torch.uint8))
    loss = backend.loss(frame.colour, photo, GREY, LossWeights(0.2), frame.alpha if with_extras else None)
    extras = [1e-4 * loss.error, -1e-5 * loss.error] if with_extras else []
    gradients = blender.backward(frame, FrameGradients(loss.gradient, *extras), loss.error)
    camera_gradient = projector.backward_and_step(
        backend.model, projected, gradients, ADAM, loss.is_finite, with_camera=with_extras
    )
    return [frame.colour.clone(), loss.value, *(camera_gradient or [])]


def assert_draws_like_the_reference(values, drawable):
    settings = RasterSettings(selfcheck.fixed_scene()[1], 3)
    rasterizer = cpu_rasterizer()
    found = rasterizer.draw(rasterizer.projector.upload(values, 3), settings, BLACK)
    right = reference.render(drawable.double(), settings, BLACK)
    torch.testing.assert_close(found.colour, right.colour.float(), atol=1e-4, rtol=0)


@pytest.mark.parametrize("with_extras", [False, True])
def test_results_do_not_depend_on_the_thread_count(with_extras):
    values, camera = selfcheck.fixed_scene(3000)
    values[:, 3:6] -= 1.5
    values[1000:2000, :3] = values[:1000, :3]  # equal depths
    results = []
    for threads in (1, 2, 7):
        backend = cpu_backend(threads=threads)
        backend.model.load(values, 3)
        outputs = [output for _ in range(3) for output in step(backend, camera.resized(200, 141), with_extras)]
        results.append([*outputs, *(table(backend, name) for name in TABLES)])
    assert all(torch.equal(a, b) for other in results[1:] for a, b in zip(results[0], other, strict=True))


def test_the_cameras_gradient_sums_over_every_claim_of_blocks():
    values, camera = selfcheck.fixed_scene(1100)
    values[:, 3:6] -= 1.5
    errors = selfcheck.measure(cpu_backend(), values, RasterSettings(camera.resized(40, 30), 3), with_extras=True)
    assert max(errors.values()) < 1e-3, errors


@pytest.mark.parametrize("size", [(1, 1), (1, 70), (70, 1), (4, 4), (32, 32), (33, 31), (64, 65)])
def test_any_image_size(size):
    values, camera = selfcheck.fixed_scene(17)
    errors = selfcheck.measure(cpu_backend(), values, RasterSettings(camera.resized(*size), 3), with_extras=True)
    assert max(errors.values()) < 1e-3, errors


def test_no_gaussians_at_all():
    backend, camera = loaded(0)
    image, _, position, rotation = step(backend, camera, with_extras=True)
    assert torch.equal(image, torch.tensor(GREY)[:, None, None].expand_as(image))
    assert not position.any() and not rotation.any()


@given(
    st.lists(
        st.tuples(st.integers(0, 39), st.integers(0, 58) | st.integers(0, 10), st.sampled_from(EXTREMES)), max_size=60
    ),
    st.sampled_from([(1, 1), (5, 3), (75, 53)]),
    st.sampled_from(["dense", "visible"]),
    st.booleans(),
)
def test_extreme_gaussians_spoil_no_other(changes, size, rule, with_extras):
    values, camera = selfcheck.fixed_scene(40)
    for row, column, value in changes:
        values[row, column] = value
    backend = cpu_backend(rule)
    backend.model.load(values, 3)
    for _ in range(2):
        image, _, *camera_gradient = step(backend, camera.resized(*size), with_extras)
        assert all(output.isfinite().all() for output in (image, *camera_gradient))
    assert torch.equal(table(backend, "values").isfinite(), values.isfinite())
    assert all(table(backend, name).isfinite().all() for name in ("first_moments", "second_moments"))


@pytest.mark.parametrize(
    ("columns", "value"),
    [(2, -30), (slice(0, 59, 7), np.nan), (slice(6, 10), 0), (4, np.inf)],
    ids=["behind", "nan", "zero quaternion", "infinite scale"],
)
def test_undrawable_gaussians_are_as_good_as_absent(columns, value):
    values, _ = selfcheck.fixed_scene(40)
    values[:20, columns] = value
    assert_draws_like_the_reference(values, drawable=values[20:])


@pytest.mark.parametrize("log_scale", [-30.0, 12.0])
def test_tiny_and_huge_gaussians(log_scale):
    values, _ = selfcheck.fixed_scene(20)
    values[:, 3:6] = log_scale
    assert_draws_like_the_reference(values, drawable=values)


@pytest.mark.parametrize("output", ["alpha", "depth"])
def test_gradients_with_none_for_the_colour(output):
    values, camera = selfcheck.fixed_scene(30)
    backend, _ = loaded(30)
    settings = RasterSettings(camera, 3, for_training=True)
    exact = values.double().requires_grad_()
    (right,) = torch.autograd.grad(getattr(reference.render(exact, settings, GREY), output).sum(), exact)

    projected = backend.rasterizer.projector.forward(backend.model, settings)
    frame = backend.rasterizer.blender.forward(projected, GREY, with_depth=True)
    ones = torch.ones_like(frame.alpha)
    given = FrameGradients(torch.zeros_like(frame.colour), **{output: ones})
    gradients = backend.rasterizer.blender.backward(frame, given, ones)
    found = backend.model.gradient_rows(backend.rasterizer.projector.backward(backend.model, projected, gradients)[0])
    assert (found - right).norm() < 1e-3 * right.norm()


@pytest.mark.parametrize("antialiased", [False, True])
@pytest.mark.parametrize("foreign", ["projected", "gradients"])
def test_a_step_through_the_plain_forms_is_the_same(foreign, antialiased):
    results = []
    for through_plain in (None, foreign):
        backend, camera = loaded()
        projector = backend.rasterizer.projector
        settings = RasterSettings(camera, 3, RenderMode(antialiased), for_training=True)
        projected = projector.forward(backend.model, settings)
        handed = PlainProjected(settings, projected.plain()) if through_plain == "projected" else projected
        frame = backend.rasterizer.blender.forward(handed, GREY, with_depth=True)
        planes = torch.rand(6, camera.height, camera.width, generator=torch.Generator().manual_seed(0))
        gradients = backend.rasterizer.blender.backward(frame, FrameGradients(planes[:3], *planes[3:5]), planes[5])
        if through_plain == "gradients":
            gradients = PlainGradients(gradients.plain())
        rows, camera_gradient = projector.backward(backend.model, projected, gradients, with_camera=True)
        rows = backend.model.gradient_rows(rows)
        results.append([frame.colour, frame.depth, *rows.T, *camera_gradient, *table(backend, "statistics").T])
    for right, found in zip(*results, strict=True):
        assert (found - right).norm() < 1e-4 * right.norm()


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 200), st.sampled_from(EXTREMES)), max_size=30))
def test_extreme_foreign_gaussians_spoil_no_other(changes):
    backend, camera = loaded(40)
    settings = RasterSettings(camera, 3)
    gaussians = backend.rasterizer.projector.forward(backend.model, settings).plain()
    for field, index, value in changes:
        elements = gaussians[field].view(-1)
        if not elements.is_floating_point():
            value = int(np.clip(np.nan_to_num(value), -(2**31), 2**31 - 1))
        elements[index % len(elements)] = value
    frame = backend.rasterizer.blender.forward(PlainProjected(settings, gaussians), GREY)
    assert frame.colour.isfinite().all()
    gradients = backend.rasterizer.blender.backward(frame, FrameGradients(torch.ones_like(frame.colour)), frame.alpha)
    assert gradients.plain().colours.isfinite().all()


@pytest.mark.parametrize("mask", [False, True])
@pytest.mark.parametrize("size", [(75, 53), (64, 32), (3, 1)])
def test_the_loss_of_a_frame_in_the_blenders_own_planes(size, mask):
    backend, camera = loaded()
    camera = camera.resized(*size)
    frame = backend.rasterizer.draw(backend.model, RasterSettings(camera, 3), GREY)
    drawn = frame.colour.clone()
    photo = random_photo(camera, alpha=True, mask=mask)
    found = backend.loss(frame.colour, photo, GREY, LossWeights(0.3, 0.7), frame.alpha)
    assert torch.equal(frame.colour, drawn)
    right = torch_loss(drawn.double(), photo, GREY, LossWeights(0.3, 0.7), frame.alpha.double())
    assert found.value.item() == pytest.approx(right.value.item(), rel=1e-5)
    assert (found.gradient - right.gradient).norm() < 1e-4 * right.gradient.norm()


def test_part_of_a_frame_is_not_taken_for_the_whole():
    backend, camera = loaded()
    corner = backend.rasterizer.draw(backend.model, RasterSettings(camera, 3), GREY).colour[:, :50, :70]
    photo = random_photo(camera.resized(70, 50))
    right = torch_loss(corner.double(), photo, GREY, LossWeights(1.0)).value.item()
    assert backend.loss(corner, photo, GREY, LossWeights(1.0)).value.item() == pytest.approx(right, rel=1e-5)


def test_a_plain_step_copies_no_image(monkeypatch):
    backend, camera = loaded()
    copies = []
    copy = torch.Tensor.copy_
    monkeypatch.setattr(torch.Tensor, "copy_", lambda to, source: copies.append(source.shape) or copy(to, source))
    step(backend, camera)
    assert not copies
    backend.loss(torch.zeros(3, camera.height, camera.width), random_photo(camera), GREY, LossWeights(0.2))
    assert copies == [(3, camera.height, camera.width)]


def test_drawing_allocates_nothing_for_training():
    values, camera = selfcheck.fixed_scene(20_000)
    values[:, 3:6] -= 2
    rasterizer = cpu_rasterizer()
    selfcheck.measure_drawing(rasterizer)  # compiles
    tracemalloc.start()
    try:
        rasterizer.draw(rasterizer.projector.upload(values, 3), RasterSettings(camera, 3), BLACK)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert values.nbytes < peak < 1.6 * values.nbytes  # the values, and 0.3 times as much for the splats


def test_drawing_and_training_in_inference_mode():
    with torch.inference_mode():
        backend, camera = loaded()
        found = step(backend, camera)[0]
    assert torch.equal(found, step(loaded()[0], camera)[0])


@pytest.mark.parametrize("fault", ["colour", "alpha", "depth", "blend", "projection", "release"])
def test_the_blender_refuses_a_frame_that_is_no_longer_as_it_was_drawn(fault):
    backend, camera = loaded()
    rasterizer = backend.rasterizer
    projected = rasterizer.projector.forward(backend.model, RasterSettings(camera, 3, for_training=True))
    frame = rasterizer.blender.forward(projected, GREY, with_depth=True)
    if fault == "blend":
        rasterizer.blender.forward(projected, BLACK)
    elif fault == "projection":
        rasterizer.projector.forward(backend.model, RasterSettings(camera, 0))
    elif fault == "release":
        rasterizer.release()
    else:
        getattr(frame, fault).detach()[0].add_(1)
    with pytest.raises(RuntimeError, match=r"stale|in place"):
        rasterizer.blender.backward(frame, FrameGradients(torch.ones_like(frame.colour)), frame.alpha)


@pytest.mark.parametrize("fault", ["blend", "projection", "step", "keep_rows"])
def test_the_projector_refuses_what_is_stale(fault):
    backend, camera = loaded()
    projector = backend.rasterizer.projector
    projected, gradients, _ = up_to_the_projector(backend, camera)
    if fault == "blend":
        backend.rasterizer.blender.forward(projected, BLACK)
    elif fault == "projection":
        projector.forward(backend.model, RasterSettings(camera, 0))
    elif fault == "step":
        projector.backward_and_step(backend.model, projected, gradients, ADAM)
    else:
        backend.model.keep_rows(torch.arange(96) < 5)
    with pytest.raises(RuntimeError, match="stale"):
        projector.backward(backend.model, projected, gradients)
    with pytest.raises(RuntimeError, match="stale"):
        projector.backward_and_step(backend.model, projected, gradients, ADAM)


def test_a_second_backward_pass_leaves_the_first_ones_results():
    backend, camera = loaded()
    projector = backend.rasterizer.projector
    projected = projector.forward(backend.model, RasterSettings(camera, 3, for_training=True))
    frame = backend.rasterizer.blender.forward(projected, GREY)
    both = [
        backend.rasterizer.blender.backward(frame, FrameGradients(torch.full_like(frame.colour, size)), frame.alpha)
        for size in (1, 2)
    ]
    first, second = (projector.backward(backend.model, projected, gradients)[0].values[0] for gradients in both)
    assert first.any()
    torch.testing.assert_close(2 * first, second)


def test_too_many_intersections_for_the_memory_are_an_error_and_not_a_kill(monkeypatch):
    backend, camera = loaded()
    monkeypatch.setattr(cpu_blender, "_UNCHECKED_BYTES", 0)
    monkeypatch.setattr(cpu_blender, "available_memory", lambda: 8000)  # the scene has about 200
    backend.rasterizer.draw(backend.model, RasterSettings(camera, 3), BLACK)
    with pytest.raises(MemoryError, match="tile intersections"):
        backend.rasterizer.draw(backend.model, RasterSettings(camera, 3, for_training=True), BLACK)


def test_wrong_shapes_are_refused_before_a_kernel_sees_them():
    values, camera = selfcheck.fixed_scene()
    backend = cpu_backend()
    model = backend.model
    rasterizer = backend.rasterizer
    model.load(values[:, :14], 0)
    settings = RasterSettings(camera, 0)
    frame = rasterizer.draw(model, settings, BLACK)
    small = torch.zeros(5, 5)
    photo = random_photo(camera)
    too_few = ScreenGaussians(*(torch.ones(shape) for shape in [(3, 2), (3, 3), (3,), (3, 3), (2,), (3, 2)]))
    for call in (
        lambda: backend.loss(frame.colour, random_photo(camera.resized(5, 5)), BLACK, LossWeights(0.2)),
        lambda: backend.loss(frame.colour, dataclasses.replace(photo, keep=small), BLACK, LossWeights(0.2)),
        lambda: backend.loss(frame.colour, photo, BLACK, LossWeights(0.2), small),
        lambda: backend.loss(frame.alpha, photo, BLACK, LossWeights(0.2)),
        lambda: rasterizer.blender.backward(frame, FrameGradients(frame.colour), small),
        lambda: rasterizer.blender.backward(frame, FrameGradients(frame.colour, small), frame.alpha),
        lambda: rasterizer.blender.forward(PlainProjected(settings, too_few), BLACK),
        lambda: rasterizer.projector.forward(model, RasterSettings(camera, 0, opacity_noise=small[0])),
        lambda: rasterizer.projector.upload(values, 2),
        lambda: model.write("values", 90, values[:, :14]),
        lambda: model.keep_rows(torch.ones(97, dtype=torch.bool)),
        lambda: model.step(Gradients([torch.zeros(6, 59, 16)], torch.ones(6, 16)), ADAM),
    ):
        with pytest.raises(ValueError, match="not fit"):
            call()
    with pytest.raises(ValueError, match="without depth"):
        rasterizer.blender.backward(frame, FrameGradients(frame.colour, depth=frame.alpha), frame.alpha)
    with pytest.raises(ValueError, match="SH degree"):
        rasterizer.draw(model, RasterSettings(camera, 3), BLACK)
    with pytest.raises(ValueError, match="SH degree"):
        model.allocate(5, 4)


@pytest.mark.cpu_targets
@pytest.mark.skipif(platform.machine() != "x86_64" or register_lanes() < 8, reason="needs an x86 processor with AVX2")
def test_kernels_with_numbas_target_set_to_avx2(tmp_path):
    target = {
        "NUMBA_CPU_NAME": "haswell",
        "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma,+bmi,+bmi2",
        "NUMBA_CACHE_DIR": str(tmp_path),
    }
    files = [
        Path(__file__).with_name(f"test_{name}.py") for name in ("rasterizers", "losses", "models", "motion", "cpu")
    ]
    chosen = "cpu and not two_rasterizers and not target"
    log = succeed(*files, "-k", chosen, program=[sys.executable, "-m", "pytest"], env=target)
    assert " passed" in log


@pytest.mark.cpu_targets
@pytest.mark.skipif(platform.machine() != "x86_64", reason="starts from code for x86")
def test_kernels_are_vectorised_for_every_target(tmp_path):
    program = [sys.executable, "-m", "tests.support.cross_compile"]
    root = Path(__file__).parents[2]
    found = json.loads(succeed(program=program, cwd=root, env={"NUMBA_CACHE_DIR": str(tmp_path)}))
    assert found["error with sixteen-lane totals"] < 1e-4
    for target in ("NEON", "AVX2", "AVX-512"):
        assert len(found[target]) == 6
        assert all(vector > 20 and vector > 4 * scalar for vector, scalar in found[target].values()), found[target]


@pytest.mark.parametrize(("hidden_transmittance", "has_gradient"), [(0, True), (0.03, True), (0.1, False)])
def test_a_gaussian_that_is_all_but_hidden_is_drawn_but_gets_no_gradient(hidden_transmittance, has_gradient):
    """A veil over the whole picture lets 5% through."""
    camera = selfcheck.fixed_scene()[1]
    gaussians = ScreenGaussians(
        centres=torch.tensor([[10.0, 10.0]] * 2),
        conics=torch.tensor([[1e-7, 0, 1e-7], [0.1, 0, 0.1]]),
        opacities=torch.tensor([0.95, 0.5]),
        colours=torch.tensor([[1.0, 0, 0], [0, 1.0, 0]]),
        depths=torch.tensor([1.0, 2.0]),
        radii=torch.tensor([[1000, 1000], [12, 12]], dtype=torch.int32),
    )
    blender = cpu_rasterizer().blender

    def blended(threshold):
        settings = RasterSettings(camera, 0, for_training=True, hidden_transmittance=threshold)
        frame = blender.forward(PlainProjected(settings, gaussians), BLACK)
        gradients = blender.backward(frame, FrameGradients(torch.ones_like(frame.colour)), frame.alpha.clone())
        return frame.colour.clone(), gradients.plain().opacities.clone()

    exact_colour, (exact_veil, exact_behind) = blended(0)
    colour, (veil, behind) = blended(hidden_transmittance)
    assert torch.equal(colour, exact_colour)
    assert veil == exact_veil
    assert exact_behind > 0
    assert behind == (exact_behind if has_gradient else 0)


@pytest.mark.parametrize(("hidden_transmittance", "is_drawn"), [(0, True), (0.05, True), (0.1, False)])
def test_the_blend_ends_at_the_square_of_the_hidden_transmittance(hidden_transmittance, is_drawn):
    """A red veil lets 0.5% through. Behind it are a hundred faint black Gaussians, and then a green one."""
    count = 102
    colours = torch.zeros(count, 3)
    colours[0, 0] = colours[-1, 1] = 1
    gaussians = ScreenGaussians(
        centres=torch.full((count, 2), 10.0),
        conics=torch.tensor([[1e-7, 0, 1e-7]] * count),
        opacities=torch.tensor([0.995] + [0.005] * 100 + [0.9]),
        colours=colours,
        depths=torch.arange(1.0, count + 1),
        radii=torch.full((count, 2), 1000, dtype=torch.int32),
    )
    settings = RasterSettings(selfcheck.fixed_scene()[1], 0, hidden_transmittance=hidden_transmittance)
    red, green, _ = cpu_rasterizer().blender.forward(PlainProjected(settings, gaussians), BLACK).colour[:, 10, 10]
    assert red == pytest.approx(0.995, rel=1e-4)
    assert green == pytest.approx(0.005 * 0.995**100 * 0.9 if is_drawn else 0, rel=0.01)
