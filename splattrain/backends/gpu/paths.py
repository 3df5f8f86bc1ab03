"""The three ways to train on a GPU, each put together from its parts. Triton or gsplat may be absent."""

from dataclasses import dataclass, replace
from enum import Enum

import torch

from splattrain.backends.backend import Backend
from splattrain.backends.exposure import ExposureModel
from splattrain.backends.gpu import devices
from splattrain.backends.gpu.gsplat.model import TorchModel
from splattrain.backends.gpu.gsplat.optimizers import ApexAdam, Optimizer, TorchAdam, VisibleAdam
from splattrain.backends.gpu.screen import TRITON_TILE_SIZE
from splattrain.backends.memory_use import FUSED_KERNELS, GSPLAT_ALONE, MemoryUse
from splattrain.backends.model import Model
from splattrain.backends.motion import MotionKernels
from splattrain.backends.photometric import torch_loss
from splattrain.backends.rasterizer import Blender, Projector, Rasterizer

_REPORT_EVERY = 100
LIBRARY_OPTIMIZERS = ("apex", "torch")  # these step gsplat's own tensors


class GpuPath(Enum):
    TRITON = "Triton"
    FUSED_GSPLAT = "gsplat's blend with fused kernels"
    PLAIN_GSPLAT = "gsplat alone"

    @property
    def is_fused(self) -> bool:
        return self is not GpuPath.PLAIN_GSPLAT

    @property
    def needs_gsplat(self) -> bool:
        return self is not GpuPath.TRITON

    @property
    def tile_size(self) -> int:
        return devices.tile_size() if self.needs_gsplat else TRITON_TILE_SIZE

    @property
    def memory_use(self) -> MemoryUse:
        return FUSED_KERNELS if self.is_fused else GSPLAT_ALONE


def _plain_optimizer(name: str) -> Optimizer:
    if name == "visible":
        return VisibleAdam()
    if name == "apex":
        return ApexAdam()
    return TorchAdam()


@dataclass(frozen=True)
class BackendFactory:
    """Builds for one GPU. Nothing that it gives has been checked against the reference yet."""

    device: torch.device
    gpu: devices.Gpu

    def _projector(self, path: GpuPath) -> Projector:
        if path.is_fused:
            from splattrain.backends.gpu.triton.projector import FusedProjector

            return FusedProjector(self.device, self.gpu.lanes)
        from splattrain.backends.gpu.gsplat.projector import GsplatProjector

        return GsplatProjector(self.device)

    def _blender(self, path: GpuPath) -> Blender:
        if path.needs_gsplat:
            from splattrain.backends.gpu.gsplat.blender import GsplatBlender

            return GsplatBlender(path.tile_size)
        from splattrain.backends.gpu.triton.blender import TritonBlender

        return TritonBlender(self.gpu.lanes)

    def _model(self, path: GpuPath, optimizer: str) -> Model:
        if not path.is_fused:
            return TorchModel(self.device, _plain_optimizer(optimizer))
        from splattrain.backends.gpu.triton.model import FusedModel

        return FusedModel(self.device, "dense" if optimizer == "dense" else "visible", self.gpu.lanes)

    def rasterizer(self, path: GpuPath) -> Rasterizer:
        if path.needs_gsplat:
            devices.require_gsplat()
        return Rasterizer(self._projector(path), self._blender(path))

    def backend(self, path: GpuPath, optimizer: str) -> Backend:
        """Its loss, its exposure and its motion kernels are torch's, which work anywhere."""
        rasterizer = self.rasterizer(path)
        return Backend(
            name=devices.platform_name(),
            description=self.gpu.description,
            path=path.value,
            model=self._model(path, optimizer),
            rasterizer=rasterizer,
            loss=torch_loss,
            exposure=ExposureModel,
            motion=MotionKernels(),
            report_every=_REPORT_EVERY,
        )


def with_triton_loss(backend: Backend) -> Backend:
    from splattrain.backends.gpu.triton.loss import triton_loss

    return replace(backend, loss=triton_loss)


def with_triton_exposure(backend: Backend) -> Backend:
    from splattrain.backends.gpu.triton.exposure import TritonExposure

    return replace(backend, exposure=TritonExposure)


def with_triton_motion(backend: Backend) -> Backend:
    from splattrain.backends.gpu.triton.motion import TritonMotion

    return replace(backend, motion=TritonMotion())


def factory_for(device: torch.device) -> BackendFactory:
    torch.cuda.set_device(device)  # Triton, Apex and AMD's gsplat use the current device, not their tensors'
    return BackendFactory(device, devices.describe(device.index))
