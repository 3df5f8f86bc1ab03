"""The GPU back end's own duties, mostly over CPU stand-ins for gsplat's kernels and for Apex."""

import contextlib
import dataclasses
import importlib.util
import re
import sys
import time
import types
import warnings
import weakref
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from splattrain import Refined, SplatTrainError
from splattrain.backends import diagnosis, select, selfcheck
from splattrain.backends.flag import Flag
from splattrain.backends.gpu import devices, loss, optimizers, row_adam
from splattrain.backends.gpu.gsplat_blender import GsplatBlender
from splattrain.backends.model import TABLES, Edit
from splattrain.backends.photometric import torch_loss
from splattrain.backends.rasterizer import FrameGradients, Projection
from splattrain.errors import is_out_of_memory
from splattrain.gaussians import SH
from splattrain.splat import RenderMode
from splattrain.training.loop import Loop
from tests.support import standins
from tests.support.runs import psnr, train
from tests.support.steps import ADAM, BLACK, random_photo, step, table, up_to_the_projector
from tests.support.waits import counting

HOST = torch.device("cpu")
GPU = torch.device("cuda", 0)
SMALL = {"num_iters": 50, "max_gaussians": 250, "eval": True}


def test_the_counter_of_waits_counts():
    found, values = Counter(), torch.rand(4, 4)
    with counting(found):
        values.sum().item(), values[values > 0.5], values.tolist(), values.inverse(), values.to(HOST)
        torch.cat([torch.zeros(5, 1, 3), torch.zeros(5, 15, 3)], 1)
    assert set(found) == {
        "_local_scalar_dense",
        "index",
        "tolist",
        "_linalg_check_errors",
        "to",
        "concatenated harmonics",
    }


@pytest.fixture
def flags_read(monkeypatch):
    """The flags that the host reads. That drains no queue, so `counting` leaves it out."""
    flags = []
    plain_read = standins.kernel(Flag.read)

    def read(flag):
        flags.append(flag)
        return plain_read(flag)

    monkeypatch.setattr(Flag, "read", read)
    return flags


@pytest.mark.parametrize("optimizer", ["torch", "apex", "visible"])
def test_an_ordinary_step_never_waits(gsplat_on_cpu, tiny, monkeypatch, flags_read, optimizer):
    found = Counter()
    plain_step = Loop.train_step
    losses = []
    read_its_own_flag = []

    def recorded_loss(*args):
        losses.append(torch_loss(*args))
        return losses[-1]

    def watched(loop):
        with counting(found) if loop.step else contextlib.nullcontext():  # the first uploads the SSIM window
            plain_step(loop)
        read_its_own_flag.append(losses[-1].is_finite in flags_read)

    monkeypatch.setattr(Loop, "train_step", watched)
    backend = dataclasses.replace(standins.backend(optimizer), loss=recorded_loss)
    train(tiny, backend=backend, num_iters=12, max_gaussians=60, background="white")
    assert not found
    assert read_its_own_flag == [optimizer == "apex"] * 12  # Apex's kernel cannot skip a step, so the host must


def test_the_extras_add_no_wait(gsplat_on_cpu):
    values, camera = selfcheck.fixed_scene()
    backend = standins.backend("torch")
    backend.model.load(values, 3)
    projection = Projection(camera, 3, RenderMode(antialiased=True), for_training=True)
    found = Counter()
    with counting(found):
        projected = backend.rasterizer.projector.forward(backend.model, projection)
        frame = backend.rasterizer.blender.forward(projected, (1, 1, 1), with_depth=True)
        given = FrameGradients(frame.colour, frame.alpha, frame.depth)
        gradients = backend.rasterizer.blender.backward(frame, given, frame.alpha)
        camera_gradient = backend.rasterizer.projector.backward_and_step(
            backend.model, projected, gradients, ADAM, with_camera=True
        )
    assert not found and camera_gradient.rotation.all()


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


