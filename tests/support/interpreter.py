"""Our Triton kernels on CPU tensors, in Triton's interpreter. conftest.py turns it on where there is no GPU."""

import contextlib
from unittest import mock

import numpy as np
import pytest
import torch

from splattrain.backends.gpu import paths, trial
from splattrain.backends.gpu.devices import Gpu

HOST = torch.device("cpu")
FACTORY = paths.BackendFactory(HOST, Gpu("CPU stand-ins", "none", lanes=32, memory=2**34))


# Values for the `new_backend` fixture. The fused path over gsplat has the model and the loss of Triton's, and is slow
# here, so only the tests that name it take it.
ON_A_GPU = [pytest.param(f"gpu-{path.name}", marks=pytest.mark.gpu) for path in paths.GpuPath]
BACKENDS = ["cpu", "PLAIN_GSPLAT", pytest.param("TRITON", marks=pytest.mark.slow), *ON_A_GPU]
EVERY_PATH = pytest.mark.parametrize(
    "new_backend", [*BACKENDS, pytest.param("FUSED_GSPLAT", marks=pytest.mark.slow)], indirect=True
)


def _patching_once(plain_call):
    """The interpreter patches Triton's language again at each nested call, which takes most of its time."""
    patched_modules = set()

    def call(function, *args, **kwargs):
        if function.fn.__module__ in patched_modules:
            return function.rewrite()(*args, **kwargs)
        patched_modules.add(function.fn.__module__)
        return plain_call(function, *args, **kwargs)

    return call


@contextlib.contextmanager
def running(wide_blocks=True):
    """An operation costs the interpreter the same at any size, so wide blocks are much quicker."""
    pytest.importorskip("triton")
    if torch.cuda.is_available():
        pytest.skip("with a GPU, the kernels are compiled")
    from triton.runtime.interpreter import InterpretedFunction

    from splattrain.backends.gpu.triton.layout import Blocks

    wide = Blocks(rows=512, warps=1, intersections=4096, pixels=256, splats=128)
    with (
        np.errstate(all="ignore"),  # lanes that are masked out divide by zero
        mock.patch.object(InterpretedFunction, "__call__", _patching_once(InterpretedFunction.__call__)),
        mock.patch.object(Blocks, "for_lanes", lambda _: wide) if wide_blocks else contextlib.nullcontext(),
    ):
        yield


def backend(path, optimizer="dense", whole=False, factory=FACTORY):
    """Unless it is to be `whole`, it has the loss and the exposure of torch, which are quicker here."""
    plain = factory.backend(path, optimizer)
    return trial.with_checked_kernels(plain, pytest.fail) if whole else plain
