"""What a format would lose of a scene, for saying so before a run or an export and not after it."""

from pathlib import Path

import numpy as np

from splattrain.errors import SplatTrainError
from splattrain.formats.compressed import SPZ_LOST, SPZ_REACH
from splattrain.formats.record import record_path
from splattrain.formats.splat import holds_offset

_SPZ_GRID = 2**-12  # between two positions that SPZ can hold
_SPREAD_IN_TRAINING = 2  # Gaussians may end up about this much farther out than the points that they start from


def offset_warning(path: Path, offset: np.ndarray) -> str | None:
    if not offset.any() or holds_offset(path):
        return None
    origin = " ".join(map(str, offset))
    return (
        f"{path} cannot record the georeferenced origin, {origin}, so its positions are relative to that. "
        f"Keep {record_path(path)}, which records it, or write a .ply"
    )


def range_warning(path: Path, positions: np.ndarray, pixel_size: float) -> str | None:
    """Raises if the format cannot hold these starting positions. `pixel_size` is in the scene's units."""
    if path.suffix.lower() != ".spz":
        return None
    remedy = "Give -o a name that ends in .ply or .sog"
    reach = np.abs(positions).max(1, initial=0)
    if np.count_nonzero(reach > SPZ_REACH) > SPZ_LOST * len(positions):
        raise SplatTrainError(
            f"{path}: SPZ holds positions only to ±{SPZ_REACH:.0f}, and this scene is larger. {remedy}."
        )
    if np.count_nonzero(reach * _SPREAD_IN_TRAINING > SPZ_REACH) > SPZ_LOST * len(positions):
        return f"{path}: SPZ holds positions only to ±{SPZ_REACH:.0f}, which this scene may outgrow. {remedy}"
    if pixel_size < _SPZ_GRID:
        return f"{path}: SPZ rounds positions to 1/4096, which is coarser than this scene's pixels. {remedy}"
    return None
