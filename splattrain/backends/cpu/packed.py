"""What the CPU's projector and blender hand to each other, in the kernels' own layout."""

from dataclasses import dataclass

import numpy as np

from splattrain.backends.cpu import plain
from splattrain.backends.cpu.binning import CHUNKS_PER_THREAD
from splattrain.backends.cpu.layout import IntersectionGradients, Splats, tile_count
from splattrain.backends.cpu.viewpoint import Viewpoint
from splattrain.backends.cpu.workspace import Lease
from splattrain.backends.rasterizer import (
    Projected,
    ProjectedGradients,
    RasterSettings,
    ScreenGaussians,
    ScreenGradients,
)


def uncounted_splats(rows: np.ndarray, visible: np.ndarray, view: Viewpoint, threads: int) -> Splats:
    """With intersection counts of zero."""
    tiles = view.tiles_across * tile_count(view.height)
    return Splats(rows, rows.view(np.int32), visible, np.zeros((CHUNKS_PER_THREAD * threads, tiles), np.int32))


@dataclass(eq=False)
class PackedProjected(Projected):
    settings: RasterSettings
    view: Viewpoint
    splats: Splats
    count: int
    lease: Lease

    def check_current(self) -> None:
        self.lease.check("projected Gaussians")

    def plain(self) -> ScreenGaussians:
        self.check_current()
        return plain.unpack_splats(self.splats, self.count)


@dataclass(eq=False)
class PackedGradients(ProjectedGradients):
    projected: PackedProjected
    intersections: IntersectionGradients
    lease: Lease

    def check_current(self) -> None:
        self.lease.check("gradients of projected Gaussians")
        self.projected.check_current()

    def plain(self) -> ScreenGradients:
        self.check_current()
        return plain.unpack_gradients(self.intersections, self.projected.splats, self.projected.count)