def loaded_backend(optimizer="dense"):
    """Gives it with a camera that sees its Gaussians."""
    values, camera = selfcheck.fixed_scene()
    backend = standins.backend(optimizer)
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
def test_keep_rows_frees_the_old_tensors_before_it_uploads_any(gsplat_on_cpu, monkeypatch, optimizer):
    backend, camera = loaded_backend(optimizer)
    step(backend, camera)
    model = backend.model
    tables = [model.values, *model._adam_state[:2]]
    old_storages = [weakref.ref(tensor.untyped_storage()) for groups in tables for tensor in groups]
    del tables
    assert all(storage() is not None for storage in old_storages)
    plain_to = torch.Tensor.to
    alive_at_each_upload = []

    def to(tensor, device):
        alive_at_each_upload.append(sum(storage() is not None for storage in old_storages))
        return plain_to(tensor, device)

    with monkeypatch.context() as patch:
        patch.setattr(torch.Tensor, "to", to)
        model.keep_rows(torch.arange(model.count) % 2 == 0)
    assert set(alive_at_each_upload) == {0}
    before = table(backend, "values")
    step(backend, camera)
    assert model.dense_steps == 2 and not torch.equal(table(backend, "values"), before)


class RunsOutOfMemory(TorchDispatchMode):
    def __init__(self, operators_left):
        super().__init__()
        self.operators_left = operators_left

    def __torch_dispatch__(self, operator, kinds, args=(), kwargs=None):
        if self.operators_left == 0:
            raise torch.cuda.OutOfMemoryError
        self.operators_left -= 1
        return operator(*args, **kwargs or {})


def test_an_edit_that_runs_out_of_memory_at_any_point_changes_nothing(gsplat_on_cpu):
    backend, camera = loaded_backend()
    step(backend, camera)
    before = whole_state(backend)
    change = Edit(torch.arange(10), torch.zeros(10, SH), torch.ones(10, dtype=torch.bool))
    failures = 0
    while backend.model.count != 10:
        assert torch.equal(whole_state(backend), before)
        with contextlib.suppress(torch.cuda.OutOfMemoryError), RunsOutOfMemory(failures):
            backend.model.edit(change)
            break
        failures += 1
    assert failures > 10 and backend.model.count == 10
    assert not backend.model.geometry().any() and not table(backend, "statistics").any()


@pytest.mark.parametrize("value", [float("nan"), 1e30])
def test_a_row_with_a_wild_gradient_is_dropped_and_spoils_no_other(gsplat_on_cpu, value):
    backend, camera = loaded_backend()
    projected, gradients, _ = up_to_the_projector(backend, camera)
    row = gradients.plain().colours.abs().sum(1).argmax()
    gradients.plain().centres[row] = value
    found, camera_gradient = backend.rasterizer.projector.backward(backend.model, projected, gradients, True)
    rows = backend.model.gradient_rows(found)
    assert not found.seen[row] and not rows[row].any() and not table(backend, "statistics")[row].any()
    assert rows.any() and rows.abs().max() < 1e3 and torch.cat(camera_gradient).abs().max() < 1e3


def test_a_gradient_for_the_depth_alone_reaches_the_means(gsplat_on_cpu):
    backend, camera = loaded_backend()
    projected = backend.rasterizer.projector.forward(backend.model, Projection(camera, 3, for_training=True))
    frame = backend.rasterizer.blender.forward(projected, BLACK, with_depth=True)
    given = FrameGradients(torch.zeros_like(frame.colour), depth=torch.ones_like(frame.depth))
    gradients = backend.rasterizer.blender.backward(frame, given, torch.zeros_like(frame.alpha))
    found, _ = backend.rasterizer.projector.backward(backend.model, projected, gradients)
    assert found.values[0].any() and not backend.model.gradient_rows(found)[:, SH:].any()


def test_the_plain_form_has_zeros_in_culled_rows(gsplat_on_cpu):
    backend, camera = loaded_backend()
    plain = backend.rasterizer.projector.forward(backend.model, Projection(camera, 3)).plain()
    culled = (plain.radii == 0).all(1)
    assert culled.any() and not any(field[culled].any() for field in plain)


