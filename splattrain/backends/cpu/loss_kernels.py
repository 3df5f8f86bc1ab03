"""The kernels of the photometric loss. They work on padded planes, and share out *bands* of rows."""

from typing import NamedTuple

import numpy as np

from splattrain.backends.cpu.hits import pixel_index
from splattrain.backends.cpu.jit import inlined, kernel
from splattrain.backends.cpu.lanes import LANES, Lanes, absolute, fill, lane, where
from splattrain.backends.cpu.layout import PAD, TILE, Triple
from splattrain.backends.cpu.memory import Buffer, load, prefetch, scratch_floats, store
from splattrain.backends.cpu.scheduling import claims
from splattrain.backends.cpu.totals import accumulate, sums, zero_total
from splattrain.backends.photometric import SSIM_C1, SSIM_C2, SSIM_RADIUS, SSIM_TAPS

BAND = TILE  # rows; the planes hold whole bands
TERMS = 3  # L1, 1 - SSIM and the squared error

_TAPS = tuple(np.float32(tap) for tap in SSIM_TAPS)
_WINDOW = len(SSIM_TAPS)
_BLURRED_ROWS = BAND + 2 * SSIM_RADIUS  # those that a band's windows cover
_PREFETCH_AHEAD = 2 * LANES  # a band is walked in columns, which the processor does not foresee
_OPAQUE = 255
_BYTE_TO_UNIT = np.float32(1 / 255)

# A row of `loss_sums`' scratch: the local moments of the image p and the target q, blurred sideways.
_MEAN_P, _MEAN_Q, _SQUARES, _PRODUCT, _MOMENTS_STRIDE = range(0, 5 * LANES, LANES)
_MOMENTS_SIZE = _BLURRED_ROWS * _MOMENTS_STRIDE

# SSIM's partial derivatives by the local means of p, of p*p / 2 and of p*q. Each is a plane for each channel.
_BY_MEAN, _BY_SQUARE, _BY_PRODUCT, PARTIALS = range(4)
_PARTIALS_STRIDE = PARTIALS * LANES
_PARTIALS_SIZE = _BLURRED_ROWS * _PARTIALS_STRIDE


class LossPlanes(NamedTuple):
    """All are `[channel, PAD + y, PAD + x]`, with zeros outside the image and where it is ignored."""

    image: np.ndarray
    target: np.ndarray
    keep: np.ndarray  # 1 where the pixel counts
    weight: np.ndarray  # of each pixel; it is `keep` itself if no weights are given
    partials: np.ndarray  # [PARTIALS * 3], times the weight


class PhotoArrays(NamedTuple):
    """Not padded. Those that are absent have no rows."""

    pixels: np.ndarray
    alpha: np.ndarray
    keep: np.ndarray
    weights: np.ndarray


@kernel
def unpack_photo(
    ticket: np.ndarray, photo: PhotoArrays, background: Triple, render: np.ndarray, planes: LossPlanes
) -> None:
    """Fill `target`, `keep` and `weight`. If some pixels are ignored, also fill `image` from `render`."""
    _, height, width = photo.pixels.shape
    stride = render.shape[2]
    plane_size = render.shape[1] * stride
    for top in claims(ticket, height, BAND):
        for y in range(top, min(top + BAND, height)):
            for channel in range(3):
                target = planes.target[channel, PAD + y, PAD:]
                for x in range(width):
                    target[x] = np.float32(photo.pixels[channel, y, x]) * _BYTE_TO_UNIT
                if len(photo.alpha):
                    for x in range(width):
                        target[x] += np.float32(_OPAQUE - photo.alpha[y, x]) * _BYTE_TO_UNIT * background[channel]

            keep = planes.keep[0, PAD + y, PAD:]
            if len(photo.keep):
                for x in range(width):
                    keep[x] = np.float32(photo.keep[y, x])
                for x in range(0, width, LANES):
                    pixel = pixel_index(x, y, stride)
                    for channel in range(3):
                        here = channel * plane_size + pixel
                        store(planes.image, here, load(render, here) * load(planes.keep, pixel))
                        store(planes.target, here, load(planes.target, here) * load(planes.keep, pixel))
            else:
                for x in range(width):
                    keep[x] = 1

            if len(photo.weights):
                weight = planes.weight[0, PAD + y, PAD:]
                for x in range(width):
                    weight[x] = photo.weights[y, x] * keep[x]


@inlined
def _blur(values: Buffer, middle: int, stride: int) -> Lanes:
    total = load(values, middle) * _TAPS[SSIM_RADIUS]
    for k in range(1, SSIM_RADIUS + 1):
        total += (load(values, middle - k * stride) + load(values, middle + k * stride)) * _TAPS[SSIM_RADIUS + k]
    return total


@inlined
def _blur_moments_sideways(image: np.ndarray, target: np.ndarray, middle: int, moments: Buffer, row: int) -> None:
    mean_p = mean_q = squares = product = fill(0)
    for k in range(_WINDOW):
        p = load(image, middle + k - SSIM_RADIUS)
        q = load(target, middle + k - SSIM_RADIUS)
        tapped_p = p * _TAPS[k]
        tapped_q = q * _TAPS[k]
        mean_p += tapped_p
        mean_q += tapped_q
        squares += tapped_p * p + tapped_q * q
        product += tapped_p * q
    store(moments, row * _MOMENTS_STRIDE + _MEAN_P, mean_p)
    store(moments, row * _MOMENTS_STRIDE + _MEAN_Q, mean_q)
    store(moments, row * _MOMENTS_STRIDE + _SQUARES, squares)
    store(moments, row * _MOMENTS_STRIDE + _PRODUCT, product)


