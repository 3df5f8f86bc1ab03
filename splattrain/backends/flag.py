"""Passing small values between the host and a GPU, without draining the GPU's queue or allocating pinned memory."""

import threading
from collections import defaultdict
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

_SLOT_FLOATS = 64
_SLOTS_PER_HALF = 512  # of the ring. A run reports its loss, which drains the queue, before it has used so many


def _new_event() -> Any:
    return torch.cuda.Event()  # type: ignore[no-untyped-call]


class _Landing(NamedTuple):
    """Where a copy to the host arrives."""

    buffer: Tensor  # pinned
    arrived: Any  # an event


_free_landings: defaultdict[tuple, list[_Landing]] = defaultdict(list)  # by device, type and shape


class HostCopy:
    def __init__(self, tensor: Tensor) -> None:
        """The copy to the host starts now, and does not block."""
        self._landing: _Landing | None = None
        if not tensor.is_cuda:
            self._on_host = tensor.clone()
            return
        self._free = _free_landings[tensor.device, tensor.dtype, tensor.shape]
        if self._free:
            self._landing = self._free.pop()
        else:
            self._landing = _Landing(torch.empty_like(tensor, device="cpu", pin_memory=True), _new_event())
        self._landing.buffer.copy_(tensor, non_blocking=True)
        self._landing.arrived.record(torch.cuda.current_stream(tensor.device))

    def has_arrived(self) -> bool:
        return self._landing is None or bool(self._landing.arrived.query())

    def read(self) -> Tensor:
        """Waits for the work that was queued before the copy, and not for any that came after."""
        if self._landing is not None:
            if not self.has_arrived():
                self._landing.arrived.synchronize()
            self._on_host = self._landing.buffer.clone()
            self._free.append(self._landing)
            self._landing = None
        return self._on_host


class Flag:
    def __init__(self, value: Tensor) -> None:
        """`value` is a bool scalar."""
        self.on_device = value
        self._copy: HostCopy | None = None

    def prefetch(self) -> None:
        """Reading the flag will then not wait for work that is queued after this."""
        self._copy = self._copy or HostCopy(self.on_device)

    def read(self) -> bool:
        return bool(self.on_device if self._copy is None else self._copy.read())


class _UploadRing:
    """Pinned slots that are used in turn. Half of the ring is written again only once its last upload has left."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._slots = torch.empty(2 * _SLOTS_PER_HALF, _SLOT_FLOATS, pin_memory=True).unbind()
        self._arrays = [slot.numpy() for slot in self._slots]
        self._has_left = [_new_event(), _new_event()]  # for each half
        self._next = 0
        self._lock = threading.Lock()

    def upload(self, numbers: np.ndarray) -> Tensor:
        with self._lock:
            index = self._next
            self._next = (index + 1) % len(self._slots)
            half, place = divmod(index, _SLOTS_PER_HALF)
            if place == 0 and not self._has_left[half].query():
                self._has_left[half].synchronize()
            self._arrays[index][: len(numbers)] = numbers
            on_device = self._slots[index][: len(numbers)].to(self._device, non_blocking=True)
            if place == _SLOTS_PER_HALF - 1:
                self._has_left[half].record(torch.cuda.current_stream(self._device))
        return on_device


_ring_of = cache(_UploadRing)


def upload(numbers: ArrayLike, device: torch.device) -> Tensor:
    """As float32. `torch.tensor(numbers, device=device)` would block until the device's queue is empty."""
    array = np.array(numbers, np.float32)
    if device.type != "cuda":
        return torch.from_numpy(array).to(device)
    if array.size > _SLOT_FLOATS:
        return torch.from_numpy(array).pin_memory().to(device, non_blocking=True)
    on_device = _ring_of(device).upload(array.ravel())
    return on_device if array.ndim == 1 else on_device.view(array.shape)
