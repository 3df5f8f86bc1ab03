"""Each photo's exposure and white balance, and each lens's vignetting.

A render is multiplied by a gain for each channel. A photo may come up only a dozen times in a run, which is too few
for gradient descent. So each step fits the gains to a sample of its pixels by robust least squares, and moves them
part of the way there. The back end's `ExposureModel` does the arithmetic.

No viewer applies the gains, so they may hold only what is peculiar to a photo. They start at 1, and what neighbouring
photos have in common is pulled out of them and into the splat. Each part of it then looks as it does in its photos.

For the same reason vignetting is taken out only while the geometry forms, where dark corners would make floaters.
After that it is left to the colours, unless the user asks for it to be taken out for good.
"""

import math

import torch
from torch import Tensor

from splattrain.backends.exposure import ExposureFit, ExposureSettings, PixelGrid, Shot, pull_strength
from splattrain.backends.rasterizer import CameraGradient, Frame, FrameGradients
from splattrain.support.text import first_few
from splattrain.training.terms.neighbours import Neighbours
from splattrain.training.terms.term import Context, Sample, Term

_SAMPLED_PIXELS = 4000
_WARM_UP = 0.02  # of the run. Until then the render says little about the photo's exposure
_VIGNETTING_UNTIL = 0.6  # of the run
_SETTINGS = ExposureSettings(gain_rate=0.6, bias_rate=0.05, falloff_rate=0.02)
_NEIGHBOURS = 16
_REVIEWS_PER_EPOCH = 4
_MOST_STEPS_BETWEEN_REVIEWS = 32

# Sizes of log gains. A stop is about 0.3.
_SLIGHT = 0.03  # over all the photos: so little is as likely to be gloss, which belongs in the splat
_NEGLIGIBLE = 0.02  # up to this they are not applied at all, and from twice this they are in full
_OWN_SHARE = 0.1  # how much a photo's own gain counts beside all the others', in telling whether they are slight
_MOST_PULLED = 0.5
_OUTLYING = 6  # times the median distance of a photo's gains from its neighbours'
_LEAST_OUTLYING = 0.04
_BAD = 0.8  # a photo that is this far from its neighbours, and an outlier, has half of its weight
_BAD_POWER = 8  # how suddenly the weight falls there


def _sampled_grid(sample: Sample) -> PixelGrid:
    """The grid moves with each step, so that every pixel has its turn."""
    spacing = max(1, math.isqrt(sample.camera.width * sample.camera.height // _SAMPLED_PIXELS))
    return PixelGrid(first_row=sample.step % spacing, first_column=sample.step // spacing % spacing, spacing=spacing)


class Exposure(Term):
    name = "exposure"

    def __init__(self, context: Context) -> None:
        scene = context.scene
        self._context = context
        self._model = context.exposure(scene.photo_count, scene.lens_count, _SETTINGS, context.device)
        self._neighbours = Neighbours(scene, _NEIGHBOURS, context.device)
        self._photo_weights = torch.ones(scene.photo_count, device=context.device)
        self._fit: ExposureFit | None = None  # this step's
        steps = min(_MOST_STEPS_BETWEEN_REVIEWS, len(self._neighbours.photo_ids) // _REVIEWS_PER_EPOCH)
        self._batches_between_reviews = max(1, steps // context.group.world_size)

    @classmethod
    def create(cls, context: Context) -> "Exposure | None":
        return cls(context) if context.config.exposure else None

    def state(self) -> dict[str, Tensor]:
        return self._model.state() | {"photo_weights": self._photo_weights}

    def _shot(self, sample: Sample) -> Shot:
        view = sample.view
        is_taken_out = self._context.config.vignetting or sample.progress < _VIGNETTING_UNTIL
        # The faces that are cut from a fisheye or 360° photo do not share its axis.
        has_vignetting = is_taken_out and view.is_whole_photo
        return Shot(sample.photo, sample.camera, view.photo_id, view.lens_id, has_vignetting)

    def correct(self, image: Tensor, sample: Sample) -> Tensor:
        shot = self._shot(sample)
        self._fit = None
        if sample.progress >= _WARM_UP:
            self._fit = self._model.fit(image, shot, _sampled_grid(sample))
        return self._model.correct(image, shot, self._fit)

    def backward(self, gradients: FrameGradients, frame: Frame, sample: Sample) -> FrameGradients:
        """The gains do not scale the gradient, which measures each photo's error in the splat's own brightness."""
        gradients.colour.mul_(self._photo_weights[sample.view.photo_id])
        return gradients

    def step(self, sample: Sample, camera_gradient: CameraGradient | None) -> None:
        if self._fit is None:
            return
        group = self._context.group
        if group.world_size == 1:
            self._model.step(self._shot(sample), self._fit)
            return
        changes = self._model.changes(self._shot(sample), self._fit)
        group.sum(changes)
        self._model.add(changes, fit_count=group.world_size)

    def _review(self) -> None:
        """Centre the gains, and set each photo's pull and weight. An outlier counts as being like its neighbours."""
        photo_ids = self._neighbours.photo_ids
        log_gains = self._model.log_gains[photo_ids]
        usual = self._neighbours.median(log_gains)
        distances = (log_gains - usual).square().mean(1).sqrt()
        outlying = _OUTLYING * distances.median() + _LEAST_OUTLYING
        self._photo_weights[photo_ids] = 1 / (1 + (distances / outlying.clamp(min=_BAD)) ** _BAD_POWER)

        inliers = torch.where(distances[:, None] > outlying, usual, log_gains)
        centre = inliers.mean(0)
        inliers -= centre
        log_gains -= centre
        self._model.log_gains[photo_ids] = log_gains

        mean_squares = inliers.square().mean() + _OWN_SHARE * log_gains.square().mean(1, keepdim=True)
        self._model.strengths[photo_ids] = (mean_squares[:, 0].sqrt() / _NEGLIGIBLE - 1).clamp(0, 1)
        to_zero = pull_strength(mean_squares, _SLIGHT) * log_gains.clamp(-_MOST_PULLED, _MOST_PULLED)
        self._model.pulls[photo_ids] = to_zero + self._neighbours.shared_part(inliers)

    def _name_bad_photos(self) -> None:
        is_bad = (self._photo_weights < 1 / 2).tolist()
        is_dark = (self._model.log_gains.sum(1) < 0).tolist()
        views = [view for view in self._context.scene.training_views if is_bad[view.photo_id]]
        for word, dark in (("darker", True), ("brighter", False)):
            if names := sorted({view.name for view in views if is_dark[view.photo_id] == dark}):
                self._context.warn(f"Far {word} than the photos nearby, so given little weight: {first_few(names)}")

    def between_steps(self, step: int) -> None:
        if step // self._context.group.world_size % self._batches_between_reviews == 0:
            self._review()
        if step >= self._context.config.num_iters:
            self._name_bad_photos()
