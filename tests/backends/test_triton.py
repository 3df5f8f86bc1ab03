"""The fused step: in Triton's interpreter, and compiled for GPUs. The `new_backend` tests hold it to the reference."""

import contextlib
import dataclasses
import json
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch

from splattrain import Config, Refined
from splattrain.backends import selfcheck
from splattrain.backends.flag import Flag
from splattrain.backends.gpu.paths import GpuPath
from splattrain.backends.model import TABLES, VIEWS
from splattrain.backends.rasterizer import RasterSettings
from splattrain.photo import Photo
from splattrain.training.loop import Loop
from splattrain.training.parallel.process_group import ProcessGroup
from splattrain.training.terms.exposure import Exposure
from tests.support import interpreter, standins, terms
from tests.support.runs import psnr, stopped_at, succeed, train, warnings_in
from tests.support.steps import ADAM, step, table
from tests.support.waits import counting

pytest.importorskip("triton")
from triton.runtime.interpreter import GridExecutor

from splattrain.backends.gpu.triton import binning
from splattrain.backends.gpu.triton.exposure import TritonExposure
from tests.support import launches

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("path", [GpuPath.TRITON, GpuPath.FUSED_GSPLAT])
def test_trains_like_the_cpu_through_densifying_and_a_resume(triton_on_cpu, gsplat_on_cpu, tiny, tmp_path, path):
    settings = {"num_iters": 30, "max_gaussians": 250, "eval": True, "downscale_factor": 1.5}
    settings["recipe"] = {"cull_opacity": 0.3}  # which leaves room to grow
    files = (tiny, tmp_path / "splat.ply", tmp_path / "splat.ckpt")

    def backend(whole):
        return dataclasses.replace(interpreter.backend(path, "auto", whole), report_every=10)

    events = stopped_at(20, *files[:2], backend=backend(whole=False), **settings)
    result, later_events = train(*files, backend=backend(whole=True))
    assert sum(event.added for event in events if isinstance(event, Refined)) > 20
    assert "Triton" not in warnings_in(later_events)
    assert psnr(result) == pytest.approx(psnr(train(tiny, **settings)[0]), abs=0.3)
    assert psnr(result) > psnr(train(tiny, **settings | {"num_iters": 1})[0]) + 2


def test_a_default_step_takes_few_launches_and_never_waits(triton_on_cpu, tiny, monkeypatch):
    monkeypatch.setattr(binning, "COUNTED_FRAMES", 1)
    # Neither the interpreter's own doings nor a copy that was queued earlier makes a GPU's host wait.
    monkeypatch.setattr(binning.IntersectionCapacity, "_settle", standins.kernel(binning.IntersectionCapacity._settle))
    monkeypatch.setattr(Flag, "read", standins.kernel(Flag.read))
    monkeypatch.setattr(GridExecutor, "__call__", standins.kernel(GridExecutor.__call__))
    plain_step = Loop.train_step
    counts = []
    waits = Counter()

    def counted(loop):
        with launches.counting_launches() as found:
            plain_step(loop)
        counts.append(found)

    def watched(loop):
        with counting(waits):
            plain_step(loop)

    steps = iter([plain_step, counted, watched, watched, counted])
    monkeypatch.setattr(Loop, "train_step", lambda loop: next(steps)(loop))
    backend = interpreter.backend(GpuPath.TRITON, "auto", whole=True)
    train(tiny, backend=backend, num_iters=5, max_gaussians=250, downscale_factor=3)
    usual, with_free_space = counts
    assert {"project", "blend", "fit_exposure", "loss_forward", "blend_backward", "backward", "upload"} < set(usual)
    assert usual.total() < with_free_space.total() <= 30, with_free_space
    assert not waits


def test_a_step_passes_over_the_visible_rows_four_times_and_leaves_the_others(triton_on_cpu):
    """Projection reads the values. The backward kernel updates them and Adam's two moments."""
    values, camera = selfcheck.fixed_scene()
    values[48:, 2] -= 50
    backend = interpreter.backend(GpuPath.TRITON, "auto")
    backend.model.load(values, 3)
    with launches.touched_cells([backend.model.tables[name] for name in TABLES[:3]]) as touched:
        step(backend, camera.resized(32, 23))
    seen = int(table(backend, "statistics")[:, VIEWS].sum())
    passes = sum(map(len, touched)) / (seen * values.shape[1])
    assert 30 < seen <= 48 and 4 <= passes < 4.5


