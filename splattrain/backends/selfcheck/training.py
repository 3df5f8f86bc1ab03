"""The check of a back end for training: the rasterizer's, and what only large scenes and Adam's steps show."""

from dataclasses import replace

import numpy as np
import torch

from splattrain.backends import reference
from splattrain.backends.backend import Backend, BackendOptions
from splattrain.backends.compact import CHANNELS, VIEW_DEPENDENT
from splattrain.backends.model import ABSOLUTE_GRADIENT, ERROR, SIGNED_GRADIENT, VIEWS, AdamSettings, LearningRates
from splattrain.backends.rasterizer import FrameGradients, Projected, ProjectedGradients, Rasterizer, RasterSettings
from splattrain.backends.selfcheck.errors import distance
from splattrain.backends.selfcheck.rasterizer import GROUPS, measure
from splattrain.backends.selfcheck.scenes import BACKGROUND, SyntheticScene, fixed_scene

# Each tile's list is longer than the 256 that gsplat takes at once, and light reaches its end.
FULL_TILES = SyntheticScene(count=700, width=24, height=18, pixels=6, opacity=0.015)
# Most of them lie behind so many others that less than a tenth of their light arrives.
DEEP_PILE = SyntheticScene(count=60, width=16, height=16, pixels=12, opacity=0.2)
# More tiles than one byte counts, and more tile intersections than two bytes do. A sort takes many blocks and passes.
LONG_SORT = SyntheticScene(count=30_000, width=400, height=240, pixels=2.5, opacity=0.5)
_WINDOW = 12  # pixels a side. The reference draws only three such windows of the long sort's view
_REACH = 6  # of the scene's `pixels`: nothing from farther away shows

_READOUT = np.array([[0.03, -0.06, 0.09, 0.15, -0.12, 0.18], [-0.06, 0.03, -0.09, -0.18, 0.15, 0.24]])

_ADAM = AdamSettings(
    LearningRates(mean=0.01, scale=0.02, rotation=0.03, opacity=0.04, colour=0.05, sh=0.06),
    betas=(0.6, 0.9),
    size_power=0.7,
    size=0.2,
    axis_power=0.6,
    sh_decay=0.1,
)
_STEPS_BEFORE = 2
_TURN_AWAY = 30  # pixels, so that the view misses many of the Gaussians


def _full_tile_errors(backend: Backend, in_halves: bool) -> dict[str, float]:
    values, camera = FULL_TILES.scene()
    errors = measure(backend, values, RasterSettings(camera, sh_degree=3), in_halves=in_halves)
    return {f"{name} in full tiles": errors[name] for name in ("image", "mean gradient", "opacity gradient")}


def _hidden_errors(backend: Backend, options: BackendOptions) -> dict[str, float]:
    """Every GPU path gives hidden Gaussians their whole gradient, since gsplat's blend cannot leave them out."""
    values, camera = DEEP_PILE.scene()
    settings = RasterSettings(camera, sh_degree=3, hidden_transmittance=options.hidden_transmittance)
    errors = measure(backend, values, settings, in_halves=options.in_halves)
    return {f"{name} of hidden Gaussians": errors[name] for name in ("mean gradient", "opacity gradient")}


def _rolling_shutter_errors(backend: Backend, in_halves: bool) -> dict[str, float]:
    values, camera = fixed_scene()
    errors = measure(backend, values, RasterSettings(camera, sh_degree=3, readout=_READOUT), in_halves=in_halves)
    return {f"{name} under a rolling shutter": errors[name] for name in ("image", "mean gradient")}


def _long_sort_error(rasterizer: Rasterizer) -> float:
    values, camera = LONG_SORT.scene()
    settings = RasterSettings(camera, sh_degree=0)
    image = rasterizer.draw(rasterizer.projector.upload(values, 3), settings, BACKGROUND).colour
    projected = reference.project(values.double(), settings)
    window = replace(camera, width=_WINDOW, height=_WINDOW)
    errors = []
    for share in (0, 0.5, 1):
        left = int(share * (camera.width - _WINDOW))
        top = int(share * (camera.height - _WINDOW))
        centres = projected.centres - torch.tensor([left, top])
        is_near = (centres - _WINDOW / 2).abs().amax(1) < _WINDOW / 2 + _REACH * LONG_SORT.pixels
        near = reference.Projected(*(field[is_near] for field in projected))
        weights = reference.blend_weights(
            reference.pixel_offsets(centres[is_near], window), near.conics, near.opacities
        )
        right = reference.composite(weights, near, BACKGROUND).colour
        errors.append(distance(image[:, top : top + _WINDOW, left : left + _WINDOW], right))
    return float(np.max(errors))


