"""Triton kernels for the loss that `photometric.py` defines.

The SSIM window is separable. Each program blurs one tile's neighbourhood with two small matrix products, so no
exchange between threads is written by hand, and nothing here depends on the lane width.

Images are contiguous `[3, H, W]`. `keep` and `pixel_weights` are `[H, W]` or None. A *factor* is a term's weight
over the number of values in its mean.
"""

import triton
import triton.language as tl

from splattrain.backends import photometric

CHANNELS = tl.constexpr(3)
TILE = tl.constexpr(16)  # pixels along a side
NEIGHBOURHOOD = tl.constexpr(32)  # the least power of two that holds a tile and the window's radius on each side
MARGIN = tl.constexpr((NEIGHBOURHOOD.value - TILE.value) // 2)

SSIM_C1 = tl.constexpr(photometric.SSIM_C1)
SSIM_C2 = tl.constexpr(photometric.SSIM_C2)
SSIM_RADIUS = tl.constexpr(photometric.SSIM_RADIUS)
CENTRE_TAP = tl.constexpr(photometric.SSIM_TAPS[photometric.SSIM_RADIUS])
TAP_FALLOFF = tl.constexpr(-1 / (2 * photometric.SSIM_SIGMA**2))
assert SSIM_RADIUS.value <= MARGIN.value

# The forward kernel leaves three images for the backward one: each pixel's weighted SSIM, differentiated by the
# local means of the image, of half its square, and of its product with the target.
SSIM_DERIVATIVES = 3
BY_MEAN = tl.constexpr(0)
BY_HALF_SQUARE = tl.constexpr(1)
BY_PRODUCT = tl.constexpr(2)


@triton.jit
def _taps(distances: tl.tensor) -> tl.tensor:
    taps = tl.exp((distances * distances).to(tl.float32) * TAP_FALLOFF) * CENTRE_TAP
    return tl.where(tl.abs(distances) <= SSIM_RADIUS, taps, 0.0)


@triton.jit
def _blur(neighbourhood: tl.tensor) -> tl.tensor:
    """From a neighbourhood to the tile in its middle."""
    sources = tl.arange(0, NEIGHBOURHOOD) - MARGIN
    outputs = tl.arange(0, TILE)
    # TF32 has too few bits for a variance, which is a small difference of two blurs.
    blurred_down = tl.dot(_taps(sources[None, :] - outputs[:, None]), neighbourhood, input_precision="ieee")
    return tl.dot(blurred_down, _taps(sources[:, None] - outputs[None, :]), input_precision="ieee")


@triton.jit
def _square(side: tl.constexpr, height: tl.tensor, width: tl.tensor) -> tuple:
    """The offsets within a plane of a square that is centred on this program's tile, and which are in the image."""
    steps = tl.arange(0, side) - (side - TILE) // 2
    y = tl.program_id(1) * TILE + steps[:, None]
    x = tl.program_id(0) * TILE + steps[None, :]
    return y * width + x, (y >= 0) & (y < height) & (x >= 0) & (x < width)


@triton.jit
def _load_kept(plane: tl.tensor, keep: tl.tensor, offsets: tl.tensor, inside: tl.tensor) -> tl.tensor:
    """Zero outside the image, and where a pixel is ignored."""
    values = tl.load(plane + offsets, inside, 0.0)
    if keep is not None:
        values *= tl.load(keep + offsets, inside, 0).to(tl.float32)
    return values


@triton.jit
def _load_weights(pixel_weights: tl.tensor, keep: tl.tensor, offsets: tl.tensor, inside: tl.tensor) -> tl.tensor:
    """Zero outside the image, and where a pixel is ignored."""
    weights = tl.where(inside, 1.0, 0.0)
    if keep is not None:
        weights *= tl.load(keep + offsets, inside, 0).to(tl.float32)
    if pixel_weights is not None:
        weights *= tl.load(pixel_weights + offsets, inside, 0.0)
    return weights


@triton.jit
def loss_forward(
    image: tl.tensor,
    target: tl.tensor,
    keep: tl.tensor,
    pixel_weights: tl.tensor,
    ssim_derivatives: tl.tensor,
    tile_losses: tl.tensor,
    tile_squares: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    l1_factor: tl.tensor,
    ssim_factor: tl.tensor,
) -> None:
    """A program takes one channel of one tile. It writes its shares of the loss and of the squared error."""
    plane_size = tl.cast(height, tl.int64) * width
    image_size = plane_size * CHANNELS
    plane = tl.program_id(2) * plane_size
    around, around_inside = _square(NEIGHBOURHOOD, height, width)
    offsets, inside = _square(TILE, height, width)

    image_around = _load_kept(image + plane, keep, around, around_inside)
    target_around = _load_kept(target + plane, keep, around, around_inside)
    image_mean = _blur(image_around)
    target_mean = _blur(target_around)
    product_of_means = image_mean * target_mean
    squared_means = image_mean * image_mean + target_mean * target_mean
    covariance = _blur(image_around * target_around) - product_of_means
    variances = _blur(image_around * image_around + target_around * target_around) - squared_means

    luminance_numerator = 2 * product_of_means + SSIM_C1
    luminance_denominator = squared_means + SSIM_C1
    contrast_numerator = 2 * covariance + SSIM_C2
    contrast_denominator = variances + SSIM_C2
    reciprocal = 1 / (luminance_denominator * contrast_denominator)
    ssim = luminance_numerator * contrast_numerator * reciprocal

    weights = _load_weights(pixel_weights, keep, offsets, inside)
    common = 2 * weights * reciprocal
    through_numerators = target_mean * (contrast_numerator - luminance_numerator)
    through_denominators = image_mean * ssim * (contrast_denominator - luminance_denominator)
    derivatives = ssim_derivatives + plane + offsets
    tl.store(derivatives + image_size * BY_MEAN, common * (through_numerators - through_denominators), inside)
    tl.store(derivatives + image_size * BY_HALF_SQUARE, -common * ssim * luminance_denominator, inside)
    tl.store(derivatives + image_size * BY_PRODUCT, common * luminance_numerator, inside)

    difference = _load_kept(image + plane, keep, offsets, inside) - _load_kept(target + plane, keep, offsets, inside)
    losses = l1_factor * tl.abs(difference) + ssim_factor * (1 - ssim)
    program = (tl.program_id(2) * tl.num_programs(1) + tl.program_id(1)) * tl.num_programs(0) + tl.program_id(0)
    tl.store(tile_losses + program, tl.sum(weights * losses))
    tl.store(tile_squares + program, tl.sum(weights * difference * difference))


@triton.jit
def loss_backward(
    image: tl.tensor,
    target: tl.tensor,
    keep: tl.tensor,
    pixel_weights: tl.tensor,
    ssim_derivatives: tl.tensor,
    rms: tl.tensor,
    is_finite: tl.tensor,
    gradient: tl.tensor,
    error: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    l1_factor: tl.tensor,
    ssim_factor: tl.tensor,
    rms_factor: tl.tensor,
) -> None:
    """A program takes every channel of one tile. `rms` and `is_finite` point to scalars."""
    plane_size = tl.cast(height, tl.int64) * width
    image_size = plane_size * CHANNELS
    around, around_inside = _square(NEIGHBOURHOOD, height, width)
    offsets, inside = _square(TILE, height, width)
    weights = _load_weights(pixel_weights, keep, offsets, inside)
    difference_factor = rms_factor / tl.load(rms)
    counts = inside & (tl.load(is_finite) != 0)
    if keep is not None:
        counts = counts & (tl.load(keep + offsets, inside, 0) != 0)

    absolute_errors = tl.zeros((TILE, TILE), tl.float32)
    for channel in tl.static_range(CHANNELS):
        plane = plane_size * channel
        image_tile = tl.load(image + plane + offsets, inside, 0.0)
        target_tile = tl.load(target + plane + offsets, inside, 0.0)
        derivatives = ssim_derivatives + plane + around
        d_ssim = _blur(tl.load(derivatives + image_size * BY_MEAN, around_inside, 0.0))
        d_ssim += image_tile * _blur(tl.load(derivatives + image_size * BY_HALF_SQUARE, around_inside, 0.0))
        d_ssim += target_tile * _blur(tl.load(derivatives + image_size * BY_PRODUCT, around_inside, 0.0))

        difference = image_tile - target_tile
        sign = tl.where(difference > 0, 1.0, tl.where(difference < 0, -1.0, 0.0))
        d_loss = weights * (l1_factor * sign + difference_factor * difference) - ssim_factor * d_ssim
        tl.store(gradient + plane + offsets, tl.where(counts, d_loss, 0.0), inside)
        absolute_errors += tl.abs(difference)
    tl.store(error + offsets, tl.where(counts, weights * absolute_errors, 0.0), inside)
