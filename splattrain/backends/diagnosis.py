"""What `splattrain doctor` finds."""

import platform
from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple

import torch

from splattrain.backends import select, selfcheck
from splattrain.backends.backend import Backend, BackendOptions
from splattrain.backends.gpu import choice, devices, timing, trial
from splattrain.backends.gpu.paths import BackendFactory, GpuPath
from splattrain.settings.recipe import Recipe
from splattrain.support.errors import SplatTrainError, reason
from splattrain.support.libraries import GSPLAT, TRITON, installed_version
from splattrain.support.shell import install_extras
from splattrain.support.system import available_memory, size_text, thread_count, total_memory, usable_cores
from splattrain.support.version import __version__

_EXTRAS = {"sfm": "pycolmap", "video": "av"}


class Finding(NamedTuple):
    level: Literal["ok", "note", "FAULT"]
    topic: str
    text: str
    remedy: str = ""


def _torch_build() -> str:
    if torch.version.hip:
        return f"ROCm {torch.version.hip}"
    if torch.version.cuda:
        return f"CUDA {torch.version.cuda}"
    return "CPU build"


def _machine() -> Iterator[Finding]:
    others = {
        "numba": installed_version("numba"),
        "gsplat": installed_version(*GSPLAT),
        "triton": installed_version(*TRITON),
    }
    listed = ", ".join(f"{name} {version or 'not installed'}" for name, version in others.items())
    yield Finding(
        "ok",
        "Versions",
        f"splattrain {__version__}, Python {platform.python_version()}, "
        f"torch {torch.__version__} ({_torch_build()}), {listed}",
    )
    yield Finding("ok", "Threads", f"{thread_count()} of {usable_cores()} usable cores")
    yield Finding("ok", "Memory", f"{size_text(available_memory())} available of {size_text(total_memory())}")
    if missing := [extra for extra, library in _EXTRAS.items() if not installed_version(library)]:
        yield Finding(
            "note",
            "Extras",
            f"not installed: {', '.join(missing)}",
            f"if you want them, {install_extras(*missing)} in the checkout",
        )


def _errors_in_halves(backend: Backend) -> dict[str, float]:
    errors = selfcheck.measure_step(backend, in_halves=True)
    return {f"{name} for several processes": error for name, error in errors.items()}


def _check_cpu(backend: Backend, remedy: str) -> Finding:
    topic = "CPU check"
    errors = selfcheck.measure_training(backend, BackendOptions()) | _errors_in_halves(backend)
    if faults := selfcheck.faults(errors):
        return Finding("FAULT", topic, "; ".join(faults), remedy)
    return Finding(
        "ok", topic, f"the image and every gradient match the reference (worst error {max(errors.values()):.1e})"
    )


def _cpu() -> Iterator[Finding]:
    remedy = "Reinstall numba and splattrain, and clear NUMBA_CACHE_DIR if it is set."
    try:
        from splattrain.backends.cpu.totals import register_lanes

        backend = select.open_backend(torch.device("cpu"), BackendOptions(), lambda _text: None)
        processor = f"{platform.machine()}, lane width {register_lanes()}"
        yield Finding("ok", "CPU", f"{processor}; optimizer: {backend.model.optimizer_name}")
        yield _check_cpu(backend, remedy)
    except Exception as error:
        yield Finding("FAULT", "CPU check", reason(error), remedy)


def _checked_for_any_run(factory: BackendFactory, path: GpuPath, warn: Callable[[str], None]) -> Backend:
    options = BackendOptions(with_exposure=True, hidden_transmittance=Recipe().hidden_transmittance, with_motion=True)
    trial.checked_backend(factory, path, options._replace(in_halves=True), warn)
    return trial.checked_backend(factory, path, options, warn)


def _gpu_paths(topic: str, factory: BackendFactory) -> Iterator[Finding]:
    """Checks and times each path, in the order in which training tries them. Faults come last."""
    hindrance = devices.why_gsplat_is_not_ready(factory.gpu)
    warnings: dict[str, None] = {}  # each path may give the same ones
    passed: list[GpuPath] = []
    faults: dict[GpuPath, devices.UnusableGpuError] = {}
    for path in choice.path_order(factory.gpu, BackendOptions()).paths:
        if path.needs_gsplat and hindrance and passed:
            yield Finding("note", f"{topic}, {path.value}", f"not tried, since {hindrance}")
            continue
        try:
            backend = _checked_for_any_run(factory, path, warnings.setdefault)
        except devices.UnusableGpuError as fault:
            faults[path] = fault
            continue
        text = f"matches the reference; a trial step takes {timing.milliseconds_per_step(backend):.1f} ms"
        if not passed:
            text += "; training takes this path by default"
        passed.append(path)
        yield Finding("ok", f"{topic}, {path.value}", text)
    for path, failure in faults.items():
        remedy = trial.remedy_for(failure, path, factory.gpu, passed)
        yield Finding("FAULT", f"{topic}, {path.value}", failure.cause, f"{remedy}, or use --device cpu.")
    for warning in warnings:
        yield Finding("note", topic, warning)
    if GpuPath.PLAIN_GSPLAT in passed and (apex_fault := trial.apex_fault(factory)):
        remedy = "Only --optimizer apex needs it. scripts/install-apex.sh builds it."
        yield Finding("note", f"{topic}, Apex", apex_fault, remedy)


def _gpu(index: int) -> Iterator[Finding]:
    topic = f"GPU {index}"
    try:
        factory = select.gpu_factory(torch.device("cuda", index))
        gpu = factory.gpu
        free = size_text(torch.cuda.mem_get_info(index)[0])
        yield Finding(
            "ok",
            topic,
            f"{gpu.name}, {gpu.architecture}, lane width {gpu.lanes}, {free} free of {size_text(gpu.memory)}",
        )
        yield from _gpu_paths(topic, factory)
    except SplatTrainError as error:
        yield Finding("FAULT", topic, str(error))
    except Exception as error:
        yield Finding("FAULT", topic, reason(error), "Check the GPU's driver, and stop the other programs that use it.")


def diagnose() -> Iterator[Finding]:
    yield from _machine()
    yield from _cpu()
    for index in range(devices.gpu_count()):
        yield from _gpu(index)
    if not devices.gpu_count():
        if devices.hardware_seems_present():
            yield Finding(
                "FAULT", "GPU", "this machine seems to have one, but torch cannot use it", f"{devices.why_no_gpu()}."
            )
        else:
            yield Finding(
                "note", "GPU", "none found, so training uses the CPU", f"if there is one: {devices.why_no_gpu()}."
            )
