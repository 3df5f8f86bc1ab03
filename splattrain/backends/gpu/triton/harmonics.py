"""Spherical harmonics for a strip of a model's colour columns.

On the unit sphere, each harmonic up to degree 3 is a product of three factors of the form ax + by + cz + d. So a
table gives every column its basis function by the same few operations, and threads can lie along a row.
"""

import math

import numpy as np
import triton
import triton.language as tl

from splattrain.backends.gpu.triton.jit import load_vector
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
def _numbers_of(table: tl.tensor, columns: tl.tensor, factor: tl.constexpr) -> tuple:
    """`[1, strip]` each: the a, b, c and d of one of the columns' factors."""
    a, b, c, d = load_vector(table, columns * COLUMN_SIZE + factor * FACTOR_SIZE, columns >= 0)
    return a[None, :], b[None, :], c[None, :], d[None, :]


@triton.jit
def _factor(
    table: tl.tensor, columns: tl.tensor, x: tl.tensor, y: tl.tensor, z: tl.tensor, factor: tl.constexpr
) -> tl.tensor:
    a, b, c, d = _numbers_of(table, columns, factor)
    return a * x[:, None] + b * y[:, None] + c * z[:, None] + d


@triton.jit
def factors_of(table: tl.tensor, columns: tl.tensor, x: tl.tensor, y: tl.tensor, z: tl.tensor) -> tuple:
    """`[rows, strip]` each, for the direction (x, y, z). Their product is the basis function."""
    return (
        _factor(table, columns, x, y, z, 0),
        _factor(table, columns, x, y, z, 1),
        _factor(table, columns, x, y, z, 2),
    )


@triton.jit
def factors_backward(
    table: tl.tensor, columns: tl.tensor, d_first: tl.tensor, d_second: tl.tensor, d_third: tl.tensor
) -> tuple:
    """`[rows, strip]` each: the columns' shares of the gradient of the direction."""
    first_x, first_y, first_z, _first_constant = _numbers_of(table, columns, 0)
    second_x, second_y, second_z, _second_constant = _numbers_of(table, columns, 1)
    third_x, third_y, third_z, _third_constant = _numbers_of(table, columns, 2)
    return (
        first_x * d_first + second_x * d_second + third_x * d_third,
        first_y * d_first + second_y * d_second + third_y * d_third,
        first_z * d_first + second_z * d_second + third_z * d_third,
    )
