"""Triton kernels for the loss that `photometric.py` defines.

The SSIM window is separable. Each program blurs one tile's neighbourhood with two small matrix products, so no
exchange between threads is written by hand, and nothing here depends on the lane width.

The render may have any strides, and the other images are contiguous. A plane that is not there is never read. A
*factor* is a term's weight over the number of values in its mean.
"""

import triton
import triton.language as tl

from splattrain.backends import photometric
from splattrain.backends.gpu.triton.jit import is_finite_number, kernel

CHANNELS = tl.constexpr(3)
TILE = tl.constexpr(16)  # pixels along a side
NEIGHBOURHOOD = tl.constexpr(32)  # the least power of two that holds a tile and the window's radius on each side
WARPS = 8  # with fewer, a thread's share of the blurs no longer fits its registers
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

# It also adds up two totals, which start at zero.
TOTALS = 2
LOSS = tl.constexpr(0)
MEAN_SQUARE = tl.constexpr(1)
SMALLEST_RMS = tl.constexpr(photometric.SMALLEST_RMS)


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
def _local_means(image: tl.tensor, target: tl.tensor) -> tuple:
    """Of the image, the target, their product and the sum of their squares. In a loop, they need fewer registers."""
    image_mean = tl.zeros((TILE, TILE), tl.float32)
    target_mean = tl.zeros_like(image_mean)
    mean_product = tl.zeros_like(image_mean)
    mean_squares = tl.zeros_like(image_mean)
    for turn in range(4):
        of_products = tl.where(turn == 2, image * target, image * image + target * target)
        blurred = _blur(_pick(turn, image, target, of_products))
        image_mean = tl.where(turn == 0, blurred, image_mean)
        target_mean = tl.where(turn == 1, blurred, target_mean)
        mean_product = tl.where(turn == 2, blurred, mean_product)
        mean_squares = blurred
    return image_mean, target_mean, mean_product, mean_squares


@triton.jit
def _square(side: tl.constexpr, height: tl.tensor, width: tl.tensor) -> tuple:
    """The rows and columns of a square that is centred on this program's tile, and which pixels are in the image."""
    steps = tl.arange(0, side) - (side - TILE) // 2
    y = tl.program_id(1) * TILE + steps[:, None]
    x = tl.program_id(0) * TILE + steps[None, :]
    return y, x, (y >= 0) & (y < height) & (x >= 0) & (x < width)


@triton.jit
def _is_kept(keep: tl.tensor, has_keep: tl.tensor, inside: tl.tensor) -> tl.tensor:
    return inside & (tl.load(keep, inside & (has_keep != 0), 1) != 0)


@triton.jit
def _load_weights(pixel_weights: tl.tensor, has_weights: tl.tensor, kept: tl.tensor) -> tl.tensor:
    return tl.where(kept, tl.load(pixel_weights, kept & (has_weights != 0), 1.0), 0.0)


@triton.jit
def _load_target(
    pixels: tl.tensor, alpha: tl.tensor, has_alpha: tl.tensor, background: tl.tensor, kept: tl.tensor
) -> tl.tensor:
    """One channel of the photo over the background, or zero where a pixel does not count."""
    clear = 1 - tl.load(alpha, kept & (has_alpha != 0), 255).to(tl.float32) / 255
    return tl.load(pixels, kept, 0).to(tl.float32) / 255 + clear * background


@triton.jit
def _pick(index: tl.tensor, first: tl.tensor, second: tl.tensor, later: tl.tensor) -> tl.tensor:
    return tl.where(index == 0, first, tl.where(index == 1, second, later))


