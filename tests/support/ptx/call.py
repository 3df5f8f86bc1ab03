"""What Triton hands to the driver for one launch, and how a launch fails."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

WARP = 32  # threads


class KernelFault(AssertionError):
    """What a card would answer with an illegal access, a hang or garbage."""


@dataclass(frozen=True)
class Pointer:
    """A tensor as an argument. Accesses through it must stay within the tensor."""

    tensor: torch.Tensor
    offset: int = 0  # bytes from the tensor's first element to the address that the kernel gets


@dataclass(frozen=True)
class Call:
    name: str
    ptx: str
    grid: tuple[int, int, int]
    threads_per_program: int
    shared_bytes: int
    arguments: dict[str, Pointer | int | float]  # in the order of the kernel's parameters
    first_program: int = 0  # the id of the first program along the grid's first axis
    on_global_access: Callable[[np.ndarray], None] | None = None  # is given the addresses
