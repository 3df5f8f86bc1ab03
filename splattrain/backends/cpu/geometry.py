"""The shape of sixteen Gaussians on the screen, and its gradient. docs/backward-pass.md has the derivation."""

from typing import NamedTuple

import numpy as np

from splattrain.backends.cpu.jit import inlined
from splattrain.backends.cpu.lanes import LANES, Lanes, absolute, exp2, maximum, minimum, sqrt, where
from splattrain.backends.cpu.layout import LOG2_E, TWO_LN2
from splattrain.backends.cpu.memory import Buffer, load
from splattrain.backends.cpu.vectors import Vector, add, add_scaled, combine, cross, dot, scaled
from splattrain.backends.cpu.viewpoint import Viewpoint
from splattrain.backends.rasterizer import JACOBIAN_MARGIN
from splattrain.geometry.gaussians import MEAN, OPACITY, ROTATION, SCALE

Quaternion = tuple[Lanes, Lanes, Lanes, Lanes]

LARGEST_EXPONENT = 60  # of two; the square of such a power is still a float32
_SMALLEST_DETERMINANT_RATIO = 1e-30  # keeps the argument of a logarithm positive


@inlined
def exp(x: Lanes) -> Lanes:
    return exp2(minimum(maximum(x * LOG2_E, -LARGEST_EXPONENT), LARGEST_EXPONENT))


@inlined
def column(table: Buffer, start: int, index: int) -> Lanes:
    """One column of the block that begins at element `start`."""
    return load(table, start + index * LANES)


@inlined
def three_columns(table: Buffer, start: int, first: int) -> Vector:
    at = start + first * LANES
    return load(table, at), load(table, at + LANES), load(table, at + 2 * LANES)


@inlined
def opacity_of(values: Buffer, start: int, noise: Lanes) -> Lanes:
    return 1 / (1 + exp(-(column(values, start, OPACITY) + noise)))


@inlined
def quaternion_of(values: Buffer, start: int) -> Quaternion:
    x, y, z = three_columns(values, start, ROTATION + 1)
    return column(values, start, ROTATION), x, y, z


@inlined
def directions_of(quaternion: Quaternion) -> tuple[Vector, Vector, Vector]:
    """The unit vectors of the three axes. The quaternion may have any length."""
    w, x, y, z = quaternion
    n = 2 / (w * w + x * x + y * y + z * z)
    a = 1 - n * (y * y + z * z), n * (x * y + w * z), n * (x * z - w * y)
    b = n * (x * y - w * z), 1 - n * (x * x + z * z), n * (y * z + w * x)
    c = n * (x * z + w * y), n * (y * z - w * x), 1 - n * (x * x + y * y)
    return a, b, c


@inlined
def ray_to(values: Buffer, start: int, view: Viewpoint) -> Vector:
    """From the camera to the means, in world axes."""
    x, y, z = three_columns(values, start, MEAN)
    return x - view.position[0], y - view.position[1], z - view.position[2]


class Footprint(NamedTuple):
    depth: Lanes
    tangent_x: Lanes  # x / z in the camera's axes
    tangent_y: Lanes
    clamped_x: Lanes  # the same, held near the image for the Jacobian
    clamped_y: Lanes
    jacobian_x: Vector  # pixels per world unit
    jacobian_y: Vector
    quaternion: Quaternion
    axes: tuple[Vector, Vector, Vector]  # in the world, as long as their standard deviations
    screen_x: Vector  # how far each of the axes reaches on the screen
    screen_y: Vector


@inlined
def footprint_of(values: Buffer, start: int, view: Viewpoint, ray: Vector) -> Footprint:
    depth = dot(ray, view.forward)
    inverse_depth = 1 / depth
    tangent_x = dot(ray, view.right) * inverse_depth
    tangent_y = dot(ray, view.down) * inverse_depth
    clamped_x = maximum(tangent_x, -(view.cx + JACOBIAN_MARGIN * view.width) / view.fx)
    clamped_y = maximum(tangent_y, -(view.cy + JACOBIAN_MARGIN * view.height) / view.fy)
    clamped_x = minimum(clamped_x, ((1 + JACOBIAN_MARGIN) * view.width - view.cx) / view.fx)
    clamped_y = minimum(clamped_y, ((1 + JACOBIAN_MARGIN) * view.height - view.cy) / view.fy)
    jacobian_x = scaled(inverse_depth * view.fx, add_scaled(view.right, -clamped_x, view.forward))
    jacobian_y = scaled(inverse_depth * view.fy, add_scaled(view.down, -clamped_y, view.forward))

    quaternion = quaternion_of(values, start)
    direction_a, direction_b, direction_c = directions_of(quaternion)
    log_scales = three_columns(values, start, SCALE)
    a = scaled(exp(log_scales[0]), direction_a)
    b = scaled(exp(log_scales[1]), direction_b)
    c = scaled(exp(log_scales[2]), direction_c)
    screen_x = dot(jacobian_x, a), dot(jacobian_x, b), dot(jacobian_x, c)
    screen_y = dot(jacobian_y, a), dot(jacobian_y, b), dot(jacobian_y, c)
    axes = a, b, c
    return Footprint(
        depth, tangent_x, tangent_y, clamped_x, clamped_y, jacobian_x, jacobian_y, quaternion, axes, screen_x, screen_y
    )


