"""Seed points from a PLY file."""

from pathlib import Path

import numpy as np

from splattrain.formats.vertices import REMEDY, read_vertices
from splattrain.support.errors import SplatTrainError

_COLOUR_NAMES = (("red", "green", "blue"), ("r", "g", "b"), ("diffuse_red", "diffuse_green", "diffuse_blue"))
_GREY = 128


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
