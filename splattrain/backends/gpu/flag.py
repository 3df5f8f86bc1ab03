"""A truth value that the GPU computes, and that the host can read without draining the GPU's queue."""

import torch
from torch import Tensor


class DeviceFlag:
    """`set` queues a copy to pinned memory. `read` waits for that copy, but not for work queued after it."""

    def __init__(self, device: torch.device) -> None:
        on_gpu = device.type == "cuda"
        self.on_device = torch.ones((), dtype=torch.bool, device=device)
        self._on_host = torch.ones((), dtype=torch.bool, pin_memory=on_gpu)
        self._host_view = self._on_host.numpy()
        self._copied = torch.cuda.Event() if on_gpu else None

    def set(self, value: Tensor) -> None:
        """`value` is a bool scalar on the device."""
        self.on_device = value
        self._on_host.copy_(value, non_blocking=True)
        if self._copied is not None:
            self._copied.record(torch.cuda.current_stream(value.device))

    def read(self) -> bool:
        if self._copied is not None:
            self._copied.synchronize()
        return bool(self._host_view)
