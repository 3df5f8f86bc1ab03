"""Projection and spherical harmonics with gsplat's kernels."""

from typing import NamedTuple

import gsplat
import numpy as np
import torch
from torch import Tensor

from splattrain.backends.flag import Flag, upload
from splattrain.backends.gpu.gsplat.camera_gradient import camera_gradient
from splattrain.backends.gpu.gsplat.model import TorchModel
from splattrain.backends.gpu.gsplat.parameters import Groups, TorchParameters
from splattrain.backends.gpu.screen import GpuProjected, ProjectionRecord, empty_screen, in_view, zero_unless
from splattrain.backends.model import LARGEST_GRADIENT, AdamSettings, Gradients, Model, Parameters
from splattrain.backends.motion import readout_shifts
from splattrain.backends.rasterizer import (
    CameraGradient,
    Projected,
    ProjectedGradients,
    Projector,
    RasterSettings,
    ScreenGaussians,
)
from splattrain.geometry.camera import Camera
from splattrain.geometry.gaussians import SH_FACTORS

_FAR_PLANE = 1e30


class _DeviceCamera(NamedTuple):
    world_to_camera: Tensor  # [1, 4, 4]
    intrinsics: Tensor  # [1, 3, 3]
    position: Tensor  # [3]


class _Graph(NamedTuple):
    """Autograd's record of a forward pass."""

    inputs: Groups  # the parameters' memory, as the graph's leaves
    outputs: ScreenGaussians
    camera_position: Tensor


def _upload_camera(camera: Camera, device: torch.device) -> _DeviceCamera:
    world_to_camera = np.eye(4)
    world_to_camera[:3, :3] = camera.rotation
    world_to_camera[:3, 3] = -camera.rotation @ camera.position
    intrinsics = np.array([[camera.fx, 0, camera.cx], [0, camera.fy, camera.cy], [0, 0, 1]])
    parts = [world_to_camera.ravel(), intrinsics.ravel(), camera.position]
    on_device = upload(np.concatenate(parts), device).split([len(part) for part in parts])
    return _DeviceCamera(on_device[0].view(1, 4, 4), on_device[1].view(1, 3, 3), on_device[2])


def _opacities(logits: Tensor, noise: Tensor | None) -> Tensor:
    opacities = logits.sigmoid()
    if noise is None:
        return opacities
    # With s = sigmoid(x), sigmoid(x + n) = s / (s + (1 - s) exp(-n)). The gradient takes the divisor as a constant.
    divisors = torch.lerp(noise.neg().exp_(), noise.new_ones(()), opacities.detach())
    return opacities / divisors


def _colours(values: Groups, camera_position: Tensor, sh_degree: int, visible: Tensor) -> Tensor:
    colours = SH_FACTORS[0] * values.base_colours + 0.5
    if sh_degree > 0:
        directions = values.means - camera_position
        colours = colours + gsplat.spherical_harmonics(sh_degree, directions, values.sh, masks=visible)
    return colours.clamp(min=0)


def _project(values: Groups, settings: RasterSettings, on_device: _DeviceCamera) -> ScreenGaussians:
    camera = settings.camera
    opacities = _opacities(values.logit_opacities.squeeze(1), settings.opacity_noise)
    radii, centres, depths, conics, compensations = gsplat.fully_fused_projection(
        values.means,
        None,  # the covariances, which the next two give
        values.quaternions,
        values.log_scales.exp(),
        on_device.world_to_camera,
        on_device.intrinsics,
        camera.width,
        camera.height,
        eps2d=settings.blur,
        near_plane=camera.near,
        far_plane=_FAR_PLANE,
        packed=False,
        calc_compensations=settings.mode.antialiased,
        opacities=opacities.detach(),  # a faint Gaussian gets smaller radii
    )
    if settings.mode.antialiased:
        opacities = opacities * compensations.squeeze(0)
    radii = radii.squeeze(0)
    centres = centres.squeeze(0)
    depths = depths.squeeze(0)
    if settings.readout is not None:  # what gsplat has culled stays culled, even if it is shifted into the picture
        readout = upload(settings.readout, centres.device)
        centres = centres + readout_shifts(camera, readout, centres.detach(), depths.detach())
    return ScreenGaussians(
        centres=centres,
        conics=conics.squeeze(0),
        opacities=opacities,
        colours=_colours(values, on_device.position, settings.sh_degree, in_view(radii)),
        depths=depths,
        radii=radii,
    )


