"""Seed points from a PLY file."""

from pathlib import Path

import numpy as np

from splattrain.errors import SplatTrainError
from splattrain.formats.vertices import REMEDY, read_vertices

_COLOUR_NAMES = (("red", "green", "blue"), ("r", "g", "b"), ("diffuse_red", "diffuse_green", "diffuse_blue"))


def read_point_cloud(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """float64 positions and uint8 colours, grey if the file has none."""
    vertices = read_vertices(path)
    if not vertices.has("x", "y", "z"):
        raise SplatTrainError(f"{path} has no x, y and z properties, so it is no point cloud. {REMEDY}")
    with np.errstate(all="ignore"):
        positions = np.stack([vertices.data[axis] for axis in "xyz"], 1).astype(np.float64)
        names = next((names for names in _COLOUR_NAMES if vertices.has(*names)), None)
        if names is None:
            return positions, np.full(positions.shape, 128, np.uint8)
        colours = np.nan_to_num(np.stack([vertices.data[name] for name in names], 1))
        top = colours.max(initial=0)
        scale = 255 if colours.dtype.kind == "f" and top <= 1 else 1 / 257 if top > 255 else 1
        return positions, (colours.astype(np.float32) * scale).round().clip(0, 255).astype(np.uint8)
