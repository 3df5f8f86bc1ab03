"""Several processes with identical copies of the Gaussians, over torch.distributed.

Flags and messages go through gloo, so they never make a GPU wait. Tensors on GPUs go through NCCL,
which is RCCL on ROCm. Windows has no NCCL, so there they go through gloo too.
"""

import contextlib
import json
from collections.abc import Callable, Iterator
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from splattrain.backends.backend import Backend
from splattrain.backends.flag import Flag
from splattrain.backends.model import AdamSettings, Gradients
from splattrain.backends.rasterizer import CameraGradient, Projected, ProjectedGradients
from splattrain.support.errors import SplatTrainError
from splattrain.training.parallel.process_group import ProcessGroup, SharedError

T = TypeVar("T")
PACK_BELOW = 0.8  # gathering the seen rows costs a pass over them, which pays only if enough are left out
_LONGEST_CAUSE = 800  # characters
_BACKTRACE_START = "Exception raised from"  # after this, torch lists its C++ frames
_NETWORK_REMEDY = (
    "Check that every process has started and can reach --master-addr, "
    "and set GLOO_SOCKET_IFNAME to the network interface that links the machines, such as eth0."
)
_GPU_REMEDY = (
    "Give each process a GPU of its own, with --device auto, and enough shared memory: in Docker, pass --ipc=host. "
    "Between machines, set NCCL_SOCKET_IFNAME. NCCL_DEBUG=WARN tells more."
)


class GroupError(SplatTrainError):
    """A member is gone or never came, so nothing more can be exchanged."""


def _cause(error: Exception) -> str:
    """The whole message on one line: NCCL's first line names only the kind of error, and its last the cause."""
    text = " ".join(str(error).partition(_BACKTRACE_START)[0].split()) or type(error).__name__
    if len(text) > _LONGEST_CAUSE:
        text = f"{text[: _LONGEST_CAUSE // 2]} ... {text[-_LONGEST_CAUSE // 2 :]}"
    return text.rstrip(".")


@contextlib.contextmanager
def _as_group_error(event: str, remedy: str) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, ValueError) as error:
        raise GroupError(f"{event}: {_cause(error)}. {remedy}") from error


def _gpu_backend() -> str:
    return "nccl" if dist.is_nccl_available() else "gloo"


class DistributedGroup(ProcessGroup):
    def __init__(self, timeout: float) -> None:
        self._timeout = timedelta(seconds=timeout)
        self._gpus = None
        self.pack_below = PACK_BELOW
        self._owns_group = not dist.is_initialized()
        with _as_group_error("The processes of this job cannot connect", _NETWORK_REMEDY):
            if self._owns_group:
                dist.init_process_group("gloo", timeout=self._timeout)
            self._hosts = None if self._owns_group else dist.new_group(backend="gloo", timeout=self._timeout)
        self.rank = dist.get_rank()
        self.world_size = dist.get_world_size()

    def _exchange(self) -> contextlib.AbstractContextManager[None]:
        return _as_group_error(
            "Lost contact with another process of this job",
            f"If it died, or was silent for {self._timeout.total_seconds():g} s (--rank-timeout), see its output. "
            "Then go on from the last checkpoint with --resume.",
        )

    def use_device(self, device: torch.device) -> None:
        if len(set(self.gather(device.type))) > 1:
            raise SharedError("Some processes of this job have a GPU and some have none. Give all the same --device.")
        if device.type == "cuda" and self._gpus is None:
            with _as_group_error("The GPUs of this job cannot connect", _GPU_REMEDY):
                self._gpus = dist.new_group(backend=_gpu_backend(), timeout=self._timeout)
                dist.all_reduce(torch.zeros(1, device=device), group=self._gpus)  # NCCL connects at its first use

    def _group(self, tensor: Tensor) -> Any:
        return self._gpus if tensor.is_cuda else self._hosts

    def run_on_all_ranks(self, work: Callable[[], T]) -> T:
        fault = None
        try:
            result = work()
        except GroupError:
            raise
        except SplatTrainError as error:
            fault = str(error)
        try:
            faults = self.gather(fault)
        except GroupError as lost:
            if fault is None:
                raise
            raise SplatTrainError(fault) from lost  # the others cannot be told, but this is what the user must hear
        failed_ranks = [rank for rank, text in enumerate(faults) if text is not None]
        if not failed_ranks:
            return result
        if fault is None:
            raise SharedError(f"rank {failed_ranks[0]}: {faults[failed_ranks[0]]}")
        if len(set(faults)) == 1:
            raise SharedError(fault)
        raise SharedError(f"rank {self.rank}: {fault}", met_here=True)

    def gather(self, value: T) -> list[T]:
        # As JSON, where `all_gather_object` would unpickle what the network gives it.
        mine = torch.frombuffer(bytearray(json.dumps(value).encode()), dtype=torch.uint8)
        lengths = torch.zeros(self.world_size, dtype=torch.int64)
        lengths[self.rank] = len(mine)
        texts = torch.zeros(int(self.sum(lengths).sum()), dtype=torch.uint8)
        texts.split(lengths.tolist())[self.rank].copy_(mine)
        return [json.loads(text.numpy().tobytes()) for text in self.sum(texts).split(lengths.tolist())]

    def any(self, flags: list[bool]) -> list[bool]:
        return [count > 0 for count in self.sum(torch.tensor(flags, dtype=torch.int32)).tolist()]

    def sum(self, tensor: Tensor) -> Tensor:
        with self._exchange():
            dist.all_reduce(tensor, group=self._group(tensor))
        return tensor

    def broadcast(self, tensor: Tensor) -> Tensor:
        with self._exchange():
            dist.broadcast(tensor, 0, group=self._group(tensor))
        return tensor

    def send(self, tensor: Tensor, rank: int) -> None:
        with self._exchange():
            dist.send(tensor, rank, group=self._hosts)

    def receive(self, tensor: Tensor, rank: int) -> Tensor:
        with self._exchange():
            dist.recv(tensor, rank, group=self._hosts)
        return tensor

    def _sum_gradients(self, gradients: Gradients, loss_is_finite: Flag) -> bool:
        """In place. Gives whether any member had a finite loss."""
        # One exchange tells which rows any member saw, and whether any had a finite loss.
        flags = torch.cat([gradients.seen.flatten().to(torch.uint8), loss_is_finite.on_device.to(torch.uint8)[None]])
        with self._exchange():
            dist.all_reduce(flags, dist.ReduceOp.MAX, group=self._group(flags))
        self.bytes_summed += flags.nbytes
        if not flags[-1]:  # this waits for the device, as `nonzero` below must anyway
            return False
        seen = flags[:-1].view_as(gradients.seen)
        gradients.seen.copy_(seen)
        used = seen.view(len(seen), -1).any(1).nonzero()[:, 0]
        for values in gradients.values:
            packed = values.index_select(0, used) if len(used) < self.pack_below * len(seen) else values
            self.bytes_summed += self.sum(packed).nbytes
            if packed is not values:
                values.index_copy_(0, used, packed)
        return True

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
        projector = backend.rasterizer.projector
        model_gradients, camera_gradient = projector.backward(backend.model, projected, gradients, with_camera)
        if added is not None:
            backend.model.add_gradients(model_gradients, added)
        if self._sum_gradients(model_gradients, loss_is_finite):
            backend.model.step(model_gradients, adam)
        return camera_gradient

    def leave(self) -> None:
        if self._owns_group and dist.is_initialized():
            dist.destroy_process_group()
