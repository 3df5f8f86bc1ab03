"""Projection in one kernel, and its backward pass with Adam in two more."""

from typing import NamedTuple

import torch
from torch import Tensor

from splattrain.backends.flag import Flag, upload
from splattrain.backends.gpu.screen import GpuProjected, ProjectionRecord, empty_screen
from splattrain.backends.gpu.triton.colour_backward import colour_backward
from splattrain.backends.gpu.triton.footprint_backward import footprint_backward
from splattrain.backends.gpu.triton.geometry import camera_numbers
from splattrain.backends.gpu.triton.harmonics import factor_table
from splattrain.backends.gpu.triton.layout import FOOTPRINT_ROWS, FOOTPRINT_SIZE, PROJECTED_ROWS, STEPPED_ROWS
from splattrain.backends.gpu.triton.model import FusedModel, RowParameters
from splattrain.backends.gpu.triton.projection import project
from splattrain.backends.gpu.triton.sums import table_of
from splattrain.backends.model import AdamSettings, Gradients, Model, Parameters
from splattrain.backends.rasterizer import CameraGradient, Projected, ProjectedGradients, Projector, RasterSettings
from splattrain.geometry.gaussians import SH, column_count

_NO_ADAM = dict.fromkeys(["first_moments", "second_moments", "row_steps", "dense_steps", "adam", "is_taken"])


class _Launch(NamedTuple):
    """What the two passes have in common."""

    of_rows: dict[str, Tensor | int]
    of_footprint: dict[str, Tensor | int]
    of_colour: dict[str, Tensor | int]


def _fused(model: Model) -> FusedModel:
    if not isinstance(model, FusedModel):
        raise TypeError(f"the fused kernels cannot train the layout of {type(model).__name__}")
    return model


class FusedProjector(Projector):
    def __init__(self, device: torch.device, lanes: int) -> None:
        self.device = device
        self._lanes = lanes
        self._factor_table = torch.from_numpy(factor_table()).float().to(device)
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
        launch = _Launch(
            of_rows={"camera": upload(camera_numbers(settings), self.device), **parameters.row_arguments(self._lanes)},
            of_footprint={
                "opacities": screen.opacities,
                "colours": screen.colours,
                "radii": screen.radii,
                "antialiased": int(settings.mode.antialiased),
            },
            of_colour={
                "factor_table": self._factor_table,
                "colour_columns": column_count(min(settings.sh_degree, parameters.sh_degree)) - SH,
            },
        )
        noise = settings.opacity_noise
        project[parameters.grid(PROJECTED_ROWS)](
            noise=self._unused if noise is None else noise.contiguous(),
            has_noise=int(noise is not None),
            has_readout=int(settings.readout is not None),
            centres=screen.centres,
            conics=screen.conics,
            depths=screen.depths,
            **launch.of_rows,
            **launch.of_footprint,
            **launch.of_colour,
        )
        if settings.for_training:
            self._record.keep(projected, parameters.tables, launch)
        return projected

    def _backward(
        self,
        model: FusedModel,
        projected: Projected,
        gradients: ProjectedGradients,
        with_camera: bool,
        outputs: dict[str, Tensor | None],
    ) -> tuple[Tensor, CameraGradient | None]:
        """Gives which rows were seen, and the camera's gradient."""
        launch = self._record.take(projected, model.tables)
        d_camera = self._unused.new_zeros(2, 3) if with_camera else self._unused
        seen = self._unused.new_empty(model.count)
        shared = {
            "d_footprints": self._unused.new_empty(model.count, FOOTPRINT_SIZE.value),
            "seen_rows": seen,
            "d_camera": d_camera,
            "with_camera": int(with_camera),
            **launch.of_rows,
        }
        footprint_backward[model.grid(FOOTPRINT_ROWS)](
            screen_sums=table_of(gradients),
            statistics=model.tables["statistics"],
            with_statistics=int(projected.settings.with_statistics),
            **launch.of_footprint,
            **shared,
        )
        colour_backward[model.grid(STEPPED_ROWS)](**outputs, **launch.of_colour, **shared)
        return seen, CameraGradient(*d_camera) if with_camera else None

    def backward(
        self, model: Model, projected: Projected, gradients: ProjectedGradients, with_camera: bool = False
    ) -> tuple[Gradients, CameraGradient | None]:
        model = _fused(model)
        sh_degree = min(projected.settings.sh_degree, model.sh_degree)
        rows = self._unused.new_zeros(model.count, column_count(sh_degree))
        seen, camera_gradient = self._backward(
            model, projected, gradients, with_camera, {"gradients": rows, **_NO_ADAM}
        )
        return Gradients([rows], seen), camera_gradient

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
        outputs = {"gradients": None, **model.adam_arguments(adam, only_if)}
        _, camera_gradient = self._backward(model, projected, gradients, with_camera, outputs)
        model.count_step(only_if)
        return camera_gradient

    def release(self) -> None:
        self._record.clear()
        torch.cuda.empty_cache()
