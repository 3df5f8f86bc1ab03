"""The CPU's `Projector`."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from splattrain.backends.cpu import plain, projection_backward
from splattrain.backends.cpu.adam import BLOCKS_PER_CLAIM
from splattrain.backends.cpu.lanes import LANES
from splattrain.backends.cpu.layout import SPLAT_SIZE, IntersectionGradients, block_count
from splattrain.backends.cpu.model import CpuModel, CpuParameters, UploadedParameters, as_array
from splattrain.backends.cpu.packed import PackedGradients, PackedProjected, uncounted_splats
from splattrain.backends.cpu.pool import Pool
from splattrain.backends.cpu.projection import project
from splattrain.backends.cpu.projection_backward import CAMERA_COLUMNS, CAMERA_POSITION, CAMERA_ROTATION
from splattrain.backends.cpu.viewpoint import viewpoint_of
from splattrain.backends.cpu.workspace import Lease, ReusedArray, aligned
from splattrain.backends.flag import Flag
from splattrain.backends.model import AdamSettings, Gradients, Model, Parameters
from splattrain.backends.rasterizer import CameraGradient, Projected, ProjectedGradients, Projector, RasterSettings
from splattrain.geometry.gaussians import column_count


@dataclass(eq=False)
class _OwnProjected(PackedProjected):
    """The backward pass projects again in place of storing, so it needs the same values."""

    parameters: CpuParameters
    version: int


def _padded_noise(noise: Tensor | None, count: int) -> np.ndarray:
    if noise is None:
        return np.zeros(0, np.float32)
    if noise.shape != (count,):
        raise ValueError(f"noise of shape {tuple(noise.shape)} does not fit {count} Gaussians")
    padded = np.zeros(block_count(count) * LANES, np.float32)
    padded[:count] = as_array(noise)
    return padded


def _checked(model: Model, projected: Projected) -> tuple[CpuModel, _OwnProjected]:
    if not isinstance(model, CpuModel) or not isinstance(projected, _OwnProjected):
        raise TypeError("the CPU's projector takes back only the CPU's model, and what it projected itself")
    projected.check_current()
    if projected.parameters is not model or projected.version != model.version:
        raise RuntimeError("stale projected Gaussians: they are not those of the model as it is now")
    return model, projected


def _intersection_gradients(projected: PackedProjected, gradients: ProjectedGradients) -> IntersectionGradients:
    if isinstance(gradients, PackedGradients) and gradients.projected is projected:
        gradients.check_current()
        return gradients.intersections
    return plain.pack_gradients(gradients.plain(), projected.splats, projected.count)


def _camera_sums(count: int, with_camera: bool) -> np.ndarray:
    claims = math.ceil(block_count(count) / BLOCKS_PER_CLAIM) if with_camera else 0
    return aligned(claims, CAMERA_COLUMNS, LANES)


def _camera_gradient(camera_sums: np.ndarray) -> CameraGradient:
    total = torch.from_numpy(camera_sums.sum((0, 2), dtype=np.float64)).float()
    return CameraGradient(total[CAMERA_POSITION:CAMERA_ROTATION], total[CAMERA_ROTATION:CAMERA_COLUMNS])


class CpuProjector(Projector):
    def __init__(self, pool: Pool) -> None:
        self.pool = pool
        self._lease = Lease()
        self._splat_rows = ReusedArray()
        self._gradients = ReusedArray()

    def upload(self, values: Tensor, sh_degree: int) -> Parameters:
        return UploadedParameters(self.pool, values, sh_degree)

    def forward(self, parameters: Parameters, settings: RasterSettings) -> Projected:
        if not isinstance(parameters, CpuParameters):
            raise TypeError(f"the CPU's projector cannot take {type(parameters).__name__}")
        if not 0 <= settings.sh_degree <= parameters.sh_degree:
            raise ValueError(f"cannot render SH degree {settings.sh_degree} of {parameters.sh_degree}")
        view = viewpoint_of(settings)
        count = int(parameters.count)
        noise = _padded_noise(settings.opacity_noise, count)
        blocks = block_count(count)
        self._lease = self._lease.renewed()
        rows = self._splat_rows.take(self._lease, blocks * LANES, SPLAT_SIZE)
        splats = uncounted_splats(rows, np.empty(blocks, np.int64), view, self.pool.threads)
        self.pool.run(project, parameters.values, noise, count, view, splats)
        return _OwnProjected(settings, view, splats, count, self._lease, parameters, parameters.version)

    def backward(
        self, model: Model, projected: Projected, gradients: ProjectedGradients, with_camera: bool = False
    ) -> tuple[Gradients, CameraGradient | None]:
        model, projected = _checked(model, projected)
        intersections = _intersection_gradients(projected, gradients)
        camera_sums = _camera_sums(model.count, with_camera)
        blocks = block_count(model.count)
        values = self._gradients.take(self._lease, blocks, column_count(projected.settings.sh_degree), LANES)
        seen = np.empty((blocks, LANES), np.float32)
        self.pool.run(
            projection_backward.backward, model.tables, projected.view, intersections, camera_sums, values, seen
        )
        model_gradients = Gradients([torch.from_numpy(values)], torch.from_numpy(seen))
        return model_gradients, _camera_gradient(camera_sums) if with_camera else None

    def backward_and_step(
        self,
        model: Model,
        projected: Projected,
        gradients: ProjectedGradients,
        adam: AdamSettings,
        only_if: Flag | None = None,
        with_camera: bool = False,
    ) -> CameraGradient | None:
        model, projected = _checked(model, projected)
        intersections = _intersection_gradients(projected, gradients)
        camera_sums = _camera_sums(model.count, with_camera)
        if only_if is None or only_if.read():
            step = model.begin_step(adam, column_count(projected.settings.sh_degree))
            self.pool.run(
                projection_backward.backward_and_step, model.tables, projected.view, intersections, camera_sums, step
            )
        return _camera_gradient(camera_sums) if with_camera else None

    def release(self) -> None:
        self._lease = self._lease.renewed()
        self._splat_rows.release()
        self._gradients.release()
