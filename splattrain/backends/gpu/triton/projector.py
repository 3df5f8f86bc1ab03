"""Projection in one kernel, and its backward pass with Adam in another."""

from typing import NamedTuple

import torch
from torch import Tensor

from splattrain.backends.flag import Flag, upload
from splattrain.backends.gpu.screen import GpuProjected, ProjectionRecord, empty_screen
from splattrain.backends.gpu.triton.geometry import camera_numbers
from splattrain.backends.gpu.triton.harmonics import factor_table
from splattrain.backends.gpu.triton.layout import Blocks
from splattrain.backends.gpu.triton.model import FusedModel, RowParameters
from splattrain.backends.gpu.triton.projection import project
from splattrain.backends.gpu.triton.projection_backward import backward
from splattrain.backends.gpu.triton.sums import table_of
from splattrain.backends.model import AdamSettings, Gradients, Model, Parameters
from splattrain.backends.rasterizer import CameraGradient, Projected, ProjectedGradients, Projector, RasterSettings
from splattrain.geometry.gaussians import SH, column_count

_NO_ADAM = dict.fromkeys(["first_moments", "second_moments", "row_steps", "adam", "is_taken"])
_NO_GRADIENTS = dict.fromkeys(["gradients", "seen_rows"])


class _Launch(NamedTuple):
    """What the two passes have in common."""

    grid: tuple[int]
    arguments: dict[str, Tensor | int]


def _fused(model: Model) -> FusedModel:
    if not isinstance(model, FusedModel):
        raise TypeError(f"the fused kernels cannot train the layout of {type(model).__name__}")
    return model


class FusedProjector(Projector):
    def __init__(self, device: torch.device, blocks: Blocks) -> None:
        self.device = device
        self._blocks = blocks
        self._factor_table = upload(factor_table(), device)
        self._unused = torch.empty(1, device=device)  # for an argument that is switched off. None would compile again
        self._record: ProjectionRecord[_Launch] = ProjectionRecord()

    def upload(self, values: Tensor, sh_degree: int) -> Parameters:
        return RowParameters(values.detach().to(self.device, copy=True).contiguous(), sh_degree)

    def forward(self, parameters: Parameters, settings: RasterSettings) -> Projected:
        if not isinstance(parameters, RowParameters):
            raise TypeError(f"the fused kernels cannot project the layout of {type(parameters).__name__}")
        self._record.clear()
        screen = empty_screen(parameters.count, self.device)
        projected = GpuProjected(settings, screen)
        if parameters.count == 0:
            return projected
        grid, arguments = parameters.launch_for_rows(self._blocks)
        arguments |= {
            "camera": upload(camera_numbers(settings), self.device),
            "factor_table": self._factor_table,
            "opacities": screen.opacities,
            "colours": screen.colours,
            "radii": screen.radii,
            "colour_columns": column_count(min(settings.sh_degree, parameters.sh_degree)) - SH,
            "antialiased": int(settings.mode.antialiased),
        }
        noise = settings.opacity_noise
        project[grid](
            noise=self._unused if noise is None else noise.contiguous(),
            has_noise=int(noise is not None),
            centres=screen.centres,
            conics=screen.conics,
            depths=screen.depths,
            **arguments,
        )
        if settings.for_training:
            self._record.keep(projected, parameters.tables, _Launch(grid, arguments))
        return projected

    def _backward(
        self,
        model: FusedModel,
        projected: Projected,
        gradients: ProjectedGradients,
        with_camera: bool,
        outputs: dict[str, Tensor | None],
    ) -> CameraGradient | None:
        launch = self._record.take(projected, model.tables)
        d_camera = torch.zeros(2, 3, device=self.device) if with_camera else self._unused
        backward[launch.grid](
            screen_sums=table_of(gradients),
            statistics=model.tables["statistics"],
            with_statistics=int(projected.settings.with_statistics),
            d_camera=d_camera,
            with_camera=int(with_camera),
            **outputs,
            **launch.arguments,
        )
        return CameraGradient(*d_camera) if with_camera else None

    def backward(
        self, model: Model, projected: Projected, gradients: ProjectedGradients, with_camera: bool = False
    ) -> tuple[Gradients, CameraGradient | None]:
        model = _fused(model)
        rows = torch.zeros_like(model.tables["values"])
        seen = rows.new_zeros(model.count)
        outputs = {"gradients": rows, "seen_rows": seen, **_NO_ADAM}
        return Gradients([rows], seen), self._backward(model, projected, gradients, with_camera, outputs)

    def backward_and_step(
        self,
        model: Model,
        projected: Projected,
        gradients: ProjectedGradients,
        adam: AdamSettings,
        only_if: Flag | None = None,
        with_camera: bool = False,
    ) -> CameraGradient | None:
        model = _fused(model)
        outputs = {**model.adam_arguments(adam, only_if), **_NO_GRADIENTS}
        camera_gradient = self._backward(model, projected, gradients, with_camera, outputs)
        model.count_step(only_if)
        return camera_gradient

    def release(self) -> None:
        self._record.clear()
        torch.cuda.empty_cache()
