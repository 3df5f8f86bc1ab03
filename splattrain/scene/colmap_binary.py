"""COLMAP's binary files. A fault raises ValueError with its byte offset."""

import mmap
import struct
from array import array
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from splattrain import limits
from splattrain.scene.lenses import MODELS

_POINT_BYTES = 51  # before its track


class _Cursor:
    def __init__(self, path: Path) -> None:
        with path.open("rb") as file:
            self.data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if path.stat().st_size else b""
        self.at = 0

    def skip(self, size: int) -> int:
        if size > len(self.data) - self.at:
            raise ValueError(
                f"the file is cut short or damaged: {size} bytes are needed at byte {self.at}, "
                f"but it ends at {len(self.data)}"
            )
        self.at += size
        return self.at - size

    def read(self, layout: str) -> tuple[Any, ...]:
        return struct.unpack_from(layout, self.data, self.skip(struct.calcsize(layout)))

    def count(self, what: str, smallest_record: int, limit: int) -> int:
        (count,) = self.read("<Q")
        if count * smallest_record > len(self.data) - self.at:
            raise ValueError(
                f"the file is cut short or damaged: the count at byte 0 is {count} {what}, "
                f"but it ends at byte {len(self.data)}"
            )
        if count > limit:
            raise ValueError(f"the count at byte 0 is {count} {what}, over the limit of {limit}")
        return int(count)

    def name(self) -> str:
        end = self.data.find(b"\0", self.at, self.at + limits.NAME_BYTES + 1)
        if end < 0:
            raise ValueError(f"the image name at byte {self.at} has no end")
        return self.data[self.skip(end + 1 - self.at) : end].decode("utf-8", "surrogateescape")

    def finish(self) -> None:
        if self.at < len(self.data):
            raise ValueError(f"the last record ends at byte {self.at}, but the file goes on to {len(self.data)}")


def cameras(path: Path, _warnings: list[str]) -> Iterator[tuple[str, int, str, int, int, tuple[float, ...]]]:
    cursor, names = _Cursor(path), list(MODELS)
    for _ in range(cursor.count("cameras", 40, limits.IMAGES)):
        where = f"byte {cursor.at}"
        identifier, model, width, height = cursor.read("<IiQQ")
        if not 0 <= model < len(names):
            raise ValueError(f"camera {identifier} at {where} has the unknown model id {model}")
        yield where, identifier, names[model], width, height, cursor.read(f"<{len(MODELS[names[model]])}d")
    cursor.finish()


def images(path: Path, _warnings: list[str]) -> Iterator[tuple[str, int, list[float], int, str]]:
    cursor = _Cursor(path)
    for _ in range(cursor.count("images", 73, limits.IMAGES)):
        where = f"byte {cursor.at}"
        identifier, *pose, camera = cursor.read("<I7dI")
        name = cursor.name()
        cursor.skip(24 * cursor.read("<Q")[0])
        yield where, identifier, pose, camera, name
    cursor.finish()


def points(path: Path, _warnings: list[str]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Ids, positions and colours."""
    cursor = _Cursor(path)
    count = cursor.count("points", _POINT_BYTES, limits.POINTS) if len(cursor.data) else 0
    # This loop is the whole cost of a large model, so it leaves the bounds check to `struct`.
    data, at, starts, track_length = cursor.data, cursor.at, array("q"), struct.Struct("<43xQ").unpack_from
    try:
        for _ in range(count):
            starts.append(at)
            at += _POINT_BYTES + 8 * track_length(data, at)[0]
    except (struct.error, OverflowError):
        at = len(data) + 1
    if at > len(data):
        last = next(start for start in reversed(starts) if start <= len(data))
        raise ValueError(f"the file is cut short or damaged: the point at byte {last} runs past its end")
    cursor.at = at
    cursor.finish()
    record = np.dtype([("id", "<u8"), ("position", "<f8", 3), ("colour", "u1", 3)])
    at_every_byte = np.ndarray(max(0, len(data) - record.itemsize + 1), f"V{record.itemsize}", data, strides=1)
    found = at_every_byte[np.asarray(starts, np.int64)].view(record)
    return found["id"], found["position"].copy(), found["colour"].copy()
