"""COLMAP's text files. A fault raises ValueError with its line number."""

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np

from splattrain import limits
from splattrain.scene.lenses import MODELS
from splattrain.text import excerpt, open_text

_STATED = re.compile(r"#\s*Number of (?:cameras|images|points): (\d{1,18})\b")
_POINT = np.dtype([("id", "i8"), ("position", "f8", 3), ("colour", "f8", 3)])


class _Lines:
    """Numbered lines, stripped, without comments and blank lines."""

    def __init__(self, path: Path, what: str, limit: int) -> None:
        self.path, self.what, self.limit = path, what, limit
        self.stated: int | None = None

    def __iter__(self) -> Iterator[tuple[int, str]]:
        with open_text(self.path) as file:
            for number, whole in enumerate(iter(lambda: file.readline(limits.LINE_BYTES), ""), 1):
                if len(whole) == limits.LINE_BYTES:
                    raise ValueError(f"line {number} is longer than the limit of {limits.LINE_BYTES} characters")
                line = whole.strip()
                if line.startswith("#"):
                    if stated := _STATED.match(line):
                        self.stated = int(stated[1])
                elif line and line != "\x1a":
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


def cameras(path: Path, warnings: list[str]) -> Iterator[tuple[str, int, str, int, int, list[float]]]:
    lines, count = _Lines(path, "cameras", limits.IMAGES), 0
    for count, (number, line) in enumerate(lines, 1):
        lines.check_limit(count)
        try:
            identifier, model, width, height, *parameters = line.partition("#")[0].split(None, 64)
            record = int(identifier), model.upper(), _whole(width), _whole(height), [float(p) for p in parameters]
        except ValueError:
            raise _unreadable(number, line, "ID MODEL WIDTH HEIGHT PARAMS...") from None
        if record[1] not in MODELS:
            raise ValueError(f"camera {identifier} at line {number} has the unknown model {excerpt(model)}")
        yield f"line {number}", *record
    lines.finish(count, warnings)


def _is_observations(line: str) -> bool:
    """Whether this is a line of `X Y POINT_ID` triples, which no image record can be taken for."""
    if len(line) > 2 * limits.NAME_BYTES:
        return True
    fields = line.split()
    try:
        return len([float(field) for field in fields]) % 3 == 0
    except ValueError:
        return False


def images(path: Path, warnings: list[str]) -> Iterator[tuple[str, int, list[float], int, str]]:
    lines, count, observations_may_follow = _Lines(path, "images", limits.IMAGES), 0, None
    for number, line in lines:
        if observations_may_follow and _is_observations(line):
            observations_may_follow = False
            continue
        try:
            identifier, *pose, camera, name = line.split(None, 9)
            if len(pose) != 7 or len(name) > limits.NAME_BYTES:
                raise ValueError(line)
            record = int(identifier), [float(value) for value in pose], int(camera), name
        except ValueError:
            form = "ID QW QX QY QZ TX TY TZ CAMERA_ID NAME" + "' or 'X Y POINT_ID..." * bool(observations_may_follow)
            raise _unreadable(number, line, form) from None
        count, observations_may_follow = count + 1, True
        lines.check_limit(count)
        yield f"line {number}", *record
    lines.finish(count, warnings)


def _parse_points(batch: list[tuple[int, str]]) -> np.ndarray:
    try:
        return np.loadtxt([line for _, line in batch], _POINT, usecols=range(7), ndmin=1, comments=None)
    except (ValueError, OverflowError):
        if len(batch) == 1:
            raise _unreadable(*batch[0], "ID X Y Z R G B ERROR TRACK...") from None
    return np.concatenate([_parse_points(batch[: len(batch) // 2]), _parse_points(batch[len(batch) // 2 :])])


def points(path: Path, warnings: list[str]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Ids, positions and colours."""
    lines, parts, count = _Lines(path, "points", limits.POINTS), [np.zeros(0, _POINT)], 0
    remaining = iter(lines)
    while batch := list(islice(remaining, 20_000)):
        count += len(batch)
        lines.check_limit(count)
        parts.append(_parse_points(batch))
    lines.finish(count, warnings)
    found = np.concatenate(parts)
    return found["id"], found["position"].copy(), np.nan_to_num(found["colour"]).clip(0, 255).astype(np.uint8)
