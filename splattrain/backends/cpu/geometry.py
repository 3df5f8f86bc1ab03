"""The projection of sixteen Gaussians at once, and its derivative."""

from typing import NamedTuple

from splattrain.backends.cpu.jit import inlined
from splattrain.backends.cpu.lanes import Lanes, absolute, exp2, maximum, minimum, sqrt, where
from splattrain.backends.cpu.layout import LOG2E, Shot
from splattrain.backends.cpu.memory import Buffer, load
from splattrain.gaussians import MEAN, OPACITY, ROTATION, SCALE

Vector = tuple[Lanes, Lanes, Lanes]
BLUR = 0.3  # square pixels added to the projected covariance
_HALF_LOG2E = 0.7213475204444817


@inlined
def dot(a: Vector, b: Vector) -> Lanes:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inlined
def cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@inlined
def scaled(k: Lanes, a: Vector) -> Vector:
    return k * a[0], k * a[1], k * a[2]


@inlined
def plus(a: Vector, k: Lanes, b: Vector) -> Vector:
    """a + k * b."""
    return a[0] + k * b[0], a[1] + k * b[1], a[2] + k * b[2]


@inlined
def combine(k: Vector, a: Vector, b: Vector, c: Vector) -> Vector:
    return plus(plus(scaled(k[0], a), k[1], b), k[2], c)


@inlined
def exp(x: Lanes) -> Lanes:
    return exp2(minimum(maximum(x * LOG2E, -60), 60))


@inlined
def column(table: Buffer, at: int, index: int) -> Lanes:
    """One column of the block that starts at `at`."""
    return load(table, at + index * 16)


@inlined
def opacity_of(table: Buffer, at: int, noise: Lanes | float) -> Lanes:
    return 1 / (1 + exp(-(column(table, at, OPACITY) + noise)))


@inlined
def ray_to(table: Buffer, at: int, shot: Shot) -> Vector:
    """From the camera to the means, in world axes."""
    x, y, z = column(table, at, MEAN), column(table, at, MEAN + 1), column(table, at, MEAN + 2)
    return x - shot.centre[0], y - shot.centre[1], z - shot.centre[2]


class Footprint(NamedTuple):
    depth: Lanes
    slope_x: Lanes  # x / z in camera axes
    slope_y: Lanes
    held_x: Lanes  # the same, held near the image for the Jacobian
    held_y: Lanes
    to_x: Vector  # the Jacobian's rows: pixels per world unit
    to_y: Vector
    quaternion: tuple[Lanes, Lanes, Lanes, Lanes]
    axes: tuple[Vector, Vector, Vector]  # in the world, as long as their standard deviations
    in_x: Vector  # how far each axis reaches on the screen
    in_y: Vector


@inlined
def footprint(table: Buffer, at: int, shot: Shot, ray: Vector) -> Footprint:
    depth = dot(ray, shot.forward)
    near = 1 / depth
    slope_x, slope_y = dot(ray, shot.right) * near, dot(ray, shot.down) * near
    low_x, low_y = -(shot.cx + 0.15 * shot.width) / shot.fx, -(shot.cy + 0.15 * shot.height) / shot.fy
    held_x = minimum(maximum(slope_x, low_x), (1.15 * shot.width - shot.cx) / shot.fx)
    held_y = minimum(maximum(slope_y, low_y), (1.15 * shot.height - shot.cy) / shot.fy)
    to_x = scaled(near * shot.fx, plus(shot.right, -held_x, shot.forward))
    to_y = scaled(near * shot.fy, plus(shot.down, -held_y, shot.forward))

    w, x = column(table, at, ROTATION), column(table, at, ROTATION + 1)
    y, z = column(table, at, ROTATION + 2), column(table, at, ROTATION + 3)
    n = 2 / (w * w + x * x + y * y + z * z)
    first = 1 - n * (y * y + z * z), n * (x * y + w * z), n * (x * z - w * y)
    second = n * (x * y - w * z), 1 - n * (x * x + z * z), n * (y * z + w * x)
    third = n * (x * z + w * y), n * (y * z - w * x), 1 - n * (x * x + y * y)
    a = scaled(exp(column(table, at, SCALE)), first)
    b = scaled(exp(column(table, at, SCALE + 1)), second)
    c = scaled(exp(column(table, at, SCALE + 2)), third)
    in_x, in_y = (dot(to_x, a), dot(to_x, b), dot(to_x, c)), (dot(to_y, a), dot(to_y, b), dot(to_y, c))
    return Footprint(depth, slope_x, slope_y, held_x, held_y, to_x, to_y, (w, x, y, z), (a, b, c), in_x, in_y)


@inlined
def whitening(shape: Footprint) -> Vector:
    """A splat's UX, UY and VY. The determinant is a sum of squares, so needles keep their width."""
    xx, yy = dot(shape.in_x, shape.in_x), dot(shape.in_y, shape.in_y)
    normal = cross(shape.in_x, shape.in_y)
    determinant = dot(normal, normal) + BLUR * (xx + yy + BLUR)
    tall = yy + BLUR
    ux = sqrt(_HALF_LOG2E * tall / determinant)
    return ux, -ux * dot(shape.in_x, shape.in_y) / tall, sqrt(_HALF_LOG2E / tall)


@inlined
def footprint_backward(
    shape: Footprint, shot: Shot, d_centre: tuple[Lanes, Lanes], d_covariance: Vector
) -> tuple[Vector, Vector, tuple[Lanes, Lanes, Lanes, Lanes]]:
    """Gradients of mean, log scale and quaternion. `d_covariance` is twice the xx, xy, yy slopes."""
    xx, xy, yy = d_covariance
    d_in_x = plus(scaled(xx, shape.in_x), xy, shape.in_y)
    d_in_y = plus(scaled(xy, shape.in_x), yy, shape.in_y)
    a, b, c = shape.axes
    d_a = plus(scaled(d_in_x[0], shape.to_x), d_in_y[0], shape.to_y)
    d_b = plus(scaled(d_in_x[1], shape.to_x), d_in_y[1], shape.to_y)
    d_c = plus(scaled(d_in_x[2], shape.to_x), d_in_y[2], shape.to_y)
    d_scale = dot(d_a, a), dot(d_b, b), dot(d_c, c)

    # The torque on the three axes gives the quaternion's gradient without its 9-term Jacobian.
    w, x, y, z = shape.quaternion
    torque = plus(plus(cross(a, d_a), 1, cross(b, d_b)), 1, cross(c, d_c))
    torque = scaled(2 / (w * w + x * x + y * y + z * z), torque)
    turn = plus(cross(torque, (x, y, z)), w, torque)
    d_quaternion = -dot(torque, (x, y, z)), turn[0], turn[1], turn[2]

    near = 1 / shape.depth
    d_held_x = -near * dot(combine(d_in_x, a, b, c), shot.forward)
    d_held_y = -near * dot(combine(d_in_y, a, b, c), shot.forward)
    free_x, free_y = absolute(shape.held_x - shape.slope_x) <= 0, absolute(shape.held_y - shape.slope_y) <= 0
    d_x = near * shot.fx * (d_centre[0] + where(free_x, d_held_x, 0))
    d_y = near * shot.fy * (d_centre[1] + where(free_y, d_held_y, 0))
    # Moving away shrinks the footprint as shrinking all three axes would.
    d_z = -d_x * shape.slope_x - d_y * shape.slope_y - near * (d_scale[0] + d_scale[1] + d_scale[2])
    return combine((d_x, d_y, d_z), shot.right, shot.down, shot.forward), d_scale, d_quaternion
