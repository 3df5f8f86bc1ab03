"""Blending other values of the Gaussians than their colours, such as their normals, with any device's blender.

The extra channels take the colours' place in a pass of their own. So a step without them pays nothing for them.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from splattrain.backends.rasterizer import (
    Blender,
    Frame,
    FrameGradients,
    Projected,
    ProjectedGradients,
    RasterSettings,
    ScreenGaussians,
    ScreenGradients,
)

_NO_BACKGROUND = (0.0, 0.0, 0.0)
_SHARED_FIELDS = ("centres", "conics", "opacities", "depths")  # those that the two passes have in common


@dataclass(eq=False)
class PlainProjected(Projected):
    settings: RasterSettings
    screen: ScreenGaussians

    def plain(self) -> ScreenGaussians:
        return self.screen


@dataclass(eq=False)
class PlainGradients(ProjectedGradients):
    screen: ScreenGradients

    def plain(self) -> ScreenGradients:
        return self.screen


def channel_gradients(
    blender: Blender, projected: Projected, channels: Tensor, loss: Callable[[Frame], Tensor]
) -> ScreenGradients:
    """Those of a loss, in plain torch, on a frame whose colour is the blend of `channels`, `[N, 3]`.

    The channels' gradients are in the field of the colours'. The blender's earlier frame is no longer valid afterwards.
    """
    recoloured = PlainProjected(projected.settings, projected.plain()._replace(colours=channels))
    frame = blender.forward(recoloured, _NO_BACKGROUND, with_depth=True)
    assert frame.depth is not None
    colour, alpha, depth = (plane.clone().requires_grad_() for plane in (frame.colour, frame.alpha, frame.depth))
    with torch.enable_grad():
        total = loss(Frame(colour, alpha, depth))
    by_plane = torch.autograd.grad(total, (colour, alpha, depth), materialize_grads=True)
    return blender.backward(frame, FrameGradients(*by_plane), error=torch.zeros_like(frame.alpha)).plain()


def summed(own: ScreenGradients, of_channels: ScreenGradients) -> ScreenGradients:
    """The gradients of the colours, and the growth statistics, stay `own`."""
    return own._replace(**{name: getattr(own, name) + getattr(of_channels, name) for name in _SHARED_FIELDS})


def added(gradients: ProjectedGradients, of_channels: ScreenGradients) -> ProjectedGradients:
    return PlainGradients(summed(gradients.plain(), of_channels))
