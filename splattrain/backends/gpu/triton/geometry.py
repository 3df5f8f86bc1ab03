"""A Gaussian's footprint on the screen, and its gradients. Unless a name says otherwise, axes are the camera's."""

import triton
import triton.language as tl

from splattrain.backends import rasterizer
from splattrain.backends.gpu.triton.jit import clamp
from splattrain.backends.gpu.triton.layout import MEAN, OPACITY, ROTATION, SCALE

JACOBIAN_MARGIN = tl.constexpr(rasterizer.JACOBIAN_MARGIN)

# The numbers of a camera. The lens has two of each, for x and y.
POSE = tl.constexpr(0)  # the world-to-camera rotation, by rows
POSITION = tl.constexpr(9)
FOCAL = tl.constexpr(12)
CENTRE = tl.constexpr(14)
SIZE = tl.constexpr(16)
NEAR = tl.constexpr(18)
BLUR = tl.constexpr(19)
READOUT_ACROSS = tl.constexpr(20)  # six numbers each, which only a rolling shutter has
READOUT_DOWN = tl.constexpr(26)


def camera_numbers(settings: rasterizer.RasterSettings) -> list[float]:
    camera = settings.camera
    lens = [camera.fx, camera.fy, camera.cx, camera.cy, camera.width, camera.height, camera.near]
    readout = [] if settings.readout is None else settings.readout.ravel().tolist()
    return [*camera.rotation.ravel().tolist(), *camera.position.tolist(), *lens, settings.blur, *readout]


@triton.jit
def load_three(pointers: tl.tensor, mask: tl.tensor) -> tuple:
    return tl.load(pointers, mask, 0.0), tl.load(pointers + 1, mask, 0.0), tl.load(pointers + 2, mask, 0.0)


@triton.jit
def cross(ax: tl.tensor, ay: tl.tensor, az: tl.tensor, bx: tl.tensor, by: tl.tensor, bz: tl.tensor) -> tuple:
    return ay * bz - az * by, az * bx - ax * bz, ax * by - ay * bx


@triton.jit
def _dot_with(vector: tl.tensor, stride: tl.constexpr, x: tl.tensor, y: tl.tensor, z: tl.tensor) -> tl.tensor:
    return tl.load(vector) * x + tl.load(vector + stride) * y + tl.load(vector + 2 * stride) * z


@triton.jit
def to_camera(camera: tl.tensor, x: tl.tensor, y: tl.tensor, z: tl.tensor) -> tuple:
    pose = camera + POSE
    return _dot_with(pose, 1, x, y, z), _dot_with(pose + 3, 1, x, y, z), _dot_with(pose + 6, 1, x, y, z)


@triton.jit
def to_world(camera: tl.tensor, x: tl.tensor, y: tl.tensor, z: tl.tensor) -> tuple:
    pose = camera + POSE
    return _dot_with(pose, 3, x, y, z), _dot_with(pose + 1, 3, x, y, z), _dot_with(pose + 2, 3, x, y, z)


@triton.jit
def ray_to(camera: tl.tensor, rows: tl.tensor, mask: tl.tensor) -> tuple:
    """From the camera to the means, in world axes. `rows` points to each Gaussian's values."""
    x, y, z = load_three(rows + MEAN, mask)
    position = camera + POSITION
    return x - tl.load(position), y - tl.load(position + 1), z - tl.load(position + 2)


@triton.jit
def opacity_of(rows: tl.tensor, mask: tl.tensor, noise: tl.tensor) -> tl.tensor:
    return 1 / (1 + tl.exp(-(tl.load(rows + OPACITY, mask, 0.0) + noise)))


@triton.jit
def quaternion_of(rows: tl.tensor, mask: tl.tensor) -> tuple:
    x, y, z = load_three(rows + ROTATION + 1, mask)
    return tl.load(rows + ROTATION, mask, 1.0), x, y, z


@triton.jit
def direction_of(rows: tl.tensor, mask: tl.tensor, axis: tl.constexpr) -> tuple:
    """The unit vector of one of a Gaussian's axes, in the world. The quaternion may have any length."""
    w, x, y, z = quaternion_of(rows, mask)
    n = 2 / (w * w + x * x + y * y + z * z)
    if axis == 0:
        along_x, along_y, along_z = 1 - n * (y * y + z * z), n * (x * y + w * z), n * (x * z - w * y)
    elif axis == 1:
        along_x, along_y, along_z = n * (x * y - w * z), 1 - n * (x * x + z * z), n * (y * z + w * x)
    else:
        along_x, along_y, along_z = n * (x * z + w * y), n * (y * z - w * x), 1 - n * (x * x + y * y)
    return along_x, along_y, along_z


