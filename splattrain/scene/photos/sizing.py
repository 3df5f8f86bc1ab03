"""The size to train at, as `-d` and `-r` ask for it."""

from splattrain.geometry.camera import shrunk
from splattrain.settings.config import Config

# `-r` means what it does in Inria's trainer: one of these factors, a cap, or else a width in pixels.
RESOLUTION_FACTORS = (1, 2, 4, 8)
_CAPPED_RESOLUTION = -1
_CAPPED_WIDTH = 1600


def requested_factor(config: Config) -> float:
    """How many times smaller than the originals the photos are wanted, as far as no width decides that."""
    factor = max(1, config.downscale_factor)
    if config.resolution is not None and config.resolution in RESOLUTION_FACTORS:
        factor *= config.resolution
    return factor


def training_size(width: int, height: int, reduced_by: int, config: Config) -> tuple[int, int]:
    """The size to train at, for a file from a folder that is `reduced_by` smaller than the originals."""
    factor = requested_factor(config) / reduced_by
    if config.resolution == _CAPPED_RESOLUTION:
        factor = max(factor, width / _CAPPED_WIDTH)
    elif config.resolution is not None and config.resolution not in RESOLUTION_FACTORS:
        wanted_width = config.resolution or width
        factor = width / wanted_width * max(1, config.downscale_factor)
    return shrunk(width, height, max(1, factor))