@kernel
def loss_sums(ticket: np.ndarray, height: int, width: int, planes: LossPlanes, totals: np.ndarray) -> None:
    """Fill `planes.partials`, and `totals[band, channel, term]` with the weighted sums of the TERMS."""
    image, target, _, weights, partials = planes
    stride = image.shape[2]
    plane_size = image.shape[1] * stride
    partial_size = 3 * plane_size
    moments = scratch_floats(_MOMENTS_SIZE)
    for job in claims(ticket, 3 * len(totals), 1):
        band = job // 3
        channel = job % 3
        top = band * BAND
        l1 = dissimilarity = squared_error = zero_total()
        for x in range(0, width, LANES):
            for row in range(_BLURRED_ROWS):
                middle = channel * plane_size + pixel_index(x, top + row - SSIM_RADIUS, stride)
                prefetch(image, middle + _PREFETCH_AHEAD)
                prefetch(target, middle + _PREFETCH_AHEAD)
                _blur_moments_sideways(image, target, middle, moments, row)
            for row in range(min(BAND, height - top)):
                middle = (row + SSIM_RADIUS) * _MOMENTS_STRIDE
                mean_p = _blur(moments, middle + _MEAN_P, _MOMENTS_STRIDE)
                mean_q = _blur(moments, middle + _MEAN_Q, _MOMENTS_STRIDE)
                product_of_means = mean_p * mean_q
                squared_means = mean_p * mean_p + mean_q * mean_q
                covariance = _blur(moments, middle + _PRODUCT, _MOMENTS_STRIDE) - product_of_means
                variances = _blur(moments, middle + _SQUARES, _MOMENTS_STRIDE) - squared_means
                # SSIM = (n1 * n2) / (d1 * d2)
                n1 = 2 * product_of_means + SSIM_C1
                n2 = 2 * covariance + SSIM_C2
                d1 = squared_means + SSIM_C1
                d2 = variances + SSIM_C2
                inverse = 1 / (d1 * d2)
                ssim = n1 * n2 * inverse

                pixel = pixel_index(x, top + row, stride)
                here = channel * plane_size + pixel
                prefetch(weights, pixel + _PREFETCH_AHEAD)
                for partial in range(PARTIALS):
                    prefetch(partials, here + partial * partial_size + _PREFETCH_AHEAD)
                weight = load(weights, pixel)
                factor = 2 * weight * inverse
                by_mean = factor * (mean_q * (n2 - n1) - mean_p * ssim * (d2 - d1))
                store(partials, here + _BY_MEAN * partial_size, by_mean)
                store(partials, here + _BY_SQUARE * partial_size, -ssim * d1 * factor)
                store(partials, here + _BY_PRODUCT * partial_size, n1 * factor)

                difference = load(image, here) - load(target, here)
                l1 = accumulate(l1, weight, absolute(difference))
                dissimilarity = accumulate(dissimilarity, weight, 1 - ssim)
                squared_error = accumulate(squared_error, weight * difference, difference)
        total = sums((l1, dissimilarity, squared_error))
        for term in range(TERMS):
            totals[band, channel, term] = lane(total, term)


@kernel
def loss_gradient(
    ticket: np.ndarray,
    height: int,
    width: int,
    planes: LossPlanes,
    factors: Triple,
    gradient: np.ndarray,
    error: np.ndarray,
) -> None:
    """Fill two padded planes. `factors` multiply the sums of L1, of 1 - SSIM, and of half the squared error."""
    image, target, keep, weights, partials = planes
    l1_factor, ssim_factor, square_factor = factors
    stride = image.shape[2]
    plane_size = image.shape[1] * stride
    partial_size = 3 * plane_size
    blurred = scratch_floats(_PARTIALS_SIZE)
    for top in claims(ticket, height, BAND):
        for channel in range(3):
            for x in range(0, width, LANES):
                for row in range(_BLURRED_ROWS):
                    middle = channel * plane_size + pixel_index(x, top + row - SSIM_RADIUS, stride)
                    for partial in range(PARTIALS):
                        prefetch(partials, middle + partial * partial_size + _PREFETCH_AHEAD)
                        sideways = _blur(partials, middle + partial * partial_size, 1)
                        store(blurred, row * _PARTIALS_STRIDE + partial * LANES, sideways)
                for row in range(min(BAND, height - top)):
                    middle = (row + SSIM_RADIUS) * _PARTIALS_STRIDE
                    pixel = pixel_index(x, top + row, stride)
                    here = channel * plane_size + pixel
                    prefetch(image, here + _PREFETCH_AHEAD)
                    prefetch(target, here + _PREFETCH_AHEAD)
                    prefetch(gradient, here + _PREFETCH_AHEAD)
                    p = load(image, here)
                    q = load(target, here)
                    weight = load(weights, pixel)
                    d_ssim = _blur(blurred, middle + _BY_MEAN * LANES, _PARTIALS_STRIDE)
                    d_ssim += p * _blur(blurred, middle + _BY_SQUARE * LANES, _PARTIALS_STRIDE)
                    d_ssim += q * _blur(blurred, middle + _BY_PRODUCT * LANES, _PARTIALS_STRIDE)
                    d_l1 = where(p > q, l1_factor, where(p < q, -l1_factor, 0))
                    d_pixel = weight * (d_l1 + square_factor * (p - q)) - ssim_factor * d_ssim
                    store(gradient, here, where(load(keep, pixel) > 0, d_pixel, 0))
                    error_so_far = load(error, pixel) if channel else fill(0)
                    store(error, pixel, error_so_far + weight * absolute(p - q))
