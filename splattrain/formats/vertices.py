"""The vertex table of a PLY file, read by plyfile once its header is known to fit the file."""

import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from plyfile import PlyData, PlyParseError

from splattrain import limits
from splattrain.errors import SplatTrainError, reason

_HEADER_BYTES = 2**20
REMEDY = "Export the file again, or copy it afresh."


@dataclass(frozen=True)
class Vertices:
    data: np.ndarray  # a structured array, perhaps mapped from the file
    comments: list[str]

    def has(self, *names: str) -> bool:
        return all(name in (self.data.dtype.names or ()) and self.data.dtype[name].kind in "fiu" for name in names)


def element_counts(path: Path) -> dict[str, int]:
    """The header's elements. plyfile allocates for a count before it reads, so check them first."""
    size = limits.checked_size(path, limits.SPLAT_BYTES, "Split the scene.")
    try:
        with path.open("rb") as file:
            header, end, _ = file.read(_HEADER_BYTES).partition(b"end_header")
    except OSError as error:
        raise SplatTrainError(f"Cannot read {path}: {reason(error)}. Check its permissions.") from error
    if not header.startswith(b"ply") or not end:
        raise SplatTrainError(f"{path} is not a PLY file: it has no whole PLY header. {REMEDY}")
    counts, count, least = {}, 0, len(header)
    for words in (line.split() for line in header.splitlines()):
        if len(words) == 3 and words[0] == b"element":
            count = int(words[2]) if words[2].isdigit() and len(words[2]) < 20 else -1
            if not 0 <= count <= min(limits.POINTS, size):
                raise SplatTrainError(
                    f"{path} announces {words[2][:20].decode('latin-1')} records, "
                    f"more than it holds or than the limit of {limits.POINTS}. {REMEDY}"
                )
            counts[words[1].decode("latin-1")] = count
        elif words[:1] == [b"property"]:
            least += count  # a byte for each value, at the very least
    if least > size:
        raise SplatTrainError(f"{path} is cut short: its header announces more than its {size} bytes. {REMEDY}")
    return counts


def read_vertices(path: Path) -> Vertices:
    if "vertex" not in element_counts(path):
        raise SplatTrainError(f"{path} has no vertex element, so it holds no points. {REMEDY}")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            ply = PlyData.read(str(path))
    except (PlyParseError, OSError, ValueError, TypeError, LookupError, OverflowError, StopIteration) as error:
        raise SplatTrainError(f"{path} is a damaged PLY file: {reason(error)}. {REMEDY}") from error
    return Vertices(ply["vertex"].data, [*ply.comments, *ply["vertex"].comments])
