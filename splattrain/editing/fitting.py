"""Training a splat briefly on pictures that an edit has made for it."""

from collections.abc import Callable
from dataclasses import replace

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

_STEPS_PER_CAMERA = 3
_FEWEST_STEPS = 200
_LEARNING_RATES = LearningRates(mean=3e-5, scale=0.02, rotation=0.003, opacity=0.06, colour=0.01, sh=0.002)
_BETAS = (0.8, 0.95)
_LOSS_WEIGHTS = LossWeights(ssim=0.2, rms=1.0)


def _as_bytes(image: torch.Tensor) -> torch.Tensor:
    return (255 * image.clamp(0, 1)).round().byte().contiguous()


def as_photo(colour: torch.Tensor, alpha: torch.Tensor) -> Photo:
    """The colour is already multiplied by alpha."""
    return Photo(_as_bytes(colour), _as_bytes(alpha))


def fitted(
    splat: Splat,
    cameras: list[Camera],
    photo_of: Callable[[int], Photo],
    backend: Backend,
    progress: ShowProgress,
    fewest_steps: int = _FEWEST_STEPS,
) -> Splat:
    """`photo_of` gives what the camera of an index should see, on the back end's device."""
    rasterizer = backend.rasterizer
    model = backend.model
    degree = splat.gaussians.sh_degree
    model.load(torch.from_numpy(splat.gaussians.table), degree)
    distance = extent.viewing_distance(cameras, splat.gaussians.means) or extent.focus_distance(cameras)
    rates = np.array(_LEARNING_RATES._replace(mean=_LEARNING_RATES.mean * distance))
    random = np.random.default_rng(0)
    passes = max(_STEPS_PER_CAMERA, fewest_steps // len(cameras))
    order = np.concatenate([random.permutation(len(cameras)) for _ in range(passes)])
    for step, index in enumerate(order):
        camera = cameras[index]
        red, green, blue = random.random(3).tolist()  # against a changing background, the alphas must match too
        background = (red, green, blue)
        photo = photo_of(index)
        raster_settings = RasterSettings(camera, degree, splat.mode, for_training=True, with_statistics=False)
        projected = rasterizer.projector.forward(model, raster_settings)
        frame = rasterizer.blender.forward(projected, background)
        loss = backend.loss(frame.colour, photo, background, _LOSS_WEIGHTS)
        gradients = rasterizer.blender.backward(frame, FrameGradients(loss.gradient), loss.error)
        adam = AdamSettings(LearningRates(*rates * (1 - step / len(order))), _BETAS)
        rasterizer.projector.backward_and_step(model, projected, gradients, adam, loss.is_finite)
        progress("Refitting", step + 1, len(order), "step")
    table = model.read("values", 0, model.count).cpu().numpy()
    return replace(splat, gaussians=replace(splat.gaussians, table=table))
