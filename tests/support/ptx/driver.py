"""Stands in for Triton's driver, so that a launch compiles its kernel for a card and then runs here."""

import contextlib
import functools
import types
from unittest import mock

import torch

from tests.support.ptx.call import WARP, Call, KernelFault, Pointer
from tests.support.ptx.launch import Launch
from tests.support.ptx.program import Program

COMPUTE_CAPABILITY = 90

_parsed = functools.cache(Program)


@contextlib.contextmanager
def compiling_for(target, on_launch):
    """In place of each launch, `on_launch` gets the compiled kernel, the grid, and the arguments of the launcher.

    All of Triton's Python runs as it does with a card, down to the call of that launcher.
    """
    import triton
    from triton.compiler import CompiledKernel

    def launch(kernel, x, y, z, _stream, _function, _packed, _metadata, _enter_hook, _exit_hook, *values):
        on_launch(kernel, (x, y, z), dict(zip(kernel.src.signature, values, strict=True)))

    driver = types.SimpleNamespace(
        get_current_device=lambda: 0, get_current_stream=lambda _device: 0, get_current_target=lambda: target
    )
    triton.runtime.driver.set_active(driver)
    with mock.patch.multiple(CompiledKernel, run=launch, _init_handles=lambda _kernel: None, create=True):
        yield


def _call_of(kernel, grid, arguments):
    signature = kernel.src.signature
    passed = {name: each for name, each in arguments.items() if signature[name] != "constexpr" and each is not None}
    return Call(
        name=kernel.name,
        ptx=kernel.asm["ptx"],
        grid=grid,
        threads_per_program=WARP * kernel.metadata.num_warps,
        shared_bytes=kernel.metadata.shared,
        arguments={name: Pointer(each) if isinstance(each, torch.Tensor) else each for name, each in passed.items()},
    )


@contextlib.contextmanager
def _junk_in_empty_tensors():
    """`torch.empty` gives NaN, or the largest integer, so that reading what no kernel wrote shows."""
    torch.use_deterministic_algorithms(True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)


@contextlib.contextmanager
def running(change=lambda call: call):
    """Triton's launches run here. `change` is given each `Call`, and gives the one to run.

    The product falls back when a kernel fails, so a fault that was caught inside is raised again at the end.
    """
    from triton.backends.compiler import GPUTarget

    faults = []

    def run(kernel, grid, arguments):
        call = change(_call_of(kernel, grid, arguments))
        try:
            Launch(_parsed(call.ptx), call).run()
        except KernelFault as fault:
            faults.append(fault)
            raise

    with compiling_for(GPUTarget("cuda", COMPUTE_CAPABILITY, WARP), run), _junk_in_empty_tensors():
        yield
    if faults:
        raise faults[0]
