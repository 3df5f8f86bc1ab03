"""How the kernels are compiled."""

from collections.abc import Callable
from typing import Any

from numba import njit

from splattrain.backends.cpu.sources import source_digest

# No fast-math: the kernels rely on comparisons with NaN to keep bad values out of indices.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


def kernel(function: Callable[..., Any]) -> Any:
    """An entry point. It releases the GIL, and is cached on disk if some folder is writable."""
    # Numba checks only the kernel's own file for changes, yet compiles helpers and constants from
    # other files into it. It names the cache files after the function, so the name carries the rest.
    function.__qualname__ += f"_{source_digest(function.__module__)}"
    try:
        return njit(nogil=True, cache=True, **_OPTIONS)(function)
    except RuntimeError:
        return njit(nogil=True, **_OPTIONS)(function)


def inlined(function: Callable[..., Any]) -> Any:
    """A part of a kernel."""
    return njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function)
