"""The compiled Triton kernels, at their limits. The `new_backend` tests hold them to the reference."""

import contextlib
import dataclasses
import itertools
import json
import math
import sys
from pathlib import Path

import pytest
import torch

from splattrain import Config
from splattrain.backends import selfcheck
from splattrain.backends.gpu.paths import GpuPath
from splattrain.backends.model import TABLES, VIEWS, AdamSettings, LearningRates
from splattrain.backends.photometric import LossWeights, torch_loss
from splattrain.backends.rasterizer import FrameGradients, RasterSettings
from splattrain.geometry.gaussians import MEAN, OPACITY, ROTATION, SCALE, SH, column_count
from splattrain.geometry.splat import RenderMode
from splattrain.photo import Photo
from splattrain.training.loop import Loop
from splattrain.training.parallel.process_group import ProcessGroup
from splattrain.training.terms.exposure import Exposure
from tests.support import gpu_paths, ptx, terms
from tests.support.runs import succeed, train, warnings_in
from tests.support.steps import ADAM, BLACK, random_photo, step, table

pytest.importorskip("triton")

from splattrain.backends.gpu.triton import binning
from splattrain.backends.gpu.triton.exposure import TritonExposure
from splattrain.backends.gpu.triton.layout import FOOTPRINT_ROWS, PROJECTED_ROWS, STEPPED_ROWS
from splattrain.backends.gpu.triton.loss import triton_loss

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
ROWS_OF_A_PROGRAM = {
    "project": PROJECTED_ROWS,
    "footprint_backward": FOOTPRINT_ROWS,
    "colour_backward": STEPPED_ROWS,
    "adam_step": STEPPED_ROWS,
}


def test_a_step_passes_over_the_visible_rows_once_for_each_use_and_leaves_the_others(triton_on_cpu):
    """Projection reads the values, and the last kernel updates them, 59 first moments and 29 second ones."""
    values, camera = selfcheck.fixed_scene()
    values[48:, 2] -= 50
    backend = gpu_paths.backend(GpuPath.TRITON, "auto")
    backend.model.load(values, 3)
    tables = [backend.model.tables[name] for name in TABLES[:3]]
    touched_by_launch = []

    def note(addresses):
        for each in tables:
            is_within = (addresses >= each.data_ptr()) & (addresses < each.data_ptr() + each.nbytes)
            touched_by_launch[-1].update(addresses[is_within].tolist())

    def watched(call):
        touched_by_launch.append(set())
        return dataclasses.replace(call, on_global_access=note)

    with ptx.running(watched):
        step(backend, camera.resized(32, 23))
    seen = int(table(backend, "statistics")[:, VIEWS].sum())
    further_cells = sum(map(len, touched_by_launch)) / seen - (3 * 59 + 29)
    assert 30 < seen <= 48 and 0 <= further_cells < 0.5 * 59


