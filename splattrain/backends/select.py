"""From `--device`, `--rasterizer` and `--optimizer` to a back end or a rasterizer that is known to work."""

import os
import re
import sys
from collections.abc import Callable
from importlib.util import find_spec
from typing import NamedTuple

import torch

from splattrain.backends.backend import Backend, BackendOptions
from splattrain.backends.gpu import choice, devices, paths
from splattrain.backends.memory_use import MemoryUse
from splattrain.backends.rasterizer import Rasterizer
from splattrain.support.errors import SplatTrainError, reason
from splattrain.support.text import excerpt

_DEVICE = re.compile(r"(?:cuda|gpu|rocm|hip)(?::([0-9]{1,4}))?")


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


def gpu_factory(device: torch.device) -> paths.BackendFactory:
    try:
        return paths.factory_for(device)
    except RuntimeError as error:
        remedy = "Check the GPU's driver, and stop the other programs that use it"
        raise devices.UnusableGpuError(f"torch cannot open {device}: {reason(error)}", remedy) from error


class Outline(NamedTuple):
    """What a run must know of its back end to plan its memory and load its photos."""

    name: str
    description: str
    tile_size: int
    memory_use: MemoryUse


def gpu_outline(device: torch.device, options: BackendOptions) -> Outline:
    """This is quick, since it compiles and checks nothing. It assumes that the first path will pass."""
    if not any(sys.modules.get(name) or find_spec(name) for name in ("triton", "gsplat")):
        open_backend(device, options, warn=lambda _text: None)  # raises the error, before any photo is loaded
    gpu = gpu_factory(device).gpu
    path = choice.path_order(gpu, options).paths[0]
    return Outline(devices.platform_name(), gpu.description, path.tile_size, path.memory_use)


def open_backend(device: torch.device, options: BackendOptions, warn: Callable[[str], None]) -> Backend:
    if device.type == "cuda":
        return choice.choose_backend(gpu_factory(device), options, warn)
    if options.rasterizer != "auto":
        warn(f"--rasterizer {options.rasterizer} has no effect: this run is on the CPU")
    if options.optimizer == "apex":
        raise SplatTrainError(
            "Apex's FusedAdam runs only on a GPU, and this run is on the CPU. "
            "Use --optimizer auto, or dense for Apex's rule."
        )
    from splattrain.backends.cpu.backend import cpu_backend

    return cpu_backend("visible" if options.optimizer in ("auto", "visible") else "dense")


def _fallback_warning(error: devices.UnusableGpuError) -> str:
    return f"{error.cause}. Using the CPU instead. {error.remedy}."


def open_rasterizer(device_text: str, warn: Callable[[str], None], blend: str = "auto") -> Rasterizer:
    """For drawing only. With "auto", a GPU that cannot draw gives way to the CPU, with a warning."""
    device = parse_device(device_text, "--device")
    if device.type == "cuda":
        try:
            return choice.choose_rasterizer(gpu_factory(device), blend)
        except devices.UnusableGpuError as error:
            if device_text.lower() != "auto":
                raise
            warn(_fallback_warning(error))
    from splattrain.backends.cpu.backend import cpu_rasterizer

    return cpu_rasterizer()


def open_usable_backend(device_text: str, options: BackendOptions, warn: Callable[[str], None]) -> Backend:
    """With "auto", a GPU that cannot train gives way to the CPU, with a warning."""
    try:
        return open_backend(parse_device(device_text, "--device"), options, warn)
    except devices.UnusableGpuError as error:
        if device_text.lower() != "auto":
            raise
        warn(_fallback_warning(error))
    return open_backend(torch.device("cpu"), options, warn)


def usable_device(device_text: str, warn: Callable[[str], None], blend: str = "auto") -> str:
    """The text unchanged, or "cpu" after a warning if "auto" would take a GPU that cannot train."""
    if device_text.lower() != "auto" or not devices.gpu_count():
        return device_text
    try:
        # The warnings here are about speed, and training will give them again.
        open_backend(parse_device(device_text, "--device"), BackendOptions(rasterizer=blend), lambda _text: None)
    except devices.UnusableGpuError as error:
        warn(_fallback_warning(error))
        return "cpu"
    return device_text


def unused_gpu_note() -> str | None:
    """Why torch does not see a GPU that seems to be there, with the remedy. None if it was hidden on purpose."""
    if devices.gpu_count() or devices.hiding_variable() or not devices.hardware_seems_present():
        return None
    return f"This machine seems to have a GPU, but {devices.why_no_gpu()}."
