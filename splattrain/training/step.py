"""One training step: project, blend, correct, compare, go backward, step."""

from dataclasses import dataclass

from torch import Tensor

from splattrain.backends import channels
from splattrain.backends.backend import Backend
from splattrain.backends.model import AdamSettings
from splattrain.backends.photometric import Loss, LossWeights
from splattrain.backends.rasterizer import FrameGradients, RasterSettings
from splattrain.geometry.splat import RenderMode
from splattrain.training.parallel.process_group import ProcessGroup
from splattrain.training.terms.term import Sample, Term


@dataclass(frozen=True)
class StepSettings:
    sh_degree: int
    mode: RenderMode
    opacity_noise: Tensor | None
    hidden_transmittance: float
    blur: float
    with_statistics: bool
    loss_weights: LossWeights
    adam: AdamSettings


def training_step(backend: Backend, terms: Term, group: ProcessGroup, sample: Sample, settings: StepSettings) -> Loss:
    projector = backend.rasterizer.projector
    blender = backend.rasterizer.blender

    camera = terms.adjust_camera(sample.view, sample.camera)
    raster_settings = RasterSettings(
        camera,
        settings.sh_degree,
        settings.mode,
        for_training=True,
        opacity_noise=settings.opacity_noise,
        hidden_transmittance=settings.hidden_transmittance,
        with_statistics=settings.with_statistics,
        blur=settings.blur,
        readout=terms.readout(sample),
    )
    projected = projector.forward(backend.model, raster_settings)
    screen_gradients = terms.screen_gradients(backend, projected, sample)
    frame = blender.forward(projected, sample.background, with_depth=terms.needs_depth(sample))

    image = terms.correct(frame.colour, sample)
    pixel_weights = terms.pixel_weights(image, sample)
    loss = backend.loss(image, sample.photo, sample.background, settings.loss_weights, pixel_weights)

    further_rows = terms.gaussian_gradients(backend, projected, frame, sample)
    frame_gradients = terms.backward(FrameGradients(loss.gradient), frame, sample)
    projected_gradients = blender.backward(frame, frame_gradients, loss.error)
    if screen_gradients is not None:
        projected_gradients = channels.added(projected_gradients, screen_gradients)
    camera_gradient = group.backward_and_step(
        backend,
        projected,
        projected_gradients,
        settings.adam,
        loss.is_finite,
        terms.needs_camera_gradient,
        further_rows,
    )
    terms.step(sample, camera_gradient)
    return loss
