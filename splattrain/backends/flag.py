"""A truth value that a GPU works out, and that the host can read later without draining the GPU's queue."""

import torch
from torch import Tensor


class Flag:
    def __init__(self, value: Tensor) -> None:
        """`value` is a bool scalar. Its copy to the host starts now, and does not block."""
        self.on_device = value
        self._on_host = value
        self._copied: torch.cuda.Event | None = None
        if value.is_cuda:
            self._on_host = torch.empty((), dtype=torch.bool, pin_memory=True).copy_(value, non_blocking=True)
            self._copied = torch.cuda.Event()  # type: ignore[no-untyped-call]
            self._copied.record(torch.cuda.current_stream(value.device))

    def read(self) -> bool:
        """Waits for the work that was queued before the flag was made, and not for any that came after."""
        if self._copied is not None:
            self._copied.synchronize()
        return bool(self._on_host)
