"""Smooths surfaces, for meshes: the Gaussians' blended normal is drawn towards the normal of the rendered depth.

This is the normal consistency loss of 2DGS (Huang et al., 2024) and RaDe-GS (Zhang et al., 2024).
"""

import torch
from torch import Tensor
from torch.nn.functional import max_pool2d, normalize

from splattrain.backends.backend import Backend
from splattrain.backends.channels import channel_gradients
from splattrain.backends.flag import upload
from splattrain.backends.rasterizer import Frame, Projected, ScreenGradients
from splattrain.geometry.camera import Camera
from splattrain.geometry.gaussians import MEAN, OPACITY, ROTATION, SCALE, rotation_matrices
from splattrain.settings.config import Config
from splattrain.training.terms.term import Context, Sample, Term

_START = 0.25  # of the run. Before it, the depth is no surface yet
_EVERY = 4  # steps. Such a step blends twice, and takes several times as long
_LEAST_ALPHA = 0.5  # of a pixel that shows a surface
_LEAST_FACING = 0.25  # the cosine between a ray and the normal. A steeper depth is taken for an object's edge
_TINY = 1e-30
_WINDOW = 3  # pixels along a side: one and its neighbours
_INNER = (..., slice(1, -1), slice(1, -1))  # the pixels that have all their neighbours


def gaussian_normals(geometry: Tensor, camera: Camera) -> Tensor:
    """`[N, 3]`, in the camera's axes: the normal of the plane in which the camera's rays meet each Gaussian's peak.

    It is the inverse covariance times the way to the camera. That is a disc's thin axis, and for a ball the way itself.
    So the loss also flattens the Gaussians.
    """
    position = upload(camera.position, geometry.device).to(geometry.dtype)
    rotation = upload(camera.rotation, geometry.device).to(geometry.dtype)
    to_camera = normalize(position - geometry[:, MEAN:SCALE], dim=1, eps=_TINY)
    axes = rotation_matrices(geometry[:, ROTATION:OPACITY])
    inverse_variances = torch.softmax(-2 * geometry[:, SCALE:ROTATION], 1)  # up to a factor
    along_axes = (axes * to_camera[:, :, None]).sum(1) * inverse_variances
    return normalize((axes * along_axes[:, None]).sum(2), dim=1) @ rotation.T


def _rays(camera: Camera, device: torch.device) -> Tensor:
    """`[3, H, W]`, in the camera's axes, with a depth of 1."""
    x = (torch.arange(camera.width, device=device) + 0.5 - camera.cx) / camera.fx
    y = (torch.arange(camera.height, device=device) + 0.5 - camera.cy) / camera.fy
    x, y = torch.meshgrid(x, y, indexing="xy")
    return torch.stack([x, y, torch.ones_like(x)])


def _surface_normals(points: Tensor) -> Tensor:
    """Of a picture of points, `[3, H, W]`, for its inner pixels."""
    across = points[:, 1:-1, 2:] - points[:, 1:-1, :-2]
    down = points[:, 2:, 1:-1] - points[:, :-2, 1:-1]
    normals = down.roll(-1, 0) * across.roll(1, 0) - down.roll(1, 0) * across.roll(-1, 0)  # their cross product
    return normals * (normals.square().sum(0) + _TINY).rsqrt()


def normal_loss(frame: Frame, camera: Camera, keep: Tensor | None) -> Tensor:
    """The mean over the pixels of the sum of blend weight * (1 - cosine). The frame's colour holds the normals."""
    assert frame.depth is not None
    rays = _rays(camera, frame.alpha.device)
    depth = frame.depth / frame.alpha.clamp(min=_LEAST_ALPHA)
    normals = _surface_normals(rays * (depth / depth.detach().mean().clamp(min=_TINY)))  # alike at any scale
    with torch.no_grad():
        is_covered = -max_pool2d(-frame.alpha[None], _WINDOW, stride=1)[0] > _LEAST_ALPHA
        facing = -(normals * rays[_INNER]).sum(0) * rays[_INNER].square().sum(0).rsqrt()
        is_counted = is_covered & (facing > _LEAST_FACING)
        if keep is not None:
            is_counted &= keep[_INNER] > 0
    errors = frame.alpha[_INNER] - (frame.colour[_INNER] * normals).sum(0)
    return torch.where(is_counted, errors, 0).sum() / frame.alpha.numel()


class Normals(Term):
    name = "normals"

    def __init__(self, context: Context) -> None:
        self._weight = context.config.recipe.normal_weight
        self._batch = context.group.world_size
        self._rows: Tensor | None = None  # this step's gradients

    @classmethod
    def create(cls, context: Context) -> "Normals | None":
        return cls(context) if context.config.smooth_surfaces else None

    @classmethod
    def adds_gaussian_gradients(cls, config: Config) -> bool:
        return config.smooth_surfaces

    def screen_gradients(self, backend: Backend, projected: Projected, sample: Sample) -> ScreenGradients | None:
        self._rows = None
        camera = projected.settings.camera
        is_due = sample.progress >= _START and sample.step // self._batch % _EVERY == 0
        if not is_due or min(camera.width, camera.height) < _WINDOW:
            return None

        def loss(frame: Frame) -> Tensor:
            return _EVERY * self._weight * normal_loss(frame, camera, sample.photo.keep)

        geometry = backend.model.geometry().requires_grad_()
        with torch.enable_grad():
            normals = gaussian_normals(geometry, camera)
        gradients = channel_gradients(backend.rasterizer.blender, projected, normals.detach(), loss)
        (self._rows,) = torch.autograd.grad(normals, geometry, gradients.colours)
        return gradients

    def gaussian_gradients(self, backend: Backend, projected: Projected, frame: Frame, sample: Sample) -> Tensor | None:
        rows = self._rows
        self._rows = None
        return rows
