"""Counts the bytes of the tensors that are on the device.

What an operator or another library's kernel allocates for itself is not seen, and neither is an allocator's waste.
"""

import weakref

import torch

from tests.support.strict_device.placement import tensors_in


class MemoryCount:
    def __init__(self):
        self.peak = 0
        self._sizes = {}  # of the storages that are alive, by their identity
        self._used = 0

    def add(self, result):
        """Every tensor in `result` counts until its storage is freed."""
        with torch._C.DisableTorchFunction():
            for tensor in tensors_in(result):
                storage = tensor.untyped_storage()
                if id(storage) not in self._sizes:
                    self._sizes[id(storage)] = storage.nbytes()
                    self._used += storage.nbytes()
                    weakref.finalize(storage, self._free, id(storage))
        self.peak = max(self.peak, self._used)
        return result

    def _free(self, identity):
        self._used -= self._sizes.pop(identity)
