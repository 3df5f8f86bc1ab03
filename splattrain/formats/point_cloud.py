"""Coloured points in a PLY file: seed points to read, and a dense cloud to write."""

from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from splattrain.formats.seal import BLANK_SEAL, fill_seal
from splattrain.formats.vertices import REMEDY, read_vertices
from splattrain.geometry.crs import CoordinateSystem
from splattrain.geometry.world import FAR
from splattrain.support.errors import SplatTrainError

_COLOUR_NAMES = (("red", "green", "blue"), ("r", "g", "b"), ("diffuse_red", "diffuse_green", "diffuse_blue"))
_GREY = 128


class ColouredPoints(NamedTuple):
    positions: np.ndarray  # [N, 3]
    colours: np.ndarray  # uint8 [N, 3]


def _eight_bit(colours: np.ndarray) -> np.ndarray:
    """From floats in [0, 1], or from 8 or 16 bits: the type and the brightest value tell which."""
    brightest = colours.max(initial=0)
    if colours.dtype.kind == "f" and brightest <= 1:
        scale = 255.0
    elif brightest > 255:
        scale = 255 / 65535
    else:
        scale = 1.0
    return np.asarray((colours.astype(np.float32) * scale).round().clip(0, 255), np.uint8)


def read_point_cloud(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """float64 positions and uint8 colours, grey if the file has none."""
    vertices = read_vertices(path)
    if not vertices.has("x", "y", "z"):
        raise SplatTrainError(f"{path} has no x, y and z properties, so it is no point cloud. {REMEDY}")
    with np.errstate(all="ignore"):
        positions = np.stack([vertices.data[axis] for axis in "xyz"], 1).astype(np.float64)
        for names in _COLOUR_NAMES:
            if vertices.has(*names):
                colours = np.stack([vertices.data[name] for name in names], 1)
                return positions, _eight_bit(np.nan_to_num(colours))
    return positions, np.full(positions.shape, _GREY, np.uint8)


def write_ply_cloud(
    file: BinaryIO, parts: Iterable[ColouredPoints], count: int, middle: np.ndarray, system: CoordinateSystem | None
) -> None:
    """Points that lie about a `middle` in map coordinates get doubles, since floats would round them to decimetres."""
    position_name, position_type = ("double", "<f8") if np.abs(middle).max() > FAR else ("float", "<f4")
    header = ["ply", "format binary_little_endian 1.0", f"comment {BLANK_SEAL}"]
    if system is not None and system.has_code:
        header.append(f"comment crs {system.definition}")
    header.append(f"element vertex {count}")
    header += [f"property {position_name} {axis}" for axis in "xyz"]
    header += [f"property uchar {name}" for name in _COLOUR_NAMES[0]]
    file.write("\n".join([*header, "end_header\n"]).encode())
    for positions, colours in parts:
        rows = np.empty(len(positions), [("position", position_type, 3), ("colour", np.uint8, 3)])
        rows["position"] = positions
        rows["colour"] = colours
        file.write(rows.tobytes())
    fill_seal(file)
