"""The processes of one run: this one alone, or several that torchrun started."""

from collections.abc import Callable
from typing import TypeVar, cast

import torch
from torch import Tensor

from splattrain.backends.backend import Backend
from splattrain.backends.flag import Flag
from splattrain.backends.model import AdamSettings
from splattrain.backends.rasterizer import CameraGradient, Projected, ProjectedGradients
from splattrain.support.errors import SplatTrainError

T = TypeVar("T")


class SharedError(SplatTrainError):
    """A fault that every process of the job knows of, and raises."""

    def __init__(self, message: str, met_here: bool = False) -> None:
        super().__init__(message)
        self.met_here = met_here  # this process met the fault itself, and some other did not


class ProcessGroup:
    """A group of one, for which every exchange is free. All members must make the same calls."""

    rank = 0
    world_size = 1
    bytes_summed = 0  # of gradients and their masks, by this process

    @property
    def is_main_process(self) -> bool:
        return self.rank == 0

    def use_device(self, device: torch.device) -> None:
        """Say where the tensors of later exchanges are."""

    def run_on_all_ranks(self, work: Callable[[], T]) -> T:
        """Do `work`. If it raises SplatTrainError on any of several members, all raise SharedError."""
        return work()

    def from_main_process(self, work: Callable[[], T]) -> T:
        """Do `work` on the main process alone. All members get its small, JSON-like result, or its error."""
        result = self.run_on_all_ranks(lambda: work() if self.is_main_process else None)
        return cast(T, self.gather(result)[0])

    def gather(self, value: T) -> list[T]:
        """Every member's small, JSON-like value."""
        return [value]

    def any(self, flags: list[bool]) -> list[bool]:
        return flags

    def sum(self, tensor: Tensor) -> Tensor:
        """Sum in place over the members."""
        return tensor

    def broadcast(self, tensor: Tensor) -> Tensor:
        """Overwrite with the main process's."""
        return tensor

    def send(self, tensor: Tensor, rank: int) -> None:
        """To one other member, which must call `receive`. The tensor is on the host."""
        raise NotImplementedError

    def receive(self, tensor: Tensor, rank: int) -> Tensor:
        raise NotImplementedError

    def backward_and_step(
        self,
        backend: Backend,
        projected: Projected,
        gradients: ProjectedGradients,
        adam: AdamSettings,
        loss_is_finite: Flag,
        with_camera: bool = False,
        added: Tensor | None = None,
    ) -> CameraGradient | None:
        """One Adam step on the gradients of all members' views, unless none of them had a finite loss.

        `added` has this member's further gradients, for `Model.add_gradients`.
        """
        projector = backend.rasterizer.projector
        if added is None:
            return projector.backward_and_step(backend.model, projected, gradients, adam, loss_is_finite, with_camera)
        loss_is_finite.prefetch()  # for a model that counts its steps on the host
        model_gradients, camera_gradient = projector.backward(backend.model, projected, gradients, with_camera)
        backend.model.add_gradients(model_gradients, added)
        backend.model.step(model_gradients, adam, loss_is_finite)
        return camera_gradient

    def leave(self) -> None:
        """End the group, before the process exits."""
