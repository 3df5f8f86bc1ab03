"""How much each Gaussian does for the pictures that the cameras see."""

from typing import NamedTuple

import numpy as np
import torch

from splattrain.backends.backend import Backend
from splattrain.backends.rasterizer import FrameGradients, RasterSettings
from splattrain.events import ShowProgress
from splattrain.geometry.camera import Camera, shrunk
from splattrain.geometry.splat import Splat
from splattrain.support.sampling import spaced

_MOST_CAMERAS = 300
_FEWEST_PASSES = 100  # a few cameras are each drawn several times, with other random signs
_LONGEST_SIDE = 1000
_SEEN_PIXELS = 0.02  # a Gaussian shows in a view if its blend weights there add up to this


class Influence(NamedTuple):
    """Each is `[N]`."""

    views: np.ndarray  # that it shows in
    removal_cost: np.ndarray  # the squared error that its removal would add, to first order


def working_cameras(splat: Splat) -> list[Camera]:
    cameras = splat.plain_cameras
    chosen = [cameras[index] for index in spaced(len(cameras), _MOST_CAMERAS)]
    factors = [max(1, each.width / _LONGEST_SIDE, each.height / _LONGEST_SIDE) for each in chosen]
    return [
        each.resized(*shrunk(each.width, each.height, factor)) for each, factor in zip(chosen, factors, strict=True)
    ]


def measure_influence(splat: Splat, backend: Backend, progress: ShowProgress) -> Influence:
    """With random signs as the image's gradient, the square of an opacity's gradient is on average the sum of the
    squares of its pixels' gradients."""
    gaussians = splat.gaussians
    projector = backend.rasterizer.projector
    blender = backend.rasterizer.blender
    backend.model.load(torch.from_numpy(gaussians.table), gaussians.sh_degree)
    cameras = working_cameras(splat)
    repeats = max(1, _FEWEST_PASSES // len(cameras))
    random = torch.Generator().manual_seed(0)
    views = torch.zeros(len(gaussians), device=backend.device)
    costs = torch.zeros_like(views)
    for done, camera in enumerate(cameras * repeats, 1):
        projected = projector.forward(backend.model, RasterSettings(camera, gaussians.sh_degree, splat.mode, True))
        opacities = projected.plain().opacities.clone()
        red, green, blue = torch.rand(3, generator=random).tolist()
        frame = blender.forward(projected, (red, green, blue))
        signs = torch.randint(2, frame.colour.shape, generator=random).mul(2.0).sub_(1).to(backend.device)
        gradients = blender.backward(frame, FrameGradients(signs), torch.ones_like(frame.alpha)).plain()
        views += gradients.errors >= _SEEN_PIXELS
        costs += (gradients.opacities * opacities).square().nan_to_num()
        progress("Looking through the cameras", done, len(cameras) * repeats, "view")
    return Influence(views.cpu().numpy() / repeats, costs.cpu().numpy())
