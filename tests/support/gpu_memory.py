"""A stand-in for a GPU's memory and streams, for code that only moves bytes.

Its allocations are host memory. It tells them from other tensors by their address, and sees when they are freed.
"""

import contextlib
import weakref
from unittest import mock

import numpy as np
import torch

GPU = torch.device("cuda", 0)


class GpuMemory:
    def __init__(self, monkeypatch):
        self.capacity = 2**40
        self.can_pin = True
        self.pinned_sizes = []
        self.upload_streams = []  # the stream of each upload; None is the default one
        self._blocks = weakref.WeakValueDictionary()
        self._stream = None
        plain_empty, plain_to = torch.empty, torch.Tensor.to

        def empty(*shape, device=None, pin_memory=False, **options):
            if device == GPU:
                return self._allocate(*shape)
            if pin_memory:
                if not self.can_pin:
                    raise RuntimeError("CUDA error: out of memory")
                self.pinned_sizes.append(shape[0])
            return plain_empty(*shape, device=device, **options)

        def to(tensor, target, **options):
            if target != GPU:
                return plain_to(tensor, target, **options)
            if self.holds(tensor):
                return tensor
            self.upload_streams.append(self._stream)
            return self._allocate(len(tensor)).copy_(tensor)

        monkeypatch.setattr(torch, "empty", empty)
        monkeypatch.setattr(torch.Tensor, "to", to)
        monkeypatch.setattr(torch.Tensor, "cpu", lambda tensor: tensor.clone() if self.holds(tensor) else tensor)
        monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: tensor)
        monkeypatch.setattr(torch.Tensor, "record_stream", lambda *_: None)
        monkeypatch.setattr(torch.cuda, "Stream", self._new_stream)
        monkeypatch.setattr(torch.cuda, "stream", self._use_stream)
        monkeypatch.setattr(torch.cuda, "current_stream", mock.Mock)

    @property
    def used(self):
        return sum(block.nbytes for block in self._blocks.values())

    def holds(self, tensor):
        return tensor.untyped_storage().data_ptr() in self._blocks

    def _require(self, size):
        if self.used + size > self.capacity:
            raise torch.cuda.OutOfMemoryError("CUDA out of memory")

    def _allocate(self, size):
        self._require(size)
        block = np.empty(size, np.uint8)
        self._blocks[block.ctypes.data] = block
        return torch.from_numpy(block)

    def _new_stream(self, device):
        self._require(1)
        return "upload stream"

    @contextlib.contextmanager
    def _use_stream(self, stream):
        self._stream = stream
        try:
            yield
        finally:
            self._stream = None