def after_many_rows(call):
    """A kernel that takes blocks of rows sees its rows as the last of a huge model.

    Its pointers are moved back by the rows before them, and only the last programs run, so this takes no memory.
    """
    if call.name not in ROWS_OF_A_PROGRAM:
        return call
    skipped = 48 * 2**20
    count = call.arguments["count"]
    arguments = call.arguments | {"count": skipped + count}
    for name, each in call.arguments.items():
        if isinstance(each, ptx.Pointer) and each.tensor.shape[:1] == (count,):
            arguments[name] = ptx.Pointer(each.tensor, offset=-skipped * each.tensor[0].nbytes)
    return dataclasses.replace(call, arguments=arguments, first_program=skipped // ROWS_OF_A_PROGRAM[call.name].value)


@pytest.mark.parametrize("in_halves", [False, True])
def test_indices_hold_fifty_million_gaussians(triton_on_cpu, in_halves):
    values, camera = selfcheck.fixed_scene()
    backend = gpu_paths.backend(GpuPath.TRITON, "auto")
    states = []
    for setting in (contextlib.nullcontext(), ptx.running(after_many_rows)):
        backend.model.load(values, 3)
        with setting:
            step(backend, camera.resized(16, 16), ADAM, in_halves=in_halves)
        states.append(torch.cat([table(backend, name) for name in TABLES], 1))
    assert torch.equal(*states) and not torch.equal(table(backend, "values"), values)


def test_the_blocks_of_a_gpu_with_64_lanes(triton_on_cpu):
    values, camera = selfcheck.fixed_scene(70)
    values[:, 3:6] -= 1
    factory = dataclasses.replace(gpu_paths.FACTORY, gpu=dataclasses.replace(gpu_paths.FACTORY.gpu, lanes=64))
    backend = gpu_paths.backend(GpuPath.TRITON, factory=factory)
    errors = selfcheck.measure(backend, values, RasterSettings(camera.resized(19, 14), 3), with_extras=True)
    assert max(errors.values()) < 2e-4, errors


@pytest.mark.parametrize(("width", "height", "is_masked"), [(2, 3, False), (16, 16, True), (17, 33, False)])
def test_the_loss_at_awkward_sizes_and_strides(triton_on_cpu, width, height, is_masked):
    planes = torch.rand(height, width, 8, generator=torch.Generator().manual_seed(0)).permute(2, 0, 1)
    image = planes[:3] if is_masked else planes[:3].contiguous()  # gsplat's image has its channels last
    photo = Photo((255 * (0.7 * image + 0.2 * planes[3:6])).byte())
    if is_masked:
        keep = (planes[6] > 0.2).byte()
        alpha = (500 * planes[7]).clamp(max=255).byte()
        photo = Photo(photo.pixels, alpha, keep, int(keep.sum()))
    arguments = (photo, (0.1, 0.2, 0.4), LossWeights(ssim=0.2, rms=1.0))
    found = triton_loss(image, *arguments)
    right = torch_loss(image.double(), *arguments)
    for field in ("value", "gradient", "error"):
        assert selfcheck.distance(getattr(found, field), getattr(right, field)) < 1e-4, field


def take_a_full_step(values, settings, with_depth=False):
    """With every option of Adam, and the camera's gradient. Gives the back end, after checking that it was taken."""
    backend = gpu_paths.backend(GpuPath.TRITON, "auto", whole=True)
    projector, blender = backend.rasterizer.projector, backend.rasterizer.blender
    backend.model.load(values, settings.sh_degree)
    projected = projector.forward(backend.model, settings)
    frame = blender.forward(projected, BLACK, with_depth)
    loss = backend.loss(frame.colour, random_photo(settings.camera), BLACK, LossWeights(ssim=0.2, rms=1.0))
    frame_gradients = FrameGradients(loss.gradient, depth=loss.gradient[0] if with_depth else None)
    gradients = blender.backward(frame, frame_gradients, loss.error)
    adam = AdamSettings(LearningRates(*[0.01] * 6), size_power=0.7, size=0.2, axis_power=0.6, sh_decay=0.01)
    projector.backward_and_step(backend.model, projected, gradients, adam, loss.is_finite, with_camera=True)
    assert loss.is_finite.read()
    return backend


def hostile_scene():
    """Each part of a Gaussian is NaN, infinite, huge or zero in some row, and one row is at the camera."""
    values, camera = selfcheck.fixed_scene(200)
    numbers = (math.nan, math.inf, -math.inf, 1e30, -1e30, 80.0, -80.0, 20.0, -20.0, 0.0)
    parts = (MEAN, slice(MEAN, SCALE), SCALE, slice(SCALE, ROTATION), slice(ROTATION, OPACITY), OPACITY, SH, SH + 9)
    for row, (number, columns) in enumerate(itertools.product(numbers, parts)):
        values[row, OPACITY] = -4  # so faint that a huge one hides nothing
        values[row, columns] = number
    values[len(numbers) * len(parts), MEAN:SCALE] = torch.from_numpy(camera.position)
    is_too_bright = values[:, SH:].abs().amax(1) == 1e30  # for a finite loss, and the step would be skipped
    values[is_too_bright, SH:] = 0
    return values, camera


@pytest.mark.gpu_code
@pytest.mark.parametrize("antialiased", [False, True])
def test_hostile_rows_spread_nothing(triton_on_cpu, antialiased):
    values, camera = hostile_scene()
    settings = RasterSettings(camera, 3, RenderMode(antialiased=antialiased), for_training=True)
    backend = take_a_full_step(values, settings, with_depth=antialiased)
    assert torch.equal(table(backend, "values").isfinite(), values.isfinite())
    assert all(table(backend, name).isfinite().all() for name in TABLES if name != "values")
    assert table(backend, "statistics")[:, VIEWS].sum() > 50


@pytest.mark.gpu_code
@pytest.mark.parametrize(("count", "sh_degree"), [(1, 0), (63, 1), (64, 2), (129, 3)])
def test_counts_around_a_block_stay_in_bounds(triton_on_cpu, count, sh_degree):
    values, camera = selfcheck.fixed_scene(count)
    values = values[:, : column_count(sh_degree)].contiguous()
    values[-1, MEAN:SCALE] = 0  # in the middle of the view
    settings = RasterSettings(camera, sh_degree, for_training=True, with_statistics=count < 64)
    after = table(take_a_full_step(values, settings, with_depth=count % 2 == 0), "values")
    assert after.isfinite().all() and not torch.equal(after[-1], values[-1])


def test_a_frame_that_overflows_teaches_nothing_and_is_reported(triton_on_cpu, tiny, monkeypatch):
    monkeypatch.setattr(binning, "COUNTED_FRAMES", 1)
    backend = gpu_paths.backend(GpuPath.TRITON, "auto", whole=True)
    plain_step = Loop.train_step
    moved = []

    def watched(loop):
        monkeypatch.setattr(binning, "_HEADROOM", 0.5 if loop.step == 1 else 1.5)
        before = table(backend, "values")
        plain_step(loop)
        moved.append(not torch.equal(table(backend, "values"), before))

    monkeypatch.setattr(Loop, "train_step", watched)
    _, events = train(tiny, backend=backend, num_iters=3, max_gaussians=250, downscale_factor=3)
    assert moved == [True, False, True]
    assert "Skipped 1 steps" in warnings_in(events) and "more intersections" in warnings_in(events)
    assert "not finite" not in warnings_in(events)


def test_the_capacity_for_intersections_grows_after_an_overflow():
    predicted = binning.IntersectionCapacity()
    for _ in range(binning.COUNTED_FRAMES):
        assert predicted.capacity(torch.tensor([100]), tiles=12) == 100
    assert predicted.capacity(torch.tensor([1000]), tiles=12) == 150
    assert predicted.capacity(torch.tensor([1000]), tiles=12) == 1500
    assert predicted.capacity(torch.tensor([9000]), tiles=48) == 9000  # a new size is counted again
    assert [predicted.take_overflows(), predicted.take_overflows()] == [1, 0]


def test_an_old_count_of_intersections_is_forgotten():
    predicted = binning.IntersectionCapacity()
    predicted.capacity(torch.tensor([1000]), tiles=12)
    capacities = [predicted.capacity(torch.tensor([100]), tiles=12) for _ in range(2 * binning._REMEMBERED_FRAMES)]
    assert capacities[binning._REMEMBERED_FRAMES] == 1500 and capacities[-1] == 150


def test_more_tiles_than_16_bits_count(triton_on_cpu, monkeypatch):
    monkeypatch.setattr(binning, "_MOST_SHORT_TILES", 3)
    monkeypatch.setattr(binning, "_tile_numbers", binning._tile_numbers.__wrapped__)
    assert max(selfcheck.measure_drawing(gpu_paths.backend(GpuPath.TRITON).rasterizer).values()) < 1e-5


class Twins(ProcessGroup):
    """Two processes that see the same."""

    world_size = 2

    def sum(self, tensor):
        return tensor.mul_(2)


@pytest.mark.parametrize("group", [ProcessGroup(), Twins()], ids=["alone", "twins"])
def test_the_fused_exposure_follows_the_torch_form(triton_on_cpu, tiny, group):
    with terms.context(tiny, Config(vignetting=True)) as context:
        context = dataclasses.replace(context, group=group)
        right = Exposure(context)
        fused = Exposure(dataclasses.replace(context, exposure=TritonExposure))
        for index, view in enumerate(context.store.views[:4]):
            camera = view.camera.resized(150, 110) if index == 3 else view.camera  # so large that it is sampled
            planes = torch.rand(camera.height, camera.width, 5, generator=torch.Generator().manual_seed(index))
            image = planes.permute(2, 0, 1)[:3]
            pixels = (
                ((300 - 70 * index) * image * torch.linspace(0.7, 1, camera.width)).clamp(max=255).byte().contiguous()
            )
            masks = [(400 * planes[..., 3]).clamp(max=255).byte(), (planes[..., 4] > 0.3).byte()] if index % 2 else []
            sample = terms.Sample(index, index / 10, view, camera, Photo(pixels, *masks), (0, 0, 0))
            torch.testing.assert_close(fused.correct(image, sample), right.correct(image, sample))
            for term in (right, fused):
                term.step(sample, None)
                term.between_steps(0)
            torch.testing.assert_close(fused.state(), right.state())
    assert all(tensor.any() for tensor in fused.state().values())


@pytest.mark.gpu_code
@pytest.mark.parametrize("target", ["sm_86", "gfx1100"])
def test_the_kernels_compile_once_and_without_spills(target, tmp_path):
    """`.ci/run kernels` does this for more targets and versions of Triton."""
    variables = {"TRITON_CACHE_DIR": str(tmp_path)}
    log = succeed("-m", "tests.support.triton_compile", target, program=[sys.executable], env=variables, cwd=ROOT)
    kernels = [json.loads(line) for line in log.splitlines()]
    assert len({kernel["name"] for kernel in kernels}) == 15
    assert not [kernel for kernel in kernels if kernel["again"] or kernel["spilled"]]
