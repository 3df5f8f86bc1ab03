"""What the kernels and their callers agree on."""

from typing import NamedTuple

import triton.language as tl

from splattrain.backends.gpu.screen import TRITON_TILE_SIZE
from splattrain.geometry import gaussians

# The columns of a model's tables.
MEAN = tl.constexpr(gaussians.MEAN)
SCALE = tl.constexpr(gaussians.SCALE)
ROTATION = tl.constexpr(gaussians.ROTATION)
OPACITY = tl.constexpr(gaussians.OPACITY)
SH = tl.constexpr(gaussians.SH)
STRIP = tl.constexpr(8)  # neighbouring columns that are read and written together: one sector of a GPU's memory
assert STRIP.value == gaussians.SH - gaussians.SCALE  # the scales, the quaternion and the opacity are one strip

TILE = tl.constexpr(TRITON_TILE_SIZE)

# The columns of the table in which the blend's backward pass sums its gradients.
D_X, D_Y, D_XX, D_XY, D_YY, D_OPACITY, D_RED, D_GREEN, D_BLUE, D_DEPTH, ABS_X, ABS_Y, ERROR = map(
    tl.constexpr, range(13)
)
SUMS = tl.constexpr(16)

_PIXELS_PER_LANE = 4
_ROWS = 64
_THREADS_PER_ROW = 2  # with one, a thread's share of the strips no longer fits its registers


class Blocks(NamedTuple):
    """How much one program takes. No result depends on it."""

    rows: int  # Gaussians
    warps: int  # for those rows
    intersections: int  # of a Gaussian with a tile
    pixels: int  # of a tile. One warp blends them, so that its sums need no shared memory
    splats: int  # that it blends at once

    @staticmethod
    def for_lanes(lanes: int) -> "Blocks":
        warps = _THREADS_PER_ROW * _ROWS // lanes
        return Blocks(rows=_ROWS, warps=warps, intersections=512, pixels=_PIXELS_PER_LANE * lanes, splats=2)