def test_no_gaussians_draw_as_the_background(gsplat_on_cpu):
    values, camera = selfcheck.fixed_scene()
    rasterizer = standins.backend().rasterizer
    frame = rasterizer.draw(rasterizer.projector.upload(values[:0], 3), Projection(camera, 3), (1, 0.5, 0), True)
    assert torch.equal(frame.colour, torch.tensor([1, 0.5, 0])[:, None, None].expand(3, camera.height, camera.width))
    assert not frame.alpha.any() and not frame.depth.any()


@pytest.mark.parametrize("fault", ["stale", "used", "released", "changed", "not for training"])
def test_the_blender_refuses_a_misused_frame(gsplat_on_cpu, fault):
    backend, camera = loaded_backend()
    rasterizer = backend.rasterizer
    projection = Projection(camera, 3, for_training=fault != "not for training")
    frame = rasterizer.draw(backend.model, projection, BLACK)
    given = FrameGradients(random_photo(camera).over(BLACK))
    if fault == "stale":
        rasterizer.draw(backend.model, projection, BLACK)
    elif fault == "used":
        rasterizer.blender.backward(frame, given, given.colour[0])
    elif fault == "released":
        rasterizer.release()
    elif fault == "changed":
        frame.colour.mul_(2)
    with pytest.raises(RuntimeError, match="changed in place" if fault == "changed" else "latest frame"):
        rasterizer.blender.backward(frame, given, given.colour[0])


@pytest.mark.parametrize(("fault", "words"), [("stale", "latest projection"), ("other rows", "rows are not")])
def test_the_projector_refuses_a_misused_projection(gsplat_on_cpu, fault, words):
    backend, camera = loaded_backend()
    projected, gradients, _ = up_to_the_projector(backend, camera)
    if fault == "stale":
        backend.rasterizer.projector.forward(backend.model, projected.projection)
    else:
        backend.model.keep_rows(torch.ones(backend.model.count, dtype=torch.bool))
    with pytest.raises(RuntimeError, match=words):
        backend.rasterizer.projector.backward(backend.model, projected, gradients)


class WrongAdam(standins.FusedAdam):
    def step(self):
        pass


def no_kernels(*args, **kwargs):
    raise RuntimeError("apex.optimizers.FusedAdam requires cuda extensions")


@pytest.mark.parametrize(("broken", "cause"), [(None, "apex"), (no_kernels, "cuda extensions"), (WrongAdam, "differs")])
def test_an_unusable_apex(broken, cause, monkeypatch):
    if broken is None:
        monkeypatch.setitem(sys.modules, "apex.optimizers", None)
    with standins.apex(broken) if broken else contextlib.nullcontext():
        chosen = optimizers.choose_optimizer("auto", HOST, print)
        assert chosen.name.startswith("torch fused Adam") and cause in chosen.name
        with pytest.raises(SplatTrainError, match=f"{cause}.*--optimizer torch"):
            optimizers.choose_optimizer("apex", HOST, print)


def test_auto_takes_a_working_apex():
    with standins.apex():
        assert optimizers.choose_optimizer("auto", HOST, print).name == "Apex FusedAdam"


@pytest.fixture
def radeon(monkeypatch):
    """A machine that reports one 32-lane AMD GPU."""
    card = types.SimpleNamespace(name="Radeon", gcnArchName="gfx1100:xnack-", total_memory=2**34)
    monkeypatch.setattr(torch.version, "hip", "7.0")
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: card)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (2**33, 2**34))
    monkeypatch.setattr(torch.cuda, "set_device", lambda _: None)
    monkeypatch.setattr(devices, "gpu_count", lambda: 1)