@triton.jit
def axis_of(camera: tl.tensor, rows: tl.tensor, mask: tl.tensor, axis: tl.constexpr) -> tuple:
    """One of a Gaussian's axes, as long as its standard deviation."""
    x, y, z = direction_of(rows, mask, axis)
    scale = tl.exp(tl.load(rows + SCALE + axis, mask, 0.0))
    return to_camera(camera, scale * x, scale * y, scale * z)


@triton.jit
def lens_of(camera: tl.tensor, offset: tl.tensor, depth: tl.tensor, side: tl.constexpr) -> tuple:
    """For x or y: the tangent, the same held near the image for the Jacobian, and the pixels per world unit."""
    focal = tl.load(camera + FOCAL + side)
    centre = tl.load(camera + CENTRE + side)
    size = tl.load(camera + SIZE + side)
    tangent = offset / depth
    lowest = (-JACOBIAN_MARGIN * size - centre) / focal
    highest = ((1 + JACOBIAN_MARGIN) * size - centre) / focal
    return tangent, clamp(tangent, lowest, highest), focal / depth


@triton.jit
def _screen_axis(
    camera: tl.tensor, rows: tl.tensor, mask: tl.tensor, x: tl.tensor, y: tl.tensor, z: tl.tensor, axis: tl.constexpr
) -> tuple:
    _, clamped_x, zoom_x = lens_of(camera, x, z, 0)
    _, clamped_y, zoom_y = lens_of(camera, y, z, 1)
    axis_x, axis_y, axis_z = axis_of(camera, rows, mask, axis)
    return zoom_x * (axis_x - clamped_x * axis_z), zoom_y * (axis_y - clamped_y * axis_z)


@triton.jit
def screen_axes(camera: tl.tensor, rows: tl.tensor, mask: tl.tensor, x: tl.tensor, y: tl.tensor, z: tl.tensor) -> tuple:
    """How far the axes a, b and c of a Gaussian at (x, y, z) reach on the screen: along x, and then along y."""
    ax, ay = _screen_axis(camera, rows, mask, x, y, z, 0)
    bx, by = _screen_axis(camera, rows, mask, x, y, z, 1)
    cx, cy = _screen_axis(camera, rows, mask, x, y, z, 2)
    return ax, bx, cx, ay, by, cy


@triton.jit
def covariance_of(
    camera: tl.tensor, ax: tl.tensor, bx: tl.tensor, cx: tl.tensor, ay: tl.tensor, by: tl.tensor, cy: tl.tensor
) -> tuple:
    """xx, xy and yy with the blur; the determinant without it; and what the blur adds to that.

    The determinants are sums of squares, so needles keep their width in float32.
    """
    xx = ax * ax + bx * bx + cx * cx
    xy = ax * ay + bx * by + cx * cy
    yy = ay * ay + by * by + cy * cy
    normal_a, normal_b, normal_c = cross(ax, bx, cx, ay, by, cy)
    sharp_determinant = normal_a * normal_a + normal_b * normal_b + normal_c * normal_c
    blur = tl.load(camera + BLUR)
    return xx + blur, xy, yy + blur, sharp_determinant, blur * (xx + yy + blur)


