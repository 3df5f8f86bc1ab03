"""Where the kernels find things.

Gaussians lie in blocks of 16, one to a lane: a table is `[block, column, lane]`, with the columns
of `splattrain.gaussians`. An image is cut into tiles of 32x32 pixels, and a tile into 8x8 squares
of 4x4 pixels, one pixel to a lane. A *pair* is one Gaussian in one tile.
"""

import math
from typing import NamedTuple

import numpy as np

from splattrain.camera import Camera

TILE = 32
PAD = 16  # the zero margin around image planes

# A splat is a projected Gaussian, in a row of 16 floats. At an offset (dx, dy) from its centre,
# alpha = 2 ** (LEVEL - u*u - v*v), where u = UX*dx + UY*dy and v = VY*dy.
X, Y, UX, UY, VY, LEVEL, RED, GREEN, BLUE, DEPTH = range(10)
LEFT, RIGHT, TOP, BOTTOM = range(10, 14)  # its tiles, inclusive
FIRST_SLOT = 14  # an int32: where its pairs' gradients start

# A pair's gradient, in a row of 16 floats: sums over its pixels. With s = alpha * dLoss/dAlpha,
# they are s, s*u, s*v, s*u*u, s*u*v, s*v*v; dLoss/dColour; the absolute position
# gradient over UX in x and over VY in y; and the blend weight times the pixel's error.
S, SU, SV, SUU, SUV, SVV, D_RED, D_GREEN, D_BLUE, ABS_X, ABS_Y, ERROR = range(12)

FAINTEST = np.float32(math.log2(1 / 255))  # as a power of two
DENSEST = np.float32(0.999)
DARK = np.float32(1e-4)  # the transmittance at which a pixel ends
LOG2E = np.float32(math.log2(math.e))

Triple = tuple[np.float32, np.float32, np.float32]


class Shot(NamedTuple):
    """A camera, as the kernels take it."""

    right: Triple  # the rows of the world-to-camera rotation
    down: Triple
    forward: Triple
    centre: Triple
    fx: np.float32
    fy: np.float32
    cx: np.float32
    cy: np.float32
    near: np.float32
    width: int
    height: int
    across: int  # tiles in a row
    bands: int  # spherical-harmonic coefficients in use


def triple(values: "np.ndarray | tuple[float, ...]") -> Triple:
    return np.float32(values[0]), np.float32(values[1]), np.float32(values[2])


def make_shot(camera: Camera, sh_degree: int) -> Shot:
    right, down, forward = (triple(row) for row in camera.rotation)
    fx, fy, cx, cy = np.array([camera.fx, camera.fy, camera.cx, camera.cy], np.float32)
    width, height = int(camera.width), int(camera.height)
    return Shot(
        right, down, forward, triple(camera.position), fx, fy, cx, cy, np.float32(camera.near),
        width, height, -(-width // TILE), (sh_degree + 1) ** 2,
    )  # fmt: skip
