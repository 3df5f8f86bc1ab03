"""From the mattes to Gaussians: choosing the object's, and fitting them so that they stand alone."""

import math
from dataclasses import replace

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from splattrain.backends.backend import Backend
from splattrain.backends.model import LearningRates, Parameters
from splattrain.backends.rasterizer import FrameGradients, RasterSettings
from splattrain.editing.cutout.mattes import Matte, Region
from splattrain.editing.cutout.surface import VOXEL
from splattrain.editing.fitting import Fit, as_photo, fitted
from splattrain.events import ShowProgress
from splattrain.geometry.camera import project
from splattrain.geometry.gaussians import Gaussians, logit, rotation_matrices
from splattrain.geometry.regions import Box
from splattrain.geometry.splat import Splat, selected
from splattrain.photo import Photo

_BLACK = (0.0, 0.0, 0.0)
_BOX_MARGIN = 3 * VOXEL
_LARGEST_SCALE = 2 * VOXEL
_HALVINGS = 4
_HALF_OFFSET = 0.7  # in standard deviations
_FEWEST_VOTES = 0.5  # pixels
_FIT = Fit(
    passes=3,
    fewest_steps=500,
    learning_rates=LearningRates(mean=3e-5, scale=0.02, rotation=0.003, opacity=0.06, colour=0.01, sh=0.002),
)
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
    for camera, is_object, is_clear, _ in mattes:
        projected = rasterizer.projector.forward(backend.model, RasterSettings(camera, degree, splat.mode, True))
        frame = rasterizer.blender.forward(projected, _BLACK)
        signs = torch.from_numpy(is_object.astype(np.float32) - is_clear).to(backend.device)
        votes += rasterizer.blender.backward(frame, FrameGradients(torch.ones_like(frame.colour)), signs).plain().errors
    return votes.cpu().numpy()


def _halved(gaussians: Gaussians) -> np.ndarray:
    """A table with two rows for each, whose mean and covariance together are the same."""
    axes = rotation_matrices(torch.from_numpy(gaussians.quaternions)).numpy()
    rows = np.arange(len(gaussians))
    longest = gaussians.log_scales.argmax(1)
    steps = _HALF_OFFSET * np.exp(gaussians.log_scales[rows, longest, None]) * axes[rows, :, longest]
    halves = [Gaussians(gaussians.table.copy()) for _ in range(2)]
    for half, sign in zip(halves, (1, -1), strict=True):
        half.means[:] += sign * steps
        half.log_scales[rows, longest] += math.log(1 - _HALF_OFFSET**2) / 2
    return np.concatenate([half.table for half in halves])


def _finer(splat: Splat, box: Box) -> Splat:
    """One large Gaussian may colour both the object and its table, and could not follow an outline."""
    gaussians = splat.gaussians
    for _ in range(_HALVINGS):
        is_large = box.holds(gaussians.means) & (gaussians.log_scales.max(1) > math.log(_LARGEST_SCALE))
        table = np.concatenate([gaussians.table[~is_large], _halved(gaussians.select(is_large))])
        gaussians = replace(gaussians, table=table)
    return replace(splat, gaussians=gaussians)


def _is_within(points: np.ndarray, matte: Matte) -> np.ndarray:
    u, v, _, is_within = project(matte.camera, points)
    is_within[is_within] = ~matte.is_clear[v[is_within].astype(int), u[is_within].astype(int)]
    return is_within


def chosen_by(splat: Splat, region: Region, mattes: list[Matte], ring: list[Matte], backend: Backend) -> Splat:
    """The Gaussians that the photos' mattes vote for, and hidden ones in the region, if they lie within the ring's."""
    splat = _finer(splat, Box(region.points.min(0) - _BOX_MARGIN, region.points.max(0) + _BOX_MARGIN, np.eye(3)))
    votes = _votes(splat, mattes, backend)
    hidden = np.flatnonzero(np.abs(votes) < _FEWEST_VOTES)
    rows = np.union1d(np.flatnonzero(votes > 0), hidden[region.holds(splat.gaussians.means[hidden])])
    for matte in ring:
        rows = rows[_is_within(splat.gaussians.means[rows], matte)]
    return selected(splat, rows)


def _target(matte: Matte, original: Parameters, chosen: Parameters, splat: Splat, backend: Backend) -> Photo:
    """Opaque and as the original looks inside the outline, clear outside it, and elsewhere as it is already."""

    def well_within(pixels: np.ndarray, margin: int) -> Tensor:
        return torch.from_numpy(ndimage.minimum_filter(pixels, 2 * margin + 1)).to(backend.device)

    settings = RasterSettings(matte.camera, splat.gaussians.sh_degree, splat.mode)
    is_inside = well_within(matte.is_object, _EDGE_PIXELS)
    is_outside = well_within(matte.is_clear, matte.soft_pixels)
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
    alone = fitted(chosen, [matte.camera for matte in mattes], targets.__getitem__, _FIT, backend, progress)
    return selected(alone, alone.gaussians.logit_opacities > _FAINTEST)
