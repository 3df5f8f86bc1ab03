"""Making a splat smaller: fewer Gaussians or fewer harmonics, with the rest refitted to the original's pictures."""

from dataclasses import replace

import numpy as np
import torch
from scipy.special import expit

from splattrain.backends.backend import Backend
from splattrain.backends.model import AdamSettings, LearningRates
from splattrain.backends.photometric import LossWeights
from splattrain.backends.rasterizer import FrameGradients, RasterSettings
from splattrain.editing.influence import Influence, working_cameras
from splattrain.events import ShowProgress
from splattrain.formats.sightlines import as_base_colour
from splattrain.geometry import extent
from splattrain.geometry.gaussians import Gaussians, column_count
from splattrain.geometry.splat import Splat, selected
from splattrain.photo import Photo

_STEPS_PER_CAMERA = 3
_FEWEST_STEPS = 200
_LEARNING_RATES = LearningRates(mean=3e-5, scale=0.02, rotation=0.003, opacity=0.06, colour=0.01, sh=0.002)
_BETAS = (0.8, 0.95)
_LOSS_WEIGHTS = LossWeights(ssim=0.2, rms=1.0)
_LARGEST_LOG_SCALE = 20


def prominence(gaussians: Gaussians) -> np.ndarray:
    """Where no camera tells: the opacity times the middle one of the three scales."""
    middle_scales = np.exp(np.median(gaussians.log_scales, axis=1).clip(max=_LARGEST_LOG_SCALE))
    return np.asarray(expit(gaussians.logit_opacities) * middle_scales)


def trimmed(splat: Splat, count: int, influence: Influence | None) -> Splat:
    """Keeps the Gaussians whose removal would cost the most."""
    keys = [prominence(splat.gaussians)] + ([] if influence is None else [influence.removal_cost])
    return selected(splat, np.sort(np.lexsort(keys)[-count:]))


def with_sh_degree(splat: Splat, degree: int) -> Splat:
    """The base colours take over the mean of what is dropped, as the cameras see it."""
    gaussians = splat.gaussians
    lower = replace(gaussians, table=gaussians.table[:, : column_count(degree)].copy())
    if splat.cameras:
        dropped = gaussians.sh[:, 1:].copy()
        dropped[:, : lower.sh.shape[1] - 1] = 0
        lower.sh[:, 0] += as_base_colour(gaussians.means, dropped, splat.plain_cameras)
    return replace(splat, gaussians=lower)


def _as_bytes(image: torch.Tensor) -> torch.Tensor:
    return (255 * image.clamp(0, 1)).round().byte().contiguous()


def refitted(splat: Splat, original: Splat, backend: Backend, progress: ShowProgress) -> Splat:
    """Trains briefly on the original's renders, so it needs no photos."""
    rasterizer = backend.rasterizer
    model = backend.model
    degree = splat.gaussians.sh_degree
    teacher = rasterizer.projector.upload(torch.from_numpy(original.gaussians.table), original.gaussians.sh_degree)
    model.load(torch.from_numpy(splat.gaussians.table), degree)
    cameras = working_cameras(splat)
    distance = extent.viewing_distance(cameras, splat.gaussians.means) or extent.focus_distance(cameras)
    rates = np.array(_LEARNING_RATES._replace(mean=_LEARNING_RATES.mean * distance))
    random = np.random.default_rng(0)
    passes = max(_STEPS_PER_CAMERA, _FEWEST_STEPS // len(cameras))
    order = np.concatenate([random.permutation(len(cameras)) for _ in range(passes)])
    for step, index in enumerate(order):
        camera = cameras[index]
        red, green, blue = random.random(3).tolist()  # against a changing background, the alphas must match too
        background = (red, green, blue)
        wanted = rasterizer.draw(teacher, RasterSettings(camera, teacher.sh_degree, splat.mode), (0, 0, 0))
        photo = Photo(_as_bytes(wanted.colour), _as_bytes(wanted.alpha))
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
