"""Sorting into tiles and compositing with gsplat's kernels.

gsplat blends any number of channels. After the colours come the depth, if it is wanted, and in training a channel of
zeros. That one adds nothing to the other gradients, and when it is given the pixels' errors as its gradient, the
backward pass sums them under each Gaussian.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import gsplat
import torch
from torch import Tensor

from splattrain.backends.gpu.gsplat_projector import GsplatProjected
from splattrain.backends.gpu.upload import upload
from splattrain.backends.rasterizer import (
    Blender,
    Frame,
    FrameGradients,
    Projected,
    ProjectedGradients,
    ScreenGaussians,
    ScreenGradients,
)
from splattrain.camera import Camera
from splattrain.photo import Colour

_COLOUR_CHANNELS = slice(0, 3)
_DEPTH_CHANNEL = 3
_ERROR_CHANNEL = -1


@dataclass(eq=False)
class _Gradients(ProjectedGradients):
    screen: ScreenGradients

    def plain(self) -> ScreenGradients:
        return self.screen


class _Inputs(NamedTuple):
    """What gsplat blends, as a batch of one image."""

    centres: Tensor  # [1, N, 2]
    conics: Tensor  # [1, N, 3]
    channels: Tensor  # [1, N, C]
    opacities: Tensor  # [1, N]


class _Graph(NamedTuple):
    """Autograd's record of a forward pass."""

    frame: Frame
    versions: tuple[int, int]  # of `image` and `alpha`
    inputs: _Inputs
    image: Tensor  # [1, H, W, C]
    alpha: Tensor  # [1, H, W, 1]


def _versions(image: Tensor, alpha: Tensor) -> tuple[int, int]:
    """torch counts the changes that are made in place to a tensor or to any view of it."""
    return image._version, alpha._version


def _inputs(screen: ScreenGaussians, with_depth: bool, for_training: bool) -> _Inputs:
    channels = [screen.colours]
    if with_depth:
        channels.append(screen.depths[:, None])
    if for_training:
        channels.append(torch.zeros_like(screen.depths[:, None]))
    tensors = (screen.centres, screen.conics, torch.cat(channels, 1), screen.opacities)
    # gsplat sets `absgrad` on a contiguous copy of the centres, unless they are contiguous already.
    return _Inputs(*(tensor[None].contiguous().detach().requires_grad_(for_training) for tensor in tensors))


def _backgrounds(background: Colour, channels: int, device: torch.device) -> Tensor | None:
    if not any(background):
        return None
    padding = [0.0] * (channels - len(background))
    return upload([[*background, *padding]], device)


def _blank_frame(camera: Camera, background: Colour, with_depth: bool, device: torch.device) -> Frame:
    alpha = torch.zeros(camera.height, camera.width, device=device)
    colour = alpha + upload(background, device)[:, None, None]
    return Frame(colour, alpha, torch.zeros_like(alpha) if with_depth else None)


class GsplatBlender(Blender):
    def __init__(self, tile_size: int) -> None:
        self.tile_size = tile_size
        self._graph: _Graph | None = None

    def _sort_into_tiles(self, screen: ScreenGaussians, camera: Camera) -> tuple[Tensor, Tensor]:
        """Where each tile's list starts, and the lists: rows, nearest first. This waits for the device."""
        across = math.ceil(camera.width / self.tile_size)
        down = math.ceil(camera.height / self.tile_size)
        _, sort_keys, rows = gsplat.isect_tiles(
            screen.centres[None], screen.radii[None], screen.depths[None], self.tile_size, across, down, packed=False
        )
        return gsplat.isect_offset_encode(sort_keys, 1, across, down), rows

    def forward(self, projected: Projected, background: Colour, with_depth: bool = False) -> Frame:
        self._graph = None
        camera = projected.projection.camera
        for_training = projected.projection.for_training
        # The kernels never read a culled row.
        screen = projected.unmasked if isinstance(projected, GsplatProjected) else projected.plain()
        device = screen.centres.device
        if len(screen.centres) == 0:
            return _blank_frame(camera, background, with_depth, device)

        inputs = _inputs(screen, with_depth, for_training)
        backgrounds = _backgrounds(background, inputs.channels.shape[-1], device)
        tile_starts, tile_rows = self._sort_into_tiles(screen, camera)
        with torch.set_grad_enabled(for_training):
            image, alpha = gsplat.rasterize_to_pixels(
                inputs.centres,
                inputs.conics,
                inputs.channels,
                inputs.opacities,
                camera.width,
                camera.height,
                self.tile_size,
                tile_starts,
                tile_rows,
                backgrounds=backgrounds,
                packed=False,
                absgrad=for_training,
            )
        planes = image.detach()[0].permute(2, 0, 1)
        frame = Frame(
            colour=planes[_COLOUR_CHANNELS],
            alpha=alpha.detach()[0, :, :, 0],
            depth=planes[_DEPTH_CHANNEL] if with_depth else None,
        )
        if for_training:
            self._graph = _Graph(frame, _versions(image, alpha), inputs, image, alpha)
        return frame

    def _take_graph(self, frame: Frame) -> _Graph:
        graph = self._graph
        if graph is None or graph.frame is not frame:
            raise RuntimeError("a backward pass needs the latest frame, drawn for training and not yet used")
        if graph.versions != _versions(graph.image, graph.alpha):
            raise RuntimeError("the frame was changed in place before its backward pass")
        self._graph = None
        return graph

    def backward(self, frame: Frame, gradients: FrameGradients, error: Tensor) -> ProjectedGradients:
        if gradients.depth is not None and frame.depth is None:
            raise ValueError("a frame without a depth takes no gradient for it")
        graph = self._take_graph(frame)
        d_image = torch.empty_like(graph.image)
        d_planes = d_image[0].permute(2, 0, 1)
        d_planes[_COLOUR_CHANNELS] = gradients.colour
        d_planes[_ERROR_CHANNEL] = error
        if frame.depth is not None:
            d_planes[_DEPTH_CHANNEL] = 0 if gradients.depth is None else gradients.depth
        d_alpha = torch.zeros_like(graph.alpha) if gradients.alpha is None else gradients.alpha[None, :, :, None]

        batches = torch.autograd.grad([graph.image, graph.alpha], graph.inputs, [d_image, d_alpha])
        d_centres, d_conics, d_channels, d_opacities = (batch[0] for batch in batches)
        screen = ScreenGradients(
            centres=d_centres,
            conics=d_conics,
            opacities=d_opacities,
            colours=d_channels[:, _COLOUR_CHANNELS],
            depths=torch.zeros_like(d_opacities) if frame.depth is None else d_channels[:, _DEPTH_CHANNEL],
            absolute_centres=graph.inputs.centres.absgrad[0],  # type: ignore[attr-defined]
            errors=d_channels[:, _ERROR_CHANNEL],
        )
        return _Gradients(screen)

    def release(self) -> None:
        self._graph = None
        torch.cuda.empty_cache()
