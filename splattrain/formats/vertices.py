"""The tables of a PLY file, read by plyfile once its header is known to fit the file."""

import io
import os
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np
from plyfile import PlyData, PlyParseError

from splattrain.support import limits
from splattrain.support.errors import SplatTrainError, reason

_HEADER_BYTES = 2**20
_LONGEST_COUNT = 20  # digits; a count this long is refused without being parsed
_TO_ASCII = bytes(range(128)).ljust(256, b"?")
REMEDY = "Export the file again, or copy it afresh."


@dataclass(frozen=True)
class Vertices:
    data: np.ndarray  # a structured array, perhaps mapped from the file
    comments: list[str]

    def has(self, *names: str) -> bool:
        """Whether all these properties exist, and are numbers rather than lists."""
        properties = self.data.dtype.names or ()
        return all(name in properties and self.data.dtype[name].kind in "fiu" for name in names)

    def records(self, path: Path, span: slice) -> np.ndarray:
        """Read afresh, since the pages of a mapped file would stay in memory."""
        if not isinstance(self.data, np.memmap):
            return self.data[span]
        start = self.data.offset + span.start * self.data.itemsize
        return np.fromfile(path, self.data.dtype, span.stop - span.start, offset=start)


class _AsciiHeaderReader(io.BufferedReader):
    """Shows plyfile, which takes only ASCII, a "?" for each other byte of the header, as in a comment."""

    def __init__(self, file: IO[bytes], header_size: int) -> None:
        super().__init__(io.FileIO(file.fileno(), closefd=False))
        self.seek(0)
        self._header_left = header_size

    def read(self, size: int | None = -1) -> bytes:
        data = super().read(size)
        if self._header_left <= 0:
            return data
        self._header_left -= len(data)  # plyfile reads the header byte by byte, so no read crosses its end
        return data.translate(_TO_ASCII)


def _open(path: Path) -> IO[bytes]:
    limits.checked_size(path, limits.SPLAT_BYTES, "Split the scene.")
    try:
        return path.open("rb")
    except OSError as error:
        raise SplatTrainError(f"Cannot read {path}: {reason(error)}. Check its permissions.") from error


def _checked_count(digits: bytes, file_size: int, path: Path) -> int:
    is_number = digits.isdigit() and len(digits) < _LONGEST_COUNT
    if not is_number or int(digits) > min(limits.POINTS, file_size):
        raise SplatTrainError(
            f"{path} announces {digits[:_LONGEST_COUNT].decode('latin-1')} records, "
            f"more than it holds or than the limit of {limits.POINTS}. {REMEDY}"
        )
    return int(digits)


def _read_header(file: IO[bytes], path: Path) -> tuple[dict[str, int], int]:
    """The elements' counts, and the header's size. plyfile allocates for a count before it reads, so check them."""
    size = os.fstat(file.fileno()).st_size
    file.seek(0)
    header, end, _ = file.read(_HEADER_BYTES).partition(b"end_header")
    if not header.startswith(b"ply") or not end:
        raise SplatTrainError(f"{path} is not a PLY file: it has no whole PLY header. {REMEDY}")
    counts = {}
    count = 0  # of the element whose properties are being listed
    least_size = len(header)
    for line in header.splitlines():
        match line.split():
            case [b"element", name, digits]:
                count = _checked_count(digits, size, path)
                counts[name.decode("latin-1")] = count
            case [b"property", *_]:
                least_size += count  # a byte for each value, at the very least
    if least_size > size:
        raise SplatTrainError(f"{path} is cut short: its header announces more than its {size} bytes. {REMEDY}")
    return counts, len(header)


def element_counts(path: Path) -> dict[str, int]:
    """The header's elements."""
    with _open(path) as file:
        counts, _ = _read_header(file, path)
    return counts


def read_elements(path: Path) -> tuple[dict[str, np.ndarray], list[str]]:
    """Each element's table, and the comments."""
    with _open(path) as file:
        counts, header_size = _read_header(file, path)
        if "vertex" not in counts:
            raise SplatTrainError(f"{path} has no vertex element, so it holds no points. {REMEDY}")
        try:
            with warnings.catch_warnings(), _AsciiHeaderReader(file, header_size) as reader:
                warnings.simplefilter("ignore")
                ply = PlyData.read(reader, mmap="r")  # a writable map would count as allocated memory
        except (PlyParseError, OSError, ValueError, TypeError, LookupError, OverflowError, StopIteration) as error:
            raise SplatTrainError(f"{path} is a damaged PLY file: {reason(error)}. {REMEDY}") from error
    comments = [comment for part in (ply, *ply.elements) for comment in part.comments]
    return {element.name: element.data for element in ply.elements}, comments


def read_vertices(path: Path) -> Vertices:
    elements, comments = read_elements(path)
    return Vertices(elements["vertex"], comments)