class Covariance(NamedTuple):
    """On the screen. The determinants are sums of squares, so needles keep their width in float32."""

    xx: Lanes  # with the blur
    xy: Lanes
    yy: Lanes
    determinant: Lanes
    normal: Vector  # screen_x cross screen_y
    sharp_determinant: Lanes  # without the blur: the squared length of `normal`
    added_determinant: Lanes  # by the blur


@inlined
def covariance_of(screen_x: Vector, screen_y: Vector, blur: np.float32) -> Covariance:
    xx = dot(screen_x, screen_x)
    xy = dot(screen_x, screen_y)
    yy = dot(screen_y, screen_y)
    normal = cross(screen_x, screen_y)
    sharp_determinant = dot(normal, normal)
    added_determinant = blur * (xx + yy + blur)
    determinant = sharp_determinant + added_determinant
    return Covariance(xx + blur, xy, yy + blur, determinant, normal, sharp_determinant, added_determinant)


@inlined
def whitening(covariance: Covariance) -> Vector:
    """A splat's UX, UY and VY: the Cholesky factor of its conic over TWO_LN2."""
    ux = sqrt((1 / TWO_LN2) * covariance.yy / covariance.determinant)
    uy = -ux * covariance.xy / covariance.yy
    vy = sqrt((1 / TWO_LN2) / covariance.yy)
    return ux, uy, vy


@inlined
def compensation(covariance: Covariance) -> Lanes:
    """Antialiasing multiplies an opacity by this, so that the blur spreads a Gaussian without adding to it."""
    return sqrt(maximum(covariance.sharp_determinant / covariance.determinant, _SMALLEST_DETERMINANT_RATIO))


@inlined
def compensation_backward(
    screen_x: Vector, screen_y: Vector, covariance: Covariance, blur: np.float32, s: Lanes
) -> tuple[Vector, Vector]:
    """The gradients of `screen_x` and `screen_y`, given `s`, that of the compensation's logarithm."""
    by_area = s / covariance.determinant * (covariance.added_determinant / covariance.sharp_determinant)
    by_length = -blur * (s / covariance.determinant)
    d_screen_x = add_scaled(scaled(by_length, screen_x), by_area, cross(screen_y, covariance.normal))
    d_screen_y = add_scaled(scaled(by_length, screen_y), by_area, cross(covariance.normal, screen_x))
    return d_screen_x, d_screen_y


@inlined
def footprint_backward(
    footprint: Footprint, view: Viewpoint, d_splat: Vector, d_screen_x: Vector, d_screen_y: Vector
) -> tuple[Vector, Vector, Vector]:
    """The gradients of the mean and the log scales, and the torque: the gradient by a small turn of the axes.

    `d_splat` is the gradient of the splat's X, Y and DEPTH.
    """
    a, b, c = footprint.axes
    d_a = add_scaled(scaled(d_screen_x[0], footprint.jacobian_x), d_screen_y[0], footprint.jacobian_y)
    d_b = add_scaled(scaled(d_screen_x[1], footprint.jacobian_x), d_screen_y[1], footprint.jacobian_y)
    d_c = add_scaled(scaled(d_screen_x[2], footprint.jacobian_x), d_screen_y[2], footprint.jacobian_y)
    d_log_scales = dot(d_a, a), dot(d_b, b), dot(d_c, c)
    torque = add(add(cross(a, d_a), cross(b, d_b)), cross(c, d_c))

    inverse_depth = 1 / footprint.depth
    d_clamped_x = -inverse_depth * dot(combine(d_screen_x, a, b, c), view.forward)  # over fx
    d_clamped_y = -inverse_depth * dot(combine(d_screen_y, a, b, c), view.forward)
    is_free_x = absolute(footprint.clamped_x - footprint.tangent_x) <= 0
    is_free_y = absolute(footprint.clamped_y - footprint.tangent_y) <= 0
    d_right = inverse_depth * view.fx * (d_splat[0] + where(is_free_x, d_clamped_x, 0))
    d_down = inverse_depth * view.fy * (d_splat[1] + where(is_free_y, d_clamped_y, 0))
    d_forward = d_splat[2] - d_right * footprint.tangent_x - d_down * footprint.tangent_y
    # Moving away shrinks the footprint as shrinking all three axes would.
    d_forward -= inverse_depth * (d_log_scales[0] + d_log_scales[1] + d_log_scales[2])
    d_mean = combine((d_right, d_down, d_forward), view.right, view.down, view.forward)
    return d_mean, d_log_scales, torque


@inlined
def quaternion_gradient(quaternion: Quaternion, torque: Vector) -> Quaternion:
    w, x, y, z = quaternion
    torque = scaled(2 / (w * w + x * x + y * y + z * z), torque)
    d_x, d_y, d_z = add_scaled(cross(torque, (x, y, z)), w, torque)
    return -dot(torque, (x, y, z)), d_x, d_y, d_z
