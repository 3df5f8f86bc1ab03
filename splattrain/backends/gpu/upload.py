"""Copying a few numbers to a device without waiting for it."""

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor


def upload(numbers: ArrayLike, device: torch.device) -> Tensor:
    """As float32. `torch.tensor(numbers, device=device)` would block until the device's queue is empty."""
    on_host = torch.from_numpy(np.array(numbers, np.float32))
    if device.type == "cuda":
        on_host = on_host.pin_memory()
    return on_host.to(device, non_blocking=True)
