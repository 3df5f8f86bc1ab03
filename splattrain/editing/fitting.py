"""Training a splat briefly on pictures that an edit has made for it."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from splattrain.backends.backend import Backend
from splattrain.backends.model import AdamSettings, LearningRates
from splattrain.backends.photometric import LossWeights
from splattrain.backends.rasterizer import FrameGradients, RasterSettings
from splattrain.events import ShowProgress
from splattrain.geometry import extent
from splattrain.geometry.camera import Camera
from splattrain.geometry.splat import Splat
from splattrain.photo import Photo
from splattrain.scene.photos.strides import STRIDE, strided, strided_camera

_BETAS = (0.8, 0.95)
_LOSS_WEIGHTS = LossWeights(ssim=0.2, rms=1.0)
_HIDDEN_TRANSMITTANCE = 0.1
_SMALLEST_STRIDED_SIDE = 256
_PLAIN_SIZE = 0.007  # of the distance to the subject: a Gaussian this long has the means' learning rate itself


class Fit(NamedTuple):
    passes: int  # over the cameras
    fewest_steps: int
    learning_rates: LearningRates  # that of the means is a share of the distance to the subject
    size_power: float = 0.0  # these two are as in `AdamSettings`
    axis_power: float = 0.0
    is_rough: bool = False  # saves time by taking one pixel of each 2x2 block, and leaving out hidden Gaussians


def _as_bytes(image: torch.Tensor) -> torch.Tensor:
    return (255 * image.clamp(0, 1)).round().byte().contiguous()


def as_photo(colour: torch.Tensor, alpha: torch.Tensor) -> Photo:
    """The colour is already multiplied by alpha."""
    return Photo(_as_bytes(colour), _as_bytes(alpha))


def rough(settings: RasterSettings, turn: int) -> tuple[RasterSettings, tuple[int, int] | None]:
    """Settings for a quick render, and the pixel at which its strides start. A small picture has none."""
    settings = replace(settings, hidden_transmittance=_HIDDEN_TRANSMITTANCE)
    if min(settings.camera.width, settings.camera.height) < _SMALLEST_STRIDED_SIDE:
        return settings, None
    first_pixel = divmod(turn % STRIDE**2, STRIDE)
    camera = strided_camera(settings.camera, *first_pixel)
    return replace(settings, camera=camera, blur=settings.blur / STRIDE**2), first_pixel


def fitted(
    splat: Splat,
    cameras: list[Camera],
    photo_of: Callable[[int], Photo],
    fit: Fit,
    backend: Backend,
    progress: ShowProgress,
) -> Splat:
    """`photo_of` gives what the camera of an index should see, on the back end's device."""
    rasterizer = backend.rasterizer
    model = backend.model
    degree = splat.gaussians.sh_degree
    model.load(torch.from_numpy(splat.gaussians.table), degree)
    distance = extent.subject_distance(cameras, splat.gaussians.means)
    rates = np.array(fit.learning_rates._replace(mean=fit.learning_rates.mean * distance))
    random = np.random.default_rng(0)
    passes = max(fit.passes, fit.fewest_steps // len(cameras))
    order = np.concatenate([random.permutation(len(cameras)) for _ in range(passes)])
    for step, index in enumerate(order.tolist()):
        red, green, blue = random.random(3).tolist()  # against a changing background, the alphas must match too
        background = (red, green, blue)
        photo = photo_of(index)
        settings = RasterSettings(cameras[index], degree, splat.mode, for_training=True, with_statistics=False)
        if fit.is_rough:
            settings, first_pixel = rough(settings, turn=index + step // len(cameras))
            photo = photo if first_pixel is None else strided(cameras[index], photo, *first_pixel)[1]
        projected = rasterizer.projector.forward(model, settings)
        frame = rasterizer.blender.forward(projected, background)
        loss = backend.loss(frame.colour, photo, background, _LOSS_WEIGHTS)
        gradients = rasterizer.blender.backward(frame, FrameGradients(loss.gradient), loss.error)
        learning_rates = LearningRates(*rates * (1 - step / len(order)))
        adam = AdamSettings(
            learning_rates, _BETAS, size_power=fit.size_power, size=_PLAIN_SIZE * distance, axis_power=fit.axis_power
        )
        rasterizer.projector.backward_and_step(model, projected, gradients, adam, loss.is_finite)
        progress("Refitting", step + 1, len(order), "step")
    table = model.read("values", 0, model.count).cpu().numpy()
    return replace(splat, gaussians=replace(splat.gaussians, table=table))
