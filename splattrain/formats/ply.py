"""The standard splat PLY."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np

from splattrain.errors import SplatTrainError
from splattrain.formats.render_mode import ANTIALIASED_LINE, comments_say_antialiased
from splattrain.formats.vertices import REMEDY, Vertices, read_vertices
from splattrain.gaussians import OPACITY, ROTATION, SCALE, SH, Gaussians, column_count

VERSION = 1
_CHUNK = 65_536


@dataclass(frozen=True)
class Rows:
    """Gaussians that come a chunk at a time, so that writing a PLY needs no copy of them all."""

    chunks: Iterable[np.ndarray]
    count: int
    sh_degree: int
    offset: np.ndarray
    antialiased: bool = False

    @staticmethod
    def of(gaussians: Gaussians) -> "Rows":
        chunks = chunks_of(gaussians.table)
        return Rows(chunks, len(gaussians), gaussians.sh_degree, gaussians.offset, gaussians.antialiased)


def _properties(sh_degree: int) -> dict[str, int | None]:
    """The file's properties in order, each with its column of the table."""
    rest = (sh_degree + 1) ** 2 - 1
    columns: dict[str, int | None] = {"x": 0, "y": 1, "z": 2, "nx": None, "ny": None, "nz": None}
    columns |= {f"f_dc_{c}": SH + c for c in range(3)}
    columns |= {f"f_rest_{c * rest + k}": SH + 3 * (k + 1) + c for c in range(3) for k in range(rest)}
    columns["opacity"] = OPACITY
    return columns | {f"scale_{i}": SCALE + i for i in range(3)} | {f"rot_{i}": ROTATION + i for i in range(4)}


def is_drawable(rows: np.ndarray) -> np.ndarray:
    """Which rows a viewer can draw."""
    return np.asarray(np.isfinite(rows).all(1) & rows[:, ROTATION:OPACITY].any(1))


def chunks_of(table: np.ndarray) -> Iterator[np.ndarray]:
    return (table[start : start + _CHUNK] for start in range(0, len(table), _CHUNK))


def write_ply(file: BinaryIO, source: Rows, absolute: bool = False) -> None:
    """Write the rows as they come. With `absolute`, the offset goes into float64 positions."""
    offset = source.offset
    properties = _properties(source.sh_degree)
    doubles = ("x", "y", "z") if absolute and offset.any() else ()
    header = ["ply", "format binary_little_endian 1.0", f"comment splattrain {VERSION}"]
    if offset.any() and not doubles:
        header.append("comment offset " + " ".join(repr(float(value)) for value in offset))
    if source.antialiased:
        header.append(ANTIALIASED_LINE)
    header.append(f"element vertex {source.count}")
    header += [f"property {'double' if name in doubles else 'float'} {name}" for name in properties]
    file.write("\n".join([*header, "end_header\n"]).encode())
    for chunk in source.chunks:
        rows = chunk.take([column or 0 for column in properties.values()], axis=1).astype("<f4", copy=False)
        rows[:, 3:6] = 0
        if doubles:
            rows = np.hstack([(rows[:, :3] + offset).astype("<f8").view("<f4"), rows[:, 3:]])
        file.write(rows.tobytes())


def _offset(path: Path, comments: list[str]) -> np.ndarray:
    offset = np.zeros(3)
    ours = False
    for words in (comment.split() for comment in comments):
        if len(words) == 2 and words[0] == "splattrain" and words[1].isdecimal():
            ours = True
            if len(words[1]) > 9 or int(words[1]) > VERSION:
                raise SplatTrainError(
                    f"{path} is in splat format {words[1]}, from a later splattrain. Upgrade splattrain."
                )
        elif ours and words[:1] == ["offset"]:
            try:
                offset = np.array([float(word) for word in words[1:]]).reshape(3)
            except ValueError:
                offset = np.full(3, np.nan)
    if not np.isfinite(offset).all():
        raise SplatTrainError(f"{path} has a damaged offset comment. {REMEDY}")
    return offset


def read_ply(path: Path) -> Gaussians:
    """Any tool's splat PLY: properties in any order and type. Rows that cannot be drawn are dropped."""
    return gaussians_of(read_vertices(path), path)


def gaussians_of(vertices: Vertices, path: Path) -> Gaussians:
    """The splat in a PLY's vertex table. Errors name `path`."""
    rest = sum(name.startswith("f_rest_") for name in vertices.data.dtype.names or ())
    stored_degree = {0: 0, 9: 1, 24: 2, 45: 3, 72: 4}.get(rest)
    if stored_degree is None:
        raise SplatTrainError(f"{path} has {rest} f_rest properties, which fits no spherical-harmonic degree. {REMEDY}")
    table = np.zeros((len(vertices.data), column_count(min(stored_degree, 3))), np.float32)
    wanted = {n: c for n, c in _properties(stored_degree).items() if c is not None and c < table.shape[1]}
    if missing := [name for name in wanted if not vertices.has(name)]:
        raise SplatTrainError(
            f"{path} is not a Gaussian splat: it lacks the property {missing[0]}. "
            "Give a trainer's output, not a point cloud or mesh."
        )
    offset, shift = _offset(path, vertices.comments), np.zeros(3)
    with np.errstate(all="ignore"):
        if len(table) and vertices.data.dtype["x"].itemsize == 8:
            centre = np.array([np.median(np.nan_to_num(vertices.data[axis])) for axis in "xyz"]).round()
            shift = centre if 1e4 < np.abs(centre).max() < 1e15 else shift
        for rows, records in zip(chunks_of(table), chunks_of(vertices.data), strict=True):
            for name, column in wanted.items():
                rows[:, column] = records[name] - shift[column] if column < SCALE and shift.any() else records[name]
    # Exporters write a fully opaque Gaussian's logit as infinity.
    table[:, OPACITY] = np.nan_to_num(table[:, OPACITY], nan=np.nan, posinf=20, neginf=-20)
    drawable = is_drawable(table)
    antialiased = comments_say_antialiased(vertices.comments)
    return Gaussians(table if drawable.all() else table[drawable], offset + shift, antialiased)
