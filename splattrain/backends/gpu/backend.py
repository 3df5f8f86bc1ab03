"""The GPU's parts, put together. This imports gsplat."""

import torch

from splattrain.backends.backend import Backend
from splattrain.backends.gpu import devices
from splattrain.backends.gpu.gsplat_blender import GsplatBlender
from splattrain.backends.gpu.gsplat_projector import GsplatProjector
from splattrain.backends.gpu.model import TorchModel
from splattrain.backends.gpu.optimizers import Optimizer
from splattrain.backends.photometric import LossFunction
from splattrain.backends.rasterizer import Rasterizer

_REPORT_EVERY = 100


def gsplat_rasterizer(device: torch.device) -> Rasterizer:
    return Rasterizer(GsplatProjector(device), GsplatBlender(devices.tile_size()))


def gsplat_backend(device: torch.device, optimizer: Optimizer, loss: LossFunction, description: str) -> Backend:
    return Backend(
        name=devices.platform_name(),
        description=description,
        model=TorchModel(device, optimizer),
        rasterizer=gsplat_rasterizer(device),
        loss=loss,
        report_every=_REPORT_EVERY,
    )
