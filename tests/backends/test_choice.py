"""Which path a GPU takes, and what the user is told. CPU back ends stand for the paths, and pass the real check."""

import contextlib
import dataclasses
import re
import sys
import types

import pytest
import torch

from splattrain import SplatTrainError
from splattrain.backends import diagnosis, select, selfcheck
from splattrain.backends.backend import BackendOptions
from splattrain.backends.cpu.backend import cpu_backend
from splattrain.backends.exposure import ExposureModel
from splattrain.backends.gpu import devices, paths, timing, trial
from splattrain.backends.gpu.paths import GpuPath
from splattrain.backends.motion import MotionKernels
from splattrain.backends.photometric import torch_loss
from splattrain.settings.recipe import Recipe
from tests.support import gpu_paths, standins
from tests.support.steps import BLACK

pytestmark = pytest.mark.slow

GPU = torch.device("cuda", 0)
TRITON, FUSED, PLAIN = GpuPath
AS_TRAINING = BackendOptions(hidden_transmittance=Recipe().hidden_transmittance)
SMALL_SCENE = selfcheck.SyntheticScene(count=100, width=24, height=18, pixels=2, opacity=0.5)


class Machine:
    def __init__(self):
        self.card = types.SimpleNamespace(name="Card", gcnArchName="gfx942:xnack-", total_memory=2**34)
        self.faults = {}  # an exception, or "wrong"
        self.milliseconds = {TRITON: 3.0, FUSED: 4.0, PLAIN: 9.0}
        self.built = []
        self.timed = []
        self.warned = []

    def backend(self, path, *_):
        self.built.append(path)
        fault = self.faults.get(path)
        if isinstance(fault, Exception):
            raise fault
        backend = dataclasses.replace(cpu_backend(threads=1), path=path.value)
        if fault == "wrong":
            plain = backend.rasterizer.blender.forward
            backend.rasterizer.blender.forward = lambda projected, _, with_depth=False: plain(
                projected, BLACK, with_depth
            )
        return backend

    def time(self, backend):
        self.timed.append(GpuPath(backend.path))
        return self.milliseconds[GpuPath(backend.path)]

    def open(self, **options):
        return select.open_backend(GPU, BackendOptions(**options), self.warned.append)


@pytest.fixture
def quick_check(monkeypatch):
    """A path needs only to draw correctly."""
    monkeypatch.setattr(selfcheck, "measure_training", lambda backend, _: selfcheck.measure_drawing(backend.rasterizer))


@pytest.fixture
def machine(monkeypatch, quick_check):
    """One Instinct GPU, with gsplat built."""
    machine = Machine()
    monkeypatch.setattr(torch.version, "hip", "7.0")
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: machine.card)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (2**33, 2**34))
    monkeypatch.setattr(torch.cuda, "set_device", lambda _: None)
    monkeypatch.setattr(devices, "gpu_count", lambda: 1)
    monkeypatch.setattr(devices, "_gsplat_is_prebuilt", lambda: True)
    monkeypatch.setattr(trial, "apex_fault", lambda _: "it is not installed")
    monkeypatch.setattr(trial, "with_checked_kernels", lambda backend, *_: backend)
    monkeypatch.setattr(paths.BackendFactory, "backend", lambda _, *args: machine.backend(*args))
    monkeypatch.setattr(paths.BackendFactory, "rasterizer", lambda _, path: machine.backend(path).rasterizer)
    monkeypatch.setattr(timing, "milliseconds_per_step", machine.time)
    return machine


def test_auto_takes_gsplats_blend_where_it_is_ready_and_times_nothing(machine):
    assert machine.open().path == "gsplat's blend with fused kernels"
    assert (machine.built, machine.timed, machine.warned) == ([FUSED], [], [])


def test_a_path_that_is_wrong_gives_way_to_the_next_with_a_warning(machine):
    machine.faults[FUSED] = "wrong"
    backend = machine.open()
    assert (backend.path, backend.path_reason) == ("Triton", "the first that passed the check")
    assert len(machine.warned) == 1 and re.search("gives wrong results: image.*Rebuild gsplat", machine.warned[0])
    assert "Triton" not in machine.warned[0]


@pytest.mark.parametrize("why", ["Radeon", "not installed", "compiled"])
def test_auto_takes_triton_at_once_where_gsplat_is_not_ready(machine, monkeypatch, why):
    if why == "Radeon":
        machine.card.gcnArchName = "gfx1100"
    elif why == "not installed":
        monkeypatch.setitem(sys.modules, "gsplat", None)
    else:
        monkeypatch.setattr(devices, "_gsplat_is_prebuilt", lambda: False)
    assert re.fullmatch(f"since .*{why}.*", machine.open().path_reason)
    assert (machine.built, machine.timed, machine.warned) == ([TRITON], [], [])
    assert not [finding for finding in diagnosis._gpu(0) if finding.level == "FAULT"] and set(machine.built) == {TRITON}


