"""Triton kernels for the methods of `ExposureModel`. A colour has a fourth channel here, which stays empty."""

import triton
import triton.language as tl

from splattrain.backends import exposure
from splattrain.backends.gpu.triton.jit import clamp, is_finite_number, kernel

CLIPPED = tl.constexpr(exposure.CLIPPED)
CLIPPED_WEIGHT = tl.constexpr(exposure.CLIPPED_WEIGHT)
TYPICAL_ERROR = tl.constexpr(exposure.TYPICAL_ERROR)
DIMMEST = tl.constexpr(exposure.DIMMEST)
LARGEST_RATIO = tl.constexpr(exposure.LARGEST_RATIO)
LARGEST_FALLOFF_STEP = tl.constexpr(exposure.LARGEST_FALLOFF_STEP)
LARGEST_SURPRISE = tl.constexpr(exposure.LARGEST_SURPRISE)
WEAK_PULL = tl.constexpr(exposure.WEAK_PULL)
STRONG_PULL = tl.constexpr(exposure.STRONG_PULL)
SLIGHT_FALLOFF = tl.constexpr(exposure.SLIGHT_FALLOFF)

CHANNELS = tl.constexpr(3)
PADDED_CHANNELS = tl.constexpr(4)
PIXELS = tl.constexpr(512)  # at once
FIT_WARPS = 8


@triton.jit
def _radii(
    x: tl.tensor,
    y: tl.tensor,
    width: tl.tensor,
    height: tl.tensor,
    centre_x: tl.tensor,
    centre_y: tl.tensor,
    mean_square_radius: tl.tensor,
) -> tl.tensor:
    """r², less its mean."""
    across = x + 0.5 - centre_x
    down = y + 0.5 - centre_y
    longer_side = tl.maximum(width, height).to(tl.float32)
    return (across * across + down * down - mean_square_radius) / (longer_side * longer_side)


@triton.jit
def _finite_or_zero(value: tl.tensor) -> tl.tensor:
    return tl.where(is_finite_number(value), value, 0.0)


