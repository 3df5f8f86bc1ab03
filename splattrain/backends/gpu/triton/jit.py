"""How our Triton kernels are declared and sized."""

import inspect
from collections.abc import Callable
from typing import Any

import triton
import triton.language as tl

LARGEST_FLOAT = tl.constexpr(3.4e38)


def kernel(function: Callable[..., None]) -> Any:
    """An entry point that is compiled once for any sizes.

    By default Triton compiles again whenever an integer or an address becomes a multiple of 16, or ceases to be.
    """
    parameters = inspect.signature(function).parameters.values()
    varying = [each.name for each in parameters if each.annotation is not tl.constexpr]
    return triton.jit(function, do_not_specialize=varying)


@triton.jit
def clamp(value: tl.tensor, lowest: tl.tensor, highest: tl.tensor) -> tl.tensor:
    """Unlike Triton's own, this takes integers too."""
    return tl.minimum(tl.maximum(value, lowest), highest)


@triton.jit
def any_of(flags: tl.tensor) -> tl.tensor:
    return tl.max(flags.to(tl.int32)) > 0


@triton.jit
def is_finite_number(value: tl.tensor) -> tl.tensor:
    return tl.abs(value) < LARGEST_FLOAT
