"""L1 + SSIM and its slope, on padded planes. Work is shared out in bands of 32 rows."""

from typing import NamedTuple

import numpy as np

from splattrain.backends.cpu.jit import inlined, kernel
from splattrain.backends.cpu.lanes import Lanes, absolute, fill, lane, where
from splattrain.backends.cpu.layout import PAD, TILE, Triple
from splattrain.backends.cpu.memory import Buffer, claims, load, scratch_floats, store
from splattrain.backends.cpu.totals import add, nothing, sums
from splattrain.backends.photometric import SSIM_C1, SSIM_C2, SSIM_TAPS

_TAPS = tuple(np.float32(tap) for tap in SSIM_TAPS)


class Planes(NamedTuple):
    """Everything image-sized. Outside the image, and where it is ignored, the loss leaves zeros."""

    image: np.ndarray  # red, green, blue, alpha
    target: np.ndarray  # red, green, blue, and 1 where the pixel counts
    terms: np.ndarray  # SSIM's slopes by three local moments, for each channel
    slope: np.ndarray  # dLoss/dRed, dGreen, dBlue, and the pixel's error


@kernel
def unpack_photo(
    ticket: np.ndarray, pixels: np.ndarray, alpha: np.ndarray, keep: np.ndarray, background: Triple, planes: Planes
) -> None:
    """Put the photo over the background, and blank what is ignored. Absent planes have no rows."""
    height, width = pixels.shape[1:]
    unit = np.float32(1 / 255)
    for top in claims(ticket, height, TILE):
        for y in range(top, top + TILE):
            counts = planes.target[3, PAD + y, PAD:]
            for channel in range(3):
                image, target = planes.image[channel, PAD + y, PAD:], planes.target[channel, PAD + y, PAD:]
                for x in range(width if y < height else 0, len(image)):
                    image[x] = 0
                if y >= height:
                    continue
                for x in range(width):
                    target[x] = np.float32(pixels[channel, y, x]) * unit
                if len(alpha):
                    for x in range(width):
                        target[x] += np.float32(255 - alpha[y, x]) * unit * background[channel]
                if len(keep):
                    for x in range(width):
                        counts[x] = np.float32(keep[y, x])
                        image[x] *= counts[x]
                        target[x] *= counts[x]
            if y < height and len(keep) == 0:
                for x in range(width):
                    counts[x] = 1


@inlined
def _blur(values: Buffer, at: int, stride: int) -> Lanes:
    total = load(values, at) * _TAPS[5]
    for k in range(1, 6):
        total += (load(values, at - k * stride) + load(values, at + k * stride)) * _TAPS[5 + k]
    return total


@kernel
def ssim_terms(ticket: np.ndarray, height: int, width: int, planes: Planes, totals: np.ndarray) -> None:
    """Fill `planes.terms`, and `totals[band, channel]` with the sums of |error|, 1 - SSIM and error²."""
    image, target, terms = planes.image, planes.target, planes.terms
    stride, plane = image.shape[2], image.shape[1] * image.shape[2]
    rows = scratch_floats(2688)  # four moments of 42 rows, blurred sideways
    for job in claims(ticket, 3 * len(totals), 1):
        band, channel = job // 3, job % 3
        top, l1, dissimilarity, l2 = band * TILE, nothing(), nothing(), nothing()
        for x in range(0, width, 16):
            for j in range(TILE + 10):
                at = channel * plane + (PAD + top + j - 5) * stride + PAD + x
                mean_p = mean_q = squares = product = fill(0)
                for k in range(11):
                    p, q = load(image, at + k - 5), load(target, at + k - 5)
                    part_p, part_q = p * _TAPS[k], q * _TAPS[k]
                    mean_p, mean_q = mean_p + part_p, mean_q + part_q
                    squares, product = squares + (part_p * p + part_q * q), product + part_p * q
                for k, moment in enumerate((mean_p, mean_q, squares, product)):
                    store(rows, j * 64 + k * 16, moment)
            for j in range(min(TILE, height - top)):
                near, pixel = (j + 5) * 64, (PAD + top + j) * stride + PAD + x
                mean_p, mean_q = _blur(rows, near, 64), _blur(rows, near + 16, 64)
                both, apart = mean_p * mean_q, mean_p * mean_p + mean_q * mean_q
                n1, n2 = 2 * both + SSIM_C1, 2 * (_blur(rows, near + 48, 64) - both) + SSIM_C2
                d1, d2 = apart + SSIM_C1, _blur(rows, near + 32, 64) - apart + SSIM_C2
                counts, at = load(target, 3 * plane + pixel), channel * plane + pixel
                share = counts / (d1 * d2)
                ssim = n1 * n2 * share
                store(terms, at, 2 * share * (mean_q * (n2 - n1) - mean_p * ssim * (d2 - d1)))
                store(terms, at + 3 * plane, -2 * ssim * d1 * share)
                store(terms, at + 6 * plane, 2 * n1 * share)
                error = load(image, at) - load(target, at)
                l1, l2 = add(l1, absolute(error), 1), add(l2, error, error)
                dissimilarity = add(dissimilarity, counts - ssim, 1)
        total = sums((l1, dissimilarity, l2))
        for index in range(3):
            totals[band, channel, index] = lane(total, index)


@kernel
def loss_slope(
    ticket: np.ndarray, height: int, width: int, planes: Planes, l1_weight: float, ssim_weight: float, l2_weight: float
) -> None:
    """Fill `planes.slope` for l1_weight * sum(|error|) + ssim_weight * sum(1 - SSIM) + l2_weight * sum(error²) / 2."""
    image, target, terms, slope = planes
    stride, plane = image.shape[2], image.shape[1] * image.shape[2]
    rows = scratch_floats(2016)  # three terms of 42 rows, blurred sideways
    for top in claims(ticket, height, TILE):
        for channel in range(3):
            for x in range(0, width, 16):
                for j in range(TILE + 10):
                    at = channel * plane + (PAD + top + j - 5) * stride + PAD + x
                    for k in range(3):
                        store(rows, j * 48 + k * 16, _blur(terms, at + 3 * k * plane, 1))
                for j in range(min(TILE, height - top)):
                    near, pixel = (j + 5) * 48, (PAD + top + j) * stride + PAD + x
                    p, q = load(image, channel * plane + pixel), load(target, channel * plane + pixel)
                    d_ssim = _blur(rows, near, 48) + p * _blur(rows, near + 16, 48) + q * _blur(rows, near + 32, 48)
                    d_l1 = where(p > q, l1_weight, where(p < q, -l1_weight, 0))
                    counts = load(target, 3 * plane + pixel)
                    store(slope, channel * plane + pixel, counts * (d_l1 + l2_weight * (p - q) - ssim_weight * d_ssim))
                    error = load(slope, 3 * plane + pixel) if channel else fill(0)
                    store(slope, 3 * plane + pixel, error + absolute(p - q))
