"""Which path a GPU takes: the fastest of those that the flags allow and that are right on this card."""

import dataclasses
from collections.abc import Callable

from splattrain.backends.backend import Backend, BackendOptions
from splattrain.backends.gpu import devices, remembered, trial
from splattrain.backends.gpu.devices import UnusableGpuError
from splattrain.backends.gpu.paths import LIBRARY_OPTIMIZERS, BackendFactory, GpuPath
from splattrain.backends.rasterizer import Rasterizer
from splattrain.support.errors import SplatTrainError, is_out_of_memory


def allowed_paths(options: BackendOptions) -> list[GpuPath]:
    """In the order in which they are tried."""
    if options.optimizer in LIBRARY_OPTIMIZERS:
        if options.rasterizer == "triton":
            raise SplatTrainError(
                f"--optimizer {options.optimizer} works only with gsplat. "
                "With --rasterizer triton, give --optimizer dense for the same rule."
            )
        return [GpuPath.PLAIN_GSPLAT]
    if options.rasterizer == "triton":
        return [GpuPath.TRITON]
    return [path for path in GpuPath if path.needs_gsplat or options.rasterizer == "auto"]


def _none_works(gpu: devices.Gpu, faults: list[UnusableGpuError]) -> UnusableGpuError:
    causes = dict.fromkeys(fault.cause for fault in faults)
    remedies = dict.fromkeys(fault.remedy for fault in faults)
    return UnusableGpuError(f"Cannot use {gpu.name}: {'; '.join(causes)}", ". Or: ".join(remedies))


class _Choice:
    def __init__(self, parts: BackendFactory, options: BackendOptions, warn: Callable[[str], None]) -> None:
        self._parts = parts
        self._wishes = options
        self._warn = warn
        self._faults: dict[GpuPath, UnusableGpuError] = {}
        self._warnings: dict[str, None] = {}  # each path may give the same one

    def _checked(self, path: GpuPath) -> Backend | None:
        if path not in self._faults:
            try:
                return trial.checked_backend(self._parts, path, self._wishes.optimizer, self._warnings.setdefault)
            except UnusableGpuError as fault:
                self._faults[path] = fault
        return None

    def _chosen(self, backend: Backend, path: GpuPath, why: str) -> Backend:
        for warning in self._warnings:
            self._warn(warning)
        for cause, remedy in {fault.cause: fault.remedy for fault in self._faults.values()}.items():
            self._warn(f"On {self._parts.gpu.name}, {cause}. {remedy}")
        return dataclasses.replace(backend, choice=f"{path.value}, {why}")

    def _chosen_by_time(self, backend: Backend, path: GpuPath, times: dict[GpuPath, float], when: str) -> Backend:
        listed = ", ".join(f"{each.value} {milliseconds:.1f} ms" for each, milliseconds in times.items())
        return self._chosen(backend, path, f"the fastest {when} ({listed})")

    def as_remembered(self) -> Backend | None:
        times = remembered.remembered_times(self._parts.gpu)
        if not times:
            return None
        path = min(times, key=times.__getitem__)
        backend = self._checked(path)
        return backend and self._chosen_by_time(backend, path, times, "when this kind of card was timed")

    def by_race(self, rivals: list[GpuPath]) -> Backend | None:
        backends = {path: backend for path in rivals if (backend := self._checked(path))}
        if not backends:
            return None
        first = next(iter(backends))
        if len(backends) == 1:
            return self._chosen(backends[first], first, "the only fused path that passed the check")
        try:
            times = {path: trial.milliseconds_per_step(backend) for path, backend in backends.items()}
        except Exception as error:
            if not is_out_of_memory(error):
                raise
            return self._chosen(backends[first], first, "since there was no memory for timing the paths")
        remembered.remember_times(self._parts.gpu, times)
        fastest = min(times, key=times.__getitem__)
        return self._chosen_by_time(backends[fastest], fastest, times, "in a trial")

    def first_that_passes(self, paths: list[GpuPath], why_the_first: str) -> Backend:
        for path in paths:
            if backend := self._checked(path):
                return self._chosen(backend, path, "the first that passed the check" if self._faults else why_the_first)
        raise _none_works(self._parts.gpu, list(self._faults.values()))


def choose_backend(parts: BackendFactory, options: BackendOptions, warn: Callable[[str], None]) -> Backend:
    """Whatever is remembered, the back end has passed the check in this process."""
    choice = _Choice(parts, options, warn)
    paths = allowed_paths(options)
    if paths != list(GpuPath):
        return choice.first_that_passes(paths, "as asked")
    if hindrance := devices.why_gsplat_is_not_ready(parts.gpu):
        return choice.first_that_passes(paths, f"since {hindrance}")
    rivals = [path for path in paths if path.is_fused]
    return choice.as_remembered() or choice.by_race(rivals) or choice.first_that_passes(paths, "")


def choose_rasterizer(parts: BackendFactory, blend: str) -> Rasterizer:
    """For drawing, which is quick on any path: the first that is right. `blend` is the value of `--rasterizer`."""
    faults = []
    for path in allowed_paths(BackendOptions(rasterizer=blend)):
        try:
            return trial.checked_rasterizer(parts, path)
        except UnusableGpuError as fault:
            faults.append(fault)
    raise _none_works(parts.gpu, faults)
