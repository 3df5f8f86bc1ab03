"""The GPU back end's own duties, mostly over CPU stand-ins for gsplat's kernels and for Apex."""

import contextlib
import importlib.util
import re
import sys
import time
import types
import warnings
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from splattrain import Refined, SplatTrainError
from splattrain.backends import diagnosis, select, selfcheck
from splattrain.backends.gpu import devices, fused, optimizers
from splattrain.errors import is_out_of_memory
from splattrain.training.loop import Loop
from tests.support import standins
from tests.support.runs import psnr, train

HOST, GPU = torch.device("cpu"), torch.device("cuda", 0)
WAITS = {
    "_local_scalar_dense",
    "nonzero",
    "masked_select",
    "_unique2",
    "bincount",
    "equal",
    "allclose",
    "_linalg_check_errors",
}
SMALL = {"num_iters": 50, "max_gaussians": 250, "eval": True}


class Operators(TorchDispatchMode):
    def __init__(self, found):
        super().__init__()
        self.found = found

    def __torch_dispatch__(self, operator, kinds, args=(), kwargs=None):
        name, result = operator.overloadpacket.__name__, operator(*args, **kwargs or {})
        masked = (
            name.startswith("index")
            and isinstance(args[1], list | tuple)
            and any(i is not None and i.dtype == torch.bool for i in args[1])
        )
        if not standins.depth[0] and (name in WAITS or masked):
            self.found[name] += 1
        if not standins.depth[0] and name == "cat" and result.shape[-2:] in ((16, 3), (result.shape[0], 48)):
            self.found["concatenated harmonics"] += 1
        return result


class Methods(TorchFunctionMode):
    def __init__(self, found):
        super().__init__()
        self.found = found

    def __torch_function__(self, function, kinds, args=(), kwargs=None):
        name, kwargs = getattr(function, "__name__", ""), kwargs or {}
        upload = name == "to" and any(isinstance(a, torch.device) for a in args) and not kwargs.get("non_blocking")
        if not standins.depth[0] and (name in ("tolist", "numpy", "cpu", "__repr__", "tensor", "new_tensor") or upload):
            self.found[name] += 1
        return function(*args, **kwargs)


@contextlib.contextmanager
def counting(found):
    with Methods(found), Operators(found):
        yield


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


@pytest.mark.parametrize("optimizer", ["torch", "apex", "visible"])
def test_an_ordinary_step_never_waits(gsplat_on_cpu, tiny, monkeypatch, optimizer):
    found, plain, counted = Counter(), Loop.train_step, []

    def watched(loop):
        with counting(found) if loop.step else contextlib.nullcontext():  # the first uploads the SSIM window
            counted.append(plain(loop))

    monkeypatch.setattr(Loop, "train_step", watched)
    train(tiny, backend=standins.backend(optimizer), num_iters=12, max_gaussians=60, background="white")
    assert len(counted) == 12
    assert not found


@pytest.mark.parametrize("optimizer", ["torch", "apex", "visible"])
def test_trains_like_the_cpu_back_end_and_never_rebuilds_its_state(gsplat_on_cpu, tiny, monkeypatch, optimizer):
    backend, states, plain = standins.backend(optimizer), [], Loop.train_step

    def watched(loop):
        plain(loop)
        tensors = [tensor for slot in backend.slots for tensor in slot]
        library = getattr(backend.optimizer, "library", None)
        assert all(tensor.is_contiguous() for tensor in tensors)
        assert library is None or all(library.state[slot.values]["exp_avg"] is slot.first for slot in backend.slots)
        states.append((library, tensors))

    with monkeypatch.context() as patch:
        patch.setattr(Loop, "train_step", watched)
        result, events = train(tiny, backend=backend, **SMALL)
    assert len({id(library) for library, _ in states}) == 1
    replaced = [
        step
        for step in range(1, 50)
        if any(a is not b for a, b in zip(states[step - 1][1], states[step][1], strict=True))
    ]
    assert replaced == [event.step for event in events if isinstance(event, Refined)] != []
    on_cpu, _ = train(tiny, optimizer="visible" if optimizer == "visible" else "dense", **SMALL)
    assert psnr(result) == pytest.approx(psnr(on_cpu), abs=0.3)
    assert psnr(result) > psnr(train(tiny, **SMALL | {"num_iters": 1})[0]) + 2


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


def test_the_check_catches_a_gradient_that_drops_half_its_lanes(radeon, monkeypatch):
    monkeypatch.setattr(select, "gpu_backend", lambda *_: standins.backend())
    with standins.installed():
        assert select.open_backend(GPU, "auto", print).count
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
        "unexpected keyword": TypeError("rasterization() got an unexpected keyword argument"),
        "full": torch.cuda.OutOfMemoryError("the GPU is full"),
    }

    def gpu_backend(*_):
        if request.param in failures:
            raise failures[request.param]
        return standins.backend()

    if request.param == "not installed":
        monkeypatch.setitem(sys.modules, "gsplat", None)
    else:
        monkeypatch.setattr(select, "gpu_backend", gpu_backend)
    remedies = {"not installed": "install-rocm.sh", "full": "Stop the other programs"}
    with standins.installed(lanes=2):
        yield request.param, remedies.get(request.param, "built for 32 lanes")


def test_an_unusable_gpu_stops_training_and_an_explicit_device_with_both_remedies(unusable_gpu):
    cause, remedy = unusable_gpu
    with pytest.raises(SplatTrainError, match=f"{cause}.*{remedy}.*--device cpu"):
        select.open_backend(select.parse_device("auto", "--device"), "auto", pytest.fail)
    with pytest.raises(SplatTrainError, match=f"{cause}.*{remedy}.*--device cpu"):
        select.open_for_drawing("cuda", pytest.fail)
    assert select.usable_device("cuda", pytest.fail) == "cuda"


def test_auto_gives_up_an_unusable_gpu_for_drawing_and_says_why(unusable_gpu):
    cause, remedy = unusable_gpu
    warned = []
    assert select.open_for_drawing("auto", warned.append).name == "CPU"
    assert select.usable_device("AUTO", warned.append) == "cpu"
    assert len(warned) == 2
    assert all(re.search(f"{cause}.*Using the CPU.*{remedy}", text) for text in warned)


def test_auto_keeps_a_working_gpu(radeon, gsplat_on_cpu, monkeypatch):
    monkeypatch.setattr(select, "gpu_backend", lambda *_: standins.backend())
    assert select.open_for_drawing("auto", pytest.fail).name == "ROCm"
    assert select.usable_device("auto", pytest.fail) == "auto"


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
    assert select.open_backend(HOST, "auto", pytest.fail).tile_size == 32
    monkeypatch.setattr(torch.version, "hip", None)
    assert standins.backend().tile_size == 16
    monkeypatch.setattr(torch.version, "hip", "7.0")
    assert standins.backend().tile_size == 8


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


@pytest.mark.parametrize("kernel", [no_kernels, lambda *args: fused.torch_loss(*args[:-1], 0.21)])
def test_a_triton_kernel_that_fails_its_check_gives_way_to_torch(monkeypatch, kernel):
    monkeypatch.setattr(fused, "triton_loss", kernel)
    monkeypatch.setattr(fused, "triton_row_adam", lambda *args: None)
    warned = []
    assert fused.choose_loss(HOST, warned.append) is fused.torch_loss
    assert fused.choose_row_adam(HOST, warned.append) is fused.torch_row_adam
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
