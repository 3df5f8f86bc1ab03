"""Bytes kept for the length of a run: in memory up to a budget, and past that in a scratch file."""

import contextlib
import math
import shutil
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from typing import IO

import torch
from torch import Tensor

_SMALLEST_SLAB = 2**25
_ITEMS_IN_PINNED_SLAB = 8  # at least so many, which bounds the unused end of the slab
_LARGEST_PINNED_SLAB = 2**28  # unless one item is larger
_DISK_RESERVE = 2**31  # the least that the scratch file leaves free for splats and checkpoints

Handle = Tensor | Callable[[], Tensor]


def _slab_size(item: int, pinned: bool) -> int:
    """Bytes to reserve for an item of this size, and for more like it."""
    if not pinned:
        return item * math.ceil(_SMALLEST_SLAB / item)
    wanted = max(item, _SMALLEST_SLAB, min(_ITEMS_IN_PINNED_SLAB * item, _LARGEST_PINNED_SLAB))
    return 1 << (wanted - 1).bit_length()  # torch rounds pinned allocations up to a power of two


def _allocate(size: int, device: torch.device, pinned: bool) -> Tensor:
    if pinned:
        # Pinning goes through the GPU's driver, which may refuse. Uploads from ordinary memory are only slower.
        with contextlib.suppress(RuntimeError):
            return torch.empty(size, dtype=torch.uint8, pin_memory=True)
    return torch.empty(size, dtype=torch.uint8, device=device)


class ByteStore:
    def __init__(self, device: torch.device, pinned: bool, budget: int, scratch: Path | None, reserve: int) -> None:
        """`scratch` is the folder for the overflow, which leaves `reserve` bytes of its disk free."""
        self._scratch = scratch
        self._reserve = max(reserve, _DISK_RESERVE)
        self._file: IO[bytes] | None = None
        self._lock = threading.Lock()
        self.on_disk = 0
        self.start_memory(device, pinned, budget)

    def start_memory(self, device: torch.device, pinned: bool, budget: int) -> None:
        """Keep items in this memory from now on. Earlier ones last as long as their handles, and are not counted."""
        self._device = device
        self._pinned = pinned
        self._budget = budget
        self._free = torch.empty(0, dtype=torch.uint8)  # the rest of the newest slab
        self._reserved = 0  # bytes in all the slabs
        self.in_memory = 0

    def put(self, parts: list[Tensor]) -> Handle | None:
        """Store flat uint8 tensors end to end. Gives them back, or a way to read them; None if there is no room."""
        size = sum(len(part) for part in parts)
        with self._lock:
            if size > len(self._free):
                room = self._budget - self._reserved
                if size > room:
                    return self._spill(parts, size)
                slab_size = min(_slab_size(size, self._pinned), room)
                self._free = _allocate(slab_size, self._device, self._pinned)
                self._reserved += len(self._free)
            self.in_memory += size
            place = self._free[:size]
            self._free = self._free[size:]
        for part, target in zip(parts, place.split([len(part) for part in parts]), strict=True):
            target.copy_(part)
        return place

    def _spill(self, parts: list[Tensor], size: int) -> Handle | None:
        try:
            if self._scratch is None or shutil.disk_usage(self._scratch).free < size + self._reserve:
                return None
            if self._file is None:
                self._file = tempfile.TemporaryFile(dir=self._scratch)  # noqa: SIM115
            file = self._file
            start = file.seek(self.on_disk)
            for part in parts:
                file.write(part.cpu().numpy().data)
            file.flush()
        except OSError:
            self._scratch = None
            return None
        self.on_disk += size

        def read() -> Tensor:
            data = _allocate(size, torch.device("cpu"), self._pinned)
            with self._lock:
                file.seek(start)
                file.readinto(data.numpy().data)  # type: ignore[attr-defined]
            return data

        return read

    def close(self) -> None:
        self._free = torch.empty(0, dtype=torch.uint8)
        if self._file:
            with contextlib.suppress(OSError):  # what a full disk left in its buffer
                self._file.close()
