"""The versions of installed libraries, some of which come under several names."""

import contextlib
from importlib import metadata

GSPLAT = ("amd_gsplat", "gsplat")
TRITON = ("triton", "triton-windows", "pytorch-triton-rocm", "triton-rocm")


def installed_versions(*distributions: str) -> dict[str, str]:
    versions = {}
    for name in distributions:
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions


def installed_version(*distributions: str) -> str | None:
    """Of the first that is there."""
    return next(iter(installed_versions(*distributions).values()), None)
