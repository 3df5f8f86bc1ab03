"""Puts the sky far away.

The photos cannot tell how far a plain sky is, so it would settle on whatever Gaussians are near: from any other
place, that is fog. Here a dome stands for the sky from the start, and whatever stands before it in a photo's sky
pays a small loss. Fog cannot pay it, as the dome shows the same. A real thing that a mask took for sky can.
"""

import msgspec
import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate

from splattrain.backends.rasterizer import Frame, FrameGradients
from splattrain.geometry.gaussians import MEAN, OPACITY, SCALE, Gaussians, logit
from splattrain.geometry.world import SkyDome, World, as_vector
from splattrain.settings.config import Config
from splattrain.support.sampling import spaced
from splattrain.training.terms.sky.candidates import Surroundings
from splattrain.training.terms.sky.detection import FoundSky, survey_sky
from splattrain.training.terms.sky.dome import Dome
from splattrain.training.terms.term import Context, Sample, Term, add_gradient
from splattrain.training.terms.visibility import MaskedView, mask_counts, some_of

_MOST_DOME_GAUSSIANS = 2000
_WEIGHT = 0.15  # of the loss on what hides the dome, beside the photometric loss's 1
_CULLING_VIEWS = 24  # that are asked in one round
_VOTES_TO_CULL = 2  # views that show sky where a Gaussian is
_HAZE_OPACITY = 0.3
_CULLING_FROM = 0.3  # of the run


class Sky(Term):
    name = "sky"
    largest_dome_share = 0.1  # of the budget

    def __init__(self, dome: Dome, sky: FoundSky, context: Context) -> None:
        self._dome = dome
        self._panorama = sky.panorama
        self._masks = {
            label: MaskedView(view.camera, torch.from_numpy(view.mask).to(context.device))
            for label, view in sky.views.items()
        }
        self._seed = context.config.seed
        self._first_culling_step = _CULLING_FROM * context.config.num_iters
        self._offset = context.scene.offset
        self._has_dome = np.zeros(1, np.float32)  # a run that began with --no-sky has none

    @classmethod
    def create(cls, context: Context) -> "Sky | None":
        if not context.config.sky:
            return None
        cameras = [view.camera for view in context.scene.training_views]
        surroundings = Surroundings.of(context.scene)
        sky = survey_sky(context, surroundings)
        if sky is None:
            return None
        count = len(set().union(*context.group.gather(list(sky.views))))
        context.say(f"Sky: found in {count} of {len(cameras)} views, and kept far away; --no-sky turns that off")
        return cls(Dome.around(cameras, surroundings, context.scene.extent), sky, context)

    @classmethod
    def constrains(cls, config: Config) -> bool:
        return config.sky

    def state(self) -> dict[str, Tensor]:
        return {"has_dome": torch.from_numpy(self._has_dome)}

    def adjust_start(self, start: Gaussians, budget: int) -> Gaussians:
        self._has_dome.fill(1)
        count = max(1, min(_MOST_DOME_GAUSSIANS, int(self.largest_dome_share * budget)))
        if int(self._dome.holds(torch.from_numpy(start.means)).sum()) > count // 2:  # from --init
            return start
        rows = spaced(len(start), budget - count)
        dome = self._dome.gaussians(count, self._panorama, start.sh_degree)
        return Gaussians(np.concatenate([start.table[rows], dome.table]))

    def needs_depth(self, sample: Sample) -> bool:
        return bool(self._has_dome) and sample.view.label in self._masks

    def backward(self, gradients: FrameGradients, frame: Frame, sample: Sample) -> FrameGradients:
        """Depth over the dome's radius is the share of a pixel that the dome fills. In the sky it should fill all."""
        if not self.needs_depth(sample):
            return gradients
        height, width = frame.alpha.shape
        by_depth = self._masks[sample.view.label].mask * (-_WEIGHT / (self._dome.radius * height * width))
        by_depth = interpolate(by_depth[None, None], (height, width), mode="nearest-exact")[0, 0]
        return gradients._replace(depth=add_gradient(gradients.depth, by_depth))

    def constrain(self, geometry: Tensor, step: int) -> None:
        if self._has_dome:
            self._dome.keep_in_shape(geometry)

    def to_cull(self, geometry: Tensor, step: int) -> Tensor | None:
        """The haze that is left once the photos have had time to make real things opaque."""
        if not self._has_dome or step < self._first_culling_step:
            return None
        means = geometry[:, MEAN:SCALE]
        is_haze = (geometry[:, OPACITY] < logit(_HAZE_OPACITY)) & ~self._dome.holds(means)
        faint = is_haze.nonzero()[:, 0]
        views = some_of(list(self._masks.values()), _CULLING_VIEWS, self._seed, step)
        is_haze[faint] = mask_counts(means[faint], views) >= _VOTES_TO_CULL
        return is_haze

    def adjust_world(self, world: World) -> World:
        if not self._has_dome:
            return world
        dome = SkyDome(as_vector(self._dome.centre + self._offset), self._dome.radius)
        return msgspec.structs.replace(world, dome=dome)
