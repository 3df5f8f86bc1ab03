"""The kernel that takes Gaussians to splats."""

import numpy as np

from splattrain.backends.cpu.binning import blocks_of, count_block
from splattrain.backends.cpu.geometry import (
    column,
    compensation,
    covariance_of,
    footprint_of,
    opacity_of,
    ray_to,
    whitening,
)
from splattrain.backends.cpu.harmonics import BASIS_SIZE, colour_of
from splattrain.backends.cpu.jit import inlined, kernel
from splattrain.backends.cpu.lanes import (
    LANE_NUMBERS,
    LANES,
    absolute,
    bits,
    ceil,
    fill,
    floor,
    log2,
    maximum,
    minimum,
    pack,
    sqrt,
)
from splattrain.backends.cpu.layout import LOG_SMALLEST_ALPHA, SPLAT_SIZE, TILE, TWO_LN2, Splats
from splattrain.backends.cpu.memory import Buffer, load, prefetch, scratch_floats, store_transposed
from splattrain.backends.cpu.rolling_shutter import readout_shift
from splattrain.backends.cpu.scheduling import claims
from splattrain.backends.cpu.vectors import dot
from splattrain.backends.cpu.viewpoint import Viewpoint
from splattrain.geometry.gaussians import OPACITY, SCALE, column_count

LARGEST_FIELD = 1e30  # a splat whose fields add up to more is culled, like one with a NaN
_PREFETCH_BLOCKS_AHEAD = 2
_PREFETCH_COLUMNS = column_count(0)


@inlined
def _project_block(
    values: np.ndarray, noise: np.ndarray, block: int, count: int, view: Viewpoint, rows: np.ndarray, basis: Buffer
) -> int:
    """Write the block's splats, and give a bit for each that may touch a pixel."""
    start = block * values.shape[1] * LANES
    ray = ray_to(values, start, view)
    visible = pack(LANE_NUMBERS) < min(count - block * LANES, LANES)
    visible &= dot(ray, view.forward) >= view.near
    if bits(visible) == 0:
        return 0

    footprint = footprint_of(values, start, view, ray)
    covariance = covariance_of(footprint.screen_x, footprint.screen_y, view.blur)
    x = footprint.tangent_x * view.fx + view.cx
    y = footprint.tangent_y * view.fy + view.cy
    if view.has_readout:
        shift_x, shift_y = readout_shift(footprint, view)
        x += shift_x
        y += shift_y
    log_opacity = log2(opacity_of(values, start, load(noise, block * LANES) if len(noise) else fill(0)))
    if view.antialiased:
        log_opacity += log2(compensation(covariance))
    squared_reach = (log_opacity - LOG_SMALLEST_ALPHA) * TWO_LN2  # in standard deviations
    radius_x = sqrt(squared_reach * covariance.xx)
    radius_y = sqrt(squared_reach * covariance.yy)
    left = maximum(ceil(x - radius_x - 0.5), 0)  # in pixels, inclusive
    right = minimum(floor(x + radius_x - 0.5), view.width - 1)
    top = maximum(ceil(y - radius_y - 0.5), 0)
    bottom = minimum(floor(y + radius_y - 0.5), view.height - 1)
    visible &= (squared_reach > 0) & (left <= right) & (top <= bottom)
    if bits(visible) == 0:
        return 0

    ux, uy, vy = whitening(covariance)
    red, green, blue = colour_of(values, start, ray, view.harmonics, basis)
    checksum = x + y + radius_x + radius_y + ux + uy + footprint.depth + red + green + blue
    checksum += column(values, start, OPACITY)  # `exp` clamps its argument, which would hide a NaN in these
    for axis in range(3):
        checksum += column(values, start, SCALE + axis)
    visible &= (absolute(checksum) < LARGEST_FIELD) & (ux > 0)
    fields = (
        x,
        y,
        ux,
        uy,
        vy,
        log_opacity,
        maximum(red, 0),
        maximum(green, 0),
        maximum(blue, 0),
        footprint.depth,
        floor(left * (1 / TILE)),
        floor(right * (1 / TILE)),
        floor(top * (1 / TILE)),
        floor(bottom * (1 / TILE)),
    )
    store_transposed(rows, block * LANES * SPLAT_SIZE, fields)
    return bits(visible)


@kernel
def project(
    ticket: np.ndarray, values: np.ndarray, noise: np.ndarray, count: int, view: Viewpoint, splats: Splats
) -> None:
    """Fill `splats`, whose intersection counts start at zero. `noise` is empty, or fills whole blocks."""
    basis = scratch_floats(BASIS_SIZE)
    for chunk in claims(ticket, len(splats.intersection_counts), 1):
        for block in blocks_of(chunk, splats):
            for index in range(_PREFETCH_COLUMNS):
                prefetch(values, ((block + _PREFETCH_BLOCKS_AHEAD) * values.shape[1] + index) * LANES)
            splats.visible[block] = _project_block(values, noise, block, count, view, splats.rows, basis)
            count_block(splats, chunk, block, view.tiles_across)
