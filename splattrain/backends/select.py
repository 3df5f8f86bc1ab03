"""From `--device` and `--optimizer` to a back end or a rasterizer that is known to work."""

import os
import re
from collections.abc import Callable
from typing import TypeVar

import torch

from splattrain.backends import selfcheck
from splattrain.backends.backend import Backend
from splattrain.backends.gpu import devices
from splattrain.backends.rasterizer import Rasterizer
from splattrain.errors import SplatTrainError, is_out_of_memory, reason
from splattrain.text import excerpt

_DEVICE = re.compile(r"(?:cuda|gpu|rocm|hip)(?::([0-9]{1,4}))?")
Part = TypeVar("Part", Backend, Rasterizer)


def parse_device(text: str, flag: str, default_index: int | None = None) -> torch.device:
    """ROCm's GPUs are "cuda" to torch as well. Under torchrun a process takes the GPU of its local rank."""
    name = text.lower()
    if name == "cpu":
        return torch.device("cpu")
    count = devices.gpu_count()
    if name == "auto" and not count:
        return torch.device("cpu")
    match = _DEVICE.fullmatch("cuda" if name == "auto" else name)
    if match is None:
        raise SplatTrainError(
            f"{flag} {excerpt(text)} is not supported. Give auto, cpu, cuda or cuda:N; AMD GPUs are cuda too."
        )
    if not count:
        raise SplatTrainError(f"{flag} {text} needs a GPU, but {devices.why_no_gpu()}; or use {flag} cpu.")
    if match[1]:
        index = int(match[1])
    elif default_index is not None:
        index = default_index
    else:
        index = int(os.environ.get("LOCAL_RANK", "0"))
    if index >= count:
        raise SplatTrainError(
            f"There is no GPU {index}: this machine has {count}. "
            f"Choose a lower {flag} cuda:N, start one process for each GPU, or use {flag} cpu."
        )
    return torch.device("cuda", index)


def _use_gpu(device: torch.device) -> devices.Gpu:
    torch.cuda.set_device(device)  # AMD's gsplat and Apex use the current device, not their tensors'
    gpu = devices.describe(device.index)
    devices.require_gsplat(gpu)
    return gpu


def gpu_backend(device: torch.device, optimizer: str, warn: Callable[[str], None]) -> Backend:
    """Not yet checked against the reference."""
    gpu = _use_gpu(device)

    from splattrain.backends.gpu.backend import gsplat_backend
    from splattrain.backends.gpu.loss import choose_loss
    from splattrain.backends.gpu.optimizers import choose_optimizer

    description = f"{gpu.name}, {gpu.architecture}"
    return gsplat_backend(device, choose_optimizer(optimizer, device, warn), choose_loss(device, warn), description)


def gpu_rasterizer(device: torch.device) -> Rasterizer:
    """Not yet checked against the reference."""
    _use_gpu(device)

    from splattrain.backends.gpu.backend import gsplat_rasterizer

    return gsplat_rasterizer(device)


def _remedy_for_failure(device: torch.device, error: Exception) -> str:
    if is_out_of_memory(error):
        return "Stop the other programs that fill the GPU"
    try:
        return devices.rebuild_remedy(devices.describe(device.index))
    except Exception:  # torch cannot even describe the GPU
        return "Check the GPU's driver, and run splattrain doctor"


def _checked(device: torch.device, build: Callable[[], Part], measure: Callable[[Part], dict[str, float]]) -> Part:
    """Raises UnusableGpuError if the part fails, or if it differs from the reference."""
    try:
        part = build()
        faults = selfcheck.faults(measure(part))
    except SplatTrainError:
        raise
    except Exception as error:  # a gsplat of another version fails with other types than RuntimeError
        cause = f"gsplat fails on {device}: {reason(error)}"
        raise devices.UnusableGpuError(cause, _remedy_for_failure(device, error)) from error
    if faults:
        gpu = devices.describe(device.index)
        cause = f"gsplat gives wrong results on {gpu.name}: {'; '.join(faults)}"
        raise devices.UnusableGpuError(cause, devices.rebuild_remedy(gpu))
    return part


def measure_training(backend: Backend) -> dict[str, float]:
    """The errors of everything that training may ask of a back end, against the reference."""
    return selfcheck.measure(backend, with_extras=True)


def checked_gpu_backend(device: torch.device, optimizer: str, warn: Callable[[str], None]) -> Backend:
    return _checked(device, lambda: gpu_backend(device, optimizer, warn), measure_training)


def open_backend(device: torch.device, optimizer: str, warn: Callable[[str], None]) -> Backend:
    if device.type == "cuda":
        return checked_gpu_backend(device, optimizer, warn)
    if optimizer == "apex":
        raise SplatTrainError(
            "Apex's FusedAdam runs only on a GPU, and this run is on the CPU. "
            "Use --optimizer auto, or dense for Apex's rule."
        )
    from splattrain.backends.cpu.backend import cpu_backend

    return cpu_backend("visible" if optimizer in ("auto", "visible") else "dense")


def _fallback_warning(error: devices.UnusableGpuError) -> str:
    return f"{error.cause}. Using the CPU instead. {error.remedy}."


def open_rasterizer(device_text: str, warn: Callable[[str], None]) -> Rasterizer:
    """For drawing only. With "auto", a GPU that cannot draw gives way to the CPU, with a warning."""
    device = parse_device(device_text, "--device")
    if device.type == "cuda":
        try:
            return _checked(device, lambda: gpu_rasterizer(device), selfcheck.measure_drawing)
        except devices.UnusableGpuError as error:
            if device_text.lower() != "auto":
                raise
            warn(_fallback_warning(error))
    from splattrain.backends.cpu.backend import cpu_rasterizer

    return cpu_rasterizer()


def usable_device(device_text: str, warn: Callable[[str], None]) -> str:
    """The text unchanged, or "cpu" after a warning if "auto" would take a GPU that cannot train."""
    if device_text.lower() != "auto" or not devices.gpu_count():
        return device_text
    try:
        # torch's Adam needs no probing. The warnings here are about speed, and training will give them again.
        checked_gpu_backend(parse_device(device_text, "--device"), "torch", lambda _text: None)
    except devices.UnusableGpuError as error:
        warn(_fallback_warning(error))
        return "cpu"
    return device_text


def unused_gpu_note() -> str | None:
    """Why torch does not see a GPU that seems to be there, with the remedy. None if it was hidden on purpose."""
    if devices.gpu_count() or devices.hiding_variable() or not devices.hardware_seems_present():
        return None
    return f"This machine seems to have a GPU, but {devices.why_no_gpu()}."
