"""The colour of sixteen Gaussians from their spherical harmonics, and its gradient. See docs/backward-pass.md."""

from splattrain.backends.cpu.geometry import three_columns
from splattrain.backends.cpu.jit import inlined
from splattrain.backends.cpu.lanes import LANES, fill, sqrt, where
from splattrain.backends.cpu.memory import Buffer, load, store
from splattrain.backends.cpu.vectors import Vector, add_scaled, dot, scaled
from splattrain.geometry.gaussians import SH, SH_FACTORS

MOST_HARMONICS = len(SH_FACTORS)
BASIS_SIZE = MOST_HARMONICS * LANES


@inlined
def colour_of(values: Buffer, start: int, ray: Vector, harmonics: int, basis: Buffer) -> Vector:
    """Red, green and blue before the clamp at zero. Leaves the basis functions in `basis`."""
    x, y, z = scaled(1 / sqrt(dot(ray, ray)), ray)
    xx, yy, zz = x * x, y * y, z * z
    k = 4 * zz - xx - yy
    polynomials = (  # a table, with a row for each degree
        fill(1),
        y, z, x,
        x * y, y * z, 2 * zz - xx - yy, x * z, xx - yy,
        y * (3 * xx - yy), x * y * z, y * k, z * (2 * zz - 3 * (xx + yy)), x * k, z * (xx - yy), x * (xx - 3 * yy),
    )  # fmt: skip
    for harmonic in range(MOST_HARMONICS):
        store(basis, harmonic * LANES, polynomials[harmonic] * SH_FACTORS[harmonic])
    colour = fill(0.5), fill(0.5), fill(0.5)
    for harmonic in range(harmonics):
        colour = add_scaled(colour, load(basis, harmonic * LANES), three_columns(values, start, SH + 3 * harmonic))
    return colour


@inlined
def colour_backward(
    values: Buffer, start: int, ray: Vector, harmonics: int, d_colour: Vector, basis: Buffer, gradient: Buffer
) -> Vector:
    """Write the coefficients' gradients to their columns of `gradient`, and give the ray's. `basis` is scratch."""
    red, green, blue = colour_of(values, start, ray, harmonics, basis)
    d_colour = where(red > 0, d_colour[0], 0), where(green > 0, d_colour[1], 0), where(blue > 0, d_colour[2], 0)
    d_polynomials = basis  # each takes the place of a basis function that is no longer needed
    for harmonic in range(harmonics):
        first = SH + 3 * harmonic
        for channel in range(3):
            store(gradient, (first + channel) * LANES, load(basis, harmonic * LANES) * d_colour[channel])
        d_basis = dot(d_colour, three_columns(values, start, first))
        store(d_polynomials, harmonic * LANES, d_basis * SH_FACTORS[harmonic])

    inverse_length = 1 / sqrt(dot(ray, ray))
    direction = scaled(inverse_length, ray)
    x, y, z = direction
    zero = fill(0)
    d_direction = zero, zero, zero
    if harmonics > 1:
        d_direction = load(d_polynomials, 3 * LANES), load(d_polynomials, 1 * LANES), load(d_polynomials, 2 * LANES)
    if harmonics > 4:
        d_direction = add_scaled(d_direction, load(d_polynomials, 4 * LANES), (y, x, zero))
        d_direction = add_scaled(d_direction, load(d_polynomials, 5 * LANES), (zero, z, y))
        d_direction = add_scaled(d_direction, load(d_polynomials, 6 * LANES), (-2 * x, -2 * y, 4 * z))
        d_direction = add_scaled(d_direction, load(d_polynomials, 7 * LANES), (z, zero, x))
        d_direction = add_scaled(d_direction, load(d_polynomials, 8 * LANES), (2 * x, -2 * y, zero))
    if harmonics > 9:
        xx, yy, zz = x * x, y * y, z * z
        xy, xz, yz = x * y, x * z, y * z
        d_direction = add_scaled(d_direction, load(d_polynomials, 9 * LANES), (6 * xy, 3 * (xx - yy), zero))
        d_direction = add_scaled(d_direction, load(d_polynomials, 10 * LANES), (yz, xz, xy))
        d_direction = add_scaled(d_direction, load(d_polynomials, 11 * LANES), (-2 * xy, 4 * zz - xx - 3 * yy, 8 * yz))
        d_direction = add_scaled(
            d_direction, load(d_polynomials, 12 * LANES), (-6 * xz, -6 * yz, 6 * zz - 3 * (xx + yy))
        )
        d_direction = add_scaled(d_direction, load(d_polynomials, 13 * LANES), (4 * zz - 3 * xx - yy, -2 * xy, 8 * xz))
        d_direction = add_scaled(d_direction, load(d_polynomials, 14 * LANES), (2 * xz, -2 * yz, xx - yy))
        d_direction = add_scaled(d_direction, load(d_polynomials, 15 * LANES), (3 * (xx - yy), -6 * xy, zero))
    return scaled(inverse_length, add_scaled(d_direction, -dot(d_direction, direction), direction))
