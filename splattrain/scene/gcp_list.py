"""OpenDroneMap's list of ground control points, `gcp_list.txt`.

Its first line names a coordinate system. Each other line marks one point in one photo:

    x y height pixel_x pixel_y photo [name] [anything else]
"""

import math
import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from splattrain.geometry.crs import CoordinateSystem
from splattrain.geometry.world import Vector
from splattrain.scene.names import is_photo
from splattrain.support import limits
from splattrain.support.errors import SplatTrainError, reason
from splattrain.support.text import excerpt, open_text

_NUMBERS = 5  # at the start of a line
_PADDING = ' \t\n,;"'  # what a spreadsheet leaves around a line
_COLUMN_TITLES = re.compile(r"(geo_?)?x\b|east|lon", re.IGNORECASE)
_SEPARATORS = (re.compile(r"[\s;]+"), re.compile(r"\s*,\s*"))  # beside the first, a comma is a decimal one
_CHECK_PREFIX = "CHK-"
_FIRST_LINE = "Its first line must name the coordinate system, as in EPSG:32633, WGS84 UTM 33N or a PROJ string."
_OTHER_LINES = "Each line must be x, y, height, the pixel's x and y, and the photo's name. A height may be NaN."


class Mark(NamedTuple):
    line: int
    photo: str
    pixel: tuple[float, float]  # the centre of the first pixel is (0, 0)


class ControlPoint(NamedTuple):
    name: str
    coordinates: Vector  # its height is NaN if it has none
    marks: list[Mark]

    @property
    def is_check(self) -> bool:
        """Whether it is only to be compared with the result, and have no say in it."""
        return self.name.upper().startswith(_CHECK_PREFIX)


class ControlList(NamedTuple):
    path: Path
    system: CoordinateSystem
    points: list[ControlPoint]


def _lines(path: Path) -> list[tuple[int, str]]:
    """With their numbers, and without comments."""
    limits.checked_size(path, limits.CONFIG_BYTES, "Give a list of ground control points.")
    try:
        with open_text(path) as file:
            lines = [line.strip(_PADDING) for line in file]
    except (OSError, UnicodeError) as error:
        raise SplatTrainError(f"Cannot read {path}: {reason(error)}. Save it as plain text.") from error
    return [(number, line) for number, line in enumerate(lines, 1) if line and not line.startswith("#")]


def _numbers_and_words(line: str) -> tuple[list[float], list[str]]:
    """Raises ValueError."""
    for separator in _SEPARATORS:
        words = [word.strip('"') for word in separator.split(line)]
        try:
            x, y, height, *pixel = (float(word.replace(",", ".")) for word in words[:_NUMBERS])
        except ValueError:
            continue
        known = [x, y, *pixel] if math.isnan(height) else [x, y, height, *pixel]
        if len(words) > _NUMBERS and all(abs(number) < limits.COORDINATE for number in known):
            return [x, y, height, *pixel], words[_NUMBERS:]
    raise ValueError


def _photo_and_label(words: list[str]) -> tuple[str, str]:
    """A photo's name may hold spaces, and then its ending tells where it stops."""
    length = next((index for index, word in enumerate(words, 1) if is_photo(word)), 1)
    return " ".join(words[:length]), "".join(words[length : length + 1])


def _with_distinct_names(points: list[ControlPoint]) -> list[ControlPoint]:
    counts = Counter(point.name for point in points)
    return [
        point._replace(name=f"{point.name or 'point'} (line {point.marks[0].line})")
        if not point.name or counts[point.name] > 1
        else point
        for point in points
    ]


def read_control_list(path: Path) -> ControlList:
    """Lines with the same coordinates are one point."""
    lines = _lines(path)
    if not lines:
        raise SplatTrainError(f"{path} is empty. {_FIRST_LINE}")
    (_, header), *entries = lines
    try:
        system = CoordinateSystem.parse(header)
    except ValueError as error:
        raise SplatTrainError(f"{path} begins with {excerpt(header)}, and {error}. {_FIRST_LINE}") from error
    if entries and _COLUMN_TITLES.match(entries[0][1]):
        del entries[0]
    points: dict[str, ControlPoint] = {}
    for number, line in entries:
        try:
            (x, y, height, u, v), words = _numbers_and_words(line)
        except ValueError:
            raise SplatTrainError(f"Cannot read line {number} of {path}, {excerpt(line)}. {_OTHER_LINES}") from None
        photo, label = _photo_and_label(words)
        point = points.setdefault(repr((x, y, height)), ControlPoint(label, (x, y, height), []))  # NaN is not NaN
        point.marks.append(Mark(number, photo, (u, v)))
    return ControlList(path, system, _with_distinct_names(list(points.values())))
