"""Making a splat smaller: fewer Gaussians or fewer harmonics, with the rest refitted to the original's pictures."""

from dataclasses import replace
from functools import lru_cache

import numpy as np
import torch
from scipy.special import expit

from splattrain.backends.backend import Backend
from splattrain.backends.model import LearningRates
from splattrain.backends.rasterizer import RasterSettings
from splattrain.editing.fitting import Fit, as_photo, fitted
from splattrain.editing.influence import working_cameras
from splattrain.events import ShowProgress
from splattrain.formats.sightlines import as_base_colour
from splattrain.geometry.gaussians import Gaussians, column_count
from splattrain.geometry.splat import Splat, selected
from splattrain.photo import Photo

_LARGEST_LOG_SCALE = 20
_FIT = Fit(
    passes=5,
    fewest_steps=300,
    learning_rates=LearningRates(mean=2e-4, scale=0.05, rotation=0.0075, opacity=0.15, colour=0.025, sh=0.0015),
    size_power=0.7,
    axis_power=0.6,
    is_rough=True,
)
_RENDERS_KEPT = 200
_HIDDEN_TRANSMITTANCE = 0.05  # in the original's renders. They end at its square, which is below a byte's last bit


def prominence(gaussians: Gaussians) -> np.ndarray:
    """Where no camera tells: the opacity times the middle one of the three scales."""
    middle_scales = np.exp(np.median(gaussians.log_scales, axis=1).clip(max=_LARGEST_LOG_SCALE))
    return np.asarray(expit(gaussians.logit_opacities) * middle_scales)


def trimmed(splat: Splat, count: int, removal_costs: np.ndarray | None) -> Splat:
    """Keeps the Gaussians whose removal would cost the most."""
    keys = [prominence(splat.gaussians)] + ([] if removal_costs is None else [removal_costs])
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


def refitted(splat: Splat, original: Splat, backend: Backend, progress: ShowProgress) -> Splat:
    """Trains briefly on the original's renders, so it needs no photos."""
    rasterizer = backend.rasterizer
    teacher = rasterizer.projector.upload(torch.from_numpy(original.gaussians.table), original.gaussians.sh_degree)
    cameras = working_cameras(splat)

    @lru_cache(_RENDERS_KEPT)
    def render(index: int) -> Photo:
        settings = RasterSettings(
            cameras[index], teacher.sh_degree, splat.mode, hidden_transmittance=_HIDDEN_TRANSMITTANCE
        )
        frame = rasterizer.draw(teacher, settings, (0, 0, 0))
        return as_photo(frame.colour, frame.alpha)

    return fitted(splat, cameras, render, _FIT, backend, progress)
