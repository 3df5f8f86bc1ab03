"""Putting one of a GPU's paths through the self-check.

The rasterizer and the model must pass. Some parts only make a path faster: Apex's Adam, and Triton's kernels for the
loss, the exposure and the camera's motion. Each of these takes the place of torch's if it passes.
"""

from collections.abc import Callable, Collection
from functools import partial
from typing import TypeVar

from splattrain.backends import selfcheck
from splattrain.backends.backend import Backend, BackendOptions
from splattrain.backends.gpu import devices, paths
from splattrain.backends.gpu.devices import UnusableGpuError
from splattrain.backends.gpu.paths import BackendFactory, GpuPath
from splattrain.backends.rasterizer import Rasterizer
from splattrain.support.errors import SplatTrainError, is_out_of_memory, reason

_MAY_USE_APEX = ("apex", "auto", "dense")  # values of `--optimizer`
Part = TypeVar("Part", Backend, Rasterizer)


class _LibraryError(UnusableGpuError):
    """A path fails or is wrong, and the cause is in one of the libraries that it uses."""


def _library_remedies(path: GpuPath, gpu: devices.Gpu, working: Collection[GpuPath] = ()) -> list[str]:
    remedies = []
    if path.is_fused and not any(each.is_fused for each in working):
        remedies.append(devices.triton_remedy())
    if path.needs_gsplat and not any(each.needs_gsplat for each in working):
        remedies.append(devices.rebuild_remedy(gpu))
    return remedies


def remedy_for(fault: UnusableGpuError, path: GpuPath, gpu: devices.Gpu, working: Collection[GpuPath]) -> str:
    """For a path's fault, once other paths are known to work. Their libraries are not to blame."""
    remedies = _library_remedies(path, gpu, working)
    return remedies[0] if isinstance(fault, _LibraryError) and len(remedies) == 1 else fault.remedy


def _checked(
    path: GpuPath, gpu: devices.Gpu, build: Callable[[], Part], measure: Callable[[Part], dict[str, float]]
) -> Part:
    try:
        part = build()
        faults = selfcheck.faults(measure(part))
    except SplatTrainError:
        raise
    except Exception as error:  # another version of gsplat or Triton fails with other types than RuntimeError
        cause = f"{path.value} fails: {reason(error)[:300]}"
        if is_out_of_memory(error):
            raise UnusableGpuError(cause, "Stop the other programs that fill the GPU") from error
        raise _LibraryError(cause, *_library_remedies(path, gpu)) from error
    if faults:
        raise _LibraryError(f"{path.value} gives wrong results: {', '.join(faults)}", *_library_remedies(path, gpu))
    return part


def _fault_of_faster_part(
    build: Callable[[], Backend], measure: Callable[[Backend], dict[str, float]], tolerance: float
) -> str | None:
    try:
        faults = selfcheck.faults(measure(build()), tolerance)
    except Exception as error:  # not installed, built without its kernels, no C compiler for Triton's launcher, ...
        return reason(error)
    return ", ".join(faults) or None


def with_checked_kernels(backend: Backend, options: BackendOptions, warn: Callable[[str], None]) -> Backend:
    """The back end with the Triton kernels that the run uses. One that fails its check is left out, with a warning."""
    kernels = [("the loss", paths.with_triton_loss, selfcheck.measure_loss)]
    if options.with_exposure:
        kernels.append(("exposure", paths.with_triton_exposure, selfcheck.measure_exposure))
    if options.with_motion:
        kernels.append(("camera motion", paths.with_triton_motion, selfcheck.measure_motion))
    for purpose, with_kernel, measure in kernels:
        fault = _fault_of_faster_part(partial(with_kernel, backend), measure, selfcheck.PIXEL_TOLERANCE)
        if fault is None:
            backend = with_kernel(backend)
        else:
            warn(f"The Triton kernel for {purpose} failed its check ({fault}); using torch, which is slower")
    return backend


def apex_fault(factory: BackendFactory) -> str | None:
    """Why Apex cannot be used, once gsplat alone has passed. Apex imports even without its kernels."""
    build = partial(factory.backend, GpuPath.PLAIN_GSPLAT, "apex")
    return _fault_of_faster_part(build, selfcheck.measure_step, selfcheck.TOLERANCE)


def _checked_path(factory: BackendFactory, path: GpuPath, options: BackendOptions) -> Backend:
    build = partial(factory.backend, path, options.optimizer)
    return _checked(path, factory.gpu, build, lambda backend: selfcheck.measure_training(backend, options))


def _gsplat_with_dense_adam(factory: BackendFactory, options: BackendOptions) -> Backend:
    """With Apex's if it works, and else with torch's. torch's goes first, to tell Apex's faults from gsplat's."""
    backend = _checked_path(factory, GpuPath.PLAIN_GSPLAT, options._replace(optimizer="torch"))
    fault = apex_fault(factory)
    if fault is None:
        return factory.backend(GpuPath.PLAIN_GSPLAT, "apex")
    if options.optimizer == "apex":
        raise SplatTrainError(
            f"Apex's FusedAdam does not work here: {fault}. Build it with scripts/install-apex.sh "
            "(the apex on PyPI is another project), or use --optimizer torch."
        )
    backend.model.optimizer_name += f" (Apex is not usable: {fault})"
    return backend


def checked_backend(
    factory: BackendFactory, path: GpuPath, options: BackendOptions, warn: Callable[[str], None]
) -> Backend:
    """Raises UnusableGpuError if the path fails, or if it differs from the reference."""
    if path is GpuPath.PLAIN_GSPLAT and options.optimizer in _MAY_USE_APEX:
        backend = _gsplat_with_dense_adam(factory, options)
    else:
        backend = _checked_path(factory, path, options)
    return with_checked_kernels(backend, options, warn)


def checked_rasterizer(factory: BackendFactory, path: GpuPath) -> Rasterizer:
    """The same, for drawing only."""
    return _checked(path, factory.gpu, partial(factory.rasterizer, path), selfcheck.measure_drawing)
