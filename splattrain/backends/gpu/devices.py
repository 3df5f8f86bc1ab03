"""What GPUs there are, and whether gsplat can run on them."""

import contextlib
import importlib.util
import io
import os
import shutil
import warnings
from dataclasses import dataclass

import torch

from splattrain.errors import SplatTrainError, reason


@dataclass(frozen=True)
class Gpu:
    name: str
    architecture: str
    lanes: int
    memory: int


def gpu_count() -> int:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # `why_no_gpu` says it better
        return torch.cuda.device_count() if torch.cuda.is_available() else 0


def platform_name() -> str:
    return "ROCm" if torch.version.hip else "CUDA"


def describe(index: int) -> Gpu:
    found = torch.cuda.get_device_properties(index)
    if not torch.version.hip:
        return Gpu(found.name, f"sm_{found.major}{found.minor}", 32, found.total_memory)
    architecture = found.gcnArchName.split(":")[0]
    return Gpu(found.name, architecture, 64 if architecture.startswith("gfx9") else 32, found.total_memory)


def hardware_seems_present() -> bool:
    return bool(shutil.which("nvidia-smi")) or os.path.exists("/dev/nvidiactl") or os.path.exists("/dev/kfd")


def why_no_gpu() -> str:
    """The likeliest cause, and its remedy."""
    hidden = [name for name in ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES") if os.environ.get(name) in ("", "-1")]
    if not torch.version.cuda and not torch.version.hip:
        return f"torch {torch.__version__} is a CPU build. Install a CUDA or ROCm build of torch"
    if hidden:
        return f"{hidden[0]} hides every GPU. Unset it"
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


def gsplat_install_command() -> str:
    if torch.version.hip:
        return "scripts/install-rocm.sh"
    return "pip install '.[cuda]' (it compiles with nvcc on first use), or scripts/install-cuda.sh"


def gsplat_fault() -> str | None:
    """Why gsplat's kernels cannot be used. `import gsplat` alone succeeds on any machine."""
    try:
        importlib.import_module("gsplat")
        prebuilt = importlib.util.find_spec("gsplat.csrc") is not None
        # Without prebuilt kernels this compiles them, and its own progress display must stay visible.
        with contextlib.redirect_stdout(io.StringIO()) if prebuilt else contextlib.nullcontext():
            kernels = importlib.import_module("gsplat.cuda._backend")._C
    except ModuleNotFoundError as error:
        return "gsplat is not installed" if error.name == "gsplat" else f"gsplat does not import: {reason(error)}"
    except Exception as error:
        return f"gsplat's kernels do not load: {reason(error)[:300]}"
    return "gsplat has no compiled kernels, and there is no toolkit to compile them" if kernels is None else None


def require_gsplat(gpu: Gpu) -> None:
    if fault := gsplat_fault():
        raise SplatTrainError(
            f"Found {gpu.name}, but {fault}. In the splattrain checkout run {gsplat_install_command()}; "
            "or go without the GPU: --device cpu."
        )


def wrong_results_remedy(gpu: Gpu) -> str:
    if torch.version.hip and gpu.lanes == 32:
        return (
            f"{gpu.architecture} has 32 lanes to a wave, and AMD's gsplat is written for the 64 of Instinct GPUs. "
            "Use --device cpu, or a gsplat built for 32 lanes."
        )
    script = f"scripts/install-{platform_name().lower()}.sh"
    return f"Rebuild gsplat for {gpu.architecture} against this torch with {script}, or use --device cpu."
