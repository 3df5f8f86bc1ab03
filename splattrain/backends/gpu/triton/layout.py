"""What the kernels and their callers agree on."""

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

# A splat as the blend reads it is three vectors: x, y, xx and xy; yy, the opacity, the first tile of its box and the
# box's width in tiles; and red, green, blue and the depth.
SPLAT_PLACE, SPLAT_REACH, SPLAT_COLOUR, SPLAT_SIZE = map(tl.constexpr, range(0, 16, 4))

# The columns of the table in which the blend's backward pass sums its gradients.
D_X, D_Y, D_XX, D_XY, D_YY, D_OPACITY, D_RED, D_GREEN, D_BLUE, D_DEPTH, ABS_X, ABS_Y, ERROR = map(
    tl.constexpr, range(13)
)
SUMS = tl.constexpr(16)

# The columns of the table that the footprint's backward pass leaves for the colour's. It has the gradients of the strip
# of scales, quaternion and opacity; of the mean, without the share that comes through the colour; and of the colour.
D_SHAPE, D_MEAN, D_COLOUR, FOOTPRINT_SIZE = map(tl.constexpr, (0, 8, 12, 16))

PIXELS_PER_LANE = tl.constexpr(4)  # of the blend. They lie one under another
_THREADS = 128  # of a program that takes Gaussians

# How many Gaussians a program takes. No result depends on it.
PROJECTED_ROWS = tl.constexpr(_THREADS // 2)
FOOTPRINT_ROWS = tl.constexpr(_THREADS)
STEPPED_ROWS = tl.constexpr(_THREADS // 4)  # so few that a thread needs few registers, and many warps fit
INTERSECTIONS = tl.constexpr(4 * _THREADS)  # of a Gaussian with a tile


def warps_for_rows(lanes: int) -> int:
    return _THREADS // lanes