def test_without_triton_gsplat_trains_alone(machine):
    machine.faults = dict.fromkeys([TRITON, FUSED], RuntimeError("Failed to find C compiler"))
    assert machine.open().path == "gsplat alone" and machine.built == [FUSED, TRITON, PLAIN]
    assert len(machine.warned) == 2
    assert all(re.search("fails: .*C compiler.*Python's headers", text) for text in machine.warned)
    assert not any("Rebuild gsplat" in text for text in machine.warned)
    remedies = [finding.remedy for finding in diagnosis._gpu(0) if finding.level == "FAULT"]
    assert len(remedies) == 2 and all("Triton" in text and "gsplat" not in text for text in remedies)


@pytest.mark.parametrize(
    ("options", "path"),
    [({"rasterizer": "triton"}, TRITON), ({"rasterizer": "gsplat"}, FUSED), ({"optimizer": "torch"}, PLAIN)],
)
def test_the_flags_name_a_path(machine, options, path):
    backend = machine.open(**options)
    assert (backend.path, backend.path_reason) == (path.value, "as asked")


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
    assert select.open_usable_backend("auto", BackendOptions(), warned.append).name == "CPU"
    assert len(warned) == 3 and all(re.search(f"{cause}.*Using the CPU.*{remedy}", text) for text in warned)


def test_drawing_takes_the_first_path_that_is_right(machine):
    assert select.usable_device("auto", pytest.fail) == "auto"
    machine.built.clear()
    select.open_rasterizer("auto", pytest.fail)
    select.open_rasterizer("auto", pytest.fail, "triton")
    machine.faults[FUSED] = "wrong"
    select.open_rasterizer("auto", pytest.fail)
    assert machine.built == [FUSED, TRITON, FUSED, TRITON]


def test_doctor_checks_and_times_each_path(machine):
    machine.faults[FUSED] = "wrong"
    findings = {finding.topic.removeprefix("GPU 0, "): finding for finding in diagnosis._gpu(0)}
    assert [findings[path.value].level for path in GpuPath] == ["ok", "FAULT", "ok"]
    assert "3.0 ms" in findings["Triton"].text and "--device cpu" in findings[FUSED.value].remedy
    assert ["takes this path" in findings[path.value].text for path in GpuPath] == [True, False, False]
    assert findings["Apex"].level == "note" and "install-apex.sh" in findings["Apex"].remedy


def test_the_timing_takes_real_steps_and_leaves_no_gaussians(monkeypatch):
    monkeypatch.setattr(timing, "TIMED_SCENE", SMALL_SCENE)
    backend = cpu_backend()
    steps = []
    plain = backend.model.begin_step
    backend.model.begin_step = lambda *args: steps.append(backend.model.count) or plain(*args)
    assert timing.milliseconds_per_step(backend) > 0
    assert steps == [100] * (timing.WARM_UP_STEPS + timing.TIMED_STEPS) and backend.model.count == 0


@pytest.mark.parametrize("optimizer", ["torch", "apex", "visible"])
def test_gsplat_alone_passes_the_whole_check(gsplat_on_cpu, monkeypatch, optimizer):
    monkeypatch.setattr(selfcheck.training, "LONG_SORT", SMALL_SCENE)  # the stand-in has no tiles
    assert not selfcheck.faults(selfcheck.measure_training(standins.backend(optimizer), AS_TRAINING))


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
    monkeypatch.setattr(paths, "factory_for", lambda _: gpu_paths.FACTORY)
    with pytest.raises(SplatTrainError, match=f"{cause}.*install-cuda.sh.*--device cpu"):
        select.open_backend(GPU, BackendOptions(rasterizer="gsplat"), pytest.fail)


def test_a_gsplat_that_compiled_itself_earlier_is_ready(machine, monkeypatch, tmp_path):
    monkeypatch.setattr(devices, "_gsplat_is_prebuilt", lambda: False)
    monkeypatch.setenv("TORCH_EXTENSIONS_DIR", str(tmp_path))
    assert machine.open().path == TRITON.value
    (tmp_path / "gsplat_cuda/gsplat_cuda.so").touch()
    assert machine.open().path == FUSED.value


class WrongAdam(standins.FusedAdam):
    def step(self):
        pass


