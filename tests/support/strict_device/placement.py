"""Where a tensor pretends to be. The mark is on its storage, so that its views share it."""

import enum
import os

import torch
from torch.utils._pytree import tree_leaves

GPU = torch.device("cuda", int(os.environ.get("LOCAL_RANK", "0")))


class Memory(enum.Enum):
    HOST = enum.auto()
    PINNED = enum.auto()
    DEVICE = enum.auto()


def tensors_in(*values):
    return [each for each in tree_leaves(values) if isinstance(each, torch.Tensor)]


def memory_of(tensor):
    with torch._C.DisableTorchFunction():
        return getattr(tensor.untyped_storage(), "pretends_to_be_in", Memory.HOST)


def is_on_device(tensor):
    return memory_of(tensor) is Memory.DEVICE


def placed(result, memory):
    """Marks every tensor in `result`."""
    with torch._C.DisableTorchFunction():
        for tensor in tensors_in(result):
            tensor.untyped_storage().pretends_to_be_in = memory
    return result


def fill_with_junk(tensor):
    if tensor.dtype == torch.bool:
        tensor.fill_(False)
    elif tensor.is_floating_point():
        tensor.fill_(torch.nan)
    else:
        tensor.fill_(torch.iinfo(tensor.dtype).max)