class _StepCase:
    """One step from a state that is not the first, and what the reference makes of it."""

    def __init__(self) -> None:
        self.values, camera = fixed_scene()
        camera = replace(camera, cx=camera.cx + _TURN_AWAY)
        self.settings = RasterSettings(camera, sh_degree=3, for_training=True)
        generator = torch.Generator().manual_seed(0)
        planes = torch.rand(4, camera.height, camera.width, generator=generator)
        self.d_image = planes[:3] - 0.3
        self.error = planes[3]

        exact = self.values.double().requires_grad_()
        projected = reference.project(exact, self.settings)
        offsets = reference.pixel_offsets(projected.centres, camera)
        weights = reference.blend_weights(offsets, projected.conics, projected.opacities)
        image = reference.composite(weights, projected, BACKGROUND).colour
        self.gradients, by_pixel = torch.autograd.grad((image * self.d_image).sum(), [exact, offsets])
        by_pixel = by_pixel * torch.tensor([camera.width, camera.height]) / 2
        columns = {
            VIEWS: (weights.sum((1, 2)) > 0).double(),
            ABSOLUTE_GRADIENT: by_pixel.abs().sum((1, 2)).norm(dim=1),
            SIGNED_GRADIENT: by_pixel.sum((1, 2)).norm(dim=1),
            ERROR: (weights * self.error).mean((1, 2)).detach(),
        }
        self.statistics = torch.zeros(len(self.values), len(columns), dtype=torch.float64)
        for column, sums in columns.items():
            self.statistics[projected.rows, column] = sums

        # Moments as large as the gradients, so that a step depends on both, and smoothly.
        typical = self.gradients.square().mean(0).sqrt().float()
        draws = torch.rand(2, *self.values.shape, generator=generator)
        moments = torch.stack([typical * (draws[0] - 0.5), typical.square() * (draws[1] + 0.5)])
        moments[1, :, VIEW_DEPENDENT:] = moments[1, :, VIEW_DEPENDENT::CHANNELS].repeat_interleave(CHANNELS, dim=1)
        self.moments = moments.bfloat16().float()  # every model can hold these

    def up_to_the_projector(self, backend: Backend) -> tuple[Projected, ProjectedGradients]:
        model = backend.model
        model.load(self.values, 3)
        model.write("first_moments", 0, self.moments[0])
        model.write("second_moments", 0, self.moments[1])
        model.write("steps", 0, torch.full((model.count, 1), float(_STEPS_BEFORE)))
        model.dense_steps = _STEPS_BEFORE
        projected = backend.rasterizer.projector.forward(model, self.settings)
        blender = backend.rasterizer.blender
        frame = blender.forward(projected, BACKGROUND)
        d_image = FrameGradients(self.d_image.to(model.device))
        return projected, blender.backward(frame, d_image, self.error.to(model.device))

    def statistics_error(self, backend: Backend) -> float:
        found = backend.model.read("statistics", 0, backend.model.count)
        return float(np.max([distance(*columns) for columns in zip(found.T, self.statistics.T, strict=True)]))

    def adam_error(self, backend: Backend) -> float:
        model = backend.model
        seen = self.statistics[:, VIEWS] > 0
        right = reference.adam_moves(
            self.values.double(),
            self.moments.double(),
            self.gradients,
            seen,
            _STEPS_BEFORE + 1,
            _ADAM,
            shares_second_moment=model.has_compact_moments,
        )
        if model.rule == "visible":
            right[~seen] = 0
        found = model.read("values", 0, model.count).cpu() - self.values
        return float(np.max([distance(found[:, columns], right[:, columns]) for columns in GROUPS.values()]))


def measure_step(backend: Backend, in_halves: bool = False) -> dict[str, float]:
    """The relative errors of the growth statistics and of Adam's step. This overwrites the model."""
    case = _StepCase()
    model = backend.model
    projector = backend.rasterizer.projector
    if in_halves:
        gradients, _ = projector.backward(model, *case.up_to_the_projector(backend))
        model.step(gradients, _ADAM)
    else:
        projector.backward_and_step(model, *case.up_to_the_projector(backend), _ADAM)
    return {"statistics": case.statistics_error(backend), "Adam's step": case.adam_error(backend)}


def measure_training(backend: Backend, options: BackendOptions) -> dict[str, float]:
    """The relative errors of all that such a run asks of the rasterizer and the model. This overwrites the model."""
    errors = {
        **measure(backend, with_extras=True, in_halves=options.in_halves),
        **_full_tile_errors(backend, options.in_halves),
        **_hidden_errors(backend, options),
        "image after a long sort": _long_sort_error(backend.rasterizer),
        **measure_step(backend, options.in_halves),
    }
    if options.with_motion:
        errors |= _rolling_shutter_errors(backend, options.in_halves)
    if options.sometimes_in_halves and not options.in_halves:
        in_halves = measure(backend, with_extras=True, in_halves=True) | measure_step(backend, in_halves=True)
        errors |= {f"{name} in halves": error for name, error in in_halves.items()}
    backend.rasterizer.release()
    return errors
