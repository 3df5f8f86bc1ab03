"""Passing small values between the host and a GPU without draining the GPU's queue."""

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor


class HostCopy:
    def __init__(self, tensor: Tensor) -> None:
        """The copy to the host starts now, and does not block."""
        self._copied: torch.cuda.Event | None = None
        if tensor.is_cuda:
            self._on_host = torch.empty_like(tensor, device="cpu", pin_memory=True).copy_(tensor, non_blocking=True)
            self._copied = torch.cuda.Event()  # type: ignore[no-untyped-call]
            self._copied.record(torch.cuda.current_stream(tensor.device))
        else:
            self._on_host = tensor.clone()

    def read(self) -> Tensor:
        """Waits for the work that was queued before the copy, and not for any that came after."""
        if self._copied is not None:
            self._copied.synchronize()
        return self._on_host


class Flag:
    def __init__(self, value: Tensor) -> None:
        """`value` is a bool scalar."""
        self.on_device = value
        self._copy = HostCopy(value)

    def read(self) -> bool:
        return bool(self._copy.read())


def upload(numbers: ArrayLike, device: torch.device) -> Tensor:
    """As float32. `torch.tensor(numbers, device=device)` would block until the device's queue is empty."""
    on_host = torch.from_numpy(np.array(numbers, np.float32))
    if device.type == "cuda":
        on_host = on_host.pin_memory()
    return on_host.to(device, non_blocking=True)


class CountsSteps:
    """A step is counted when it is queued, and taken back later if the device skipped it.

    Reading the count waits only for the loss of the step before, so the device's queue does not drain.
    """

    _dense_steps = 0
    _last_step_was_taken: Flag | None = None

    @property
    def dense_steps(self) -> int:
        if self._last_step_was_taken is not None and not self._last_step_was_taken.read():
            self._dense_steps -= 1
        self._last_step_was_taken = None
        return self._dense_steps

    @dense_steps.setter
    def dense_steps(self, count: int) -> None:
        self._dense_steps = count
        self._last_step_was_taken = None

    def count_step(self, only_if: Flag | None) -> None:
        self.dense_steps += 1
        self._last_step_was_taken = only_if
