"""Which path a GPU takes: the first, in a fixed order, that the flags allow and that passes the self-check."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

from splattrain.backends.backend import Backend, BackendOptions
from splattrain.backends.gpu import devices, trial
from splattrain.backends.gpu.devices import UnusableGpuError
from splattrain.backends.gpu.paths import LIBRARY_OPTIMIZERS, BackendFactory, GpuPath
from splattrain.backends.rasterizer import Rasterizer
from splattrain.support.errors import SplatTrainError


class PathOrder(NamedTuple):
    paths: list[GpuPath]
    reason: str  # why the first comes first, for the log


def path_order(gpu: devices.Gpu, options: BackendOptions) -> PathOrder:
    """The paths that the flags allow, in the order in which they are tried."""
    if options.optimizer in LIBRARY_OPTIMIZERS:
        if options.rasterizer == "triton":
            raise SplatTrainError(
                f"--optimizer {options.optimizer} works only with gsplat. "
                "With --rasterizer triton, give --optimizer dense for the same rule."
            )
        return PathOrder([GpuPath.PLAIN_GSPLAT], "as asked")
    if options.rasterizer == "triton":
        return PathOrder([GpuPath.TRITON], "as asked")
    if options.rasterizer == "gsplat":
        return PathOrder([GpuPath.FUSED_GSPLAT, GpuPath.PLAIN_GSPLAT], "as asked")
    if hindrance := devices.why_gsplat_is_not_ready(gpu):
        # If our blend fails, gsplat is all that is left, and compiling it is worth the wait.
        return PathOrder([GpuPath.TRITON, GpuPath.FUSED_GSPLAT, GpuPath.PLAIN_GSPLAT], f"since {hindrance}")
    return PathOrder([GpuPath.FUSED_GSPLAT, GpuPath.TRITON, GpuPath.PLAIN_GSPLAT], "since gsplat's kernels are ready")


def _none_works(gpu: devices.Gpu, faults: list[UnusableGpuError]) -> UnusableGpuError:
    causes = dict.fromkeys(fault.cause for fault in faults)
    remedies = dict.fromkeys(remedy for fault in faults for remedy in fault.remedies)
    return UnusableGpuError(f"Cannot use {gpu.name}: {'; '.join(causes)}", *remedies)


def choose_backend(factory: BackendFactory, options: BackendOptions, warn: Callable[[str], None]) -> Backend:
    """Warns of each path that failed before the one that it takes."""
    order = path_order(factory.gpu, options)
    faults: dict[GpuPath, UnusableGpuError] = {}
    for path in order.paths:
        try:
            backend = trial.checked_backend(factory, path, options, warn)
        except UnusableGpuError as fault:
            faults[path] = fault
            continue
        remedies = {each.cause: trial.remedy_for(each, failed, factory.gpu, [path]) for failed, each in faults.items()}
        for cause, remedy in remedies.items():
            warn(f"On {factory.gpu.name}, {cause}. {remedy}")
        return dataclasses.replace(backend, path_reason="the first that passed the check" if faults else order.reason)
    raise _none_works(factory.gpu, list(faults.values()))


def choose_rasterizer(factory: BackendFactory, blend: str) -> Rasterizer:
    """For drawing only. `blend` is the value of `--rasterizer`."""
    faults = []
    for path in path_order(factory.gpu, BackendOptions(rasterizer=blend)).paths:
        try:
            return trial.checked_rasterizer(factory, path)
        except UnusableGpuError as fault:
            faults.append(fault)
    raise _none_works(factory.gpu, faults)
