"""Values that a GPU works out, and that the host can read later without draining the GPU's queue."""

import torch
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