@pytest.mark.parametrize("has_apex", [False, True])
def test_doctor_points_out_a_missing_apex(radeon, gsplat_on_cpu, monkeypatch, has_apex):
    monkeypatch.setattr(select, "gpu_backend", lambda _device, optimizer, _warn: standins.backend(optimizer))
    with standins.apex(standins.FusedAdam if has_apex else no_kernels):
        (finding,) = [finding for finding in diagnosis.diagnose() if finding.topic == "GPU 0 optimizer"]
    if has_apex:
        assert finding == ("ok", "GPU 0 optimizer", "Apex FusedAdam", "")
    else:
        assert finding.level == "note" and "cuda extensions" in finding.text and "install-apex.sh" in finding.remedy


def test_the_check_for_training_includes_the_extras(radeon, gsplat_on_cpu, monkeypatch):
    plain_backward = GsplatBlender.backward

    def without_alpha(blender, frame, gradients, error):
        return plain_backward(blender, frame, gradients._replace(alpha=None), error)

    monkeypatch.setattr(GsplatBlender, "backward", without_alpha)
    monkeypatch.setattr(select, "gpu_backend", lambda *_: standins.backend())
    with pytest.raises(SplatTrainError, match="wrong results"):
        select.open_backend(GPU, "auto", print)


def test_the_check_catches_a_gradient_that_drops_half_its_lanes(radeon, monkeypatch):
    monkeypatch.setattr(select, "gpu_backend", lambda *_: standins.backend())
    with standins.installed():
        assert select.open_backend(GPU, "auto", print).name == "ROCm"
        assert not [finding for finding in diagnosis.diagnose() if finding.level == "FAULT"]
    with standins.installed(lanes=2):
        errors = selfcheck.measure(standins.backend())
        assert errors["image"] < 1e-4 and all(errors[name] > 0.2 for name in selfcheck.GROUPS)
        with pytest.raises(SplatTrainError, match=r"wrong results on Radeon: mean gradient.*gfx1100 has 32 lanes"):
            select.open_backend(GPU, "auto", print)
        (fault,) = [finding for finding in diagnosis.diagnose() if finding.level == "FAULT"]
    assert "opacity gradient" in fault.text and "--device cpu" in fault.remedy


@pytest.mark.parametrize(
    ("module", "stub", "cause"),
    [
        ("gsplat", None, "not installed"),
        ("gsplat.cuda._backend", types.SimpleNamespace(_C=None), "no compiled kernels"),
    ],
)
def test_a_gpu_without_gsplat(radeon, monkeypatch, module, stub, cause):
    monkeypatch.setitem(sys.modules, module, stub)
    with pytest.raises(SplatTrainError, match=f"Radeon.*{cause}.*install-rocm.sh.*--device cpu"):
        select.open_backend(select.parse_device("auto", "--device"), "auto", print)


@pytest.fixture(params=["not installed", "wrong results", "no kernel image", "unexpected keyword", "full"])
def unusable_gpu(request, radeon, monkeypatch):
    """A GPU with one of its faults. Gives a pattern for the cause, and one for the remedy."""
    failures = {
        "no kernel image": RuntimeError("HIP error: no kernel image is available"),
        "unexpected keyword": TypeError("rasterize_to_pixels() got an unexpected keyword argument"),
        "full": torch.cuda.OutOfMemoryError("the GPU is full"),
    }

    def gpu_backend(*_):
        if request.param in failures:
            raise failures[request.param]
        backend = standins.backend()
        plain_forward = backend.rasterizer.blender.forward
        backend.rasterizer.blender.forward = lambda projected, _background, with_depth: plain_forward(
            projected, BLACK, with_depth
        )
        return backend

    if request.param == "not installed":
        monkeypatch.setitem(sys.modules, "gsplat", None)
    else:
        monkeypatch.setattr(select, "gpu_backend", gpu_backend)
        monkeypatch.setattr(select, "gpu_rasterizer", lambda _: gpu_backend().rasterizer)
    remedies = {"not installed": "install-rocm.sh", "full": "Stop the other programs"}
    with standins.installed():
        yield request.param, remedies.get(request.param, "built for 32 lanes")


