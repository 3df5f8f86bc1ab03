"""What GPUs there are, and whether gsplat can run on them."""

import contextlib
import importlib.util
import os
import re
import shutil
import sys
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import metadata
from importlib.machinery import PathFinder
from pathlib import Path

import torch
from filelock import FileLock

from splattrain.support.errors import SplatTrainError, reason
from splattrain.support.shell import command_line

_VISIBILITY_VARIABLES = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")
_GSPLAT_EXTENSION = "gsplat_cuda"
_NVIDIA_TILE_SIZE = 16
_AMD_TILE_SIZE = 8  # this selects a backward kernel that is written for 64 lanes
_INSTINCT_LANES = 64
_OTHER_LANES = 32  # NVIDIA's GPUs and AMD's Radeons
_WINDOWS_GSPLAT_REMEDY = (
    "gsplat 1.5.3 cannot compile itself on Windows, so use --rasterizer triton, or a gsplat that comes with its kernels"
)


class UnusableGpuError(SplatTrainError):
    """torch sees the GPU, but it cannot train. The message also offers the CPU."""

    def __init__(self, cause: str, *remedies: str) -> None:
        """Each is a sentence without its full stop. One of the remedies should make the GPU work."""
        super().__init__(cause, *remedies)
        self.cause = cause
        self.remedies = remedies
        self.remedy = ". Or: ".join(remedies)

    def __str__(self) -> str:
        return f"{self.cause}. {self.remedy}; or go without the GPU: --device cpu."


@dataclass(frozen=True)
class Gpu:
    name: str
    architecture: str
    lanes: int
    memory: int

    @property
    def description(self) -> str:
        return f"{self.name}, {self.architecture}"


def gpu_count() -> int:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # `why_no_gpu` says it better
        return torch.cuda.device_count() if torch.cuda.is_available() else 0


def platform_name() -> str:
    return "ROCm" if torch.version.hip else "CUDA"


def tile_size() -> int:
    """The default of this platform's gsplat, in pixels."""
    return _AMD_TILE_SIZE if torch.version.hip else _NVIDIA_TILE_SIZE


def describe(index: int) -> Gpu:
    found = torch.cuda.get_device_properties(index)
    if not torch.version.hip:
        return Gpu(found.name, f"sm_{found.major}{found.minor}", _OTHER_LANES, found.total_memory)
    architecture = found.gcnArchName.split(":")[0]
    lanes = _INSTINCT_LANES if architecture.startswith("gfx9") else _OTHER_LANES
    return Gpu(found.name, architecture, lanes, found.total_memory)


def hardware_seems_present() -> bool:
    return bool(shutil.which("nvidia-smi")) or os.path.exists("/dev/nvidiactl") or os.path.exists("/dev/kfd")


def hiding_variable() -> str | None:
    """The environment variable with which the user has hidden every GPU."""
    return next((name for name in _VISIBILITY_VARIABLES if os.environ.get(name) in ("", "-1")), None)


def why_no_gpu() -> str:
    """The likeliest cause, and its remedy."""
    if not torch.version.cuda and not torch.version.hip:
        return f"torch {torch.__version__} is a CPU build. Install a CUDA or ROCm build of torch"
    if variable := hiding_variable():
        return f"{variable} hides every GPU. Unset it"
    if not torch.version.hip:
        return (
            f"torch, built for CUDA {torch.version.cuda}, finds no NVIDIA GPU. Check that nvidia-smi works and shows "
            "at least that CUDA version; in Docker, pass --gpus all"
        )
    if os.path.exists("/dev/kfd") and not os.access("/dev/kfd", os.R_OK | os.W_OK):
        return "this user may not open /dev/kfd. Join its group; in Docker, pass --group-add $(stat -c %g /dev/kfd)"
    return (
        "torch, built for ROCm, finds no AMD GPU. In Docker, pass --device=/dev/kfd --device=/dev/dri --group-add video"
    )


def _triton_for_windows() -> str:
    """A requirement. torch names its version of Triton on every system, though it installs it only on Linux."""
    for requirement in metadata.requires("torch") or ():
        if version := re.match(r"triton\W+(\d+\.\d+)", requirement):
            return f"triton-windows=={version[1]}.*"
    return "triton-windows"


