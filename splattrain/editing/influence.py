"""How much each Gaussian does for the pictures that the cameras see."""

import math

import numpy as np
import torch

from splattrain.backends.backend import Backend
from splattrain.backends.rasterizer import LARGEST_ALPHA, FrameGradients, RasterSettings
from splattrain.editing.fitting import rough
from splattrain.events import ShowProgress
from splattrain.geometry.camera import Camera, shrunk
from splattrain.geometry.gaussians import OPACITY, column_count, logit
from splattrain.geometry.splat import Splat
from splattrain.scene.overlap import overlapping_views
from splattrain.support.sampling import spaced

_ENOUGH_OVERLAP = 40  # views of each thing
_MOST_CAMERAS = 1000
_FEWEST_RENDERS = 100  # a few cameras are each drawn several times, with other random signs
_LONGEST_SIDE = 1000


def working_cameras(splat: Splat) -> list[Camera]:
    """As many of the splat's cameras as it takes to see all of it well, at a moderate size."""
    cameras = splat.plain_cameras
    share = _ENOUGH_OVERLAP / overlapping_views(cameras, splat.gaussians.means)
    chosen = [cameras[index] for index in spaced(len(cameras), min(math.ceil(share * len(cameras)), _MOST_CAMERAS))]
    factors = [max(1, each.width / _LONGEST_SIDE, each.height / _LONGEST_SIDE) for each in chosen]
    return [
        each.resized(*shrunk(each.width, each.height, factor)) for each, factor in zip(chosen, factors, strict=True)
    ]


def removal_costs(splat: Splat, backend: Backend, progress: ShowProgress) -> np.ndarray:
    """The squared error that each Gaussian's removal would add, times its opacity, as faint ones are easier to replace.

    With random signs as the image's gradient, the square of an opacity's gradient is on average the sum of the
    squares of its pixels' gradients. The base colours are enough for this.
    """
    projector = backend.rasterizer.projector
    blender = backend.rasterizer.blender
    model = backend.model
    values = torch.from_numpy(splat.gaussians.table[:, : column_count(0)].copy())
    values[:, OPACITY].clamp_(max=logit(LARGEST_ALPHA))
    model.load(values, sh_degree=0)
    cameras = working_cameras(splat)
    cameras *= max(1, _FEWEST_RENDERS // len(cameras))
    random = torch.Generator().manual_seed(0)
    squares = torch.zeros(len(values), device=backend.device)
    for turn, camera in enumerate(cameras):
        settings, _ = rough(RasterSettings(camera, 0, splat.mode, for_training=True, with_statistics=False), turn)
        projected = projector.forward(model, settings)
        red, green, blue = torch.rand(3, generator=random).tolist()
        frame = blender.forward(projected, (red, green, blue))
        signs = torch.randint(2, frame.colour.shape, generator=random).mul(2.0).sub_(1).to(backend.device)
        gradients, _ = projector.backward(model, projected, blender.backward(frame, FrameGradients(signs), frame.alpha))
        squares += model.gradient_rows(gradients)[:, OPACITY].square().nan_to_num()
        progress("Looking through the cameras", turn + 1, len(cameras), "view")
    opacities = values[:, OPACITY].sigmoid()
    return (squares.cpu() / (1 - opacities).square() * opacities).numpy()