@pytest.mark.parametrize("in_halves", [False, True])
def test_indices_hold_fifty_million_gaussians(triton_on_cpu, in_halves):
    values, camera = selfcheck.fixed_scene()
    backend = interpreter.backend(GpuPath.TRITON, "auto")
    states = []
    for setting in (contextlib.nullcontext(), launches.after_many_rows(48 * 2**20, len(values))):
        backend.model.load(values, 3)
        with setting:
            step(backend, camera.resized(16, 16), ADAM, in_halves=in_halves)
        states.append(torch.cat([table(backend, name) for name in TABLES], 1))
    assert torch.equal(*states) and not torch.equal(table(backend, "values"), values)


@pytest.mark.parametrize("lanes", [32, 64])
def test_the_blocks_of_a_real_gpu(lanes):
    values, camera = selfcheck.fixed_scene(70)
    values[:, 3:6] -= 1
    factory = dataclasses.replace(interpreter.FACTORY, gpu=dataclasses.replace(interpreter.FACTORY.gpu, lanes=lanes))
    with interpreter.running(wide_blocks=False):
        backend = interpreter.backend(GpuPath.TRITON, factory=factory)
        errors = selfcheck.measure(backend, values, RasterSettings(camera.resized(19, 14), 3), with_extras=True)
    assert max(errors.values()) < 2e-4, errors


def test_the_kernels_pass_the_whole_check(triton_on_cpu, monkeypatch):
    smaller = dataclasses.replace(selfcheck.training.LONG_SORT, count=2000, width=100, height=60)
    monkeypatch.setattr(selfcheck.training, "LONG_SORT", smaller)
    errors = selfcheck.measure_training(interpreter.backend(GpuPath.TRITON, "auto"))
    assert max(errors.values()) < 1e-3, errors


def test_a_frame_that_overflows_teaches_nothing_and_is_reported(triton_on_cpu, tiny, monkeypatch):
    monkeypatch.setattr(binning, "COUNTED_FRAMES", 1)
    backend = interpreter.backend(GpuPath.TRITON, "auto", whole=True)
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
    assert "Skipped 1 steps" in warnings_in(events) and "more overlaps" in warnings_in(events)
    assert "not finite" not in warnings_in(events)


def test_the_capacity_for_intersections_grows_after_an_overflow():
    predicted = binning.IntersectionCapacity()
    for _ in range(binning.COUNTED_FRAMES):
        assert predicted.capacity(torch.tensor([100]), tiles=12) == 100
    assert predicted.capacity(torch.tensor([1000]), tiles=12) == 150
    assert predicted.capacity(torch.tensor([1000]), tiles=12) == 1500
    assert predicted.capacity(torch.tensor([9000]), tiles=48) == 9000  # a new size is counted again
    assert [predicted.take_overflows(), predicted.take_overflows()] == [1, 0]


class Twins(ProcessGroup):
    """Two processes that see the same."""

    world_size = 2

    def sum(self, tensor):
        return tensor.mul_(2)


@pytest.mark.parametrize("group", [ProcessGroup(), Twins()], ids=["alone", "twins"])
def test_the_fused_exposure_follows_the_torch_form(triton_on_cpu, tiny, group):
    with terms.context(tiny, Config()) as context:
        context = dataclasses.replace(context, group=group)
        start = np.linspace(-0.2, 0.3, context.scene.photo_count)
        right = Exposure(context, start)
        fused = Exposure(dataclasses.replace(context, exposure=TritonExposure), start)
        for index, view in enumerate(context.store.views[:4]):
            camera = view.camera.resized(150, 110) if index == 3 else view.camera  # so large that it is sampled
            planes = torch.rand(camera.height, camera.width, 5, generator=torch.Generator().manual_seed(index))
            image = planes.permute(2, 0, 1)[:3]
            pixels = (300 * image * torch.linspace(0.7, 1, camera.width)).clamp(max=255).byte().contiguous()
            masks = [(400 * planes[..., 3]).clamp(max=255).byte(), (planes[..., 4] > 0.3).byte()] if index % 2 else []
            sample = terms.Sample(index, index / 10, view, camera, Photo(pixels, *masks), (0, 0, 0))
            torch.testing.assert_close(fused.correct(image, sample), right.correct(image, sample))
            for term in (right, fused):
                term.step(sample, None)
            torch.testing.assert_close(fused.state(), right.state())
    assert all(tensor.any() for tensor in fused.state().values())


@pytest.mark.parametrize("target", ["sm_86", "gfx1100"])
def test_the_kernels_compile_once_and_without_spills(target, tmp_path):
    """`.ci/run kernels` does this for more targets and versions of Triton."""
    variables = {"TRITON_CACHE_DIR": str(tmp_path), "TRITON_INTERPRET": "0"}
    log = succeed("-m", "tests.support.triton_compile", target, program=[sys.executable], env=variables, cwd=ROOT)
    kernels = [json.loads(line) for line in log.splitlines()]
    assert len({kernel["name"] for kernel in kernels}) == 12
    assert not [kernel for kernel in kernels if kernel["again"] or kernel["spilled"]]
