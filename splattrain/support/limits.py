"""The largest inputs that are accepted. Anything past these is refused before it is read."""

import stat
from pathlib import Path

from splattrain.support.errors import SplatTrainError, reason
from splattrain.support.system import size_text

IMAGE_SIDE = 32_768
IMAGE_PIXELS = 2**28  # 268 megapixels
IMAGES = 1_000_000
POINTS = 200_000_000
GAUSSIANS = 200_000_000
BLOCKS = 1024
MESH_FACES = (100, 4_000_000)  # the fewest and the most
TEXTURE_SIDE = (64, 8192)
COORDINATE = 1e15  # a position or a pose beyond this counts as not finite
NAME_BYTES = 4096
LINE_BYTES = 2**26
MODEL_BYTES = 2**35  # one COLMAP file
JSON_BYTES = 2**28
EXPORT_BYTES = 2**31  # another app's file of cameras, which may hold its points too
CONFIG_BYTES = 2**20
SPLAT_BYTES = 2**36
CHECKPOINT_BYTES = 2**38


def checked_size(path: Path, limit: int, remedy: str) -> int:
    """The size of an input file, which must be a plain file within `limit`."""
    try:
        status = path.stat()
    except (OSError, ValueError) as error:
        raise SplatTrainError(f"Cannot read {path}: {reason(error)}. Check the path.") from error
    if not stat.S_ISREG(status.st_mode):
        raise SplatTrainError(f"Cannot read {path}: it is not a plain file. Give the path of a file.")
    if status.st_size > limit:
        raise SplatTrainError(f"{path} is {size_text(status.st_size)}, over the limit of {size_text(limit)}. {remedy}")
    return status.st_size
