"""CUDA's rules for torch's operators and for indexing, with the words of torch's own errors."""

import numpy as np
import torch
from torch import Tensor

from tests.support.strict_device.placement import is_on_device

_MIXED = "Expected all tensors to be on the same device, but found at least two devices, cuda and cpu"
_PRODUCTS = {"matmul", "__matmul__", "__rmatmul__", "mm", "bmm", "mv", "dot", "einsum", "addmm"}
_TAKE_NO_HOST_SCALARS = _PRODUCTS | {
    "cat",
    "stack",
    "column_stack",
    "conv2d",
    "cdist",
    "index_select",
    "gather",
    "grad",
}
_READ_VALUES = {"item", "tolist", "__bool__", "__int__", "__float__", "__index__", "__format__", "__repr__"}


def _is_in_place(name):
    return name.startswith("__i") or (name.endswith("_") and not name.endswith("__"))


def check_operator(device, name, tensors, kwargs):
    """At least one of the tensors is on the device."""
    ledger = device.ledger
    first = tensors[0]
    for tensor in tensors:
        is_changed = tensor is first and _is_in_place(name)
        may_be_on_host = tensor.dim() == 0 and not is_changed and name not in _TAKE_NO_HOST_SCALARS
        if not is_on_device(tensor) and not may_be_on_host:
            ledger.break_rule(f"{_MIXED} (in {name})")
    if name in ("numpy", "__array__"):
        ledger.break_rule("can't convert cuda device type tensor to numpy. Use Tensor.cpu() first", TypeError)
    if name in _PRODUCTS and not first.is_floating_point():
        ledger.break_rule(f"{name} is not implemented for {first.dtype} on CUDA")
    if name == "interpolate" and not first.is_floating_point() and "nearest" not in kwargs.get("mode", "nearest"):
        ledger.break_rule(f"{kwargs['mode']} resizing is not implemented for {first.dtype} on CUDA")
    reads_counts = name == "repeat_interleave" and len(tensors) > 1 and "output_size" not in kwargs
    if name in _READ_VALUES or reads_counts:
        device.wait_for_queue(name)


def check_indexing(device, tensor, index, *assigned):
    """For `tensor[index]`, or for `tensor[index] = value` if a value is given."""
    parts = index if isinstance(index, tuple) else (index,)
    arrays = [each for each in parts if isinstance(each, list | np.ndarray | Tensor)]
    on_device = [each for each in arrays if isinstance(each, Tensor) and is_on_device(each)]
    value = assigned[0] if assigned else None
    is_filled = bool(assigned) and not isinstance(value, Tensor)  # which needs no count of the mask's rows

    if any(each.dim() == 0 for each in on_device):
        device.wait_for_queue("a scalar as an index")
    if not is_on_device(tensor):
        if any(each.dim() > 0 for each in on_device):
            device.ledger.break_rule(
                "indices should be either on cpu or on the same device as the indexed tensor (cpu)"
            )
    elif len(on_device) < len(arrays):
        device.wait_for_queue("an index from the host")
    elif any(each.dtype == torch.bool for each in on_device) and not is_filled:
        device.wait_for_queue("a mask as an index")

    if isinstance(value, Tensor) and value.dim() > 0 and is_on_device(value) != is_on_device(tensor):
        if arrays:
            device.ledger.break_rule(_MIXED)
        device.note_copy(tensor, value, non_blocking=False)
