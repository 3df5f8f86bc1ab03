"""The GPU back ends' own duties, mostly over CPU stand-ins for gsplat's kernels and for Apex."""

import contextlib
import importlib.util
import time
import types
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from splattrain import Refined, SplatTrainError
from splattrain.backends import select, selfcheck
from splattrain.backends.backend import BackendOptions
from splattrain.backends.gpu import devices
from splattrain.backends.model import TABLES, DensifyUpdate
from splattrain.backends.rasterizer import FrameGradients, RasterSettings
from splattrain.geometry.gaussians import SH
from splattrain.support.errors import is_out_of_memory
from splattrain.training.loop import Loop
from tests.support import standins
from tests.support.runs import psnr, train
from tests.support.steps import BLACK, random_photo, step, table, up_to_the_projector

pytestmark = pytest.mark.slow

HOST = torch.device("cpu")
GPU = torch.device("cuda", 0)
SMALL = {"num_iters": 50, "max_gaussians": 250, "eval": True}


class Concatenations(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.sizes = []

    def __torch_dispatch__(self, operator, kinds, args=(), kwargs=None):
        result = operator(*args, **kwargs or {})
        if operator.overloadpacket is torch.ops.aten.cat:
            self.sizes.append(result.numel())
        return result


def test_a_step_of_gsplat_alone_never_concatenates_the_harmonics(gsplat_on_cpu):
    """They are most of the model, so a copy of them would be most of a step's memory traffic."""
    backend, camera = loaded_backend("torch")
    harmonics = table(backend, "values")[:, SH:].numel()
    with Concatenations() as seen:
        step(backend, camera)
    assert seen.sizes and harmonics not in seen.sizes


@pytest.mark.parametrize("optimizer", ["torch", "apex", "visible"])
def test_trains_like_the_cpu_back_end_and_never_rebuilds_its_state(gsplat_on_cpu, tiny, monkeypatch, optimizer):
    backend = standins.backend(optimizer)
    library = getattr(backend.model.optimizer, "library", None)
    plain_step = Loop.train_step
    means_by_step = []

    def watched(loop):
        plain_step(loop)
        assert all(tensor.is_contiguous() for tensor in backend.model.values)
        assert getattr(backend.model.optimizer, "library", None) is library
        means_by_step.append(backend.model.values.means)

    with monkeypatch.context() as patch:
        patch.setattr(Loop, "train_step", watched)
        result, events = train(tiny, backend=backend, **SMALL)
    replaced = [index for index in range(1, 50) if means_by_step[index] is not means_by_step[index - 1]]
    densified = [event.step for event in events if isinstance(event, Refined)]
    assert (densified, replaced) == ([11, 22, 33], [*densified, 44])  # the last only limits the shapes
    on_cpu, _ = train(tiny, optimizer="visible" if optimizer == "visible" else "dense", **SMALL)
    assert psnr(result) == pytest.approx(psnr(on_cpu), abs=0.3)
    assert psnr(result) > psnr(train(tiny, **SMALL | {"num_iters": 1})[0]) + 2


BOTH_LAYOUTS = pytest.mark.parametrize("new_backend", ["PLAIN_GSPLAT", "TRITON"], indirect=True)


def loaded_backend(optimizer="dense", new_backend=standins.backend):
    """Gives it with a camera that sees its Gaussians."""
    values, camera = selfcheck.fixed_scene()
    backend = new_backend(optimizer)
    backend.model.load(values, 3)
    return backend, camera


def whole_state(backend):
    return torch.cat([table(backend, name) for name in TABLES], 1)


def test_apex_skips_a_step_whose_loss_is_not_finite(gsplat_on_cpu):
    states = []
    for reds in ([0, float("nan"), 0], [0, 0]):
        backend, camera = loaded_backend("apex")
        for red in reds:
            step(backend, camera, background=(red, 0, 0))
        states.append(whole_state(backend))
    assert torch.equal(*states)


@pytest.mark.parametrize("optimizer", ["torch", "apex", "visible"])
def test_keep_rows_frees_each_old_tensor_before_it_uploads_the_new(gsplat_on_cpu, monkeypatch, optimizer):
    backend, camera = loaded_backend(optimizer)
    step(backend, camera)
    model = backend.model
    old_storages = [weakref.ref(each.untyped_storage()) for tensors in model._reserve.values() for each in tensors]
    alive_before_each_upload = []

    def count_alive():
        alive_before_each_upload.append(sum(storage() is not None for storage in old_storages))

    monkeypatch.setattr(torch.cuda, "empty_cache", count_alive)
    model.keep_rows(torch.arange(model.count) % 2 == 0)
    assert alive_before_each_upload == list(reversed(range(len(old_storages))))
    before = table(backend, "values")
    step(backend, camera)
    assert model.dense_steps == 2 and not torch.equal(table(backend, "values"), before)


class RunsOutOfMemory(TorchDispatchMode):
    """At an operator that gives a new tensor."""

    def __init__(self, allocations_left):
        super().__init__()
        self.allocations_left = allocations_left

    def __torch_dispatch__(self, operator, kinds, args=(), kwargs=None):
        if any(result.alias_info is None for result in operator._schema.returns):
            if self.allocations_left == 0:
                raise torch.cuda.OutOfMemoryError
            self.allocations_left -= 1
        return operator(*args, **kwargs or {})


@BOTH_LAYOUTS
@pytest.mark.parametrize("count", [10, 500])
def test_an_update_that_runs_out_of_memory_at_any_point_changes_nothing(new_backend, count):
    """With 500 rows, the model first has to enlarge its tables."""
    backend, camera = loaded_backend(new_backend=new_backend)
    step(backend, camera)
    before = whole_state(backend)
    change = DensifyUpdate(torch.arange(count) % 10, torch.zeros(count, SH), torch.ones(count, dtype=torch.bool))
    failures = 0
    while backend.model.count != count:
        assert torch.equal(whole_state(backend), before)
        with contextlib.suppress(torch.cuda.OutOfMemoryError), RunsOutOfMemory(failures):
            backend.model.apply_update(change)
            break
        failures += 1
    assert failures == 1 if count == 10 else failures > 5
    assert not backend.model.geometry().any() and not table(backend, "statistics").any()
    assert torch.equal(table(backend, "values")[:, SH:], before[change.source, SH:59])


@pytest.mark.parametrize("value", [float("nan"), 1e30])
@BOTH_LAYOUTS
def test_a_row_with_a_wild_gradient_is_dropped_and_spoils_no_other(new_backend, value):
    backend, camera = loaded_backend(new_backend=new_backend)
    projected, gradients, _ = up_to_the_projector(backend, camera)
    row = gradients.plain().colours.abs().sum(1).argmax()
    gradients.plain().centres[row] = value
    found, camera_gradient = backend.rasterizer.projector.backward(backend.model, projected, gradients, True)
    rows = backend.model.gradient_rows(found)
    assert not found.seen[row] and not rows[row].any() and not table(backend, "statistics")[row].any()
    assert rows.any() and rows.abs().max() < 1e3 and torch.cat(camera_gradient).abs().max() < 1e3


@BOTH_LAYOUTS
def test_a_gradient_for_the_depth_alone_reaches_the_means(new_backend):
    backend, camera = loaded_backend(new_backend=new_backend)
    projected = backend.rasterizer.projector.forward(backend.model, RasterSettings(camera, 3, for_training=True))
    frame = backend.rasterizer.blender.forward(projected, BLACK, with_depth=True)
    given = FrameGradients(torch.zeros_like(frame.colour), depth=torch.ones_like(frame.depth))
    gradients = backend.rasterizer.blender.backward(frame, given, torch.zeros_like(frame.alpha))
    found, _ = backend.rasterizer.projector.backward(backend.model, projected, gradients)
    rows = backend.model.gradient_rows(found)
    assert rows[:, :3].any() and not rows[:, SH:].any()


@BOTH_LAYOUTS
def test_the_plain_form_has_zeros_in_culled_rows(new_backend):
    backend, camera = loaded_backend(new_backend=new_backend)
    plain = backend.rasterizer.projector.forward(backend.model, RasterSettings(camera, 3)).plain()
    culled = (plain.radii == 0).all(1)
    assert culled.any() and not any(field[culled].any() for field in plain)


@BOTH_LAYOUTS
def test_no_gaussians_draw_as_the_background(new_backend):
    values, camera = selfcheck.fixed_scene()
    rasterizer = new_backend().rasterizer
    frame = rasterizer.draw(rasterizer.projector.upload(values[:0], 3), RasterSettings(camera, 3), (1, 0.5, 0), True)
    assert torch.equal(frame.colour, torch.tensor([1, 0.5, 0])[:, None, None].expand(3, camera.height, camera.width))
    assert not frame.alpha.any() and not frame.depth.any()


@pytest.mark.parametrize("fault", ["stale", "used", "released", "changed", "not for training"])
@BOTH_LAYOUTS
def test_the_blender_refuses_a_misused_frame(new_backend, fault):
    backend, camera = loaded_backend(new_backend=new_backend)
    rasterizer = backend.rasterizer
    settings = RasterSettings(camera, 3, for_training=fault != "not for training")
    frame = rasterizer.draw(backend.model, settings, BLACK)
    given = FrameGradients(random_photo(camera).over(BLACK))
    if fault == "stale":
        rasterizer.draw(backend.model, settings, BLACK)
    elif fault == "used":
        rasterizer.blender.backward(frame, given, given.colour[0])
    elif fault == "released":
        rasterizer.release()
    elif fault == "changed":
        frame.colour.mul_(2)
    with pytest.raises(RuntimeError, match="changed in place" if fault == "changed" else "latest frame"):
        rasterizer.blender.backward(frame, given, given.colour[0])


@pytest.mark.parametrize(("fault", "words"), [("stale", "latest projection"), ("other rows", "rows are not")])
@BOTH_LAYOUTS
def test_the_projector_refuses_a_misused_projection(new_backend, fault, words):
    backend, camera = loaded_backend(new_backend=new_backend)
    projected, gradients, _ = up_to_the_projector(backend, camera)
    if fault == "stale":
        backend.rasterizer.projector.forward(backend.model, projected.settings)
    else:
        backend.model.keep_rows(torch.ones(backend.model.count, dtype=torch.bool))
    with pytest.raises(RuntimeError, match=words):
        backend.rasterizer.projector.backward(backend.model, projected, gradients)


@pytest.mark.parametrize(
    ("present", "seen", "hidden", "noted"),
    [(True, 0, False, True), (True, 0, True, False), (True, 1, False, False), (False, 0, False, False)],
)
def test_a_gpu_that_torch_cannot_see_is_pointed_out(monkeypatch, present, seen, hidden, noted):
    monkeypatch.setattr(torch.version, "cuda", None)
    monkeypatch.setattr(torch.version, "hip", None)
    monkeypatch.setattr(devices, "hardware_seems_present", lambda: present)
    monkeypatch.setattr(devices, "gpu_count", lambda: seen)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "" if hidden else "0")
    note = select.unused_gpu_note()
    if noted:
        assert "is a CPU build. Install a CUDA or ROCm build" in note
    else:
        assert note is None


