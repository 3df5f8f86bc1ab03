"""Compositing with our own Triton kernels."""

import math
from typing import NamedTuple

from torch import Tensor

from splattrain.backends.gpu.screen import FrameRecord, blank_frame, unmasked
from splattrain.backends.gpu.triton import blend_kernels as kernels
from splattrain.backends.gpu.triton.binning import IntersectionCapacity, sort_into_tiles, tile_grid
from splattrain.backends.gpu.triton.layout import SUMS, TILE, Blocks
from splattrain.backends.gpu.triton.sums import ScreenSums
from splattrain.backends.rasterizer import Blender, Frame, FrameGradients, Projected, ProjectedGradients, RasterSettings
from splattrain.photo import Colour


class _Launch(NamedTuple):
    """What the two passes have in common."""

    programs: int
    arguments: dict[str, Tensor | int]
    settings: RasterSettings
    rows: int


class TritonBlender(Blender):
    tile_size = TILE.value

    def __init__(self, blocks: Blocks) -> None:
        self._blocks = blocks
        self._capacity = IntersectionCapacity()
        self._record: FrameRecord[_Launch] = FrameRecord()

    def forward(self, projected: Projected, background: Colour, with_depth: bool = False) -> Frame:
        self._record.clear()
        settings = projected.settings
        camera = settings.camera
        screen = unmasked(projected)
        count = len(screen.centres)
        if count == 0:
            return blank_frame(camera, background, with_depth, screen.centres.device)

        blocks = self._blocks
        lists = sort_into_tiles(screen, camera, blocks, self._capacity if settings.for_training else None)
        size = (camera.height, camera.width)
        frame = Frame(
            colour=screen.colours.new_empty(3, *size),
            alpha=screen.colours.new_empty(size),
            depth=screen.colours.new_empty(size) if with_depth else None,
        )
        programs = math.prod(tile_grid(camera)) * TILE.value**2 // blocks.pixels
        arguments: dict[str, Tensor | int] = {
            "centres": screen.centres,
            "conics": screen.conics,
            "opacities": screen.opacities,
            "colours": screen.colours,
            "depths": screen.depths,
            "tile_starts": lists.starts,
            "tile_splats": lists.splats,
            "image": frame.colour,
            "alpha_image": frame.alpha,
            "width": camera.width,
            "height": camera.height,
            "block_pixels": blocks.pixels,
            "block_splats": blocks.splats,
            "num_warps": 1,
        }
        red, green, blue = map(float, background)
        kernels.blend[(programs,)](
            wanted_intersections=lists.wanted,
            capacity=len(lists.splats),
            depth_image=frame.depth,
            background_red=red,
            background_green=green,
            background_blue=blue,
            **arguments,
        )
        if settings.for_training:
            self._record.keep(frame, _Launch(programs, arguments, settings, count))
        return frame

    def backward(self, frame: Frame, gradients: FrameGradients, error: Tensor) -> ProjectedGradients:
        launch = self._record.take(frame, gradients)
        sums = frame.colour.new_zeros(launch.rows, SUMS.value)
        kernels.blend_backward[(launch.programs,)](
            depth_image=None if gradients.depth is None else frame.depth,
            d_image=gradients.colour.contiguous(),
            d_alpha_image=frame.alpha if gradients.alpha is None else gradients.alpha.contiguous(),
            has_d_alpha=int(gradients.alpha is not None),
            d_depth_image=None if gradients.depth is None else gradients.depth.contiguous(),
            error_image=error.contiguous() if launch.settings.with_statistics else None,
            screen_sums=sums,
            **launch.arguments,
        )
        return ScreenSums(sums)

    def take_overflows(self) -> int:
        return self._capacity.take_overflows()

    def release(self) -> None:
        self._record.clear()
        self._capacity.forget()