def triton_remedy() -> str:
    if sys.platform == "win32":
        return f"Install the Triton that belongs to this torch: {command_line('pip', 'install', _triton_for_windows())}"
    return "Install the Triton that belongs to this torch, and a C compiler with Python's headers for its launcher"


def _gsplat_remedy() -> str:
    if sys.platform == "win32":
        return _WINDOWS_GSPLAT_REMEDY
    if torch.version.hip:
        return "In the splattrain checkout run scripts/install-rocm.sh"
    return (
        "In the splattrain checkout run pip install '.[cuda]' (it compiles with nvcc on first use), "
        "or scripts/install-cuda.sh"
    )


@contextlib.contextmanager
def _build_lock() -> Iterator[None]:
    """One process at a time may build gsplat: each begins by deleting the build folder that they share."""
    from torch.utils.cpp_extension import get_default_build_root

    folder = Path(os.environ.get("TORCH_EXTENSIONS_DIR") or get_default_build_root())
    with contextlib.ExitStack() as held:
        with contextlib.suppress(OSError, NotImplementedError):  # prebuilt kernels load without the folder or its locks
            folder.mkdir(parents=True, exist_ok=True)
            held.enter_context(FileLock(folder / "splattrain-gsplat.lock"))
        yield


def _gsplat_is_prebuilt() -> bool:
    """This does not import gsplat."""
    package = importlib.util.find_spec("gsplat")
    folders = package.submodule_search_locations if package else None
    return bool(folders and PathFinder.find_spec("gsplat.csrc", folders))


def _gsplat_was_compiled() -> bool:
    """At its first use, into the folder where torch keeps such builds."""
    from torch.utils.cpp_extension import LIB_EXT, _get_build_directory

    with contextlib.suppress(OSError):  # torch creates the folder
        return Path(_get_build_directory(_GSPLAT_EXTENSION, verbose=False), _GSPLAT_EXTENSION + LIB_EXT).exists()
    return False


def gsplat_fault() -> str | None:
    """Why gsplat's kernels cannot be used. `import gsplat` alone succeeds on any machine."""
    try:
        importlib.import_module("gsplat")
        with _build_lock():  # without prebuilt kernels, this compiles them
            kernels = importlib.import_module("gsplat.cuda._backend")._C
    except ModuleNotFoundError as error:
        return "gsplat is not installed" if error.name == "gsplat" else f"gsplat does not import: {reason(error)}"
    except Exception as error:
        return f"gsplat's kernels do not load: {reason(error)[:300]}"
    return "gsplat has no compiled kernels, and there is no toolkit to compile them" if kernels is None else None


def require_gsplat() -> None:
    if fault := gsplat_fault():
        raise UnusableGpuError(fault, _gsplat_remedy())


def _is_radeon(gpu: Gpu) -> bool:
    return bool(torch.version.hip) and gpu.lanes != _INSTINCT_LANES


def why_gsplat_is_not_ready(gpu: Gpu) -> str | None:
    """None if gsplat can be tried at once. Compiling it takes minutes, which our own blend saves."""
    if _is_radeon(gpu):
        return "gsplat is not made for Radeon cards"
    if importlib.util.find_spec("gsplat") is None:
        return "gsplat is not installed"
    if _gsplat_is_prebuilt() or _gsplat_was_compiled():
        return None
    return "gsplat's kernels would first have to be compiled"


def rebuild_remedy(gpu: Gpu) -> str:
    """How to get a gsplat that works on this GPU."""
    if sys.platform == "win32":
        return _WINDOWS_GSPLAT_REMEDY
    if _is_radeon(gpu):
        return (
            f"{gpu.architecture} has 32 lanes to a wave, and AMD's gsplat is written for the 64 of Instinct GPUs. "
            "Use the Triton blend, or a gsplat built for 32 lanes"
        )
    script = f"scripts/install-{platform_name().lower()}.sh"
    return f"Rebuild gsplat for {gpu.architecture} against this torch with {script}"
