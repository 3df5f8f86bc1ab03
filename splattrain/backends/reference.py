"""A slow, plain rasterizer for autograd, in float64: the oracle for every back end.

It evaluates every Gaussian at every pixel, so it suits only tiny scenes.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from splattrain.backends.model import ADAM_EPSILON, LARGEST_LOG_THINNESS, SIZE_FACTOR_RANGE, AdamSettings
from splattrain.backends.motion import readout_shifts
from splattrain.backends.rasterizer import (
    JACOBIAN_MARGIN,
    LARGEST_ALPHA,
    SMALLEST_ALPHA,
    SMALLEST_TRANSMITTANCE,
    Frame,
    RasterSettings,
)
from splattrain.geometry.camera import Camera
from splattrain.geometry.gaussians import MEAN, OPACITY, ROTATION, SCALE, SH, column_count, rotation_matrices, sh_basis
from splattrain.photo import Colour


class CameraMotion(NamedTuple):
    """Zeros that require a gradient, which is then the camera's. The fields are `CameraGradient`'s."""

    position: Tensor
    rotation: Tensor


class Projected(NamedTuple):
    """The Gaussians in front of the near plane, nearest first. The other fields are `ScreenGaussians`'."""

    rows: Tensor  # their indices in the table
    centres: Tensor
    conics: Tensor
    opacities: Tensor
    colours: Tensor
    depths: Tensor


def _pose(camera: Camera, motion: CameraMotion | None, like: Tensor) -> tuple[Tensor, Tensor]:
    """The world-to-camera rotation and the position."""
    rotation = like.new_tensor(camera.rotation)
    position = like.new_tensor(camera.position)
    if motion is None:
        return rotation, position
    # Row i is e_i x w, which makes this the matrix of the cross product with w.
    cross_product = torch.linalg.cross(torch.eye(3, dtype=like.dtype), motion.rotation.expand(3, 3))
    turn = torch.linalg.matrix_exp(cross_product)
    return rotation @ turn.T, position + motion.position


def _screen_covariances(values: Tensor, points: Tensor, camera: Camera, rotation: Tensor) -> Tensor:
    """`[N, 2, 2]`, before the blur. `points` are the means in the camera's axes."""
    focal = values.new_tensor([camera.fx, camera.fy])
    centre = values.new_tensor([camera.cx, camera.cy])
    size = values.new_tensor([camera.width, camera.height])
    depths = points[:, 2:]
    lowest = (-JACOBIAN_MARGIN * size - centre) / focal
    highest = ((1 + JACOBIAN_MARGIN) * size - centre) / focal
    tangents = (points[:, :2] / depths).clamp(lowest, highest)
    identity = torch.eye(2, dtype=values.dtype).expand(len(values), 2, 2)
    jacobians = torch.cat([identity, -tangents[..., None]], 2) * (focal / depths)[..., None]
    axes = rotation_matrices(values[:, ROTATION:OPACITY]) * values[:, None, SCALE:ROTATION].exp()
    screen_axes = jacobians @ rotation @ axes
    return screen_axes @ screen_axes.mT


def _colours(values: Tensor, directions: Tensor, sh_degree: int) -> Tensor:
    bands = (sh_degree + 1) ** 2
    coefficients = values[:, SH : SH + 3 * bands].reshape(len(values), bands, 3)
    return (torch.einsum("nk,nkc->nc", sh_basis(directions)[:, :bands], coefficients) + 0.5).clamp(min=0)


def project(values: Tensor, settings: RasterSettings, motion: CameraMotion | None = None) -> Projected:
    camera = settings.camera
    rotation, position = _pose(camera, motion, values)
    depths = ((values[:, MEAN:SCALE] - position) @ rotation[2]).detach()
    rows = depths.argsort(stable=True)
    rows = rows[depths[rows] >= camera.near]
    values = values[rows]

    rays = values[:, MEAN:SCALE] - position
    points = rays @ rotation.T
    centres = points[:, :2] / points[:, 2:] * values.new_tensor([camera.fx, camera.fy])
    centres = centres + values.new_tensor([camera.cx, camera.cy])
    if settings.readout is not None:
        centres = centres + readout_shifts(camera, values.new_tensor(settings.readout), centres, points[:, 2]).detach()
    covariances = _screen_covariances(values, points, camera, rotation)
    blurred = covariances + settings.blur * torch.eye(2, dtype=values.dtype)
    conics = torch.linalg.inv(blurred).flatten(1)[:, [0, 1, 3]]

    opacities = values[:, OPACITY].sigmoid()
    if settings.opacity_noise is not None:
        noisy = (values[:, OPACITY] + settings.opacity_noise.cpu()[rows]).sigmoid()
        opacities = opacities * (noisy / opacities).detach()
    if settings.mode.antialiased:  # the blur then spreads a Gaussian without adding to it
        opacities = opacities * (covariances.det() / blurred.det()).clamp(min=1e-30).sqrt()
    return Projected(rows, centres, conics, opacities, _colours(values, rays, settings.sh_degree), points[:, 2])


