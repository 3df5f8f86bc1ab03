"""Which path a GPU takes, and what the user is told. CPU back ends stand for the paths, and pass the real check."""

import dataclasses
import re
import sys
import types

import pytest
import torch

from splattrain import SplatTrainError
from splattrain.backends import diagnosis, select, selfcheck, selfcheck_training
from splattrain.backends.backend import BackendOptions
from splattrain.backends.cpu.backend import cpu_backend
from splattrain.backends.gpu import devices, paths, remembered, trial
from splattrain.backends.gpu.paths import GpuPath
from splattrain.backends.selfcheck_training import SyntheticScene
from tests.support import standins
from tests.support.steps import BLACK

pytestmark = pytest.mark.slow

GPU = torch.device("cuda", 0)
TRITON, FUSED, PLAIN = GpuPath
SMALL_CROWD = SyntheticScene(count=100, width=24, height=18, pixels=2, opacity=0.5)


class Machine:
    def __init__(self):
        self.card = types.SimpleNamespace(name="Card", gcnArchName="gfx942:xnack-", total_memory=2**34)
        self.faults = {}  # an exception, or "wrong"
        self.milliseconds = {TRITON: 3.0, FUSED: 2.0, PLAIN: 9.0}
        self.built = []
        self.timed = []
        self.warned = []

    def backend(self, path, *_):
        self.built.append(path)
        fault = self.faults.get(path)
        if isinstance(fault, Exception):
            raise fault
        backend = dataclasses.replace(cpu_backend(threads=1), description=path)
        if fault == "wrong":
            plain = backend.rasterizer.blender.forward
            backend.rasterizer.blender.forward = lambda projected, _, with_depth=False: plain(
                projected, BLACK, with_depth
            )
        return backend

    def time(self, backend):
        self.timed.append(backend.description)
        return self.milliseconds[backend.description]

    def open(self, **options):
        return select.open_backend(GPU, BackendOptions(**options), self.warned.append)


@pytest.fixture
def machine(monkeypatch, tmp_path):
    """One Instinct GPU, with gsplat built."""
    machine = Machine()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(torch.version, "hip", "7.0")
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: machine.card)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (2**33, 2**34))
    monkeypatch.setattr(torch.cuda, "set_device", lambda _: None)
    monkeypatch.setattr(devices, "gpu_count", lambda: 1)
    monkeypatch.setattr(devices, "_gsplat_is_prebuilt", lambda: True)
    monkeypatch.setattr(diagnosis, "apex_fault", lambda _: "it is not installed")
    monkeypatch.setattr(paths.BackendFactory, "backend", lambda _, *args: machine.backend(*args))
    monkeypatch.setattr(paths.BackendFactory, "rasterizer", lambda _, path: machine.backend(path).rasterizer)
    monkeypatch.setattr(trial, "milliseconds_per_step", machine.time)
    monkeypatch.setattr(trial, "measure_training", lambda backend: selfcheck.measure_drawing(backend.rasterizer))
    return machine


def test_auto_takes_the_fastest_and_remembers_it_for_the_card_and_versions(machine, monkeypatch):
    first = machine.open()
    assert first.description is FUSED and re.search(r"fastest in a trial .*Triton 3.0 ms.* 2.0 ms", first.choice)
    machine.milliseconds[TRITON] = 1.0
    machine.built.clear()
    assert "when this kind of card was timed" in machine.open().choice
    assert (machine.built, machine.timed) == ([FUSED], [TRITON, FUSED])
    with monkeypatch.context() as patch:
        patch.setattr(torch, "__version__", "9.9")
        assert machine.open().description is TRITON
    machine.card.name = "Another card"
    assert machine.open().description is TRITON and not machine.warned


def test_a_remembered_path_is_still_checked(machine):
    machine.open()
    machine.faults[FUSED] = "wrong"
    assert machine.open().description is TRITON
    assert len(machine.warned) == 1 and re.search("gives wrong results: image.*Rebuild gsplat", machine.warned[0])


def test_a_damaged_or_unwritable_memory_only_costs_a_trial(machine, monkeypatch):
    machine.open()
    file = remembered.times_file(devices.describe(0))
    file.write_text('{"Triton": ')
    assert "in a trial" in machine.open().choice
    monkeypatch.setenv("XDG_CACHE_HOME", str(file))
    assert "in a trial" in machine.open().choice


@pytest.mark.parametrize("why", ["Radeon", "not installed", "compiled"])
def test_auto_takes_triton_at_once_where_gsplat_is_not_ready(machine, monkeypatch, why):
    if why == "Radeon":
        machine.card.gcnArchName = "gfx1100"
    elif why == "not installed":
        monkeypatch.setitem(sys.modules, "gsplat", None)
    else:
        monkeypatch.setattr(devices, "_gsplat_is_prebuilt", lambda: False)
    assert re.fullmatch(f"Triton, since .*{why}.*", machine.open().choice)
    assert (machine.built, machine.timed, machine.warned) == ([TRITON], [], [])
    assert not [finding for finding in diagnosis._gpu(0) if finding.level == "FAULT"] and set(machine.built) == {TRITON}


def test_without_triton_gsplat_trains_alone(machine):
    machine.faults = dict.fromkeys([TRITON, FUSED], RuntimeError("Failed to find C compiler"))
    assert machine.open().description is PLAIN and machine.built == [TRITON, FUSED, PLAIN]
    assert re.search("Triton fails: .*C compiler.*Python's headers", machine.warned[0])