def test_an_unusable_gpu_stops_training_and_an_explicit_device_with_both_remedies(unusable_gpu):
    cause, remedy = unusable_gpu
    with pytest.raises(SplatTrainError, match=f"{cause}.*{remedy}.*--device cpu"):
        select.open_backend(select.parse_device("auto", "--device"), "auto", pytest.fail)
    with pytest.raises(SplatTrainError, match=f"{cause}.*{remedy}.*--device cpu"):
        select.open_rasterizer("cuda", pytest.fail)
    assert select.usable_device("cuda", pytest.fail) == "cuda"


def test_auto_gives_up_an_unusable_gpu_for_drawing_and_says_why(unusable_gpu):
    cause, remedy = unusable_gpu
    warned = []
    rasterizer = select.open_rasterizer("auto", warned.append)
    assert type(rasterizer.blender) is type(select.open_rasterizer("cpu", pytest.fail).blender) is not GsplatBlender
    assert select.usable_device("AUTO", warned.append) == "cpu"
    assert len(warned) == 2
    assert all(re.search(f"{cause}.*Using the CPU.*{remedy}", text) for text in warned)


def test_auto_keeps_a_working_gpu(radeon, gsplat_on_cpu, monkeypatch):
    monkeypatch.setattr(select, "gpu_backend", lambda *_: standins.backend())
    assert select.usable_device("auto", pytest.fail) == "auto"


def test_drawing_builds_nothing_for_training_and_needs_no_right_gradients(radeon, monkeypatch):
    from splattrain.backends.gpu import backend as parts

    plain_rasterizer = parts.gsplat_rasterizer
    monkeypatch.setattr(parts, "gsplat_rasterizer", lambda _device: plain_rasterizer(HOST))
    monkeypatch.setattr(devices, "gsplat_fault", lambda: None)
    for module, name in ((parts, "TorchModel"), (optimizers, "choose_optimizer"), (loss, "choose_loss")):
        monkeypatch.setattr(module, name, lambda *_, name=name: pytest.fail(f"drawing called {name}"))
    with standins.installed(lanes=2):
        assert isinstance(select.open_rasterizer("auto", pytest.fail).blender, GsplatBlender)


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


def test_tile_sizes(monkeypatch):
    assert select.open_backend(HOST, "auto", pytest.fail).rasterizer.blender.tile_size == 32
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


def loss_without_rms(image, photo, background, weights, pixel_weights):
    return torch_loss(image, photo, background, weights._replace(rms=0), pixel_weights)


def loss_without_pixel_weights(image, photo, background, weights, pixel_weights):
    return torch_loss(image, photo, background, weights)


@pytest.mark.parametrize("kernel", [no_kernels, loss_without_rms, loss_without_pixel_weights])
def test_a_triton_kernel_that_fails_its_check_gives_way_to_torch(monkeypatch, kernel):
    monkeypatch.setattr(loss, "triton_loss", kernel)
    monkeypatch.setattr(row_adam, "triton_row_adam", lambda *args: None)
    warned = []
    assert loss.choose_loss(HOST, warned.append) is torch_loss
    assert row_adam.choose_row_adam(HOST, warned.append) is row_adam.torch_row_adam
    assert len(warned) == 2 and all("using torch" in text for text in warned)


@pytest.mark.gpu
@pytest.mark.parametrize("data_device", ["cuda", "cpu"])
@pytest.mark.parametrize("optimizer", ["auto", "torch", "visible"])
def test_on_a_gpu_a_step_waits_once_and_trains_like_the_cpu(tiny, monkeypatch, optimizer, data_device):
    run, plain, waits = partial(train, tiny, num_iters=300, eval=True), Loop.train_step, []
    on_cpu, _ = run(optimizer="visible" if optimizer == "visible" else "dense")

    def watched(loop):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            plain(loop)
            torch.cuda.set_sync_debug_mode("default")
        waits.append(sum("synchroniz" in str(each.message) for each in caught))

    monkeypatch.setattr(Loop, "train_step", watched)
    result, _ = run(device="cuda", optimizer=optimizer, data_device=data_device)
    assert max(waits[5:]) <= 1
    assert psnr(result) == pytest.approx(psnr(on_cpu), abs=1)
