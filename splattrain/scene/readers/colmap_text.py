"""COLMAP's text files. A line that cannot be read costs only its own record."""

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np

from splattrain.scene.lenses import MODELS
from splattrain.scene.readers.colmap_records import CameraRecord, DamagedRecord, ImageRecord, PointRecords
from splattrain.support import limits
from splattrain.support.text import counted, excerpt, open_text

_STATED = re.compile(r"#\s*Number of (?:cameras|images|points): (\d{1,18})\b")
_WINDOWS_NOT_FINITE = re.compile(r"nan\(\w*\)|\d\.#(?:IND|INF|[QS]NAN)\d*")  # as Microsoft's compilers write them
_COMMENT = re.compile(r"(?<!\.)#")
_POINT = np.dtype([("id", "i8"), ("position", "f8", 3), ("colour", "f8", 3)])
_POINT_FIELDS = 7
_IMAGE_FIELDS = 10  # the last is the name, which may hold spaces
_MOST_CAMERA_FIELDS = 64  # far more than any model has
_POINT_FORM = "ID X Y Z R G B ERROR TRACK..."
_LONGEST_ID = 18  # digits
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


def _unreadable(number: int, line: str, form: str) -> str:
    return f"line {number} should be '{form}', but is {excerpt(line[:100])}"


def _number(text: str) -> float:
    return float(_WINDOWS_NOT_FINITE.sub("nan", text))


def _whole(text: str) -> int:
    """An integer, which some exporters write as 800.0."""
    value = float(text)
    if not value.is_integer():
        raise ValueError(text)
    return int(value)


def _parse_camera(number: int, line: str) -> CameraRecord | DamagedRecord:
    without_comment = _COMMENT.split(line, 1)[0]
    try:
        camera_id, model, width, height, *parameters = without_comment.split(None, _MOST_CAMERA_FIELDS)
        camera = CameraRecord(
            where=f"line {number}",
            camera_id=int(camera_id),
            model=model.upper(),
            width=_whole(width),
            height=_whole(height),
            parameters=[_number(parameter) for parameter in parameters],
        )
    except ValueError:
        return DamagedRecord(line.split(None, 1)[0], _unreadable(number, line, "ID MODEL WIDTH HEIGHT PARAMS..."))
    if camera.model not in MODELS:
        return DamagedRecord(camera_id, f"camera {camera_id} at line {number} has the unknown model {excerpt(model)}")
    return camera


def cameras(path: Path, warnings: list[str]) -> Iterator[CameraRecord | DamagedRecord]:
    lines = _Lines(path, "cameras", limits.IMAGES)
    count = 0
    for number, line in lines:
        count += 1
        lines.check_limit(count)
        yield _parse_camera(number, line)
    lines.finish(count, warnings)


def _is_number(text: str) -> bool:
    try:
        _number(text)
    except ValueError:
        return False
    return True


def _is_observations(line: str) -> bool:
    """Whether this is a line of `X Y POINT_ID` triples, even a damaged one. An image's line starts with an id."""
    if len(line) > 2 * limits.NAME_BYTES:
        return True
    fields = line.split()
    if not fields[0].isdecimal():
        return _is_number(fields[-1])
    return len(fields) % 3 == 0 and all(map(_is_number, fields))


def _parse_image(number: int, line: str) -> ImageRecord:
    image_id, qw, qx, qy, qz, tx, ty, tz, camera_id, name = line.split(None, _IMAGE_FIELDS - 1)
    if len(name) > limits.NAME_BYTES:
        raise ValueError("the name is too long")
    return ImageRecord(
        where=f"line {number}",
        image_id=int(image_id),
        quaternion=(_number(qw), _number(qx), _number(qy), _number(qz)),
        translation=(_number(tx), _number(ty), _number(tz)),
        camera_id=int(camera_id),
        name=name,
    )


def _point_ids(observations: str) -> np.ndarray:
    ids = [int(field) for field in observations.split()[2::3] if field.isdecimal() and len(field) <= _LONGEST_ID]
    return np.array(ids, np.int64)


def _image_or_damaged(number: int, line: str) -> ImageRecord | DamagedRecord:
    try:
        return _parse_image(number, line)
    except ValueError:
        name = line.split(None, _IMAGE_FIELDS - 1)[-1]
        return DamagedRecord(name, _unreadable(number, line, "ID QW QX QY QZ TX TY TZ CAMERA_ID NAME"))


def images(path: Path, warnings: list[str], with_points: bool = False) -> list[ImageRecord | DamagedRecord]:
    lines = _Lines(path, "images", limits.IMAGES)
    records: list[ImageRecord | DamagedRecord] = []
    observations_may_follow = False
    for number, line in lines:
        if observations_may_follow and _is_observations(line):
            observations_may_follow = False
            if with_points and isinstance(records[-1], ImageRecord):
                records[-1] = records[-1]._replace(point_ids=_point_ids(line))
            continue
        records.append(_image_or_damaged(number, line))
        lines.check_limit(len(records))
        observations_may_follow = True
    lines.finish(len(records), warnings)
    return records


def _parse_points(batch: list[tuple[int, str]], unreadable: list[tuple[int, str]]) -> np.ndarray:
    """The lines that cannot be read go to `unreadable`."""
    try:
        return np.loadtxt([line for _, line in batch], _POINT, usecols=range(_POINT_FIELDS), ndmin=1, comments=None)
    except (ValueError, OverflowError):
        if len(batch) == 1:
            unreadable += batch
            return np.zeros(0, _POINT)
    middle = len(batch) // 2  # bisect, to find the lines at fault
    return np.concatenate([_parse_points(batch[:middle], unreadable), _parse_points(batch[middle:], unreadable)])


def points(path: Path, warnings: list[str]) -> PointRecords:
    lines = _Lines(path, "points", limits.POINTS)
    parts = [np.zeros(0, _POINT)]
    count = 0
    track_length = 0.0
    unreadable: list[tuple[int, str]] = []
    remaining = iter(lines)
    while batch := list(islice(remaining, _POINTS_AT_ONCE)):
        if not count:
            fields = np.mean([len(line.split()) for _, line in batch])
            track_length = float(fields - _POINT_FIELDS - 1) / 2  # after the error come pairs of numbers
        count += len(batch)
        lines.check_limit(count)
        parts.append(_parse_points(batch, unreadable))
        if len(unreadable) > count / 2:
            raise ValueError(_unreadable(*unreadable[0], _POINT_FORM))
    if unreadable:
        first = _unreadable(*unreadable[0], _POINT_FORM)
        warnings.append(f"Dropped {counted(len(unreadable), 'point')} of {path}: {first}")
    lines.finish(count, warnings)
    found = np.concatenate(parts)
    colours = np.nan_to_num(found["colour"]).clip(0, 255).astype(np.uint8)
    return PointRecords(found["position"].copy(), colours, track_length)
