"""COLMAP's text files. A fault raises ValueError with its line number."""

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np

from splattrain.scene.lenses import MODELS
from splattrain.scene.readers.colmap_records import CameraRecord, ImageRecord, PointRecords
from splattrain.support import limits
from splattrain.support.text import excerpt, open_text

_STATED = re.compile(r"#\s*Number of (?:cameras|images|points): (\d{1,18})\b")
_POINT = np.dtype([("id", "i8"), ("position", "f8", 3), ("colour", "f8", 3)])
_POINT_FIELDS = 7
_IMAGE_FIELDS = 10  # the last is the name, which may hold spaces
_MOST_CAMERA_FIELDS = 64  # far more than any model has
_POINTS_AT_ONCE = 20_000
_DOS_END_OF_FILE = "\x1a"


class _Lines:
    """Numbered lines, stripped, without comments and blank lines."""

    def __init__(self, path: Path, what: str, limit: int) -> None:
        self.path = path
        self.what = what
        self.limit = limit
        self.stated: int | None = None

    def __iter__(self) -> Iterator[tuple[int, str]]:
        with open_text(self.path) as file:
            bounded_lines = iter(lambda: file.readline(limits.LINE_BYTES), "")
            for number, whole in enumerate(bounded_lines, 1):
                if len(whole) == limits.LINE_BYTES:
                    raise ValueError(f"line {number} is longer than the limit of {limits.LINE_BYTES} characters")
                line = whole.strip()
                if line.startswith("#"):
                    if stated := _STATED.match(line):
                        self.stated = int(stated[1])
                elif line and line != _DOS_END_OF_FILE:
                    yield number, line

    def check_limit(self, count: int) -> None:
        if count > self.limit:
            raise ValueError(f"it holds more than the limit of {self.limit} {self.what}")

    def finish(self, count: int, warnings: list[str]) -> None:
        if self.stated is not None and count < self.stated:
            warnings.append(f"{self.path} announces {self.stated} {self.what} but holds {count}; it may be cut short")


def _unreadable(number: int, line: str, form: str) -> ValueError:
    return ValueError(f"line {number} should be '{form}', but is {excerpt(line[:100])}")


def _whole(text: str) -> int:
    """An integer, which some exporters write as 800.0."""
    value = float(text)
    if not value.is_integer():
        raise ValueError(text)
    return int(value)


def _parse_camera(number: int, line: str) -> CameraRecord:
    without_comment = line.partition("#")[0]
    try:
        camera_id, model, width, height, *parameters = without_comment.split(None, _MOST_CAMERA_FIELDS)
        camera = CameraRecord(
            where=f"line {number}",
            camera_id=int(camera_id),
            model=model.upper(),
            width=_whole(width),
            height=_whole(height),
            parameters=[float(parameter) for parameter in parameters],
        )
    except ValueError:
        raise _unreadable(number, line, "ID MODEL WIDTH HEIGHT PARAMS...") from None
    if camera.model not in MODELS:
        raise ValueError(f"camera {camera_id} at line {number} has the unknown model {excerpt(model)}")
    return camera


def cameras(path: Path, warnings: list[str]) -> Iterator[CameraRecord]:
    lines = _Lines(path, "cameras", limits.IMAGES)
    count = 0
    for number, line in lines:
        count += 1
        lines.check_limit(count)
        yield _parse_camera(number, line)
    lines.finish(count, warnings)


def _is_observations(line: str) -> bool:
    """Whether this is a line of `X Y POINT_ID` triples, which no image record can be taken for."""
    if len(line) > 2 * limits.NAME_BYTES:
        return True
    try:
        numbers = [float(field) for field in line.split()]
    except ValueError:
        return False
    return len(numbers) % 3 == 0


def _parse_image(number: int, line: str) -> ImageRecord:
    image_id, qw, qx, qy, qz, tx, ty, tz, camera_id, name = line.split(None, _IMAGE_FIELDS - 1)
    if len(name) > limits.NAME_BYTES:
        raise ValueError("the name is too long")
    return ImageRecord(
        where=f"line {number}",
        image_id=int(image_id),
        quaternion=(float(qw), float(qx), float(qy), float(qz)),
        translation=(float(tx), float(ty), float(tz)),
        camera_id=int(camera_id),
        name=name,
    )


def _point_ids(observations: str) -> np.ndarray:
    ids = np.array(observations.split()[2::3], float)
    return ids[ids >= 0].astype(np.int64)


def images(path: Path, warnings: list[str], with_points: bool = False) -> list[ImageRecord]:
    lines = _Lines(path, "images", limits.IMAGES)
    records: list[ImageRecord] = []
    observations_may_follow = False
    for number, line in lines:
        if observations_may_follow and _is_observations(line):
            observations_may_follow = False
            if with_points:
                records[-1] = records[-1]._replace(point_ids=_point_ids(line))
            continue
        try:
            records.append(_parse_image(number, line))
        except ValueError:
            form = "ID QW QX QY QZ TX TY TZ CAMERA_ID NAME"
            if observations_may_follow:
                form += "' or 'X Y POINT_ID..."
            raise _unreadable(number, line, form) from None
        lines.check_limit(len(records))
        observations_may_follow = True
    lines.finish(len(records), warnings)
    return records


def _parse_points(batch: list[tuple[int, str]]) -> np.ndarray:
    try:
        return np.loadtxt([line for _, line in batch], _POINT, usecols=range(_POINT_FIELDS), ndmin=1, comments=None)
    except (ValueError, OverflowError):
        if len(batch) == 1:
            raise _unreadable(*batch[0], "ID X Y Z R G B ERROR TRACK...") from None
    middle = len(batch) // 2  # bisect, to find the line at fault
    return np.concatenate([_parse_points(batch[:middle]), _parse_points(batch[middle:])])


def points(path: Path, warnings: list[str]) -> PointRecords:
    lines = _Lines(path, "points", limits.POINTS)
    parts = [np.zeros(0, _POINT)]
    count = 0
    track_length = 0.0
    remaining = iter(lines)
    while batch := list(islice(remaining, _POINTS_AT_ONCE)):
        if not count:
            fields = np.mean([len(line.split()) for _, line in batch])
            track_length = float(fields - _POINT_FIELDS - 1) / 2  # after the error come pairs of numbers
        count += len(batch)
        lines.check_limit(count)
        parts.append(_parse_points(batch))
    lines.finish(count, warnings)
    found = np.concatenate(parts)
    colours = np.nan_to_num(found["colour"]).clip(0, 255).astype(np.uint8)
    return PointRecords(found["id"], found["position"].copy(), colours, track_length)
