"""Trying one of a GPU's paths: whether it is right, and how fast."""

import time
from collections.abc import Callable
from typing import TypeVar

import torch

from splattrain.backends import selfcheck
from splattrain.backends.backend import Backend
from splattrain.backends.gpu import devices
from splattrain.backends.gpu.paths import BackendFactory, GpuPath
from splattrain.backends.model import AdamSettings, LearningRates
from splattrain.backends.rasterizer import FrameGradients, Rasterizer, RasterSettings
from splattrain.backends.selfcheck_training import SyntheticScene, measure_training
from splattrain.support.errors import SplatTrainError, is_out_of_memory, reason

TIMED_SCENE = SyntheticScene(count=250_000, width=1200, height=800, pixels=4, opacity=0.3)
WARM_UP_STEPS = 20  # our blend waits for the device in its first frames
TIMED_STEPS = 20
_STANDING_STILL = AdamSettings(LearningRates(0, 0, 0, 0, 0, 0))
_TRITON_REMEDY = (
    "Install the Triton that belongs to this torch, and a C compiler with Python's headers for its launcher"
)
Part = TypeVar("Part", Backend, Rasterizer)


def _remedy(path: GpuPath, gpu: devices.Gpu) -> str:
    return devices.rebuild_remedy(gpu) if path.needs_gsplat else _TRITON_REMEDY


def _checked(
    path: GpuPath, gpu: devices.Gpu, build: Callable[[], Part], measure: Callable[[Part], dict[str, float]]
) -> Part:
    try:
        part = build()
        faults = selfcheck.faults(measure(part))
    except SplatTrainError:
        raise
    except Exception as error:  # another version of gsplat or Triton fails with other types than RuntimeError
        remedy = "Stop the other programs that fill the GPU" if is_out_of_memory(error) else _remedy(path, gpu)
        raise devices.UnusableGpuError(f"{path.value} fails: {reason(error)[:300]}", remedy) from error
    if faults:
        raise devices.UnusableGpuError(f"{path.value} gives wrong results: {', '.join(faults)}", _remedy(path, gpu))
    return part


def checked_backend(parts: BackendFactory, path: GpuPath, optimizer: str, warn: Callable[[str], None]) -> Backend:
    """Raises UnusableGpuError if the path fails, or if it differs from the reference."""
    return _checked(path, parts.gpu, lambda: parts.backend(path, optimizer, warn), measure_training)


def checked_rasterizer(parts: BackendFactory, path: GpuPath) -> Rasterizer:
    """The same, for drawing only."""
    return _checked(path, parts.gpu, lambda: parts.rasterizer(path), selfcheck.measure_drawing)


def milliseconds_per_step(backend: Backend) -> float:
    """Without the loss, which is the same on every path. This overwrites the model."""
    values, camera = TIMED_SCENE.scene()
    projection = RasterSettings(camera, sh_degree=3, for_training=True)
    model = backend.model
    projector = backend.rasterizer.projector
    blender = backend.rasterizer.blender

    def seconds_for(steps: int) -> float:
        started = time.perf_counter()
        for _ in range(steps):
            projected = projector.forward(model, projection)
            frame = blender.forward(projected, selfcheck.BACKGROUND)
            gradients = blender.backward(frame, FrameGradients(d_image), d_image[0])
            projector.backward_and_step(model, projected, gradients, _STANDING_STILL)
        model.read("steps", 0, 1).cpu()  # waits for the device
        return time.perf_counter() - started

    try:
        d_image = torch.ones(3, camera.height, camera.width, device=model.device)
        model.load(values, 3)
        seconds_for(WARM_UP_STEPS)
        return 1000 * seconds_for(TIMED_STEPS) / TIMED_STEPS
    finally:
        model.allocate(0, 0)
        backend.rasterizer.release()