@kernel
def loss_forward(
    image: tl.tensor,
    channel_stride: tl.tensor,
    row_stride: tl.tensor,
    pixel_stride: tl.tensor,
    pixels: tl.tensor,
    alpha: tl.tensor,
    keep: tl.tensor,
    pixel_weights: tl.tensor,
    has_alpha: tl.tensor,
    has_keep: tl.tensor,
    has_weights: tl.tensor,
    background_red: tl.tensor,
    background_green: tl.tensor,
    background_blue: tl.tensor,
    ssim_derivatives: tl.tensor,
    totals: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    l1_factor: tl.tensor,
    ssim_factor: tl.tensor,
    square_factor: tl.tensor,
) -> None:
    """A program takes one channel of one tile."""
    channel = tl.program_id(2)
    plane_size = height.to(tl.int64) * width
    image_size = plane_size * CHANNELS
    plane = channel * plane_size
    image += channel.to(tl.int64) * channel_stride
    background = _pick(channel, background_red, background_green, background_blue)

    y, x, inside = _square(NEIGHBOURHOOD, height, width)
    around = y * width + x
    kept_around = _is_kept(keep + around, has_keep, inside)
    image_around = tl.load(image + y * row_stride + x * pixel_stride, kept_around, 0.0)
    target_around = _load_target(pixels + plane + around, alpha + around, has_alpha, background, kept_around)
    image_mean, target_mean, mean_product, mean_squares = _local_means(image_around, target_around)
    product_of_means = image_mean * target_mean
    squared_means = image_mean * image_mean + target_mean * target_mean
    covariance = mean_product - product_of_means
    variances = mean_squares - squared_means

    luminance_numerator = 2 * product_of_means + SSIM_C1
    luminance_denominator = squared_means + SSIM_C1
    contrast_numerator = 2 * covariance + SSIM_C2
    contrast_denominator = variances + SSIM_C2
    reciprocal = 1 / (luminance_denominator * contrast_denominator)
    ssim = luminance_numerator * contrast_numerator * reciprocal

    y, x, inside = _square(TILE, height, width)
    offsets = y * width + x
    kept = _is_kept(keep + offsets, has_keep, inside)
    weights = _load_weights(pixel_weights + offsets, has_weights, kept)
    common = 2 * weights * reciprocal
    through_numerators = target_mean * (contrast_numerator - luminance_numerator)
    through_denominators = image_mean * ssim * (contrast_denominator - luminance_denominator)
    derivatives = ssim_derivatives + plane + offsets
    tl.store(derivatives + image_size * BY_MEAN, common * (through_numerators - through_denominators), inside)
    tl.store(derivatives + image_size * BY_HALF_SQUARE, -common * ssim * luminance_denominator, inside)
    tl.store(derivatives + image_size * BY_PRODUCT, common * luminance_numerator, inside)

    difference = tl.load(image + y * row_stride + x * pixel_stride, kept, 0.0)
    difference -= _load_target(pixels + plane + offsets, alpha + offsets, has_alpha, background, kept)
    losses = l1_factor * tl.abs(difference) + ssim_factor * (1 - ssim)
    tl.atomic_add(totals + LOSS, tl.sum(weights * losses), sem="relaxed")
    tl.atomic_add(totals + MEAN_SQUARE, square_factor * tl.sum(weights * difference * difference), sem="relaxed")


@kernel
def loss_backward(
    image: tl.tensor,
    channel_stride: tl.tensor,
    row_stride: tl.tensor,
    pixel_stride: tl.tensor,
    pixels: tl.tensor,
    alpha: tl.tensor,
    keep: tl.tensor,
    pixel_weights: tl.tensor,
    has_alpha: tl.tensor,
    has_keep: tl.tensor,
    has_weights: tl.tensor,
    background_red: tl.tensor,
    background_green: tl.tensor,
    background_blue: tl.tensor,
    ssim_derivatives: tl.tensor,
    totals: tl.tensor,
    is_finite: tl.tensor,
    gradient: tl.tensor,
    error: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    l1_factor: tl.tensor,
    ssim_factor: tl.tensor,
    rms_factor: tl.tensor,
    derivative_count: tl.tensor,
) -> None:
    """A program takes every channel of one tile. The first also writes `is_finite`.

    `derivative_count` is no constant, since its loop would then be unrolled, and take far more registers.
    """
    mean_square = tl.load(totals + MEAN_SQUARE)
    loss_is_finite = is_finite_number(tl.load(totals + LOSS) + mean_square)
    tl.store(is_finite, loss_is_finite, tl.program_id(0) + tl.program_id(1) == 0)
    difference_factor = rms_factor / tl.maximum(tl.sqrt(mean_square), SMALLEST_RMS)

    plane_size = height.to(tl.int64) * width
    image_size = plane_size * CHANNELS
    y_around, x_around, around_inside = _square(NEIGHBOURHOOD, height, width)
    y, x, inside = _square(TILE, height, width)
    offsets = y * width + x
    kept = _is_kept(keep + offsets, has_keep, inside)
    weights = _load_weights(pixel_weights + offsets, has_weights, kept)
    counts = tl.where(loss_is_finite, kept, False)

    absolute_errors = tl.zeros((TILE, TILE), tl.float32)
    for channel in range(CHANNELS):
        plane = plane_size * channel
        background = _pick(channel, background_red, background_green, background_blue)
        image_tile = tl.load(image + channel * channel_stride + y * row_stride + x * pixel_stride, kept, 0.0)
        target_tile = _load_target(pixels + plane + offsets, alpha + offsets, has_alpha, background, kept)
        derivatives = ssim_derivatives + plane + y_around * width + x_around
        d_ssim = tl.zeros((TILE, TILE), tl.float32)
        for which in tl.range(derivative_count, num_stages=1):
            blurred = _blur(tl.load(derivatives + image_size * which, around_inside, 0.0))
            d_ssim += blurred * tl.where(which == BY_MEAN, 1.0, tl.where(which == BY_PRODUCT, target_tile, image_tile))

        difference = image_tile - target_tile
        sign = tl.where(difference > 0, 1.0, tl.where(difference < 0, -1.0, 0.0))
        d_loss = weights * (l1_factor * sign + difference_factor * difference) - ssim_factor * d_ssim
        tl.store(gradient + plane + offsets, tl.where(counts, d_loss, 0.0), inside)
        absolute_errors += tl.abs(difference)
    tl.store(error + offsets, tl.where(counts, weights * absolute_errors, 0.0), inside)