@triton.jit
def screen_axes_backward(
    camera: tl.tensor,
    ax: tl.tensor,
    bx: tl.tensor,
    cx: tl.tensor,
    ay: tl.tensor,
    by: tl.tensor,
    cy: tl.tensor,
    d_conic_xx: tl.tensor,
    d_conic_xy: tl.tensor,
    d_conic_yy: tl.tensor,
    d_log_compensation: tl.tensor,
) -> tuple:
    """The gradients of `screen_axes`, from those of the conic and of the factor by which antialiasing fades."""
    xx, xy, yy, sharp_determinant, added_determinant = covariance_of(camera, ax, bx, cx, ay, by, cy)
    determinant = sharp_determinant + added_determinant
    conic_xx = yy / determinant
    conic_xy = -xy / determinant
    conic_yy = xx / determinant

    # Twice the covariance's gradient is -conic @ (twice the conic's) @ conic.
    left_xx = 2 * conic_xx * d_conic_xx + conic_xy * d_conic_xy
    left_xy = conic_xx * d_conic_xy + 2 * conic_xy * d_conic_yy
    left_yx = 2 * conic_xy * d_conic_xx + conic_yy * d_conic_xy
    left_yy = conic_xy * d_conic_xy + 2 * conic_yy * d_conic_yy
    by_length = -tl.load(camera + BLUR) * (d_log_compensation / determinant)
    d_xx = by_length - (left_xx * conic_xx + left_xy * conic_xy)
    d_xy = -(left_xx * conic_xy + left_xy * conic_yy)
    d_yy = by_length - (left_yx * conic_xy + left_yy * conic_yy)

    by_area = d_log_compensation / determinant * (added_determinant / sharp_determinant)
    by_area = tl.where(d_log_compensation == 0, 0.0, by_area)
    normal_a, normal_b, normal_c = cross(ax, bx, cx, ay, by, cy)
    area_ax, area_bx, area_cx = cross(ay, by, cy, normal_a, normal_b, normal_c)
    area_ay, area_by, area_cy = cross(normal_a, normal_b, normal_c, ax, bx, cx)
    return (
        d_xx * ax + d_xy * ay + by_area * area_ax,
        d_xx * bx + d_xy * by + by_area * area_bx,
        d_xx * cx + d_xy * cy + by_area * area_cx,
        d_xy * ax + d_yy * ay + by_area * area_ay,
        d_xy * bx + d_yy * by + by_area * area_by,
        d_xy * cx + d_yy * cy + by_area * area_cy,
    )


@triton.jit
def axis_backward(
    camera: tl.tensor,
    rows: tl.tensor,
    mask: tl.tensor,
    x: tl.tensor,
    y: tl.tensor,
    z: tl.tensor,
    d_screen_x: tl.tensor,
    d_screen_y: tl.tensor,
    axis: tl.constexpr,
) -> tuple:
    """One axis's log scale's gradient, its torque, and its shares of the clamped tangents' gradients."""
    _, clamped_x, zoom_x = lens_of(camera, x, z, 0)
    _, clamped_y, zoom_y = lens_of(camera, y, z, 1)
    axis_x, axis_y, axis_z = axis_of(camera, rows, mask, axis)
    d_x = zoom_x * d_screen_x
    d_y = zoom_y * d_screen_y
    d_z = -(clamped_x * d_x + clamped_y * d_y)
    torque_x, torque_y, torque_z = cross(axis_x, axis_y, axis_z, d_x, d_y, d_z)
    return d_x * axis_x + d_y * axis_y + d_z * axis_z, torque_x, torque_y, torque_z, -d_x * axis_z, -d_y * axis_z


@triton.jit
def offset_backward(
    camera: tl.tensor,
    offset: tl.tensor,
    depth: tl.tensor,
    d_centre: tl.tensor,
    d_clamped: tl.tensor,
    side: tl.constexpr,
) -> tuple:
    """For x or y: the offset's gradient, and its share of the depth's."""
    tangent, clamped, zoom = lens_of(camera, offset, depth, side)
    d_offset = zoom * d_centre + tl.where(tangent == clamped, d_clamped / depth, 0.0)
    return d_offset, -d_offset * tangent


@triton.jit
def quaternion_gradient(
    rows: tl.tensor, mask: tl.tensor, torque_x: tl.tensor, torque_y: tl.tensor, torque_z: tl.tensor
) -> tuple:
    """The torque is in world axes."""
    w, x, y, z = quaternion_of(rows, mask)
    n = 2 / (w * w + x * x + y * y + z * z)
    turn_x, turn_y, turn_z = cross(torque_x, torque_y, torque_z, x, y, z)
    d_w = -n * (torque_x * x + torque_y * y + torque_z * z)
    return d_w, n * (w * torque_x + turn_x), n * (w * torque_y + turn_y), n * (w * torque_z + turn_z)


@triton.jit
def subtract_sums(totals: tl.tensor, seen: tl.tensor, x: tl.tensor, y: tl.tensor, z: tl.tensor) -> None:
    """For the camera's gradient: the sum of the seen rows' vectors is taken from three totals."""
    tl.atomic_add(totals, -tl.sum(tl.where(seen, x, 0.0)), sem="relaxed")
    tl.atomic_add(totals + 1, -tl.sum(tl.where(seen, y, 0.0)), sem="relaxed")
    tl.atomic_add(totals + 2, -tl.sum(tl.where(seen, z, 0.0)), sem="relaxed")