def pixel_offsets(centres: Tensor, camera: Camera) -> Tensor:
    """`[N, H, W, 2]`: from each Gaussian's centre to each pixel's."""
    columns = torch.arange(camera.width, dtype=centres.dtype)
    rows = torch.arange(camera.height, dtype=centres.dtype)
    return torch.stack(torch.meshgrid(columns, rows, indexing="xy"), -1) + 0.5 - centres[:, None, None]


def blend_weights(offsets: Tensor, conics: Tensor, opacities: Tensor) -> Tensor:
    """`[N, H, W]`, for Gaussians sorted nearest first."""
    dx, dy = offsets.unbind(-1)
    xx, xy, yy = conics.T[..., None, None]
    squared_distances = xx * dx * dx + 2 * xy * dx * dy + yy * dy * dy
    alpha = (opacities[:, None, None] * torch.exp(-squared_distances / 2)).clamp(max=LARGEST_ALPHA)
    alpha = torch.where(alpha >= SMALLEST_ALPHA, alpha, 0)
    transmittance_after = torch.cumprod(1 - alpha, 0)
    return torch.where(transmittance_after > SMALLEST_TRANSMITTANCE, alpha * transmittance_after / (1 - alpha), 0)


def composite(weights: Tensor, projected: Projected, background: Colour) -> Frame:
    alpha = weights.sum(0)
    colour = torch.einsum("nhw,nc->chw", weights, projected.colours)
    colour = colour + (1 - alpha) * colour.new_tensor(background)[:, None, None]
    return Frame(colour, alpha, torch.einsum("nhw,n->hw", weights, projected.depths))


def render(values: Tensor, settings: RasterSettings, background: Colour, motion: CameraMotion | None = None) -> Frame:
    projected = project(values, settings, motion)
    offsets = pixel_offsets(projected.centres, settings.camera)
    return composite(blend_weights(offsets, projected.conics, projected.opacities), projected, background)


def adam_moves(
    values: Tensor,
    moments: Tensor,
    gradients: Tensor,
    seen: Tensor,
    steps: int,
    adam: AdamSettings,
    shares_second_moment: bool = False,
) -> Tensor:
    """What step number `steps` adds to each row that takes it. `moments` is `[2, N, columns]`."""
    gradients = gradients.clone()
    axes = rotation_matrices(values[:, ROTATION:OPACITY]) if adam.axis_power else torch.eye(3, dtype=values.dtype)
    gradients[:, MEAN:SCALE] = (gradients[:, None, MEAN:SCALE] @ axes)[:, 0]
    squares = gradients**2
    if shares_second_moment:
        by_harmonic = squares[:, column_count(0) :].unflatten(1, (-1, 3))
        by_harmonic[:] = by_harmonic.mean(2, keepdim=True)
    beta1, beta2 = adam.betas
    first_moments = (beta1 * moments[0] + (1 - beta1) * gradients) / (1 - beta1**steps)
    second_moments = (beta2 * moments[1] + (1 - beta2) * squares) / (1 - beta2**steps)
    learning_rates = torch.from_numpy(adam.learning_rates.by_column()[: values.shape[1]])
    moves = -learning_rates * first_moments / (second_moments.sqrt() + ADAM_EPSILON)

    log_scales = values[:, SCALE:ROTATION]
    longest = log_scales.amax(1, keepdim=True)
    by_size = ((longest.exp() / adam.size) ** adam.size_power).clamp(1 / SIZE_FACTOR_RANGE, SIZE_FACTOR_RANGE)
    by_axis = (log_scales - longest).clamp(min=-LARGEST_LOG_THINNESS).exp() ** adam.axis_power
    moves[:, MEAN:SCALE] = (axes @ (by_size * by_axis * moves[:, MEAN:SCALE])[..., None])[..., 0]
    moves[seen, column_count(0) :] -= adam.sh_decay * values[seen, column_count(0) :]
    return moves
