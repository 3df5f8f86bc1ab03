"""From the mattes to Gaussians: choosing the object's, and fitting them so that they stand alone."""

import cv2
import numpy as np
import torch
from torch import Tensor

from splattrain.backends.backend import Backend
from splattrain.backends.model import Parameters
from splattrain.backends.rasterizer import FrameGradients, RasterSettings
from splattrain.editing.cutout.mattes import Matte, Region
from splattrain.editing.cutout.surface import VOXEL
from splattrain.editing.fitting import as_photo, fitted
from splattrain.events import ShowProgress
from splattrain.geometry.gaussians import logit
from splattrain.geometry.regions import Box
from splattrain.geometry.splat import Splat, selected
from splattrain.photo import Photo

_BLACK = (0.0, 0.0, 0.0)
_BOX_MARGIN = 3 * VOXEL
_EDGE_PIXELS = 1  # inside an outline, in which the original's colour is mixed with what lies behind
_FAINTEST = logit(0.02)


def _upload(splat: Splat, backend: Backend) -> Parameters:
    return backend.rasterizer.projector.upload(torch.from_numpy(splat.gaussians.table), splat.gaussians.sh_degree)


def _votes(splat: Splat, mattes: list[Matte], backend: Backend) -> np.ndarray:
    """Each Gaussian's blend weights on the object, less those beside it (Shen et al., FlashSplat, 2024)."""
    rasterizer = backend.rasterizer
    degree = splat.gaussians.sh_degree
    backend.model.load(torch.from_numpy(splat.gaussians.table), degree)
    votes = torch.zeros(len(splat.gaussians), device=backend.device)
    for camera, is_object, is_clear in mattes:
        projected = rasterizer.projector.forward(backend.model, RasterSettings(camera, degree, splat.mode, True))
        frame = rasterizer.blender.forward(projected, _BLACK)
        signs = torch.from_numpy(is_object.astype(np.float32) - is_clear).to(backend.device)
        votes += rasterizer.blender.backward(frame, FrameGradients(torch.ones_like(frame.colour)), signs).plain().errors
    return votes.cpu().numpy()


def is_of_object(splat: Splat, region: Region, mattes: list[Matte], backend: Backend) -> np.ndarray:
    means = splat.gaussians.means
    points = region.piece.points
    box = Box(points.min(0) - _BOX_MARGIN, points.max(0) + _BOX_MARGIN, np.eye(3))
    votes = _votes(splat, mattes, backend)
    return np.asarray(box.holds(means) & region.is_above_supports(means) & (votes > 0))


def _target(matte: Matte, original: Parameters, chosen: Parameters, splat: Splat, backend: Backend) -> Photo:
    """Opaque and as the original looks inside the outline, clear outside it, and elsewhere as it is already."""

    def on_device(pixels: np.ndarray) -> Tensor:
        return torch.from_numpy(pixels > 0).to(backend.device)

    settings = RasterSettings(matte.camera, splat.gaussians.sh_degree, splat.mode)
    is_inside = on_device(cv2.erode(np.uint8(matte.is_object), None, iterations=_EDGE_PIXELS))
    is_outside = on_device(cv2.erode(np.uint8(matte.is_clear), None, iterations=_EDGE_PIXELS))
    own = backend.rasterizer.draw(chosen, settings, _BLACK)
    colour = own.colour * ~is_outside
    alpha = own.alpha * ~is_outside
    whole = backend.rasterizer.draw(original, settings, _BLACK)
    return as_photo(torch.where(is_inside, whole.colour, colour), torch.where(is_inside, whole.alpha, alpha))


def standing_alone(
    chosen: Splat, original: Splat, mattes: list[Matte], backend: Backend, progress: ShowProgress
) -> Splat:
    """Training let the object's Gaussians blur into their surroundings, and lean on the colours of those."""
    parameters = (_upload(original, backend), _upload(chosen, backend))
    targets = [_target(matte, *parameters, original, backend) for matte in mattes]
    alone = fitted(chosen, [matte.camera for matte in mattes], targets.__getitem__, backend, progress)
    return selected(alone, alone.gaussians.logit_opacities > _FAINTEST)
