"""Counts, on the CPU, the operations that would make the host wait for a GPU."""

import contextlib

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from tests.support import standins

WAITS = {
    "_local_scalar_dense",
    "nonzero",
    "masked_select",
    "_unique2",
    "bincount",
    "equal",
    "allclose",
    "_linalg_check_errors",
}


class Operators(TorchDispatchMode):
    def __init__(self, found):
        super().__init__()
        self.found = found

    def __torch_dispatch__(self, operator, kinds, args=(), kwargs=None):
        name, result = operator.overloadpacket.__name__, operator(*args, **kwargs or {})
        masked = (
            name.startswith("index")
            and isinstance(args[1], list | tuple)
            and any(i is not None and i.dtype == torch.bool for i in args[1])
        )
        if not standins.depth[0] and (name in WAITS or masked):
            self.found[name] += 1
        if not standins.depth[0] and name == "cat" and result.shape[-2:] in ((16, 3), (result.shape[0], 48)):
            self.found["concatenated harmonics"] += 1
        return result


class Methods(TorchFunctionMode):
    def __init__(self, found):
        super().__init__()
        self.found = found

    def __torch_function__(self, function, kinds, args=(), kwargs=None):
        name, kwargs = getattr(function, "__name__", ""), kwargs or {}
        upload = name == "to" and any(isinstance(a, torch.device) for a in args) and not kwargs.get("non_blocking")
        if not standins.depth[0] and (name in ("tolist", "numpy", "cpu", "__repr__", "tensor", "new_tensor") or upload):
            self.found[name] += 1
        return function(*args, **kwargs)


@contextlib.contextmanager
def counting(found):
    with Methods(found), Operators(found):
        yield
