"""The two torch modes through which the device sees every call: one for torch's functions, one for its operators."""

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from tests.support.strict_device import rules
from tests.support.strict_device.placement import (
    GPU,
    Memory,
    fill_with_junk,
    is_on_device,
    memory_of,
    placed,
    tensors_in,
)

_DEVICE_ATTRIBUTES = {"device": GPU, "is_cuda": True, "is_cpu": False}
_TAKE_ONLY_A_SHAPE = {"view_as", "expand_as", "reshape_as", "is_same_size"}  # from their second tensor
_FROM_HOST_VALUES = {"tensor", "new_tensor", "as_tensor"}
_EMPTY = {"empty", "new_empty", "empty_like"}
_NO_WORK = _EMPTY | {"empty_strided", "detach", "lift_fresh", "_local_scalar_dense"}
_WAITING_OPERATORS = {
    *("nonzero", "masked_select", "_unique2", "unique_dim", "unique_consecutive", "bincount", "equal", "allclose"),
    *("_linalg_check_errors", "_linalg_svd", "linalg_pinv", "_linalg_eigh", "linalg_lstsq"),
}


def _is_gpu(device):
    return torch.device(device).type == "cuda"


def _deciding_tensors(name, args, kwargs):
    """Those whose placement matters to the function."""
    tensors = tensors_in(args, kwargs)
    if name in _TAKE_ONLY_A_SHAPE or name.endswith("_like") or name.startswith("new_"):
        return tensors[:1]
    return tensors


class Functions(TorchFunctionMode):
    """Checks each call, runs it on the CPU, and marks its results."""

    def __init__(self, device):
        super().__init__()
        self._device = device
        self._placing_methods = {
            "to": self._to,
            "type_as": self._to,
            "cpu": lambda tensor: self._to(tensor, "cpu"),
            "cuda": lambda tensor, device=GPU, **options: self._to(tensor, device, **options),
            "copy_": self._copy,
            "pin_memory": self._pin,
            "is_pinned": lambda tensor: memory_of(tensor) is Memory.PINNED,
        }

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        name = getattr(function, "__name__", "")
        if name == "device":
            return function(*args, **kwargs)
        if name == "__get__":
            attribute = getattr(function.__self__, "__name__", "")
            if attribute in _DEVICE_ATTRIBUTES and is_on_device(args[0]):
                return _DEVICE_ATTRIBUTES[attribute]
            if attribute == "grad" and is_on_device(args[0]):  # autograd made it, out of this mode's sight
                return placed(function(*args), Memory.DEVICE)
            return function(*args)
        if name in self._placing_methods:
            return self._placing_methods[name](*args, **kwargs)
        return self._call(name, function, args, kwargs)

    def _call(self, name, function, args, kwargs):
        device = self._device
        tensors = _deciding_tensors(name, args, kwargs)
        reads_device = any(map(is_on_device, tensors))
        on_device = reads_device
        if name in ("__getitem__", "__setitem__"):
            rules.check_indexing(device, *args)
            on_device = is_on_device(args[0])
        elif kwargs.get("device") is not None:
            on_device = _is_gpu(kwargs["device"])
            kwargs["device"] = "cpu"
        elif on_device:
            rules.check_operator(device, name, tensors, kwargs)
        if on_device and kwargs.get("generator") is not None:
            device.ledger.break_rule("Expected a 'cuda' device type for generator but found 'cpu'")
        is_pinned = kwargs.pop("pin_memory", False)

        with device.operating(on_device):
            result = function(*args, **kwargs)

        if is_pinned:
            device.ledger.tally.pinned_allocations += 1
            return placed(result, Memory.PINNED)
        if not on_device:
            return result
        if name in _FROM_HOST_VALUES:
            device.wait_for_queue("a blocking upload")
        if name == "as_tensor" and not reads_device:
            result = result.clone()  # on the CPU it shares its argument's memory
        if name in _EMPTY:
            fill_with_junk(result)
        return placed(result, Memory.DEVICE)

    def _to(self, tensor, *args, device=None, dtype=None, non_blocking=False, copy=False, memory_format=None):
        for each in args:
            if isinstance(each, torch.Tensor):
                device = GPU if is_on_device(each) else "cpu"
                dtype = each.dtype
            elif isinstance(each, torch.dtype):
                dtype = each
            elif isinstance(each, bool):
                non_blocking = each
            else:
                device = each
        options = {"dtype": dtype or tensor.dtype, "memory_format": memory_format or torch.preserve_format}
        to_device = is_on_device(tensor) if device is None else _is_gpu(device)
        if to_device == is_on_device(tensor):
            with self._device.operating(to_device):
                result = tensor.to(copy=copy, **options)
            return placed(result, Memory.DEVICE) if to_device else result
        host_memory = Memory.PINNED if non_blocking else Memory.HOST
        result = placed(tensor.to(copy=True, **options), Memory.DEVICE if to_device else host_memory)
        if to_device:
            self._device.ledger.memory.add(result)
        self._device.note_copy(result, tensor, non_blocking)
        return result

    def _copy(self, target, source, non_blocking=False):
        with self._device.operating(is_on_device(target) and is_on_device(source)):
            target.copy_(source)
        self._device.note_copy(target, source, non_blocking)
        return target

    def _pin(self, tensor):
        if is_on_device(tensor):
            self._device.ledger.break_rule("only dense CPU tensors can be pinned")
        self._device.ledger.tally.pinned_allocations += 1
        return placed(tensor.clone(), Memory.PINNED)


class Operators(TorchDispatchMode):
    """Counts the operators that a call on the device comes down to, and knows those that make the host wait."""

    def __init__(self, device):
        super().__init__()
        self._device = device

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if not self._device.thread.is_in_device_operator:
            return operator(*args, **kwargs or {})
        name = operator.overloadpacket.__name__
        if name in _WAITING_OPERATORS:
            self._device.wait_for_queue(name)
        if not operator.is_view and name not in _NO_WORK:
            self._device.ledger.note_launch(name)
        return self._device.ledger.memory.add(operator(*args, **kwargs or {}))
