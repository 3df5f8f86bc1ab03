"""Fades haze and floaters in the free space between a camera and the scene's points.

Where a photo shows known points, a render that is nearer than all of them pays a small loss. Haze cannot pay it:
it improves few photos, and those only a little. A real thing that has no points can, as every photo shows it.
"""

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn.functional import interpolate

from splattrain.backends.rasterizer import Frame, FrameGradients
from splattrain.geometry.camera import Camera, project, shrunk
from splattrain.scene.model import FEW_POINTS
from splattrain.support.sampling import spaced
from splattrain.training.terms.term import Context, Sample, Term, add_gradient

_MOST_POINTS = 20_000
_CELLS = 24  # along a view's shorter side
_NEIGHBOURHOOD = 3  # cells a side
_MARGIN = 0.97  # of the nearest point's depth
_NO_DEPTH = 1e-30  # nothing is nearer, and it can still be divided by
_EVERY = 4  # steps. Depth makes a step slower


def _free_depths(camera: Camera, points: np.ndarray) -> np.ndarray:
    """On a coarse grid: the depth up to which no point is near the ray, or `_NO_DEPTH` where there is no point."""
    coarse = camera.resized(*shrunk(camera.width, camera.height, min(camera.width, camera.height) / _CELLS))
    x, y, depths, in_view = project(coarse, points)
    nearest = np.full((coarse.height, coarse.width), np.inf)
    np.minimum.at(nearest, (y[in_view].astype(int), x[in_view].astype(int)), depths[in_view])
    nearest = ndimage.minimum_filter(nearest, _NEIGHBOURHOOD)
    return np.where(np.isfinite(nearest), _MARGIN * nearest, _NO_DEPTH).astype(np.float32)


class FreeSpace(Term):
    name = "free space"

    def __init__(self, context: Context) -> None:
        points = context.scene.points.positions
        points = points[spaced(len(points), _MOST_POINTS)]
        self._free_depths = {
            view.label: torch.from_numpy(_free_depths(view.camera, points)).to(context.device)
            for view in context.store.views
        }
        self._weight = context.config.recipe.free_space_weight
        self._batch = context.group.world_size

    @classmethod
    def create(cls, context: Context) -> "FreeSpace | None":
        has_points = len(context.scene.points.positions) >= FEW_POINTS
        return cls(context) if has_points and context.config.recipe.free_space_weight else None

    def needs_depth(self, sample: Sample) -> bool:
        return sample.step // self._batch % _EVERY == 0

    def backward(self, gradients: FrameGradients, frame: Frame, sample: Sample) -> FrameGradients:
        """The loss is alpha - depth / free depth, where that is positive. So an empty pixel costs nothing."""
        if frame.depth is None or not self.needs_depth(sample):
            return gradients
        height, width = frame.alpha.shape
        free_depths = _enlarged(self._free_depths[sample.view.label], height, width)
        is_in_free_space = frame.depth < frame.alpha * free_depths
        by_alpha = torch.where(is_in_free_space, _EVERY * self._weight / (height * width), 0.0)
        by_depth = -by_alpha / free_depths
        return FrameGradients(
            gradients.colour, add_gradient(gradients.alpha, by_alpha), add_gradient(gradients.depth, by_depth)
        )


def _enlarged(plane: Tensor, height: int, width: int) -> Tensor:
    return interpolate(plane[None, None], (height, width), mode="nearest-exact")[0, 0]
