"""Gaussians with what draws them: all on the device if they fit there, and otherwise a piece at a time."""

from typing import NamedTuple

import numpy as np
import torch

from splattrain.backends.model import Parameters
from splattrain.backends.rasterizer import Frame, Rasterizer, RasterSettings
from splattrain.geometry.camera import Camera
from splattrain.geometry.gaussians import Gaussians, row_bytes
from splattrain.geometry.splat import RenderMode, mode_of
from splattrain.photo import Colour
from splattrain.rendering.pieces import Pieces
from splattrain.support import arrays

_HOST_COPIES = 2  # of a piece's rows: as they are gathered, and in the back end's layout
_SCREEN_BYTES = 200  # for each Gaussian: its projection, and its intersections with tiles
_CARD_SHARE = 0.5  # of a GPU's free memory. The rest is for pictures, and for Gaussians that cover many tiles
_FEWEST_ON_A_CARD = 2**14


class Drawable(NamedTuple):
    """Gaussians on a device, with what draws them."""

    rasterizer: Rasterizer
    parameters: Parameters
    mode: RenderMode

    @staticmethod
    def uploaded(gaussians: Gaussians, rasterizer: Rasterizer) -> "Drawable":
        values = torch.from_numpy(np.require(gaussians.table, np.float32, ["C", "W"]))
        return Drawable(rasterizer, rasterizer.projector.upload(values, gaussians.sh_degree), mode_of(gaussians))

    @property
    def device(self) -> torch.device:
        return self.parameters.device

    def draw(self, camera: Camera, background: Colour) -> torch.Tensor:
        return self.frame(camera, background).colour

    def frame(self, camera: Camera, background: Colour, with_depth: bool = False) -> Frame:
        raster_settings = RasterSettings(camera, self.parameters.sh_degree, self.mode)
        return self.rasterizer.draw(self.parameters, raster_settings, background, with_depth)


class DrawableInPieces(NamedTuple):
    """It uploads what each view needs."""

    rasterizer: Rasterizer
    pieces: Pieces
    device: torch.device

    def draw(self, camera: Camera, background: Colour) -> torch.Tensor:
        return self.frame(camera, background).colour

    def _slab_frame(self, rows: np.ndarray, camera: Camera, background: Colour, with_depth: bool) -> Frame:
        slab = Drawable.uploaded(self.pieces.gaussians.select(rows), self.rasterizer)
        return slab.frame(camera, background, with_depth)

    def frame(self, camera: Camera, background: Colour, with_depth: bool = False) -> Frame:
        backdrop = torch.tensor(background, dtype=torch.float32, device=self.device)[:, None, None]
        colour = backdrop.repeat(1, camera.height, camera.width)
        alpha = torch.zeros_like(colour[0])
        depth = torch.zeros_like(alpha) if with_depth else None
        for (rows, columns), slabs in self.pieces.of_view(camera):
            for slab in reversed(slabs):  # each goes over those behind it
                front = self._slab_frame(slab, camera, background, with_depth)
                transmittance = 1 - front.alpha[rows, columns]
                behind = colour[:, rows, columns] - backdrop
                colour[:, rows, columns] = front.colour[:, rows, columns] + transmittance * behind
                alpha[rows, columns] = front.alpha[rows, columns] + transmittance * alpha[rows, columns]
                if depth is not None and front.depth is not None:
                    depth[rows, columns] = front.depth[rows, columns] + transmittance * depth[rows, columns]
                del front  # it may hold on to the slab's Gaussians
        return Frame(colour, alpha, depth)


AnyDrawable = Drawable | DrawableInPieces


def _capacity(gaussians: Gaussians, device: torch.device) -> int:
    """How many of them can be drawn at once."""
    row_size = row_bytes(gaussians.sh_degree)
    if device.type != "cuda":
        return arrays.allowance() // (_HOST_COPIES * row_size + _SCREEN_BYTES)
    on_card = int(_CARD_SHARE * torch.cuda.mem_get_info(device)[0]) // (row_size + _SCREEN_BYTES)
    return min(max(on_card, _FEWEST_ON_A_CARD), arrays.allowance() // row_size)


def drawable_of(gaussians: Gaussians, rasterizer: Rasterizer) -> AnyDrawable:
    device = Drawable.uploaded(gaussians.select(np.zeros(0, int)), rasterizer).device
    capacity = _capacity(gaussians, device)
    if len(gaussians) <= capacity:
        return Drawable.uploaded(gaussians, rasterizer)
    return DrawableInPieces(rasterizer, Pieces(gaussians, capacity), device)
