"""COLMAP's binary files. A fault raises ValueError with its byte offset."""

import mmap
import struct
from array import array
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from splattrain.scene.lenses import MODELS
from splattrain.scene.readers.colmap_records import NO_POINTS, CameraRecord, ImageRecord, PointRecords
from splattrain.support import limits

_COUNT = "<Q"
_CAMERA = "<IiQQ"  # id, model, width, height; its parameters follow
_IMAGE = "<I7dI"  # id, quaternion and translation, camera id; its name and its observations follow
_POINT = np.dtype([("id", "<u8"), ("position", "<f8", 3), ("colour", "u1", 3)])  # its error and its track follow
_TRACK_LENGTH = struct.Struct(f"<{_POINT.itemsize}x8xQ")  # from a point's start, past those fields and its error
_OBSERVATION = np.dtype([("place", "<f8", 2), ("point", "<i8")])  # a feature without a point has -1
_TRACK_ENTRY_BYTES = struct.calcsize("<II")  # image id, observation index

_SMALLEST_CAMERA = struct.calcsize(_CAMERA + "2d")
_SMALLEST_IMAGE = struct.calcsize(_IMAGE + "xQ")  # an empty name, and a count of no observations
_SMALLEST_POINT = _TRACK_LENGTH.size


class _Cursor:
    def __init__(self, path: Path) -> None:
        with path.open("rb") as file:
            self.data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if path.stat().st_size else b""
        self.at = 0

    def skip(self, size: int) -> int:
        """Move past `size` bytes, and give where they start."""
        if size > len(self.data) - self.at:
            raise ValueError(
                f"the file is cut short or damaged: {size} bytes are needed at byte {self.at}, "
                f"but it ends at {len(self.data)}"
            )
        start = self.at
        self.at += size
        return start

    def read(self, layout: str) -> tuple[Any, ...]:
        return struct.unpack_from(layout, self.data, self.skip(struct.calcsize(layout)))

    def count(self, what: str, smallest_record: int, limit: int) -> int:
        (count,) = self.read(_COUNT)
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
        start = self.skip(end + 1 - self.at)
        return self.data[start:end].decode("utf-8", "surrogateescape")

    def finish(self) -> None:
        if self.at < len(self.data):
            raise ValueError(f"the last record ends at byte {self.at}, but the file goes on to {len(self.data)}")


def cameras(path: Path, _warnings: list[str]) -> Iterator[CameraRecord]:
    cursor = _Cursor(path)
    model_names = list(MODELS)
    for _ in range(cursor.count("cameras", _SMALLEST_CAMERA, limits.IMAGES)):
        where = f"byte {cursor.at}"
        camera_id, model_id, width, height = cursor.read(_CAMERA)
        if not 0 <= model_id < len(model_names):
            raise ValueError(f"camera {camera_id} at {where} has the unknown model id {model_id}")
        model = model_names[model_id]
        parameters = cursor.read(f"<{len(MODELS[model])}d")
        yield CameraRecord(where, camera_id, model, width, height, parameters)
    cursor.finish()


def images(path: Path, _warnings: list[str], with_points: bool = False) -> Iterator[ImageRecord]:
    cursor = _Cursor(path)
    for _ in range(cursor.count("images", _SMALLEST_IMAGE, limits.IMAGES)):
        where = f"byte {cursor.at}"
        image_id, qw, qx, qy, qz, tx, ty, tz, camera_id = cursor.read(_IMAGE)
        name = cursor.name()
        (observations,) = cursor.read(_COUNT)
        start = cursor.skip(observations * _OBSERVATION.itemsize)
        ids = np.frombuffer(cursor.data, _OBSERVATION, observations, start)["point"] if with_points else NO_POINTS
        yield ImageRecord(where, image_id, (qw, qx, qy, qz), (tx, ty, tz), camera_id, name, ids[ids >= 0])
    cursor.finish()


def _point_starts(cursor: _Cursor, count: int) -> np.ndarray:
    """Move past `count` points, and give where each starts."""
    # This loop is the whole cost of a large model, so it leaves the bounds check to `struct`.
    data = cursor.data
    at = cursor.at
    starts = array("q")
    read_track_length = _TRACK_LENGTH.unpack_from
    try:
        for _ in range(count):
            starts.append(at)
            (track_length,) = read_track_length(data, at)
            at += _SMALLEST_POINT + track_length * _TRACK_ENTRY_BYTES
        is_whole = at <= len(data)
    except (struct.error, OverflowError):
        is_whole = False
    if not is_whole:
        last = next(start for start in reversed(starts) if start <= len(data))
        raise ValueError(f"the file is cut short or damaged: the point at byte {last} runs past its end")
    cursor.at = at
    return np.asarray(starts, np.int64)


def points(path: Path, _warnings: list[str]) -> PointRecords:
    cursor = _Cursor(path)
    count = cursor.count("points", _SMALLEST_POINT, limits.POINTS) if len(cursor.data) else 0
    starts = _point_starts(cursor, count)
    cursor.finish()
    # An overlapping view whose item i is the record at byte i, so that one indexing gathers all the points.
    window_count = max(0, len(cursor.data) - _POINT.itemsize + 1)
    windows = np.ndarray(window_count, f"V{_POINT.itemsize}", cursor.data, strides=1)
    found = windows[starts].view(_POINT)
    track_length = (cursor.at / max(1, count) - _SMALLEST_POINT) / _TRACK_ENTRY_BYTES
    return PointRecords(found["position"].copy(), found["colour"].copy(), track_length)
