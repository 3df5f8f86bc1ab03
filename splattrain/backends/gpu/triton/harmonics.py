"""Spherical harmonics for a strip of a model's colour columns.

On the unit sphere, each harmonic up to degree 3 is a product of three factors of the form ax + by + cz + d. So a
table gives every column its basis function by the same few operations, and threads can lie along a row.
"""

import math

import numpy as np
import triton
import triton.language as tl

from splattrain.geometry.gaussians import SH_FACTORS

CHANNELS = tl.constexpr(3)
FACTOR_SIZE = tl.constexpr(4)
COLUMN_SIZE = tl.constexpr(3 * FACTOR_SIZE.value)


def factor_table() -> np.ndarray:
    """`[colour column, factor, 4]`."""
    x, y, z, one = np.eye(4)
    root_3 = math.sqrt(3)
    root_5 = math.sqrt(5)
    factors = np.array(
        [
            [one, one, one],
            [y, one, one],
            [z, one, one],
            [x, one, one],
            [x, y, one],
            [y, z, one],
            [root_3 * z - one, root_3 * z + one, one],
            [x, z, one],
            [x - y, x + y, one],
            [y, root_3 * x - y, root_3 * x + y],
            [x, y, z],
            [y, root_5 * z - one, root_5 * z + one],
            [z, root_5 * z - root_3 * one, root_5 * z + root_3 * one],
            [x, root_5 * z - one, root_5 * z + one],
            [z, x - y, x + y],
            [x, x - root_3 * y, x + root_3 * y],
        ]
    )
    factors[:, 0] *= np.array(SH_FACTORS)[:, None]
    return factors.repeat(CHANNELS.value, axis=0)


@triton.jit
def direction_and_length(x: tl.tensor, y: tl.tensor, z: tl.tensor) -> tuple:
    length = tl.sqrt(x * x + y * y + z * z)
    return x / length, y / length, z / length, length


@triton.jit
def _factor(numbers: tl.tensor, x: tl.tensor, y: tl.tensor, z: tl.tensor) -> tl.tensor:
    return tl.load(numbers) * x + tl.load(numbers + 1) * y + tl.load(numbers + 2) * z + tl.load(numbers + 3)


@triton.jit
def factors_of(table: tl.tensor, columns: tl.tensor, x: tl.tensor, y: tl.tensor, z: tl.tensor) -> tuple:
    """`[rows, strip]` each, for the direction (x, y, z). Their product is the basis function."""
    numbers = table + columns * COLUMN_SIZE
    first = _factor(numbers, x[:, None], y[:, None], z[:, None])
    second = _factor(numbers + FACTOR_SIZE, x[:, None], y[:, None], z[:, None])
    third = _factor(numbers + 2 * FACTOR_SIZE, x[:, None], y[:, None], z[:, None])
    return first, second, third


@triton.jit
def factors_backward(
    table: tl.tensor,
    columns: tl.tensor,
    d_first: tl.tensor,
    d_second: tl.tensor,
    d_third: tl.tensor,
    component: tl.constexpr,
) -> tl.tensor:
    """`[rows]`: the strip's share of the gradient of one component of the direction."""
    numbers = table + columns * COLUMN_SIZE + component
    shares = tl.load(numbers) * d_first
    shares += tl.load(numbers + FACTOR_SIZE) * d_second
    shares += tl.load(numbers + 2 * FACTOR_SIZE) * d_third
    return tl.sum(shares, 1)