def test_out_of_memory_is_known_by_its_type_or_its_words():
    assert is_out_of_memory(torch.cuda.OutOfMemoryError("reworded"))
    assert is_out_of_memory(RuntimeError("DefaultCPUAllocator: can't allocate memory"))
    assert not is_out_of_memory(RuntimeError("an illegal memory access"))


def test_tile_sizes(gsplat_on_cpu, monkeypatch):
    assert select.open_backend(HOST, BackendOptions(), pytest.fail).rasterizer.blender.tile_size == 32
    monkeypatch.setattr(torch.version, "hip", None)
    assert standins.backend().rasterizer.blender.tile_size == 16
    monkeypatch.setattr(torch.version, "hip", "7.0")
    assert standins.backend().rasterizer.blender.tile_size == 8


def test_gsplat_is_built_by_one_process_at_a_time(monkeypatch, tmp_path):
    """Threads stand in for the processes: each has its own lock object, so they meet only in the file."""
    building, builders_at_once = [], []

    def import_module(name):
        if name == "gsplat.cuda._backend":
            building.append(name)
            time.sleep(0.2)
            builders_at_once.append(len(building))
            building.pop()
        return types.SimpleNamespace(_C="kernels")

    monkeypatch.setenv("TORCH_EXTENSIONS_DIR", str(tmp_path / "extensions"))
    monkeypatch.setattr(devices, "importlib", types.SimpleNamespace(import_module=import_module, util=importlib.util))
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda _: devices.gsplat_fault(), range(3))) == [None] * 3
    assert builders_at_once == [1, 1, 1]

    (tmp_path / "file").touch()
    monkeypatch.setenv("TORCH_EXTENSIONS_DIR", str(tmp_path / "file/unwritable"))
    assert devices.gsplat_fault() is None


