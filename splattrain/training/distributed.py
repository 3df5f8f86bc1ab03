"""Several processes with identical copies of the Gaussians, over torch.distributed.

Flags and messages go through gloo, so they never make a GPU wait. Tensors on GPUs go through NCCL,
which is RCCL on ROCm.
"""

import contextlib
import json
from collections.abc import Callable, Iterator
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from splattrain.backends.base import Backend, Rates
from splattrain.errors import SplatTrainError
from splattrain.training.team import Team

T = TypeVar("T")
PACK_BELOW = 0.8  # gathering the seen rows costs a pass over them, which pays only if enough are left out


class TeamError(SplatTrainError):
    """A member is gone, so nothing more can be exchanged."""


class DistributedTeam(Team):
    def __init__(self, timeout: float) -> None:
        self._timeout, self._gpus = timedelta(seconds=timeout), None
        self.pack_below = PACK_BELOW
        self._owns_group = not dist.is_initialized()
        with self._exchange():
            if self._owns_group:
                dist.init_process_group("gloo", timeout=self._timeout)
            self._hosts = None if self._owns_group else dist.new_group(backend="gloo", timeout=self._timeout)
        self.rank, self.size = dist.get_rank(), dist.get_world_size()

    @contextlib.contextmanager
    def _exchange(self) -> Iterator[None]:
        try:
            yield
        except (RuntimeError, ValueError) as error:
            raise TeamError(
                "Lost contact with another process of this job: it died, "
                f"or was silent for {self._timeout.total_seconds():g} s "
                "(--rank-timeout). See its output for the cause, then go on from the last checkpoint with --resume."
            ) from error

    def use_device(self, device: torch.device) -> None:
        if len(set(self.gather(device.type))) > 1:
            raise SplatTrainError(
                "Some processes of this job have a GPU and some have none. Give all the same --device."
            )
        if device.type == "cuda" and self._gpus is None:
            with self._exchange():
                self._gpus = dist.new_group(backend="nccl", timeout=self._timeout)

    def _group(self, tensor: Tensor) -> Any:
        return self._gpus if tensor.is_cuda else self._hosts

    def together(self, work: Callable[[], T]) -> T:
        fault = None
        try:
            result = work()
        except TeamError:
            raise
        except SplatTrainError as error:
            fault = str(error)
        faults = self.gather(fault)
        for rank, text in enumerate(faults):
            if text is not None:
                raise SplatTrainError(text if len(set(faults)) == 1 else f"rank {rank}: {text}")
        return result

    def gather(self, value: T) -> list[T]:
        # As JSON, where `all_gather_object` would unpickle what the network gives it.
        mine = torch.frombuffer(bytearray(json.dumps(value).encode()), dtype=torch.uint8)
        lengths = torch.zeros(self.size, dtype=torch.int64)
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

    def update(self, backend: Backend, slope: Tensor, rates: Rates) -> None:
        gradients = backend.gradients(slope)
        seen = gradients.seen.to(torch.uint8)
        with self._exchange():
            dist.all_reduce(seen, dist.ReduceOp.MAX, group=self._group(seen))
        gradients.seen.copy_(seen)
        self.bytes_summed += seen.nbytes
        used = seen.view(len(seen), -1).any(1).nonzero()[:, 0]
        for values in gradients.values:
            packed = values.index_select(0, used) if len(used) < self.pack_below * len(seen) else values
            self.bytes_summed += self.sum(packed).nbytes
            if packed is not values:
                values.index_copy_(0, used, packed)
        backend.apply(gradients, rates)

    def leave(self) -> None:
        if self._owns_group and dist.is_initialized():
            dist.destroy_process_group()
