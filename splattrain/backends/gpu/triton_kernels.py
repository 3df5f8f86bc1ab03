"""Triton kernels: L1 + SSIM forward and backward, and Adam for the visible rows.

The SSIM window is separable. Each program blurs one 16x16 tile's 32x32 neighbourhood with two
small matrix products, so every pixel is loaded once and no thread exchange is written by hand:
nothing here depends on the lane width.
"""

import triton
import triton.language as tl

TILE = 16
ADAM_BLOCK = 1024


@triton.jit
def _window(column_first: tl.constexpr) -> tl.tensor:
    """The banded matrix from 32 inputs to the 16 outputs in their middle."""
    if column_first:
        gap = tl.arange(0, 32)[:, None] - 8 - tl.arange(0, 16)[None, :]
    else:
        gap = tl.arange(0, 32)[None, :] - 8 - tl.arange(0, 16)[:, None]
    bell = tl.exp((gap * gap).to(tl.float32) * (-1 / 4.5)) * (1 / 3.7592327951692623)
    return tl.where(gap * gap <= 25, bell, 0.0)


@triton.jit
def _blur(values: tl.tensor) -> tl.tensor:
    # TF32 has too few bits for a variance, which is a small difference of two blurs.
    down = tl.dot(_window(False), values, input_precision="ieee")
    return tl.dot(down, _window(True), input_precision="ieee")


@triton.jit
def _pixels(size: tl.constexpr, height: tl.tensor, width: tl.tensor) -> tuple:
    """The offsets of this program's tile or neighbourhood within a plane, and which exist."""
    y = tl.program_id(1) * 16 + tl.arange(0, size)[:, None] - (size - 16) // 2
    x = tl.program_id(0) * 16 + tl.arange(0, size)[None, :] - (size - 16) // 2
    return y * width + x, (y >= 0) & (y < height) & (x >= 0) & (x < width)


@triton.jit
def _both(
    image: tl.tensor,
    target: tl.tensor,
    keep: tl.tensor,
    plane: tl.tensor,
    at: tl.tensor,
    inside: tl.tensor,
    masked: tl.constexpr,
) -> tuple:
    """Render and photo, blank where ignored, and 1 where the pixel counts."""
    counts = inside.to(tl.float32)
    if masked:
        counts = tl.load(keep + at, inside, 0).to(tl.float32)
    return tl.load(image + plane + at, inside, 0.0) * counts, tl.load(target + plane + at, inside, 0.0) * counts, counts


@triton.jit
def loss_forward(
    image: tl.tensor,
    target: tl.tensor,
    keep: tl.tensor,
    terms: tl.tensor,
    partial: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    l1_weight: tl.tensor,
    ssim_weight: tl.tensor,
    masked: tl.constexpr,
) -> None:
    """Write each tile's share of the loss, and SSIM's slopes by three local moments."""
    size = tl.cast(height, tl.int64) * width
    plane = tl.program_id(2) * size
    around, exists = _pixels(32, height, width)
    wide_p, wide_q, _unused = _both(image, target, keep, plane, around, exists, masked)
    mean_p, mean_q = _blur(wide_p), _blur(wide_q)
    both, apart = mean_p * mean_q, mean_p * mean_p + mean_q * mean_q
    n1, n2 = 2 * both + 1e-4, 2 * (_blur(wide_p * wide_q) - both) + 9e-4
    d1, d2 = apart + 1e-4, _blur(wide_p * wide_p + wide_q * wide_q) - apart + 9e-4
    at, inside = _pixels(16, height, width)
    p, q, counts = _both(image, target, keep, plane, at, inside, masked)
    share = counts / (d1 * d2)
    ssim = n1 * n2 * share
    tl.store(terms + plane + at, 2 * share * (mean_q * (n2 - n1) - mean_p * ssim * (d2 - d1)), inside)
    tl.store(terms + 3 * size + plane + at, -2 * ssim * d1 * share, inside)
    tl.store(terms + 6 * size + plane + at, 2 * n1 * share, inside)
    tile = (tl.program_id(2) * tl.num_programs(1) + tl.program_id(1)) * tl.num_programs(0) + tl.program_id(0)
    tl.store(partial + tile, tl.sum(l1_weight * tl.abs(p - q) + ssim_weight * (counts - ssim)))


@triton.jit
def loss_backward(
    image: tl.tensor,
    target: tl.tensor,
    keep: tl.tensor,
    terms: tl.tensor,
    slope: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    l1_weight: tl.tensor,
    ssim_weight: tl.tensor,
    masked: tl.constexpr,
) -> None:
    size = tl.cast(height, tl.int64) * width
    plane = tl.program_id(2) * size
    around, exists = _pixels(32, height, width)
    at, inside = _pixels(16, height, width)
    p, q, counts = _both(image, target, keep, plane, at, inside, masked)
    d_ssim = _blur(tl.load(terms + plane + around, exists, 0.0))
    d_ssim += p * _blur(tl.load(terms + 3 * size + plane + around, exists, 0.0))
    d_ssim += q * _blur(tl.load(terms + 6 * size + plane + around, exists, 0.0))
    sign = (p > q).to(tl.float32) - (p < q).to(tl.float32)
    tl.store(slope + plane + at, counts * (l1_weight * sign - ssim_weight * d_ssim), inside)


@triton.jit
def visible_adam(
    values: tl.tensor,
    gradient: tl.tensor,
    first: tl.tensor,
    second: tl.tensor,
    fixes: tl.tensor,
    rows: tl.tensor,
    rate: tl.tensor,
    gain1: tl.tensor,
    gain2: tl.tensor,
    epsilon: tl.tensor,
    width: tl.constexpr,
    block: tl.constexpr,
) -> None:
    """`fixes[row]` holds the two bias corrections, or zeros for a row that stays; a gain is 1 - beta."""
    at = tl.program_id(0).to(tl.int64) * block + tl.arange(0, block)
    row = at // width
    fix1 = tl.load(fixes + 2 * row, row < rows, 0.0)
    moves = fix1 > 0
    fix2 = tl.load(fixes + 2 * row + 1, moves, 1.0)
    slope, m, v = tl.load(gradient + at, moves, 0.0), tl.load(first + at, moves, 0.0), tl.load(second + at, moves, 0.0)
    m += gain1 * (slope - m)
    v += gain2 * (slope * slope - v)
    tl.store(first + at, m, moves)
    tl.store(second + at, v, moves)
    tl.store(values + at, tl.load(values + at, moves, 0.0) - rate * fix1 * m / (tl.sqrt(v * fix2) + epsilon), moves)
