"""A GPU's paths on CPU tensors. Triton's kernels need `ptx.running()`, and gsplat's need `standins.installed()`."""

import pytest
import torch

from splattrain.backends.gpu import paths
from splattrain.backends.gpu.devices import Gpu

HOST = torch.device("cpu")
FACTORY = paths.BackendFactory(HOST, Gpu("CPU stand-ins", "none", lanes=32, memory=2**34))
NEEDS_PTX = pytest.mark.skipif(torch.cuda.is_available(), reason="the PTX runner would replace this GPU's driver")

# Values for the `new_backend` fixture. The fused path over gsplat has the model and the loss of Triton's, so only the
# tests that name it take it.
ON_A_GPU = [pytest.param(f"gpu-{path.name}", marks=pytest.mark.gpu) for path in paths.GpuPath]
BACKENDS = ["cpu", "PLAIN_GSPLAT", pytest.param("TRITON", marks=pytest.mark.slow), *ON_A_GPU]
EVERY_PATH = pytest.mark.parametrize(
    "new_backend", [*BACKENDS, pytest.param("FUSED_GSPLAT", marks=pytest.mark.slow)], indirect=True
)


def backend(path, optimizer="dense", whole=False, factory=FACTORY):
    """Unless it is to be `whole`, it has torch's loss, exposure and motion kernels, which are quicker here."""
    plain = factory.backend(path, optimizer)
    return paths.with_triton_motion(paths.with_triton_exposure(paths.with_triton_loss(plain))) if whole else plain
