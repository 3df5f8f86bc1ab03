"""Choosing between a Triton kernel and its torch form, by trying both."""

from collections.abc import Callable
from typing import TypeVar

import torch
from torch import Tensor

from splattrain.support.errors import reason

_TOLERANCE = 1e-3  # relative L2 error
Function = TypeVar("Function")


def triton_if_right(
    purpose: str,
    in_triton: Function,
    in_torch: Function,
    trial: Callable[[Function, torch.device], list[Tensor]],
    device: torch.device,
    warn: Callable[[str], None],
) -> Function:
    """`trial` runs a function on fixed inputs. The results of torch on the CPU are taken to be right."""
    try:
        pairs = zip(trial(in_triton, device), trial(in_torch, torch.device("cpu")), strict=True)
        if all((found.cpu() - right).norm() <= _TOLERANCE * right.norm() for found, right in pairs):
            return in_triton
        cause = "its results differ from torch's"
    except Exception as error:  # no Triton, no C compiler for its launcher, an unsupported GPU, ...
        cause = reason(error)
    warn(f"The Triton kernel for {purpose} failed its check ({cause}); using torch, which is slower")
    return in_torch
