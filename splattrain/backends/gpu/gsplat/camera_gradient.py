"""The gradient of a camera's pose, from the gradients of the Gaussians that it sees.

Moving a camera changes its image as much as moving every Gaussian the opposite way. Turning it is like turning every
Gaussian the opposite way about the camera's centre, except that no colour changes.
"""

import torch
from torch import Tensor

from splattrain.backends.rasterizer import CameraGradient


def _turn_gradients(quaternions: Tensor, gradients: Tensor) -> Tensor:
    """`[N, 3]`: the gradients by a small turn `w`, in world axes, which takes a quaternion q to (1, w / 2) q."""
    real, vector = quaternions.split([1, 3], 1)
    real_gradient, vector_gradient = gradients.split([1, 3], 1)
    return (real * vector_gradient - real_gradient * vector + torch.linalg.cross(vector, vector_gradient)) / 2


def camera_gradient(
    *,
    rays: Tensor,
    quaternions: Tensor,
    mean_gradients: Tensor,
    mean_gradients_without_colour: Tensor,
    quaternion_gradients: Tensor,
    seen: Tensor,
) -> CameraGradient:
    """`rays` go from the camera to the means. Only the rows in which `seen`, bool `[N]`, is true count."""
    turns = torch.linalg.cross(rays, mean_gradients_without_colour) + _turn_gradients(quaternions, quaternion_gradients)
    return CameraGradient(
        position=-torch.where(seen[:, None], mean_gradients, 0).sum(0),
        rotation=-torch.where(seen[:, None], turns, 0).sum(0),
    )
