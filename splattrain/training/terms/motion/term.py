"""Undoes the rolling shutter and the motion blur of a moving camera, so that the splat is as seen at rest.

A photo may come up only a dozen times in a run. So, as for exposure, each step fits its motion to a sample of its
pixels by robust least squares. The back end sums the normal equations, and the host solves them one step later, so that
it never waits for a GPU. Nothing is applied until the photos, taken together, show clear evidence of motion.
"""

import math

import numpy as np
import torch
from torch import Tensor

from splattrain.backends.exposure import PixelGrid
from splattrain.backends.flag import HostCopy
from splattrain.backends.motion import COLUMNS, FIT_MARGIN, GAIN, RESIDUAL, Comparison
from splattrain.backends.rasterizer import CameraGradient, Frame, FrameGradients
from splattrain.scene.model import View
from splattrain.scene.scene import Scene
from splattrain.settings.config import Config
from splattrain.training.terms.motion.blurs import Blurs
from splattrain.training.terms.motion.readouts import TRAVEL, Readouts
from splattrain.training.terms.motion.start import start_of
from splattrain.training.terms.term import Context, Sample, Term

_SAMPLED_PIXELS = 8000
_INDEPENDENT_PIXELS = 800  # what a fit counts as. The errors of neighbouring pixels, and of later fits, are alike
_LEAST_ERROR = 0.015  # is added to a fit's own, so that a photo of almost nothing does not count as a very exact one
_SMALLEST_SIDE = 16  # pixels, of a picture that can be fitted
_READOUTS_FROM = 0.05  # of the run. Until then the render says little about the motion
_BLURS_FROM = 0.1
_GIVEN_BLURS_FROM = 0.5  # until the render is sharp, a fit would only shorten them
_SEARCH_UNTIL = 0.5  # of the run. Motion that shows only later is too slight to be worth undoing
_FEWEST_FITS = 12  # from which it is decided whether there is motion
_REVIEWS_PER_EPOCH = 5
_STEPS_BETWEEN_REVIEWS = (8, 64)  # the fewest and the most

_LONG_BLUR = 1.0  # pixels. A smear of every second pixel leaves detail in the render that such a photo lacks
_EVERY_PIXEL_FROM = 0.5  # of the run
_UNSMEARED_GRADIENT = 0.7  # pixels. The gradient is smeared by so much less, which sharpens the splat sooner


def wants_camera_motion(config: Config, scene: Scene) -> bool:
    return scene.is_video if config.camera_motion is None else config.camera_motion