class GsplatProjector(Projector):
    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._record: ProjectionRecord[_Graph] = ProjectionRecord()

    def upload(self, values: Tensor, sh_degree: int) -> Parameters:
        parameters = TorchParameters(self.device, len(values), sh_degree)
        parameters.values.write(0, values)
        return parameters

    def forward(self, parameters: Parameters, settings: RasterSettings) -> Projected:
        if not isinstance(parameters, TorchParameters):
            raise TypeError(f"gsplat cannot project the layout of {type(parameters).__name__}")
        self._record.clear()
        if parameters.count == 0:  # gsplat divides by the count
            return GpuProjected(settings, empty_screen(0, self.device))
        camera = _upload_camera(settings.camera, self.device)
        inputs = Groups(*(tensor.detach().requires_grad_(settings.for_training) for tensor in parameters.values))
        with torch.set_grad_enabled(settings.for_training):
            outputs = _project(inputs, settings, camera)
        projected = GpuProjected(settings, ScreenGaussians(*(field.detach() for field in outputs)))
        if settings.for_training:
            self._record.keep(projected, parameters.values, _Graph(inputs, outputs, camera.position))
        return projected

    def backward(
        self, model: Model, projected: Projected, gradients: ProjectedGradients, with_camera: bool = False
    ) -> tuple[Gradients, CameraGradient | None]:
        if not isinstance(model, TorchModel):
            raise TypeError(f"gsplat cannot train the layout of {type(model).__name__}")
        graph = self._record.take(projected, model.values)
        inputs = graph.inputs
        outputs = graph.outputs
        screen = gradients.plain()
        d_geometry = torch.autograd.grad(
            [outputs.centres, outputs.conics, outputs.opacities, outputs.depths],
            inputs.geometry,
            [screen.centres, screen.conics, screen.opacities, screen.depths],
        )
        d_means_without_colour, d_log_scales, d_quaternions, d_logit_opacities = d_geometry

        # Rows are screened before the colours' backward pass, so the largest gradient, `d_sh`, needs no screening.
        magnitudes = torch.cat([*d_geometry, screen.colours], 1).abs_().sum(1)
        seen = (magnitudes > 0) & (magnitudes < LARGEST_GRADIENT)
        d_means_by_colour, d_base_colours, d_sh = torch.autograd.grad(
            outputs.colours,
            [inputs.means, inputs.base_colours, inputs.sh],
            zero_unless(seen, screen.colours),
            materialize_grads=True,
        )
        d_sh[:, 0] = 0
        d_values = Groups(
            means=zero_unless(seen, d_means_without_colour + d_means_by_colour),
            log_scales=zero_unless(seen, d_log_scales),
            quaternions=zero_unless(seen, d_quaternions),
            logit_opacities=zero_unless(seen, d_logit_opacities),
            base_colours=d_base_colours,
            sh=d_sh,
        )

        d_camera = None
        if with_camera:
            # gsplat's own gradient of the view matrix must be asked for in the forward pass, and screens no rows.
            d_camera = camera_gradient(
                rays=model.values.means - graph.camera_position,
                quaternions=model.values.quaternions,
                mean_gradients=d_values.means,
                mean_gradients_without_colour=d_means_without_colour,
                quaternion_gradients=d_values.quaternions,
                seen=seen,
            )
        if projected.settings.with_statistics:
            model.add_statistics(screen, seen, projected.settings.camera)
        return Gradients([gradient.contiguous() for gradient in d_values], seen.float()), d_camera

    def backward_and_step(
        self,
        model: Model,
        projected: Projected,
        gradients: ProjectedGradients,
        adam: AdamSettings,
        only_if: Flag | None = None,
        with_camera: bool = False,
    ) -> CameraGradient | None:
        if only_if is not None:
            only_if.prefetch()  # the host counts the steps, and skips one for Apex
        return super().backward_and_step(model, projected, gradients, adam, only_if, with_camera)

    def release(self) -> None:
        self._record.clear()
        torch.cuda.empty_cache()
