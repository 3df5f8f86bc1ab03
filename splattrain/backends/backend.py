"""The parts that a device supplies for training. They hold no choice of method: that is in `training/`."""

from dataclasses import dataclass
from typing import NamedTuple

import torch

from splattrain.backends.exposure import ExposureModel
from splattrain.backends.model import Model
from splattrain.backends.motion import MotionKernels
from splattrain.backends.photometric import LossFunction
from splattrain.backends.rasterizer import Rasterizer


class BackendOptions(NamedTuple):
    """The values of `--optimizer` and `--rasterizer`, and what a run uses. A GPU compiles and checks only that."""

    optimizer: str = "auto"
    rasterizer: str = "auto"
    with_exposure: bool = False
    in_halves: bool = False  # the gradients are written out before Adam's step, for several processes to sum
    hidden_transmittance: float = 0.0
    sometimes_in_halves: bool = False  # in the steps to which a term adds gradients of its own
    with_motion: bool = False


@dataclass(frozen=True)
class Backend:
    name: str  # CPU, CUDA or ROCm
    description: str  # of the device, for the log
    path: str  # which kernels train: "Numba" on the CPU, or the name of one of a GPU's paths
    model: Model
    rasterizer: Rasterizer
    loss: LossFunction
    exposure: type[ExposureModel]
    motion: MotionKernels
    report_every: int  # steps between two readings of the loss, each of which makes a GPU's host wait
    path_reason: str = ""  # why a GPU took this path, for the log
    keeps_workspace: bool = False  # the rasterizer holds its buffers between steps, until it is told to release them

    @property
    def device(self) -> torch.device:
        return self.model.device
