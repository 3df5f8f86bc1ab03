"""Bytes kept for the length of a run: in memory up to a budget, and past that in a scratch file."""

import contextlib
import shutil
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from typing import IO

import torch
from torch import Tensor

_SLAB = 2**25  # a power of two, because torch rounds pinned allocations up to one
_DISK_RESERVE = 2**31  # the least that the scratch file leaves free for splats and checkpoints

Handle = Tensor | Callable[[], Tensor]


class Shelf:
    def __init__(self, device: torch.device, pinned: bool, budget: int, scratch: Path | None, reserve: int) -> None:
        """`scratch` is the folder for the overflow, which leaves `reserve` bytes of its disk free."""
        self._device, self._pinned, self._budget = device, pinned, budget
        self._scratch, self._reserve = scratch, max(reserve, _DISK_RESERVE)
        self._free = torch.empty(0, dtype=torch.uint8)
        self._file: IO[bytes] | None = None
        self._lock = threading.Lock()
        self.in_memory = self.on_disk = 0

    def put(self, parts: list[Tensor]) -> Handle | None:
        """Store flat uint8 tensors end to end. Gives them back, or a way to read them; None if there is no room."""
        size = sum(len(part) for part in parts)
        with self._lock:
            if self.in_memory + size > self._budget:
                return self._spill(parts, size)
            self.in_memory += size
            if size > len(self._free):
                room = max(_SLAB, 1 << (8 * size).bit_length())
                room = min(room, max(size, self._budget - self.in_memory + size))
                self._free = torch.empty(room, dtype=torch.uint8, device=self._device, pin_memory=self._pinned)
            place, self._free = self._free[:size], self._free[size:]
        for part, target in zip(parts, place.split([len(part) for part in parts]), strict=True):
            target.copy_(part)
        return place

    def _spill(self, parts: list[Tensor], size: int) -> Handle | None:
        try:
            if self._scratch is None or shutil.disk_usage(self._scratch).free < size + self._reserve:
                return None
            file = self._file = self._file or tempfile.TemporaryFile(dir=self._scratch)  # noqa: SIM115
            start = file.seek(self.on_disk)
            for part in parts:
                file.write(part.cpu().numpy().data)
            file.flush()
        except OSError:
            self._scratch = None
            return None
        self.on_disk += size

        def read() -> Tensor:
            data = torch.empty(size, dtype=torch.uint8, pin_memory=self._pinned)
            with self._lock:
                file.seek(start)
                file.readinto(data.numpy().data)  # type: ignore[attr-defined]
            return data

        return read

    def close(self) -> None:
        if self._file:
            with contextlib.suppress(OSError):  # what a full disk left in its buffer
                self._file.close()
