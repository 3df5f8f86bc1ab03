"""A launch's global and shared memory. Every access is checked for its bounds, its alignment and races."""

import ctypes
from typing import NamedTuple

import numpy as np

from tests.support.ptx.call import WARP, Pointer
from tests.support.ptx.races import Touches

_WIDEST_ACCESS = 16  # bytes
JUNK_BYTE = 0xFF  # four of them are a NaN


class Allocation(NamedTuple):
    name: str  # of the kernel's argument
    start: int
    data: np.ndarray  # the bytes from the tensor's first element to its last
    storage_start: int  # tensors that share a storage may overlap
    storage_size: int


class Place(NamedTuple):
    """Where an access goes: for each thread that takes part, an offset in these bytes."""

    data: np.ndarray
    offsets: np.ndarray

    def typed(self, dtype):
        """The same place, as an array of that type and indices into it."""
        whole_elements = len(self.data) // dtype.itemsize * dtype.itemsize
        return self.data[:whole_elements].view(dtype), self.offsets // dtype.itemsize


def _allocation_of(name, tensor):
    data = np.zeros(0, np.uint8)
    if tensor.numel():
        last = sum((length - 1) * stride for length, stride in zip(tensor.shape, tensor.stride(), strict=True))
        raw = (ctypes.c_char * ((last + 1) * tensor.element_size())).from_address(tensor.data_ptr())
        data = np.frombuffer(raw, np.uint8)
    storage = tensor.untyped_storage()
    return Allocation(name, tensor.data_ptr(), data, storage.data_ptr(), storage.nbytes())


class _RaceWatch:
    """Over one stretch of memory, in cells as small as the kernel's narrowest store."""

    def __init__(self, threads, space, size, cell_size):
        self._threads = threads
        self._space = space
        self._cell_size = cell_size
        cell_count = size // cell_size + 1
        self._warps = Touches(cell_count, threads.per_program // WARP)
        self._programs = Touches(cell_count, threads.program_count)

    def note(self, kind, offsets, size, thread_ids):
        threads = self._threads
        cells = offsets // self._cell_size + np.arange(max(1, size // self._cell_size))[:, None]
        programs = thread_ids // threads.per_program
        warps = (thread_ids - programs * threads.per_program) // WARP
        for each in cells:
            if self._space == "global" and self._programs.add(kind, each, programs):
                threads.fail("a race between programs in global memory")
            if threads.per_program > WARP and self._warps.add(kind, each, warps, threads.barriers_passed[programs]):
                threads.fail(f"a race between warps in {self._space} memory")


class Memory:
    def __init__(self, program, call, threads):
        self._program = program
        self._call = call
        self._threads = threads
        self._allocations = {
            parameter.name: _allocation_of(name, argument.tensor)
            for parameter, (name, argument) in zip(program.parameters, call.arguments.items(), strict=False)
            if isinstance(argument, Pointer)
        }
        self._watches_by_storage = {
            each.storage_start: _RaceWatch(threads, "global", each.storage_size, program.narrowest_store["global"])
            for name, each in self._allocations.items()
            if name in program.written_parameters
        }
        self._shared_stride = -(-call.shared_bytes // _WIDEST_ACCESS) * _WIDEST_ACCESS
        self.shared = np.full(threads.program_count * self._shared_stride, JUNK_BYTE, np.uint8)
        self.shared_watch = _RaceWatch(threads, "shared", len(self.shared), program.narrowest_store["shared"])

    def access(self, space, address, size, kind, taking_part):
        """`size` bytes for each thread. `taking_part` indexes the active threads."""
        threads = self._threads
        thread_ids = threads.active[taking_part]
        if not len(thread_ids):
            return Place(np.zeros(_WIDEST_ACCESS, np.uint8), thread_ids)
        kind_of_base = "s64" if address.base.startswith("%rd") else "s32"
        addresses = threads.get_for_each(address.base, kind_of_base)[taking_part].astype(np.int64) + address.offset
        if np.bitwise_or.reduce(addresses) % size:
            threads.fail(f"a misaligned {space} access")
        if space == "shared":
            return self._access_shared(addresses, size, kind, thread_ids)
        return self._access_global(address.base, addresses, size, kind, thread_ids)

    def _access_shared(self, addresses, size, kind, thread_ids):
        start, stop = addresses.min(), addresses.max() + size
        if start < 0 or stop > self._call.shared_bytes:
            self._threads.fail(f"out of bounds (shared memory: bytes {start} to {stop} of {self._call.shared_bytes})")
        offsets = addresses + thread_ids // self._threads.per_program * self._shared_stride
        self.shared_watch.note(kind, offsets, size, thread_ids)
        return Place(self.shared, offsets)

    def _access_global(self, base, addresses, size, kind, thread_ids):
        allocation = self._holder(base, addresses.min(), addresses.max() + size)
        if watch := self._watches_by_storage.get(allocation.storage_start):
            watch.note(kind, addresses - allocation.storage_start, size, thread_ids)
        if self._call.on_global_access:
            self._call.on_global_access(addresses)
        return Place(allocation.data, addresses - allocation.start)

    def _holder(self, base, start, stop):
        """Of the tensors that the register derives from, the one that holds those addresses."""
        spans = []
        for parameter in self._program.origins[base] & self._allocations.keys():
            each = self._allocations[parameter]
            if each.start <= start and stop <= each.start + len(each.data):
                return each
            spans.append(f"{each.name}: bytes {start - each.start} to {stop - each.start} of {len(each.data)}")
        return self._threads.fail(f"out of bounds ({'; '.join(spans)})")