def no_kernels(*args, **kwargs):
    raise RuntimeError("requires cuda extensions")


def gsplat_alone(monkeypatch, optimizer):
    monkeypatch.setattr(trial, "with_checked_kernels", lambda backend, *_: backend)
    return trial.checked_backend(gpu_paths.FACTORY, PLAIN, BackendOptions(optimizer), pytest.fail)


@pytest.mark.parametrize(
    ("broken", "cause"), [(None, "apex"), (no_kernels, "cuda extensions"), (WrongAdam, "Adam's step is off")]
)
def test_an_unusable_apex_gives_way_to_torch_unless_it_was_asked_for(
    gsplat_on_cpu, quick_check, monkeypatch, broken, cause
):
    if broken is None:
        monkeypatch.setitem(sys.modules, "apex.optimizers", None)
    with standins.apex(broken) if broken else contextlib.nullcontext():
        name = gsplat_alone(monkeypatch, "auto").model.optimizer_name
        assert name.startswith("torch fused Adam") and cause in name
        with pytest.raises(SplatTrainError, match=f"{cause}.*--optimizer torch"):
            gsplat_alone(monkeypatch, "apex")


def test_auto_takes_a_working_apex(gsplat_on_cpu, quick_check, monkeypatch):
    with standins.apex():
        assert gsplat_alone(monkeypatch, "auto").model.optimizer_name == "Apex FusedAdam"


def loss_without_rms(image, photo, background, weights, pixel_weights):
    return torch_loss(image, photo, background, weights._replace(rms=0), pixel_weights)


def loss_without_pixel_weights(image, photo, background, weights, pixel_weights):
    return torch_loss(image, photo, background, weights)


class ExposureWithoutMasks(ExposureModel):
    def fit(self, image, shot, grid):
        return super().fit(image, shot._replace(photo=dataclasses.replace(shot.photo, keep=None)), grid)


class ExposureThatAlwaysHasVignetting(ExposureModel):
    def step(self, shot, fit):
        super().step(shot._replace(has_vignetting=True), fit)


class RightExposure(ExposureModel):
    pass


def checked_kernels(monkeypatch, loss, exposure, with_exposure=True):
    """Gives the back end and the warnings, with these two in the places of Triton's."""
    monkeypatch.setattr(paths, "with_triton_loss", lambda backend: dataclasses.replace(backend, loss=loss))
    monkeypatch.setattr(paths, "with_triton_exposure", lambda backend: dataclasses.replace(backend, exposure=exposure))
    warned = []
    options = BackendOptions(with_exposure=with_exposure)
    return trial.with_checked_kernels(gpu_paths.FACTORY.backend(TRITON, "auto"), options, warned.append), warned


@pytest.mark.parametrize("loss", [no_kernels, loss_without_rms, loss_without_pixel_weights])
def test_a_loss_that_fails_its_check_gives_way_to_torch(monkeypatch, loss):
    backend, warned = checked_kernels(monkeypatch, loss, RightExposure)
    assert (backend.loss, backend.exposure) == (torch_loss, RightExposure)
    assert len(warned) == 1 and re.search("the loss failed.*using torch", warned[0])


@pytest.mark.parametrize("exposure", [no_kernels, ExposureWithoutMasks, ExposureThatAlwaysHasVignetting])
def test_an_exposure_that_fails_its_check_gives_way_to_torch(monkeypatch, exposure):
    loss = cpu_backend(threads=1).loss
    backend, warned = checked_kernels(monkeypatch, loss, exposure)
    assert (backend.loss, backend.exposure) == (loss, ExposureModel)
    assert len(warned) == 1 and re.search("exposure failed.*using torch", warned[0])


def test_a_run_without_exposure_does_not_try_its_kernels(monkeypatch):
    backend, warned = checked_kernels(monkeypatch, torch_loss, no_kernels, with_exposure=False)
    assert (backend.exposure, warned) == (ExposureModel, [])


def test_without_triton_the_kernels_for_pixels_are_torchs(gsplat_on_cpu, monkeypatch):
    for name in ("loss", "exposure", "motion"):
        monkeypatch.setitem(sys.modules, f"splattrain.backends.gpu.triton.{name}", None)
    options = BackendOptions(with_exposure=True, with_motion=True)
    warned = []
    backend = trial.with_checked_kernels(gpu_paths.FACTORY.backend(PLAIN, "torch"), options, warned.append)
    assert (backend.loss, backend.exposure, type(backend.motion)) == (torch_loss, ExposureModel, MotionKernels)
    assert len(warned) == 3