@pytest.mark.parametrize(
    ("options", "path"),
    [({"rasterizer": "triton"}, TRITON), ({"rasterizer": "gsplat"}, FUSED), ({"optimizer": "torch"}, PLAIN)],
)
def test_the_flags_name_a_path(machine, options, path):
    assert machine.open(**options).choice == f"{path.value}, as asked" and not machine.timed


def test_a_rasterizer_that_was_asked_for_is_never_replaced(machine):
    machine.faults[TRITON] = "wrong"
    with pytest.raises(SplatTrainError, match=r"Cannot use Card: Triton gives wrong results.*--device cpu"):
        machine.open(rasterizer="triton")
    with pytest.raises(SplatTrainError, match=r"only with gsplat.*--optimizer dense"):
        machine.open(rasterizer="triton", optimizer="apex")


FAULTS = {
    "wrong results": ("wrong", "Rebuild gsplat"),
    "no kernel image": (RuntimeError("HIP error: no kernel image is available"), "Rebuild gsplat"),
    "unexpected keyword": (TypeError("blend() got an unexpected keyword argument"), "Install the Triton"),
    "full": (torch.cuda.OutOfMemoryError("the GPU is full"), "Stop the other programs"),
}


@pytest.mark.parametrize("cause", FAULTS)
def test_an_unusable_gpu_stops_training_and_gives_way_to_the_cpu_for_drawing(machine, cause):
    fault, remedy = FAULTS[cause]
    machine.faults = dict.fromkeys(GpuPath, fault)
    with pytest.raises(SplatTrainError, match=f"{cause}.*{remedy}.*--device cpu"):
        machine.open()
    with pytest.raises(SplatTrainError, match=f"{cause}.*{remedy}.*--device cpu"):
        select.open_rasterizer("cuda", pytest.fail)
    assert select.usable_device("cuda", pytest.fail) == "cuda"
    warned = []
    assert max(selfcheck.measure_drawing(select.open_rasterizer("auto", warned.append)).values()) < 1e-4
    assert select.usable_device("AUTO", warned.append) == "cpu"
    assert len(warned) == 2 and all(re.search(f"{cause}.*Using the CPU.*{remedy}", text) for text in warned)


def test_drawing_takes_the_first_path_that_is_right(machine):
    assert select.usable_device("auto", pytest.fail) == "auto"
    machine.built.clear()
    select.open_rasterizer("auto", pytest.fail)
    select.open_rasterizer("auto", pytest.fail, "gsplat")
    assert machine.built == [TRITON, FUSED]


def test_doctor_checks_and_times_each_path(machine):
    machine.faults[FUSED] = "wrong"
    findings = {finding.topic.removeprefix("GPU 0, "): finding for finding in diagnosis._gpu(0)}
    assert [findings[path.value].level for path in GpuPath] == ["ok", "FAULT", "ok"]
    assert "3.0 ms" in findings["Triton"].text and "--device cpu" in findings[FUSED.value].remedy
    assert findings["Apex"].level == "note" and "install-apex.sh" in findings["Apex"].remedy


def test_the_timing_takes_real_steps_and_leaves_no_gaussians(monkeypatch):
    monkeypatch.setattr(trial, "TIMED_SCENE", SMALL_CROWD)
    backend = cpu_backend()
    steps = []
    plain = backend.model.begin_step
    backend.model.begin_step = lambda *args: steps.append(backend.model.count) or plain(*args)
    assert trial.milliseconds_per_step(backend) > 0
    assert steps == [100] * (trial.WARM_UP_STEPS + trial.TIMED_STEPS) and backend.model.count == 0


@pytest.mark.parametrize("optimizer", ["torch", "apex", "visible"])
def test_gsplat_alone_passes_the_whole_check(gsplat_on_cpu, monkeypatch, optimizer):
    monkeypatch.setattr(selfcheck_training, "LONG_SORT", SMALL_CROWD)  # the stand-in has no tiles
    assert not selfcheck.faults(selfcheck_training.measure_training(standins.backend(optimizer)))


def test_the_check_catches_a_gradient_that_drops_half_its_lanes():
    with standins.installed(lanes=2):
        errors = selfcheck.measure(standins.backend())
    assert errors["image"] < 1e-4 and all(errors[name] > 0.2 for name in selfcheck.GROUPS)


@pytest.mark.parametrize(
    ("module", "stub", "cause"),
    [
        ("gsplat", None, "not installed"),
        ("gsplat.cuda._backend", types.SimpleNamespace(_C=None), "no compiled kernels"),
    ],
)
def test_asking_for_a_gsplat_that_is_not_there(monkeypatch, module, stub, cause):
    monkeypatch.setitem(sys.modules, module, stub)
    monkeypatch.setattr(paths, "factory_for", lambda _: standins.interpreter.FACTORY)
    with pytest.raises(SplatTrainError, match=f"{cause}.*install-cuda.sh.*--device cpu"):
        select.open_backend(GPU, BackendOptions(rasterizer="gsplat"), pytest.fail)


def test_a_gsplat_that_compiled_itself_earlier_is_timed_too(machine, monkeypatch, tmp_path):
    monkeypatch.setattr(devices, "_gsplat_is_prebuilt", lambda: False)
    monkeypatch.setenv("TORCH_EXTENSIONS_DIR", str(tmp_path))
    assert "compiled" in machine.open().choice
    (tmp_path / "gsplat_cuda/gsplat_cuda.so").touch()
    assert "in a trial" in machine.open().choice
