"""The checks of the loss, the exposure and the camera's motion, against their definitions in torch on the CPU."""

import numpy as np
import torch
from torch import Tensor

from splattrain.backends.backend import Backend
from splattrain.backends.exposure import ExposureModel, ExposureSettings, PixelGrid, Shot
from splattrain.backends.motion import Comparison, MotionKernels
from splattrain.backends.photometric import LossFunction, LossWeights, torch_loss
from splattrain.backends.selfcheck.errors import distance
from splattrain.backends.selfcheck.scenes import BACKGROUND
from splattrain.geometry.camera import Camera
from splattrain.photo import Photo

_HOST = torch.device("cpu")
_CAMERA = Camera(45, 31, 40.0, 40.0, 21.3, 16.8)
_LOSS_WEIGHTS = LossWeights(ssim=0.4, rms=0.7)
_EXPOSURE = ExposureSettings(gain_rate=0.7, bias_rate=0.2, falloff_rate=0.4)
_PHOTO_COUNT = 5
_LENS_COUNT = 2
_BLUR = np.array([0.05, -0.06, 0.2])  # its lines are flat in some tiles and steep in others
_TRAVEL = np.array([0.3, -0.8, 0.1, 1.6, 0.6, -0.9])


class _Inputs:
    """A render, and a photo that resembles it but is darker on the left. They are the same on every device."""

    def __init__(self, device: torch.device) -> None:
        generator = torch.Generator().manual_seed(0)
        image, noise, masks = torch.rand(3, 3, _CAMERA.height, _CAMERA.width, generator=generator)
        shading = torch.linspace(0.5, 1, _CAMERA.width)
        pixels = (255 * shading * (0.8 * image + 0.2 * noise)).byte().to(device)
        alpha = (500 * masks[0]).clamp(max=255).byte()
        keep = (masks[1] > 0.2).byte()
        self.image = image.to(device)
        self.pixel_weights = masks[2].to(device)
        self.photo = Photo(pixels)
        self.masked_photo = Photo(pixels, alpha.to(device), keep.to(device), kept=int(keep.sum()))


def _errors(found: dict[str, Tensor], right: dict[str, Tensor]) -> dict[str, float]:
    return {name: distance(found[name], right[name]) for name in right}


def _loss_results(loss: LossFunction, device: torch.device, dtype: torch.dtype) -> dict[str, Tensor]:
    inputs = _Inputs(device)
    cases = {"loss": (inputs.photo, None), "masked loss": (inputs.masked_photo, inputs.pixel_weights)}
    results = {}
    for name, (photo, pixel_weights) in cases.items():
        found = loss(inputs.image.to(dtype), photo, BACKGROUND, _LOSS_WEIGHTS, pixel_weights)
        results[name] = found.value.clone()
        results[f"{name}'s gradient"] = found.gradient.clone()
        results[f"{name}'s error map"] = found.error.clone()
    return results


def measure_loss(backend: Backend) -> dict[str, float]:
    """The relative errors of the loss, its gradient and its error map, with and without masks."""
    found = _loss_results(backend.loss, backend.device, torch.float32)
    return _errors(found, _loss_results(torch_loss, _HOST, torch.float64))


def _exposure_results(model_type: type[ExposureModel], device: torch.device) -> dict[str, Tensor]:
    inputs = _Inputs(device)
    model = model_type(_PHOTO_COUNT, _LENS_COUNT, _EXPOSURE, device)
    model.pulls.copy_(torch.linspace(-0.1, 0.1, model.pulls.numel()).view_as(model.pulls))
    model.strengths.copy_(torch.linspace(0.5, 1, _PHOTO_COUNT))
    plain = Shot(inputs.photo, _CAMERA, photo_id=1, lens_id=1, has_vignetting=True)
    masked = plain._replace(photo=inputs.masked_photo)
    another = plain._replace(photo_id=4, has_vignetting=False)
    results = {}
    for step, shot in enumerate([plain, masked, another], start=1):
        fit = model.fit(inputs.image, shot, PixelGrid(first_row=step - 1, first_column=step // 2, spacing=step))
        results[f"exposure's correction in step {step}"] = model.correct(inputs.image, shot, fit) - inputs.image
        model.step(shot, fit)
    results["exposure's gain"] = model.log_gains
    results["exposure's falloff"] = model.falloffs
    results["exposure's bias"] = model.bias
    return results


def measure_exposure(backend: Backend) -> dict[str, float]:
    """The relative errors of a few steps of fitting exposure, and of the values that they leave."""
    return _errors(_exposure_results(backend.exposure, backend.device), _exposure_results(ExposureModel, _HOST))


def _motion_results(kernels: MotionKernels, device: torch.device, dtype: torch.dtype) -> dict[str, Tensor]:
    inputs = _Inputs(device)
    image = inputs.image.to(dtype)
    alpha = inputs.pixel_weights.to(dtype)
    grid = PixelGrid(first_row=3, first_column=2, spacing=2)
    comparison = Comparison(image, alpha, alpha * (1 + image[0]), inputs.masked_photo, _CAMERA, _TRAVEL, grid)
    results = {
        "smeared light": kernels.smear(image, _CAMERA, _BLUR, is_light=True) - image,
        "smeared gradient": kernels.smear(image - 0.5, _CAMERA, _BLUR / 3, is_light=False) - (image - 0.5),
    }
    for index, column in enumerate(kernels.equations(comparison).T):
        results[f"column {index} of the motion's equations"] = column
    return results


def measure_motion(backend: Backend) -> dict[str, float]:
    """The relative errors of what smearing changes, and of the equations for a camera's motion."""
    found = _motion_results(backend.motion, backend.device, torch.float32)
    return _errors(found, _motion_results(MotionKernels(), _HOST, torch.float64))
