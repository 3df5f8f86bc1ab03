"""What a format would lose of a scene, for saying so before a run or an export and not after it."""

import math
from pathlib import Path

import numpy as np

from splattrain.formats.splat import holds_offset
from splattrain.formats.spz import LARGEST_LOG_SCALE, SMALLEST_LOG_SCALE
from splattrain.storage.record import record_path

_SIZES_IN_PIXELS = (0.1, 100)  # of the Gaussians that training makes


def offset_warning(path: Path, offset: np.ndarray, with_record: bool = True) -> str | None:
    if not offset.any() or holds_offset(path):
        return None
    origin = " ".join(map(str, offset))
    remedy = f"Keep {record_path(path)}, which records it, or write a .ply" if with_record else "A .ply would keep it"
    return f"{path} cannot record the georeferenced origin, {origin}, so its positions are relative to that. {remedy}"


def range_warning(path: Path, pixel_size: float) -> str | None:
    """`pixel_size` is in the scene's units."""
    smallest, largest = (math.log(pixels * pixel_size) for pixels in _SIZES_IN_PIXELS)
    if path.suffix.lower() != ".spz" or (smallest >= SMALLEST_LOG_SCALE and largest <= LARGEST_LOG_SCALE):
        return None
    return (
        f"{path}: SPZ holds sizes only from {math.exp(SMALLEST_LOG_SCALE):.0e} to {math.exp(LARGEST_LOG_SCALE):.0f}, "
        "which does not suit this scene's units. Give -o a name that ends in .ply or .sog"
    )
