"""Keeps the ground of a drone's survey clear of haze, and solid.

When all the cameras look down, large Gaussians settle under the ground and give it its colour, while the small
ones on it stay faint. The photos cannot tell. But Gaussians are sorted by their centres, so from a low angle the large
ones are drawn over the ground, as haze.

So a Gaussian may be large only if it keeps clear of the scene's points. A long run, which has the time to cover the
ground with small ones, also limits all that many photos show. At the survey's edge, large ones still fill the gaps.
"""

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from splattrain.geometry import extent
from splattrain.geometry.gaussians import MEAN, ROTATION, SCALE
from splattrain.geometry.vertical import stated_or_true_up
from splattrain.scene.model import FEW_POINTS
from splattrain.scene.scene import Scene
from splattrain.settings.config import Config
from splattrain.support.sampling import spaced
from splattrain.training.terms.max_scale import first_limited_step
from splattrain.training.terms.term import Context, Term
from splattrain.training.terms.visibility import view_counts

_LEAST_DOWNWARD = 0.85  # the mean cosine between the cameras' axes and straight down
_MOST_POINTS = 100_000
_NEAREST_POINT = 5  # the gap is measured to this one, so that stray points do not count
_LARGEST_SHARE_OF_GAP = 0.5
_MANY_VIEWS = 10


def _is_survey(scene: Scene) -> bool:
    cameras = [view.camera for view in scene.training_views]
    points = scene.points.positions
    mean_axis = np.mean([camera.rotation[2] for camera in cameras], axis=0)
    if len(points) < FEW_POINTS or np.linalg.norm(mean_axis) < _LEAST_DOWNWARD:
        return False
    up = stated_or_true_up(scene.world, cameras, points)
    return bool(-mean_axis @ up >= _LEAST_DOWNWARD)


class SurveyScale(Term):
    name = "survey"

    def __init__(self, context: Context) -> None:
        points = context.scene.points.positions
        self._cameras = [view.camera for view in context.scene.training_views]
        self._to_cameras = KDTree([camera.position for camera in self._cameras])
        self._to_points = KDTree(points[spaced(len(points), _MOST_POINTS)])
        self._distance = extent.subject_distance(self._cameras, points)
        self._largest_size = context.config.recipe.largest_survey_size
        self._first_solid_step = first_limited_step(context.config)

    @classmethod
    def create(cls, context: Context) -> "SurveyScale | None":
        return cls(context) if cls.constrains(context.config) and _is_survey(context.scene) else None

    @classmethod
    def constrains(cls, config: Config) -> bool:
        return config.recipe.largest_survey_size > 0

    def _limits(self, means: Tensor, step: int) -> np.ndarray:
        places = means.cpu().numpy()
        distances = self._to_cameras.query(places)[0].clip(min=self._distance)
        gaps = self._to_points.query(places, [_NEAREST_POINT])[0][:, 0]
        if step >= self._first_solid_step:
            is_well_seen = view_counts(means, self._cameras).cpu().numpy() >= _MANY_VIEWS
            is_background = gaps > self._distance
            gaps[is_well_seen & ~is_background] = 0
        return np.asarray(np.maximum(self._largest_size * distances, _LARGEST_SHARE_OF_GAP * gaps))

    def constrain(self, geometry: Tensor, step: int) -> None:
        is_large = geometry[:, SCALE:ROTATION].amax(1).exp() > self._largest_size * self._distance
        rows = (is_large & geometry[:, MEAN:SCALE].isfinite().all(1)).nonzero()[:, 0]
        if len(rows):
            log_limits = torch.from_numpy(np.log(self._limits(geometry[rows, MEAN:SCALE], step))).to(geometry)
            geometry[rows, SCALE:ROTATION] = geometry[rows, SCALE:ROTATION].clamp(max=log_limits[:, None])
