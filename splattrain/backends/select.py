"""From `--device` and `--optimizer` to a back end that is known to work."""

import os
import re
from collections.abc import Callable

import torch

from splattrain.backends import selfcheck
from splattrain.backends.base import Backend
from splattrain.backends.gpu import devices
from splattrain.errors import SplatTrainError, is_out_of_memory, reason
from splattrain.text import excerpt

_DEVICE = re.compile(r"(?:cuda|gpu|rocm|hip)(?::([0-9]{1,4}))?")


def parse_device(text: str, flag: str, default_index: int | None = None) -> torch.device:
    """ROCm's GPUs are "cuda" to torch as well. Under torchrun a process takes the GPU of its local rank."""
    name, count = text.lower(), 0 if text.lower() == "cpu" else devices.gpu_count()
    if name == "cpu" or (name == "auto" and not count):
        return torch.device("cpu")
    match = _DEVICE.fullmatch("cuda" if name == "auto" else name)
    if match is None:
        raise SplatTrainError(
            f"{flag} {excerpt(text)} is not supported. Give auto, cpu, cuda or cuda:N; AMD GPUs are cuda too."
        )
    if not count:
        raise SplatTrainError(f"{flag} {text} needs a GPU, but {devices.why_no_gpu()}; or use {flag} cpu.")
    index = int(match[1] or (os.environ.get("LOCAL_RANK", "0") if default_index is None else default_index))
    if index >= count:
        raise SplatTrainError(
            f"There is no GPU {index}: this machine has {count}. "
            f"Choose a lower {flag} cuda:N, start one process for each GPU, or use {flag} cpu."
        )
    return torch.device("cuda", index)


def gpu_backend(device: torch.device, optimizer: str, warn: Callable[[str], None]) -> Backend:
    """Not yet checked against the reference."""
    from splattrain.backends.gpu.backend import GsplatBackend
    from splattrain.backends.gpu.fused import choose_loss
    from splattrain.backends.gpu.optimizers import choose_optimizer

    torch.cuda.set_device(device)  # AMD's gsplat and Apex use the current device, not their tensors'
    gpu = devices.describe(device.index)
    devices.require_gsplat(gpu)
    description = f"{gpu.name}, {gpu.architecture}"
    return GsplatBackend(device, choose_optimizer(optimizer, device, warn), choose_loss(device, warn), description)


def _remedy_for_failure(device: torch.device, error: Exception) -> str:
    if is_out_of_memory(error):
        return "Stop the other programs that fill the GPU"
    try:
        return devices.rebuild_remedy(devices.describe(device.index))
    except Exception:  # torch cannot even describe the GPU
        return "Check the GPU's driver, and run splattrain doctor"


def checked_gpu_backend(device: torch.device, optimizer: str, warn: Callable[[str], None]) -> Backend:
    try:
        backend = gpu_backend(device, optimizer, warn)
        faults = selfcheck.faults(selfcheck.measure(backend))
    except SplatTrainError:
        raise
    except Exception as error:  # a gsplat of another version fails with other types than RuntimeError
        cause = f"gsplat fails on {device}: {reason(error)}"
        raise devices.UnusableGpuError(cause, _remedy_for_failure(device, error)) from error
    if faults:
        gpu = devices.describe(device.index)
        cause = f"gsplat gives wrong results on {gpu.name}: {'; '.join(faults)}"
        raise devices.UnusableGpuError(cause, devices.rebuild_remedy(gpu))
    return backend


def open_backend(device: torch.device, optimizer: str, warn: Callable[[str], None]) -> Backend:
    if device.type == "cuda":
        return checked_gpu_backend(device, optimizer, warn)
    if optimizer == "apex":
        raise SplatTrainError(
            "Apex's FusedAdam runs only on a GPU, and this run is on the CPU. "
            "Use --optimizer auto, or dense for Apex's rule."
        )
    from splattrain.backends.cpu.backend import CpuBackend

    return CpuBackend("visible" if optimizer in ("auto", "visible") else "dense")


def _open_if_usable(device_text: str, warn: Callable[[str], None]) -> Backend | None:
    """None, after a warning, if "auto" finds a GPU that cannot be used."""
    try:
        # torch's Adam needs no probing. The warnings here are about the speed of training, so they are dropped.
        return open_backend(parse_device(device_text, "--device"), "torch", lambda _text: None)
    except devices.UnusableGpuError as error:
        if device_text.lower() != "auto":
            raise
        warn(f"{error.cause}. Using the CPU instead. {error.remedy}.")
        return None


def open_for_drawing(device_text: str, warn: Callable[[str], None]) -> Backend:
    """A back end for rendering. With "auto", a GPU that cannot be used gives way to the CPU, with a warning."""
    return _open_if_usable(device_text, warn) or open_backend(torch.device("cpu"), "auto", warn)


def usable_device(device_text: str, warn: Callable[[str], None]) -> str:
    """The text unchanged, or "cpu" after a warning if "auto" would take a GPU that cannot train."""
    if device_text.lower() == "auto" and devices.gpu_count() and _open_if_usable(device_text, warn) is None:
        return "cpu"
    return device_text


def unused_gpu_note() -> str | None:
    """Why torch does not see a GPU that seems to be there, with the remedy. None if it was hidden on purpose."""
    if devices.gpu_count() or devices.hiding_variable() or not devices.hardware_seems_present():
        return None
    return f"This machine seems to have a GPU, but {devices.why_no_gpu()}."