@kernel
def fit_exposure(
    image: tl.tensor,
    channel_stride: tl.tensor,
    row_stride: tl.tensor,
    pixel_stride: tl.tensor,
    pixels: tl.tensor,
    alpha: tl.tensor,
    keep: tl.tensor,
    has_alpha: tl.tensor,
    has_keep: tl.tensor,
    log_gains: tl.tensor,
    falloffs: tl.tensor,
    photo_pulls: tl.tensor,
    bias: tl.tensor,
    fitted_log_gains: tl.tensor,
    fitted_falloff: tl.tensor,
    change: tl.tensor,
    photo_id: tl.tensor,
    lens_id: tl.tensor,
    has_vignetting: tl.tensor,
    first_row: tl.tensor,
    first_column: tl.tensor,
    spacing: tl.tensor,
    width: tl.tensor,
    height: tl.tensor,
    centre_x: tl.tensor,
    centre_y: tl.tensor,
    mean_square_radius: tl.tensor,
    gain_rate: tl.tensor,
) -> None:
    """One program goes through the sampled pixels, and writes the three fields of an `ExposureFit`."""
    channels = tl.arange(0, PADDED_CHANNELS)
    is_colour = channels < CHANNELS
    own_log_gains = tl.load(log_gains + photo_id * CHANNELS + channels, is_colour, 0.0)
    falloff = tl.load(falloffs + lens_id, has_vignetting != 0, 0.0)
    columns = (width - first_column + spacing - 1) // spacing
    count = columns * ((height - first_row + spacing - 1) // spacing)

    pulls = tl.zeros((PADDED_CHANNELS, PIXELS), tl.float32)
    pulls_by_radius = tl.zeros_like(pulls)
    stiffness = tl.zeros_like(pulls)
    stiffness_by_radius = tl.zeros_like(pulls)
    falloff_stiffness = tl.zeros_like(pulls)
    for first in range(0, count, PIXELS):
        samples = first + tl.arange(0, PIXELS)[None, :]
        x = first_column + samples % columns * spacing
        y = first_row + samples // columns * spacing
        exists = samples < count
        has_value = exists & is_colour[:, None]
        radii = _radii(x, y, width, height, centre_x, centre_y, mean_square_radius)
        render = tl.load(image + channels[:, None] * channel_stride + y * row_stride + x * pixel_stride, has_value, 0.0)
        render *= tl.exp(own_log_gains[:, None] - falloff * radii)
        level = tl.load(pixels + (channels[:, None] * height + y) * width + x, has_value, 0).to(tl.float32)
        differences = level / 255 - render
        outlying = tl.sum(tl.abs(differences), 0)[None, :] / (CHANNELS * TYPICAL_ERROR)
        is_kept = tl.load(keep + y * width + x, exists & (has_keep != 0), 1) != 0
        is_opaque = tl.load(alpha + y * width + x, exists & (has_alpha != 0), 255) == 255
        weights = tl.where(level < 255 * CLIPPED - 0.5, 1.0, tl.where(differences > 0, CLIPPED_WEIGHT, 0.0))
        weighted = tl.where(is_kept & is_opaque, weights * render / (1 + outlying * outlying), 0.0)
        pulls += weighted * differences
        pulls_by_radius += weighted * differences * radii
        stiffness += weighted * render
        stiffness_by_radius += weighted * render * radii
        falloff_stiffness += (weighted * render + tl.where(has_value, DIMMEST, 0.0)) * radii * radii

    excesses = tl.sum(pulls, 1) / (tl.sum(stiffness, 1) + DIMMEST * count)
    remaining_pull = tl.sum(tl.sum(pulls_by_radius, 1) - excesses * tl.sum(stiffness_by_radius, 1))
    falloff_step = _finite_or_zero(-remaining_pull / tl.sum(falloff_stiffness))
    gain_steps = tl.log(clamp(1 + _finite_or_zero(excesses), 1 / LARGEST_RATIO, LARGEST_RATIO))
    pull = tl.load(photo_pulls + photo_id * CHANNELS + channels, is_colour, 0.0)
    tl.store(fitted_log_gains + channels, gain_steps, is_colour)
    tl.store(fitted_falloff, clamp(falloff_step, -LARGEST_FALLOFF_STEP, LARGEST_FALLOFF_STEP))
    tl.store(change + channels, (gain_steps - tl.load(bias + channels, is_colour, 0.0) - pull) * gain_rate, is_colour)


@kernel
def expose(
    image: tl.tensor,
    channel_stride: tl.tensor,
    row_stride: tl.tensor,
    pixel_stride: tl.tensor,
    alpha: tl.tensor,
    has_alpha: tl.tensor,
    log_gains: tl.tensor,
    falloffs: tl.tensor,
    change: tl.tensor,
    has_change: tl.tensor,
    strengths: tl.tensor,
    corrected: tl.tensor,
    photo_id: tl.tensor,
    lens_id: tl.tensor,
    has_vignetting: tl.tensor,
    width: tl.tensor,
    height: tl.tensor,
    centre_x: tl.tensor,
    centre_y: tl.tensor,
    mean_square_radius: tl.tensor,
) -> None:
    offsets = tl.program_id(0) * PIXELS + tl.arange(0, PIXELS)
    exists = offsets < width * height
    x = offsets % width
    y = offsets // width
    falloff = tl.load(falloffs + lens_id, has_vignetting != 0, 0.0)
    darkening = falloff * _radii(x, y, width, height, centre_x, centre_y, mean_square_radius)
    opaque_share = tl.load(alpha + offsets, exists & (has_alpha != 0), 255).to(tl.float32) / 255
    strength = tl.load(strengths + photo_id)
    for channel in tl.static_range(CHANNELS):
        log_gain = tl.load(log_gains + photo_id * CHANNELS + channel)
        log_gain += tl.load(change + channel, has_change != 0, 0.0)
        value = tl.load(image + channel * channel_stride + y * row_stride + x * pixel_stride, exists, 0.0)
        value *= 1 + opaque_share * (tl.exp(strength * log_gain - darkening) - 1)
        tl.store(corrected + channel * width * height + offsets, tl.where(value > 1, 1.0, value), exists)  # keeps a NaN


@kernel
def update_exposure(
    log_gains: tl.tensor,
    falloffs: tl.tensor,
    bias: tl.tensor,
    fitted_log_gains: tl.tensor,
    fitted_falloff: tl.tensor,
    change: tl.tensor,
    photo_id: tl.tensor,
    lens_id: tl.tensor,
    has_vignetting: tl.tensor,
    bias_rate: tl.tensor,
    falloff_rate: tl.tensor,
) -> None:
    """For one warp, whose threads then read each number before any of them writes it."""
    channels = tl.arange(0, PADDED_CHANNELS)
    is_colour = channels < CHANNELS
    own_log_gains = log_gains + photo_id * CHANNELS + channels
    tl.store(own_log_gains, tl.load(own_log_gains, is_colour) + tl.load(change + channels, is_colour), is_colour)

    falloff = tl.load(falloffs + lens_id)
    ratio = falloff * falloff / (SLIGHT_FALLOFF * SLIGHT_FALLOFF)
    pull = (WEAK_PULL + STRONG_PULL / (1 + ratio * ratio)) * falloff
    tl.store(falloffs + lens_id, falloff + falloff_rate * (tl.load(fitted_falloff) - pull), has_vignetting != 0)
    old_bias = tl.load(bias + channels, is_colour, 0.0)
    gain_steps = tl.load(fitted_log_gains + channels, is_colour, 0.0)
    surprise = clamp(gain_steps - old_bias, -LARGEST_SURPRISE, LARGEST_SURPRISE)
    tl.store(bias + channels, old_bias + bias_rate * surprise, is_colour)
