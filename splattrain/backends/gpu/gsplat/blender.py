"""Sorting into tiles and compositing with gsplat's kernels.

gsplat blends any number of channels. After the colours come the depth, if it is wanted, and for the growth
statistics a channel of zeros. That one adds nothing to the other gradients, and when it is given the pixels' errors as
its gradient, the backward pass sums them under each Gaussian.
"""

import math
from typing import NamedTuple

import gsplat
import torch
from torch import Tensor

from splattrain.backends.channels import PlainGradients
from splattrain.backends.flag import upload
from splattrain.backends.gpu.screen import FrameRecord, blank_frame, unmasked
from splattrain.backends.rasterizer import (
    Blender,
    Frame,
    FrameGradients,
    Projected,
    ProjectedGradients,
    ScreenGaussians,
    ScreenGradients,
)
from splattrain.geometry.camera import Camera
from splattrain.photo import Colour

_COLOUR_CHANNELS = slice(0, 3)
_DEPTH_CHANNEL = 3
_ERROR_CHANNEL = -1


class _Inputs(NamedTuple):
    """What gsplat blends, as a batch of one image."""

    centres: Tensor  # [1, N, 2]
    conics: Tensor  # [1, N, 3]
    channels: Tensor  # [1, N, C]
    opacities: Tensor  # [1, N]


class _Graph(NamedTuple):
    """Autograd's record of a forward pass."""

    inputs: _Inputs
    image: Tensor  # [1, H, W, C]
    alpha: Tensor  # [1, H, W, 1]
    with_statistics: bool


def _inputs(screen: ScreenGaussians, with_depth: bool, for_training: bool, with_statistics: bool) -> _Inputs:
    channels = [screen.colours]
    if with_depth:
        channels.append(screen.depths[:, None])
    if with_statistics:
        channels.append(torch.zeros_like(screen.depths[:, None]))
    joined = torch.cat(channels, 1) if len(channels) > 1 else screen.colours
    tensors = (screen.centres, screen.conics, joined, screen.opacities)
    return _Inputs(*(tensor[None].detach().requires_grad_(for_training) for tensor in tensors))


def _backgrounds(background: Colour, channels: int, device: torch.device) -> Tensor | None:
    if not any(background):
        return None
    padding = [0.0] * (channels - len(background))
    return upload([[*background, *padding]], device)


class GsplatBlender(Blender):
    def __init__(self, tile_size: int) -> None:
        self.tile_size = tile_size
        self._record: FrameRecord[_Graph] = FrameRecord()

    def _sort_into_tiles(self, screen: ScreenGaussians, camera: Camera) -> tuple[Tensor, Tensor]:
        """Where each tile's list starts, and the lists: rows, nearest first. This waits for the device."""
        across = math.ceil(camera.width / self.tile_size)
        down = math.ceil(camera.height / self.tile_size)
        _, sort_keys, rows = gsplat.isect_tiles(
            screen.centres[None], screen.radii[None], screen.depths[None], self.tile_size, across, down, packed=False
        )
        return gsplat.isect_offset_encode(sort_keys, 1, across, down), rows

    def forward(self, projected: Projected, background: Colour, with_depth: bool = False) -> Frame:
        self._record.clear()
        camera = projected.settings.camera
        for_training = projected.settings.for_training
        with_statistics = for_training and projected.settings.with_statistics
        screen = unmasked(projected)
        device = screen.centres.device
        if len(screen.centres) == 0:
            return blank_frame(camera, background, with_depth, device)

        inputs = _inputs(screen, with_depth, for_training, with_statistics)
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
                absgrad=with_statistics,
            )
        planes = image.detach()[0].permute(2, 0, 1)
        frame = Frame(
            colour=planes[_COLOUR_CHANNELS],
            alpha=alpha.detach()[0, :, :, 0],
            depth=planes[_DEPTH_CHANNEL] if with_depth else None,
        )
        if for_training:
            self._record.keep(frame, _Graph(inputs, image, alpha, with_statistics))
        return frame

    def backward(self, frame: Frame, gradients: FrameGradients, error: Tensor) -> ProjectedGradients:
        graph = self._record.take(frame, gradients)
        d_image = torch.empty_like(graph.image)
        d_planes = d_image[0].permute(2, 0, 1)
        d_planes[_COLOUR_CHANNELS] = gradients.colour
        if graph.with_statistics:
            d_planes[_ERROR_CHANNEL] = error
        if frame.depth is not None:
            d_planes[_DEPTH_CHANNEL] = 0 if gradients.depth is None else gradients.depth
        d_alpha = torch.zeros_like(graph.alpha) if gradients.alpha is None else gradients.alpha[None, :, :, None]

        batches = torch.autograd.grad([graph.image, graph.alpha], graph.inputs, [d_image, d_alpha])
        d_centres, d_conics, d_channels, d_opacities = (batch[0] for batch in batches)
        zeros = d_centres.new_zeros(()).expand_as(d_centres)
        screen = ScreenGradients(
            centres=d_centres,
            conics=d_conics,
            opacities=d_opacities,
            colours=d_channels[:, _COLOUR_CHANNELS],
            depths=zeros[:, 0] if frame.depth is None else d_channels[:, _DEPTH_CHANNEL],
            absolute_centres=zeros,
            errors=zeros[:, 0],
        )
        if graph.with_statistics:
            absolute_centres = graph.inputs.centres.absgrad[0]  # type: ignore[attr-defined]
            screen = screen._replace(absolute_centres=absolute_centres, errors=d_channels[:, _ERROR_CHANNEL])
        return PlainGradients(screen)

    def release(self) -> None:
        self._record.clear()
        torch.cuda.empty_cache()
