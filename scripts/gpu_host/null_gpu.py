"""Makes `splattrain train` take the Triton path on CPU tensors, over a driver that does nothing.

The self-check still does all its work. Its verdict is ignored, since no kernel runs.
"""

import contextlib
import ctypes
import importlib.util
from typing import Any
from unittest import mock

import torch
from triton.backends.compiler import GPUTarget

from tests.support.ptx.driver import compiling_for

CARD = {"name": "No card", "architecture": "sm_90", "lanes": 32, "memory": 80 * 2**30}
HOST = torch.device("cpu")
# The results that the host acts on: a kernel, its argument, and a byte to fill that with.
_READ_BY_THE_HOST = {"count_tiles": ("tile_counts", 0), "loss_backward": ("is_finite", 1)}


def _launch(kernel: Any, _grid: tuple[int, int, int], arguments: dict[str, Any]) -> None:
    if kernel.name in _READ_BY_THE_HOST:
        name, byte = _READ_BY_THE_HOST[kernel.name]
        ctypes.memset(arguments[name].data_ptr(), byte, arguments[name].nbytes)


def _patches_for_06f25dc() -> list[Any]:
    from splattrain.backends.gpu import kernel_check

    plain_trial = kernel_check.triton_if_right

    def triton_after_its_trial(purpose: str, in_triton: Any, in_torch: Any, trial: Any, *_: Any) -> Any:
        plain_trial(purpose, in_triton, in_torch, trial, HOST, lambda _text: None)
        return in_triton

    kernel_check.triton_if_right = triton_after_its_trial
    from splattrain.backends.gpu import choice, devices, paths

    parts = paths.Parts(HOST, devices.Gpu(**CARD))
    return [mock.patch("splattrain.training.setup.open_backend", lambda _, *rest: choice.choose_backend(parts, *rest))]


def _patches() -> list[Any]:
    from splattrain.backends.gpu import choice, devices, paths

    factory = paths.BackendFactory(HOST, devices.Gpu(**CARD))
    return [
        mock.patch(
            "splattrain.training.start.setup.open_backend", lambda _, *rest: choice.choose_backend(factory, *rest)
        ),
        mock.patch("splattrain.backends.select.gpu_factory", lambda _device: factory),
        mock.patch("splattrain.training.start.opening.Opening.is_on_gpu", True),
    ]


def install(cleanup: contextlib.ExitStack) -> None:
    is_06f25dc = importlib.util.find_spec("splattrain.training.setup") is not None
    for patch in [
        *(_patches_for_06f25dc() if is_06f25dc else _patches()),
        mock.patch("splattrain.backends.selfcheck.faults", return_value=[]),
        compiling_for(GPUTarget("cuda", 90, CARD["lanes"]), _launch),
    ]:
        cleanup.enter_context(patch)
