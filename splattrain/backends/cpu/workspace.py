"""Working memory that is used again from step to step, and how its borrowers learn that it was."""

import math

import numpy as np

from splattrain.backends.cpu.memory import CACHE_LINE_BYTES
from splattrain.support.system import return_freed_memory

_WORTH_RETURNING = 2**22  # bytes


def _from_a_cache_line(memory: np.ndarray, dtype: type) -> np.ndarray:
    """`memory` is bytes, with a cache line to spare."""
    skip = -memory.ctypes.data % CACHE_LINE_BYTES
    return memory[skip : skip + len(memory) - CACHE_LINE_BYTES].view(dtype)


def aligned(*shape: int, dtype: type = np.float32) -> np.ndarray:
    """Zeros that start on a cache line. Pages cost no memory until they are written."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    return _from_a_cache_line(np.zeros(size + CACHE_LINE_BYTES, np.uint8), dtype).reshape(shape)


class Lease:
    """Held by all that one forward pass gave out. It ends when their memory is used again."""

    def __init__(self) -> None:
        self._has_ended = False

    def check(self, what: str) -> None:
        if self._has_ended:
            raise RuntimeError(f"stale {what}: a later forward pass, or a release, has taken back the memory")

    def renewed(self) -> "Lease":
        """End this lease, and give the next."""
        self._has_ended = True
        return Lease()


class ReusedArray:
    """Memory that only grows. Its contents are left over from earlier use."""

    def __init__(self, dtype: type = np.float32, headroom: float = 0.0) -> None:
        """On growing, it takes `headroom` times the size as well."""
        self._dtype = dtype
        self._headroom = headroom
        self._memory = aligned(0, dtype=dtype)
        self._lease: Lease | None = None

    def take(self, lease: Lease, *shape: int) -> np.ndarray:
        """What was taken earlier under the same lease stays as it is."""
        size = math.prod(shape)
        if size > len(self._memory) or lease is self._lease:
            self._replace_memory(size + int(size * self._headroom))
        self._lease = lease
        return self._memory[:size].reshape(shape)

    def _replace_memory(self, size: int) -> None:
        """The new memory is not cleared, so that its headroom costs nothing until it is used."""
        was_large = self._memory.nbytes >= _WORTH_RETURNING
        self.release()
        if was_large:
            return_freed_memory()
        memory = np.empty(size * self._memory.itemsize + CACHE_LINE_BYTES, np.uint8)
        self._memory = _from_a_cache_line(memory, self._dtype)

    def release(self) -> None:
        self._memory = aligned(0, dtype=self._dtype)
        self._lease = None

    def __len__(self) -> int:
        return len(self._memory)
