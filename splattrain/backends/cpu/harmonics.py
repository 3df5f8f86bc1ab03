"""View-dependent colour for sixteen Gaussians at once, and its derivative."""

from splattrain.backends.cpu.geometry import Vector, column, dot, plus, scaled
from splattrain.backends.cpu.jit import inlined
from splattrain.backends.cpu.lanes import fill, sqrt, where
from splattrain.backends.cpu.memory import Buffer, load, store
from splattrain.gaussians import SH, SH_FACTORS


@inlined
def colour(table: Buffer, at: int, ray: Vector, bands: int, basis: Buffer) -> Vector:
    """Red, green and blue before the clamp at zero. Leaves the basis functions in `basis`."""
    x, y, z = scaled(1 / sqrt(dot(ray, ray)), ray)
    xx, yy, zz = x * x, y * y, z * z
    k = 4 * zz - xx - yy
    polynomials = (
        fill(1), y, z, x,
        x * y, y * z, 2 * zz - xx - yy, x * z, xx - yy,
        y * (3 * xx - yy), x * y * z, y * k, z * (2 * zz - 3 * (xx + yy)), x * k, z * (xx - yy),
        x * (xx - 3 * yy),
    )  # fmt: skip
    for band in range(16):
        store(basis, band * 16, polynomials[band] * SH_FACTORS[band])
    total = fill(0.5), fill(0.5), fill(0.5)
    for band in range(bands):
        total = plus(total, load(basis, band * 16), _coefficients(table, at, band))
    return total


@inlined
def _coefficients(table: Buffer, at: int, band: int) -> Vector:
    first = SH + 3 * band
    return column(table, at, first), column(table, at, first + 1), column(table, at, first + 2)


@inlined
def colour_backward(
    table: Buffer, at: int, ray: Vector, bands: int, d_colour: Vector, basis: Buffer, gradient: Buffer
) -> Vector:
    """Write the coefficients' gradients to their columns of `gradient`, and return the means'."""
    red, green, blue = colour(table, at, ray, bands, basis)
    d_colour = where(red > 0, d_colour[0], 0), where(green > 0, d_colour[1], 0), where(blue > 0, d_colour[2], 0)
    for band in range(bands):
        for channel in range(3):
            store(gradient, (SH + 3 * band + channel) * 16, load(basis, band * 16) * d_colour[channel])
        store(basis, band * 16, dot(d_colour, _coefficients(table, at, band)) * SH_FACTORS[band])

    # `basis` now holds the slope of the loss by each polynomial.
    near = 1 / sqrt(dot(ray, ray))
    x, y, z = scaled(near, ray)
    zero = fill(0)
    turn = zero, zero, zero
    if bands > 1:
        turn = load(basis, 3 * 16), load(basis, 1 * 16), load(basis, 2 * 16)
    if bands > 4:
        turn = plus(turn, load(basis, 4 * 16), (y, x, zero))
        turn = plus(turn, load(basis, 5 * 16), (zero, z, y))
        turn = plus(turn, load(basis, 6 * 16), (-2 * x, -2 * y, 4 * z))
        turn = plus(turn, load(basis, 7 * 16), (z, zero, x))
        turn = plus(turn, load(basis, 8 * 16), (2 * x, -2 * y, zero))
    if bands > 9:
        xx, yy, zz, xy, xz, yz = x * x, y * y, z * z, x * y, x * z, y * z
        turn = plus(turn, load(basis, 9 * 16), (6 * xy, 3 * (xx - yy), zero))
        turn = plus(turn, load(basis, 10 * 16), (yz, xz, xy))
        turn = plus(turn, load(basis, 11 * 16), (-2 * xy, 4 * zz - xx - 3 * yy, 8 * yz))
        turn = plus(turn, load(basis, 12 * 16), (-6 * xz, -6 * yz, 6 * zz - 3 * (xx + yy)))
        turn = plus(turn, load(basis, 13 * 16), (4 * zz - 3 * xx - yy, -2 * xy, 8 * xz))
        turn = plus(turn, load(basis, 14 * 16), (2 * xz, -2 * yz, xx - yy))
        turn = plus(turn, load(basis, 15 * 16), (3 * (xx - yy), -6 * xy, zero))
    return scaled(near, plus(turn, -dot(turn, (x, y, z)), (x, y, z)))
