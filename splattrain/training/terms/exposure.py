"""Each photo's exposure and white balance, and each lens's vignetting.

A render is multiplied by a gain for each channel, and by exp(-falloff * r²) at the distance r from the lens's axis.
A photo may come up only a dozen times in a run, which is too few for gradient descent. So each step fits these
numbers to a sample of its pixels by robust least squares, and moves them part of the way there. The back end's
`ExposureModel` does the arithmetic.

The gains' logarithms average zero over the photos, and r² is measured from its mean over the picture.
So the splat itself has the photos' average colours.
"""

import math

import numpy as np
from torch import Tensor

from splattrain.backends.exposure import ExposureFit, ExposureSettings, PixelGrid, Shot
from splattrain.backends.rasterizer import CameraGradient
from splattrain.scene.photos.exposure_value import exposure_value
from splattrain.scene.scene import Scene
from splattrain.training.terms.term import Context, Sample, Term

_DISPLAY_GAMMA = 2.2
_SAMPLED_PIXELS = 4000
_WARM_UP = 0.02  # of the run. Until then the render says little about the photo's exposure
_SETTINGS = ExposureSettings(
    gain_rate=0.6,
    bias_rate=0.05,
    falloff_rate=0.02,
    # A slight change of brightness that follows the viewpoint is as likely to be gloss, which belongs in the splat.
    # So the corrections are pulled back to their start: strongly while they are slight, and weakly once they are not.
    weak_pull=0.03,
    strong_pull=0.5,
    slight_log_gain=0.03,
    slight_falloff=0.15,
)


def _exif_log_gains(scene: Scene) -> np.ndarray:
    """`[photo_count]`: zero for a photo whose EXIF does not tell."""
    values = np.full(scene.photo_count, np.nan)
    for view in {view.photo_id: view for view in scene.training_views}.values():
        value = exposure_value(view)
        if value is not None:
            values[view.photo_id] = value
    if np.isnan(values).all():
        return np.zeros(scene.photo_count)
    return np.nan_to_num((np.nanmean(values) - values) * math.log(2) / _DISPLAY_GAMMA)


def _sampled_grid(sample: Sample) -> PixelGrid:
    """The grid moves with each step, so that every pixel has its turn."""
    spacing = max(1, math.isqrt(sample.camera.width * sample.camera.height // _SAMPLED_PIXELS))
    return PixelGrid(first_row=sample.step % spacing, first_column=sample.step // spacing % spacing, spacing=spacing)


def _shot(sample: Sample) -> Shot:
    view = sample.view
    # The faces that are cut from a fisheye or 360° photo do not share its axis.
    return Shot(sample.photo, sample.camera, view.photo_id, view.lens_id, has_vignetting=view.is_whole_photo)


class Exposure(Term):
    name = "exposure"

    def __init__(self, context: Context, exif_log_gains: np.ndarray) -> None:
        scene = context.scene
        trained_photo_ids = [view.photo_id for view in scene.training_views]
        self._model = context.exposure(exif_log_gains, trained_photo_ids, scene.lens_count, _SETTINGS, context.device)
        self._group = context.group
        self._fit: ExposureFit | None = None  # this step's

    @classmethod
    def create(cls, context: Context) -> "Exposure | None":
        if not context.config.exposure:
            return None
        return cls(context, _exif_log_gains(context.scene))

    def state(self) -> dict[str, Tensor]:
        return {"log_gains": self._model.log_gains, "falloffs": self._model.falloffs, "bias": self._model.bias}

    def correct(self, image: Tensor, sample: Sample) -> Tensor:
        """The gradient passes back unchanged, which measures each photo's error in the splat's own brightness."""
        shot = _shot(sample)
        self._fit = None
        if sample.progress >= _WARM_UP:
            self._fit = self._model.fit(image, shot, _sampled_grid(sample))
        return self._model.correct(image, shot, self._fit)

    def step(self, sample: Sample, camera_gradient: CameraGradient | None) -> None:
        if self._fit is None:
            return
        if self._group.world_size == 1:
            self._model.step(_shot(sample), self._fit)
            return
        changes = self._model.changes(_shot(sample), self._fit)
        self._group.sum(changes)
        self._model.add(changes, fit_count=self._group.world_size)
