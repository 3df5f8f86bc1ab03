"""The kernel that fits a photo's exposure. `splattrain.backends.exposure` has the definition."""

import math

import numpy as np

from splattrain.backends.cpu.jit import kernel
from splattrain.backends.cpu.layout import PAD, Triple
from splattrain.backends.cpu.loss_kernels import PhotoArrays
from splattrain.backends.exposure import CLIPPED, CLIPPED_WEIGHT, TYPICAL_ERROR, PixelGrid

# The sums of each channel. r² is a pixel's squared distance from the lens's axis.
PULL, PULL_TIMES_R2, STIFFNESS, STIFFNESS_TIMES_R2, STIFFNESS_TIMES_R4, R4, SUMS = range(7)
_OPAQUE = 255


@kernel
def exposure_sums(
    image: np.ndarray,
    photo: PhotoArrays,
    grid: PixelGrid,
    down: np.ndarray,
    across: np.ndarray,
    gains: Triple,
    falloff: float,
    sums: np.ndarray,
) -> None:
    """Add to `sums[channel, SUMS]`, over the grid's pixels. `image` is padded, and r² is `down[y] + across[x]`."""
    for y in range(grid.first_row, len(down), grid.spacing):
        for x in range(grid.first_column, len(across), grid.spacing):
            r2 = down[y] + across[x]
            shading = math.exp(-falloff * r2) if falloff else 1.0
            error = 0.0
            for channel in range(3):
                render = image[channel, PAD + y, PAD + x] * gains[channel] * shading
                error += abs(photo.pixels[channel, y, x] * (1 / 255) - render)
            pixel_weight = 1 / (1 + (error * (1 / (3 * TYPICAL_ERROR))) ** 2)
            if len(photo.keep):
                pixel_weight *= photo.keep[y, x]
            if len(photo.alpha) and photo.alpha[y, x] < _OPAQUE:
                pixel_weight = 0.0
            for channel in range(3):
                render = image[channel, PAD + y, PAD + x] * gains[channel] * shading
                target = photo.pixels[channel, y, x] / 255
                weight = pixel_weight
                if target >= CLIPPED:
                    weight *= CLIPPED_WEIGHT if target > render else 0.0
                pull = weight * render * (target - render)
                stiffness = weight * render * render
                sums[channel, PULL] += pull
                sums[channel, PULL_TIMES_R2] += pull * r2
                sums[channel, STIFFNESS] += stiffness
                sums[channel, STIFFNESS_TIMES_R2] += stiffness * r2
                sums[channel, STIFFNESS_TIMES_R4] += stiffness * r2 * r2
                sums[channel, R4] += r2 * r2
