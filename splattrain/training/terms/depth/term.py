"""Starts Gaussians on the surfaces of depth maps, and draws the rendered depth towards the maps'."""

import numpy as np
import torch
from torch.nn.functional import interpolate

from splattrain.backends.rasterizer import Frame, FrameGradients
from splattrain.geometry.gaussians import Gaussians
from splattrain.scene.model import FEW_POINTS
from splattrain.support.sampling import spaced
from splattrain.support.system import thread_count
from splattrain.training.point_gaussians import gaussians_at
from splattrain.training.schedule import DEPTH_SEEDING
from splattrain.training.terms.depth.priors import Priors, load_priors
from splattrain.training.terms.depth.seeds import is_in_free_space, surface_points
from splattrain.training.terms.term import Context, Sample, Term, add_gradient

# Relative errors of depth. Below these the loss is quadratic, so that a map's own noise is not copied.
_METRIC_TOLERANCE = 0.01
_RELATIVE_TOLERANCE = 0.05
_LAST_WEIGHT_SHARE = 0.2  # the photos have the last word
_SEED_SHARE = 0.3  # of the budget
_MOST_SEEDS = 500_000


class DepthPrior(Term):
    name = "depth"

    def __init__(self, priors: Priors, context: Context) -> None:
        self._context = context
        self._extent = context.scene.extent
        self._nearness = {  # the extent over the depth, which half floats hold well enough in any scene
            label: torch.from_numpy(self._extent / depths).to(context.device, torch.float16)
            for label, depths in priors.depths.items()
        }
        self._tolerance = _METRIC_TOLERANCE if priors.is_metric else _RELATIVE_TOLERANCE
        self._first_weight = context.config.recipe.depth_weight

    @classmethod
    def create(cls, context: Context) -> "DepthPrior | None":
        config = context.config
        if config.no_depths or not config.recipe.depth_weight:
            if config.depths is not None:
                context.warn("--depths has no effect with --no-depths, or with a depth_weight of 0")
            return None
        priors = load_priors(context)
        return None if priors is None else cls(priors, context)

    def adjust_start(self, start: Gaussians, budget: int) -> Gaussians:
        store = self._context.store
        config = self._context.config
        if config.init is not None:
            return start
        depths = {label: self._extent / nearness.float().cpu().numpy() for label, nearness in self._nearness.items()}
        random = np.random.default_rng([config.seed, DEPTH_SEEDING])
        points = surface_points(store, depths, min(int(_SEED_SHARE * budget), _MOST_SEEDS), random)
        if len(points.positions) < FEW_POINTS:
            return start
        seeds = gaussians_at(points, self._extent, config, thread_count())
        kept = start.table[~is_in_free_space(store, depths, start.means)]
        return Gaussians(np.concatenate([kept[spaced(len(kept), budget - len(seeds))], seeds.table]))

    def needs_depth(self, sample: Sample) -> bool:
        return sample.view.label in self._nearness

    def backward(self, gradients: FrameGradients, frame: Frame, sample: Sample) -> FrameGradients:
        """The loss is Huber's on depth / map's depth - alpha: the relative error, as far as the pixel is filled."""
        if frame.depth is None or not self.needs_depth(sample):
            return gradients
        height, width = frame.alpha.shape
        small = self._nearness[sample.view.label].float() / self._extent
        inverse_depths = interpolate(small[None, None], (height, width), mode="bilinear")[0, 0]
        errors = frame.depth * inverse_depths - frame.alpha
        weight = self._first_weight * _LAST_WEIGHT_SHARE**sample.progress / (height * width)
        by_error = (errors / self._tolerance).clamp_(-1, 1).nan_to_num_(0) * weight
        if sample.photo.keep is not None:
            by_error *= sample.photo.keep
        if sample.photo.alpha is not None:
            by_error *= sample.photo.alpha == 255
        by_depth = (by_error * inverse_depths).nan_to_num_(0, 0, 0)
        return FrameGradients(
            gradients.colour, add_gradient(gradients.alpha, -by_error), add_gradient(gradients.depth, by_depth)
        )