def test_each_process_takes_its_own_gpu(monkeypatch):
    monkeypatch.setattr(devices, "gpu_count", lambda: 4)
    monkeypatch.setenv("LOCAL_RANK", "3")
    assert select.parse_device("auto", "--device") == torch.device("cuda", 3)
    assert select.parse_device("cuda:1", "--device") == torch.device("cuda", 1)
    with pytest.raises(SplatTrainError, match="no GPU 4"):
        select.parse_device("cuda:4", "--device")


@pytest.mark.gpu
@pytest.mark.parametrize("data_device", ["cuda", "cpu"])
@pytest.mark.parametrize(
    ("rasterizer", "optimizer", "most_waits"), [("triton", "auto", 0), ("gsplat", "auto", 1), ("gsplat", "torch", 1)]
)
def test_on_a_gpu_a_step_seldom_waits_and_trains_like_the_cpu(
    tiny, monkeypatch, rasterizer, optimizer, most_waits, data_device
):
    if rasterizer == "gsplat" and (hindrance := devices.why_gsplat_is_not_ready(devices.describe(0))):
        pytest.skip(hindrance)
    run, plain, waits = partial(train, tiny, num_iters=300, eval=True), Loop.train_step, []
    on_cpu, _ = run(optimizer=optimizer)

    def watched(loop):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            plain(loop)
            torch.cuda.set_sync_debug_mode("default")
        waits.append(sum("synchroniz" in str(each.message) for each in caught))

    monkeypatch.setattr(Loop, "train_step", watched)
    result, _ = run(device="cuda", rasterizer=rasterizer, optimizer=optimizer, data_device=data_device)
    assert max(waits[20:]) <= most_waits
    assert psnr(result) == pytest.approx(psnr(on_cpu), abs=1)
