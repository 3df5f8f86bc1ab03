"""A slow, plain renderer for autograd, in float64: the oracle for both back ends.

It evaluates every Gaussian at every pixel, so it suits only tiny scenes.
"""

import torch
from torch import Tensor

from splattrain.camera import Camera
from splattrain.gaussians import MEAN, OPACITY, ROTATION, SCALE, SH, rotation_matrices, sh_basis
from splattrain.photo import Colour


def project(values: Tensor, camera: Camera) -> tuple[Tensor, Tensor, Tensor]:
    """Centres `[N, 2]`, covariances `[N, 2, 2]` and depths `[N]`."""
    rotation = values.new_tensor(camera.rotation)
    focal, centre = values.new_tensor([camera.fx, camera.fy]), values.new_tensor([camera.cx, camera.cy])
    size = values.new_tensor([camera.width, camera.height])
    points = (values[:, MEAN:SCALE] - values.new_tensor(camera.position)) @ rotation.T
    depths = points[:, 2]
    slopes = points[:, :2] / depths[:, None]
    held = slopes.clamp(-(centre + 0.15 * size) / focal, (1.15 * size - centre) / focal)
    identity = torch.eye(2, dtype=values.dtype)
    jacobians = torch.cat([identity.expand(len(values), 2, 2), -held[..., None]], 2)
    jacobians = jacobians * (focal / depths[:, None])[..., None]
    axes = rotation_matrices(values[:, ROTATION:OPACITY]) * values[:, None, SCALE:ROTATION].exp()
    on_screen = jacobians @ rotation @ axes
    return slopes * focal + centre, on_screen @ on_screen.mT + 0.3 * identity, depths


def blend_weights(offsets: Tensor, conics: Tensor, opacities: Tensor) -> Tensor:
    """`[N, H, W]`, for Gaussians sorted nearest first. `offsets` is `[N, H, W, 2]`, pixel - centre."""
    distances = torch.einsum("nhwi,nij,nhwj->nhw", offsets, conics, offsets)
    alpha = (opacities[:, None, None] * torch.exp(-distances / 2)).clamp(max=0.999)
    alpha = torch.where(alpha >= 1 / 255, alpha, 0)
    after = torch.cumprod(1 - alpha, 0)
    return torch.where(after > 1e-4, alpha * after / (1 - alpha), 0)


def pixel_centres(width: int, height: int, dtype: torch.dtype) -> Tensor:
    columns, rows = torch.arange(width, dtype=dtype), torch.arange(height, dtype=dtype)
    return torch.stack(torch.meshgrid(columns, rows, indexing="xy"), -1) + 0.5


def render(values: Tensor, camera: Camera, sh_degree: int, background: Colour) -> tuple[Tensor, Tensor]:
    """Colour `[3, H, W]` and alpha `[H, W]` of a table of Gaussians."""
    depths = project(values.detach(), camera)[2]
    order = depths.argsort(stable=True)
    values = values[order[depths[order] >= camera.near]]
    centres, covariances, _ = project(values, camera)
    bands = (sh_degree + 1) ** 2
    basis = sh_basis(values[:, MEAN:SCALE] - values.new_tensor(camera.position))[:, :bands]
    coefficients = values[:, SH : SH + 3 * bands].reshape(len(values), bands, 3)
    colours = (torch.einsum("nk,nkc->nc", basis, coefficients) + 0.5).clamp(min=0)
    offsets = pixel_centres(camera.width, camera.height, values.dtype) - centres[:, None, None]
    weights = blend_weights(offsets, torch.linalg.inv(covariances), values[:, OPACITY].sigmoid())
    alpha = weights.sum(0)
    colour = torch.einsum("nhw,nc->chw", weights, colours)
    return colour + (1 - alpha) * values.new_tensor(background)[:, None, None], alpha
