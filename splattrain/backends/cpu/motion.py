"""The CPU's `MotionKernels`."""

import numpy as np
import torch
from torch import Tensor

from splattrain.backends.cpu import motion_kernels
from splattrain.backends.cpu.lanes import LANES
from splattrain.backends.cpu.layout import triple
from splattrain.backends.cpu.loss import photo_arrays
from splattrain.backends.cpu.motion_kernels import Lens
from splattrain.backends.cpu.planes import PlaneStore
from splattrain.backends.cpu.pool import Pool
from splattrain.backends.cpu.workspace import Lease, ReusedArray
from splattrain.backends.motion import COLUMNS, FIT_MARGIN, Comparison, MotionKernels, smear_reach
from splattrain.geometry.camera import Camera


def _lens_of(camera: Camera) -> Lens:
    intrinsics = map(float, (camera.fx, camera.fy, camera.cx, camera.cy))
    return Lens(int(camera.width), int(camera.height), *intrinsics)


class CpuMotion(MotionKernels):
    """It keeps only working memory. The other kernels' planes come in with no copy, and go back with none."""

    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._planes = PlaneStore()
        self._wide = ReusedArray()

    def smear(self, image: Tensor, camera: Camera, blur: np.ndarray, is_light: bool) -> Tensor:
        if not np.isfinite(blur).all():
            raise ValueError(f"cannot smear by {blur}")
        lens = _lens_of(camera)
        self._planes.resize((lens.height, lens.width))
        margin = smear_reach(camera, blur) + 1  # a step also reads the pixel beside it
        wide = self._wide.take(Lease(), 3, lens.height + 2 * margin, lens.width + 2 * margin + LANES)
        self._pool.run(motion_kernels.extend, self._planes.padded("image", image, 3), lens, margin, is_light, wide)
        smeared = self._planes.get("light" if is_light else "gradient", channels=3)
        self._pool.run(motion_kernels.smear, wide, lens, margin, triple(blur), is_light, smeared.padded)
        return smeared.image()

    def equations(self, comparison: Comparison) -> Tensor:
        image, alpha, depth, photo, camera, travel, grid = comparison
        if min(grid.first_row, grid.first_column) < FIT_MARGIN:
            raise ValueError(f"{grid} starts within the margin")
        size = (int(camera.height), int(camera.width))
        self._planes.resize(size)
        equations = np.empty((len(comparison.rows), len(comparison.columns), COLUMNS), np.float32)
        self._pool.run(
            motion_kernels.motion_equations,
            self._planes.padded("image", image, channels=3),
            self._planes.padded("alpha", alpha),
            self._planes.padded("depth", depth),
            photo_arrays(photo, None, size),
            _lens_of(camera),
            triple(travel[:3]),
            triple(travel[3:]),
            grid,
            equations,
        )
        return torch.from_numpy(equations).flatten(0, 1)
