"""Runs the compiled Triton kernels without a GPU, by executing their PTX in NumPy.

Inside `running()`, the product's launches go through Triton's real argument binding, specialisation, cache and
compiler, with the block sizes of a real card. Only the driver is replaced: where it would hand the binary to a card,
the PTX runs here, on CPU tensors, with one array element for each thread. With an empty Triton cache, the kernels
first compile for about ten seconds.

A launch raises `KernelFault` for:

- a global access outside the tensor that its address derives from, or a misaligned one;
- a shared access outside the kernel's allocation;
- a barrier or a shuffle that only some of its threads reach;
- a race between two warps or two programs. A warp is taken to stay converged.

Integers wrap, min and max drop a NaN, conversions saturate, `.ftz` flushes, a division is a product with a reciprocal,
and approximate instructions are off by up to two units in the last place, as on a card.

It cannot show faults of ptxas or the driver, speed, AMD's code, gsplat's kernels, torch's CUDA operators, or a race
on a path that the inputs do not take. An instruction that it does not know is an error: add it to the `INSTRUCTIONS`
of `arithmetic.py`, `transfers.py` or `warps.py`.
"""

from tests.support.ptx.call import Call, KernelFault, Pointer
from tests.support.ptx.driver import running

__all__ = ["Call", "KernelFault", "Pointer", "running"]