def _sampled_grid(sample: Sample) -> PixelGrid:
    """The grid moves with each step, so that every pixel has its turn."""
    camera = sample.camera
    spacing = math.isqrt(camera.width * camera.height // _SAMPLED_PIXELS)
    spacing = max(1, min(spacing, camera.width // _SMALLEST_SIDE, camera.height // _SMALLEST_SIDE))
    return PixelGrid(FIT_MARGIN + sample.step % spacing, FIT_MARGIN + sample.step // spacing % spacing, spacing)


def _normal_matrix(products: np.ndarray, pixels: float) -> np.ndarray | None:
    """From the products of a fit's columns: the negative log likelihood's, with the photo's brightness left free."""
    with np.errstate(all="ignore"):
        matrix = products - np.outer(products[GAIN], products[GAIN]) / products[GAIN, GAIN]
        matrix *= _INDEPENDENT_PIXELS / (matrix[RESIDUAL, RESIDUAL] + pixels * _LEAST_ERROR**2)
    return matrix if np.isfinite(matrix).all() else None


class CameraMotion(Term):
    name = "motion"

    def __init__(self, context: Context) -> None:
        scene = context.scene
        self._context = context
        self._kernels = context.motion
        start = start_of(scene)
        cameras = scene.training_cameras_by_photo()
        self._photo_ids = list(cameras)
        self._focal_lengths = np.zeros(scene.photo_count)
        self._focal_lengths[self._photo_ids] = [camera.fx for camera in cameras.values()]
        self._travels = start.travels
        self._readouts = Readouts(start.readouts, start.possible_ways)
        self._blurs = Blurs(start.blurs, self._focal_lengths)
        steps = int(np.clip(len(cameras) // _REVIEWS_PER_EPOCH, *_STEPS_BETWEEN_REVIEWS))
        self._batches_between_reviews = max(1, steps // context.group.world_size)

        self._image: Tensor | None = None  # this step's, as the loss has it
        self._equations: Tensor | None = None  # this step's
        # For each process: the products of the columns of its last fit, or zeros, and then a row that starts
        # with its photo's id and its number of pixels.
        self._pending = torch.zeros(context.group.world_size, COLUMNS + 1, COLUMNS, device=context.device)
        self._arriving: HostCopy | None = None

    @classmethod
    def create(cls, context: Context) -> "CameraMotion | None":
        return cls(context) if wants_camera_motion(context.config, context.scene) else None

    def state(self) -> dict[str, Tensor]:
        on_host = self._readouts.state() | self._blurs.state() | {"travels": self._travels}
        return {name: torch.from_numpy(array) for name, array in on_host.items()} | {"fits/pending": self._pending}

    def needs_every_pixel(self, view: View, progress: float) -> bool:
        return progress >= _EVERY_PIXEL_FROM and self._blurs.length(view.photo_id) > _LONG_BLUR

    def readout(self, sample: Sample) -> np.ndarray | None:
        photo_id = sample.view.photo_id
        numbers = self._readouts.values[photo_id]
        if not numbers.any():
            return None
        readout = np.outer(numbers[:, TRAVEL], self._travels[photo_id])
        readout[:, :TRAVEL] += numbers[:, :TRAVEL]
        return readout

    @property
    def _is_in_motion(self) -> bool:
        return bool(self._blurs.values.any() or self._readouts.values.any())

    def _has_fit(self, sample: Sample) -> bool:
        """The faces that are cut from a fisheye or 360° photo share neither its rows nor its axes."""
        if not sample.view.is_whole_photo or min(sample.camera.width, sample.camera.height) < _SMALLEST_SIDE:
            return False
        if sample.progress < _SEARCH_UNTIL:
            return sample.progress >= _READOUTS_FROM
        return self._is_in_motion

    def needs_depth(self, sample: Sample) -> bool:
        return self._has_fit(sample)

    def correct(self, image: Tensor, sample: Sample) -> Tensor:
        blur = self._blurs.values[sample.view.photo_id]
        self._image = self._kernels.smear(image, sample.camera, blur, is_light=True) if blur.any() else image
        return self._image

    def backward(self, gradients: FrameGradients, frame: Frame, sample: Sample) -> FrameGradients:
        """A smear is its own transpose, except where its line changes between tiles, and at the picture's edge."""
        photo_id = sample.view.photo_id
        camera = sample.camera
        self._equations = None
        if self._has_fit(sample):
            assert self._image is not None and frame.depth is not None
            travel = self._travels[photo_id]
            grid = _sampled_grid(sample)
            comparison = Comparison(self._image, frame.alpha, frame.depth, sample.photo, camera, travel, grid)
            self._equations = self._kernels.equations(comparison)
        self._image = None

        length = self._blurs.length(photo_id) * camera.fx / sample.view.camera.fx
        if length <= _UNSMEARED_GRADIENT:
            return gradients
        blur = self._blurs.values[photo_id] * (1 - _UNSMEARED_GRADIENT / length)
        return gradients._replace(colour=self._kernels.smear(gradients.colour, camera, blur, is_light=False))

    def _solve_pending_fits(self, progress: float) -> None:
        pending = self._arriving.read() if self._arriving else self._pending.cpu()
        for rows in pending.numpy().astype(np.float64):
            photo_id = int(rows[COLUMNS, 0])
            normal_matrix = _normal_matrix(rows[:COLUMNS], pixels=rows[COLUMNS, 1])
            if normal_matrix is None:
                continue
            self._readouts.step(photo_id, normal_matrix)
            if progress >= (_GIVEN_BLURS_FROM if self._blurs.are_given else _BLURS_FROM):
                self._blurs.step(photo_id, normal_matrix)

    def step(self, sample: Sample, camera_gradient: CameraGradient | None) -> None:
        group = self._context.group
        self._solve_pending_fits(sample.progress)
        self._pending.zero_()
        if self._equations is not None:
            torch.mm(self._equations.T, self._equations, out=self._pending[group.rank, :COLUMNS])
            self._pending[group.rank, COLUMNS, 0].fill_(sample.view.photo_id)
            self._pending[group.rank, COLUMNS, 1].fill_(len(self._equations))
        group.sum(self._pending)
        self._arriving = HostCopy(self._pending)

    def _report(self) -> None:
        blur = np.mean([self._blurs.length(photo_id) for photo_id in self._photo_ids])
        turns = np.linalg.norm(self._readouts.values[..., :TRAVEL].sum(1), axis=1)
        skew = np.mean((turns * self._focal_lengths)[self._photo_ids])
        if self._is_in_motion:
            self._context.say(
                f"Camera motion: undid {blur:.1f} pixels of blur and {skew:.1f} of rolling shutter, on average"
            )
        else:
            self._context.say("Camera motion: found too little to correct")

    def between_steps(self, step: int) -> None:
        if step // self._context.group.world_size % self._batches_between_reviews == 0:
            fewest = min(_FEWEST_FITS, len(self._photo_ids))
            self._readouts.review(fewest)
            self._blurs.review(fewest)
        if step >= self._context.config.num_iters:
            self._report()
