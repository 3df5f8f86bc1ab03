"""From `--device` and `--optimizer` to a back end that is known to work."""

import os
import re
from collections.abc import Callable

import torch

from splattrain.backends import selfcheck
from splattrain.backends.base import Backend
from splattrain.backends.gpu import devices
from splattrain.errors import SplatTrainError, reason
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
            f"Choose a lower {flag} cuda:N, or start one process for each GPU."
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


def checked_gpu_backend(device: torch.device, optimizer: str, warn: Callable[[str], None]) -> Backend:
    try:
        backend = gpu_backend(device, optimizer, warn)
        faults = selfcheck.faults(selfcheck.measure(backend))
    except RuntimeError as error:
        raise SplatTrainError(
            f"gsplat fails on {device}: {reason(error)}. If other programs fill the GPU, stop them; "
            "otherwise run splattrain doctor, or use --device cpu."
        ) from error
    if faults:
        gpu = devices.describe(device.index)
        raise SplatTrainError(
            f"gsplat gives wrong results on {gpu.name}: {'; '.join(faults)}. {devices.wrong_results_remedy(gpu)}"
        )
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


def is_out_of_memory(error: BaseException) -> bool:
    """torch reports a failed allocation on the host as a plain RuntimeError."""
    words = ("can't allocate memory", "out of memory", "not enough memory", "bad_alloc")
    return isinstance(error, MemoryError) or (
        isinstance(error, RuntimeError) and any(word in str(error) for word in words)
    )
