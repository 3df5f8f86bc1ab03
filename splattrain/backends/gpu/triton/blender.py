"""Compositing with our own Triton kernels."""

import math
from typing import NamedTuple

from torch import Tensor

from splattrain.backends.gpu.screen import TRITON_TILE_SIZE, FrameRecord, blank_frame, unmasked
from splattrain.backends.gpu.triton import blend_kernels as kernels
from splattrain.backends.gpu.triton.binning import IntersectionCapacity, sort_into_tiles, tile_grid
from splattrain.backends.gpu.triton.layout import PIXELS_PER_LANE, SUMS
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
    tile_size = TRITON_TILE_SIZE

    def __init__(self, lanes: int) -> None:
        self._lanes = lanes
        self._programs_per_tile = self.tile_size**2 // (PIXELS_PER_LANE.value * lanes)
        self._capacity = IntersectionCapacity()
        self._record: FrameRecord[_Launch] = FrameRecord()

    def forward(self, projected: Projected, background: Colour, with_depth: bool = False) -> Frame:
        self._record.clear()
        settings = projected.settings
        camera = settings.camera
        screen = unmasked(projected)
        count = screen.centres.shape[0]
        if count == 0:
            return blank_frame(camera, background, with_depth, screen.centres.device)

        lists = sort_into_tiles(screen, camera, self._lanes, self._capacity if settings.for_training else None)
        size = (camera.height, camera.width)
        frame = Frame(
            colour=screen.colours.new_empty(3, *size),
            alpha=screen.colours.new_empty(size),
            depth=screen.colours.new_empty(size) if with_depth else None,
        )
        programs = math.prod(tile_grid(camera)) * self._programs_per_tile
        arguments: dict[str, Tensor | int] = {
            "splats": lists.splats,
            "tile_starts": lists.starts,
            "tile_splats": lists.indices,
            "image": frame.colour,
            "alpha_image": frame.alpha,
            "depth_image": frame.alpha if frame.depth is None else frame.depth,
            "width": camera.width,
            "height": camera.height,
            "lanes": self._lanes,
            "num_warps": 1,
        }
        red, green, blue = map(float, background)
        kernels.blend[(programs,)](
            wanted_intersections=lists.wanted,
            capacity=lists.indices.shape[0],
            with_depth=int(with_depth),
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
            d_image=gradients.colour.contiguous(),
            d_alpha_image=frame.alpha if gradients.alpha is None else gradients.alpha.contiguous(),
            has_d_alpha=int(gradients.alpha is not None),
            d_depth_image=frame.alpha if gradients.depth is None else gradients.depth.contiguous(),
            has_d_depth=int(gradients.depth is not None),
            error_image=error.contiguous(),
            with_statistics=int(launch.settings.with_statistics),
            screen_sums=sums,
            **launch.arguments,
        )
        return ScreenSums(sums)

    def take_overflows(self) -> int:
        return self._capacity.take_overflows()

    def release(self) -> None:
        self._record.clear()
        self._capacity.forget()
