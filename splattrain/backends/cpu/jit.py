"""How the kernels are compiled."""

import hashlib
from collections.abc import Callable
from functools import cache
from importlib import resources
from typing import Any

from numba import njit

# The files outside this folder from which the kernels take constants.
CONSTANT_FILES = (
    "backends/compact.py",
    "backends/exposure.py",
    "backends/model.py",
    "backends/motion.py",
    "backends/photometric.py",
    "backends/rasterizer.py",
    "geometry/gaussians.py",
)
_DIGEST_LENGTH = 16  # hexadecimal digits

# No fast-math: the kernels rely on comparisons with NaN to keep bad values out of indices.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


@cache
def _source_digest() -> str:
    """Of all the code and constants that a kernel may compile in."""
    package = resources.files("splattrain")
    own_files = [file for file in (package / "backends/cpu").iterdir() if file.name.endswith(".py")]
    own_files.sort(key=lambda file: file.name)
    digest = hashlib.sha256()
    for file in own_files + [package / name for name in CONSTANT_FILES]:
        digest.update(file.read_bytes())
    return digest.hexdigest()[:_DIGEST_LENGTH]


def kernel(function: Callable[..., Any]) -> Any:
    """An entry point. It releases the GIL, and is cached on disk if some folder is writable."""
    # Numba checks only the kernel's own file for changes, yet compiles helpers and constants from
    # other files into it. It names the cache files after the function, so the name carries the rest.
    function.__qualname__ += f"_{_source_digest()}"
    try:
        return njit(nogil=True, cache=True, **_OPTIONS)(function)
    except RuntimeError:
        return njit(nogil=True, **_OPTIONS)(function)


def inlined(function: Callable[..., Any]) -> Any:
    """A part of a kernel."""
    return njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function)


def expanded(function: Callable[..., Any]) -> Any:
    """A part whose code is copied into its caller before it is compiled, so that its scratch belongs to the caller."""
    return njit(inline="always", **_OPTIONS)(function)
