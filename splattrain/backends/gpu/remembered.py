"""The step times that were measured on a kind of card, with these versions. Losing them costs a few seconds."""

import contextlib
import hashlib
import os
from importlib import metadata
from pathlib import Path

import msgspec
import torch

from splattrain.backends.gpu.devices import Gpu
from splattrain.backends.gpu.paths import GpuPath
from splattrain.support.errors import SplatTrainError
from splattrain.support.files import atomic_write

_FORMAT = 1
_LIBRARIES = ("splattrain", "gsplat", "amd_gsplat", "triton", "pytorch-triton-rocm", "triton-rocm")


def times_file(gpu: Gpu) -> Path:
    versions = [[found.version for found in metadata.distributions(name=name)] for name in _LIBRARIES]
    key = [gpu.name, gpu.architecture, str(torch.__version__), versions]
    digest = hashlib.sha256(msgspec.json.encode(key)).hexdigest()[:16]
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(cache, "splattrain", f"step-times-v{_FORMAT}-{digest}.json")


def remembered_times(gpu: Gpu) -> dict[GpuPath, float]:
    """Milliseconds."""
    try:
        return msgspec.json.decode(times_file(gpu).read_bytes(), type=dict[GpuPath, float])
    except (OSError, msgspec.DecodeError):
        return {}


def remember_times(gpu: Gpu, times: dict[GpuPath, float]) -> None:
    with contextlib.suppress(SplatTrainError), atomic_write(times_file(gpu)) as file:
        file.write(msgspec.json.encode(times))
