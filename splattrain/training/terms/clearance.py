"""Culls floaters: Gaussians near a camera that few photos support.

Very near a camera nothing may stay. Farther out, but still well before the nearest known surface, a Gaussian must be
in the view of several cameras. That keeps real foreground for which structure from motion found no points.
A camera counts even if the place is hidden from it: counting only those that see it culls real ground.
"""

import numpy as np
import torch
from torch import Tensor

from splattrain.geometry.camera import Camera
from splattrain.geometry.clearance import Clearance
from splattrain.geometry.gaussians import MEAN, OPACITY, SCALE
from splattrain.scene.model import FEW_POINTS
from splattrain.support.sampling import spaced
from splattrain.training.terms.term import Context, Term
from splattrain.training.terms.visibility import view_counts

_SUSPECT_SHARE = 0.8  # of the way from a camera to the nearest surface
# A scene without points takes its surfaces from the opaque Gaussians.
_SURFACE_SAMPLES = 2000
_MOST_CAMERAS_WITHOUT_POINTS = 200


class CameraClearance(Term):
    name = "clearance"

    def __init__(self, cameras: list[Camera], points: np.ndarray, share: float, fewest_views: int) -> None:
        self._cameras = cameras
        self._fewest_views = fewest_views
        self._forbidden = Clearance.around(cameras, points, share)
        self._suspect = Clearance.around(cameras, points, _SUSPECT_SHARE) if len(points) >= FEW_POINTS else None

    @classmethod
    def create(cls, context: Context) -> "CameraClearance | None":
        recipe = context.config.recipe
        if not recipe.clearance and not recipe.floater_views:
            return None
        cameras = [view.camera for view in context.scene.training_views]
        fewest_views = min(recipe.floater_views, len(cameras) // 2)
        return cls(cameras, context.scene.points.positions, recipe.clearance, fewest_views)

    def _suspect_space(self, geometry: Tensor) -> Clearance:
        if self._suspect is not None:
            return self._suspect
        opaque = geometry[geometry[:, OPACITY] > 0, MEAN:SCALE]
        surfaces = opaque[torch.from_numpy(spaced(len(opaque), _SURFACE_SAMPLES))].cpu().numpy()
        cameras = [self._cameras[index] for index in spaced(len(self._cameras), _MOST_CAMERAS_WITHOUT_POINTS)]
        return Clearance.around(cameras, surfaces[np.isfinite(surfaces).all(1)], _SUSPECT_SHARE)

    def to_cull(self, geometry: Tensor, step: int) -> Tensor:
        means = geometry[:, MEAN:SCALE]
        to_cull = self._forbidden.contains(means)
        if self._fewest_views:
            suspects = self._suspect_space(geometry).contains(means).nonzero()[:, 0]
            to_cull[suspects] |= view_counts(means[suspects], self._cameras) < self._fewest_views
        return to_cull
