"""The check of a render and its gradients.

A right image says nothing about the backward pass: HIP builds that assume the wrong lane width
render correctly and train to garbage. So every gradient is compared as well.
"""

from dataclasses import replace

import torch
from torch import Tensor

from splattrain.backends import reference
from splattrain.backends.backend import Backend
from splattrain.backends.model import AdamSettings, LearningRates
from splattrain.backends.rasterizer import (
    CameraGradient,
    Frame,
    FrameGradients,
    Projected,
    ProjectedGradients,
    Rasterizer,
    RasterSettings,
)
from splattrain.backends.selfcheck.errors import distance
from splattrain.backends.selfcheck.scenes import BACKGROUND, fixed_scene
from splattrain.geometry.gaussians import MEAN, OPACITY, ROTATION, SCALE, SH, degree_of

GROUPS = {
    "mean gradient": slice(MEAN, SCALE),
    "scale gradient": slice(SCALE, ROTATION),
    "rotation gradient": slice(ROTATION, OPACITY),
    "opacity gradient": slice(OPACITY, SH),
    "colour gradient": slice(SH, SH + 3),
    "SH gradient": slice(SH + 3, None),
}
# Beside a second moment this large, a gradient's square is lost. So Adam's move is the gradient times a constant.
_HUGE_MOMENT = 2.0**80
_MOVE_PER_GRADIENT = 2.0**30  # so large that the old value takes no digits from it
_DESCENT = AdamSettings(LearningRates(*[_MOVE_PER_GRADIENT * _HUGE_MOMENT**0.5] * 6), betas=(0.5, 0.5))


def _frame_errors(found: Frame, right: Frame) -> dict[str, float]:
    errors = {"image": distance(found.colour, right.colour), "alpha": distance(found.alpha, right.alpha)}
    if found.depth is not None and right.depth is not None:
        errors["depth"] = distance(found.depth, right.depth)
    return errors


def measure_drawing(rasterizer: Rasterizer) -> dict[str, float]:
    """The relative errors of a render."""
    values, camera = fixed_scene()
    settings = RasterSettings(camera, sh_degree=3)
    frame = rasterizer.draw(rasterizer.projector.upload(values, 3), settings, BACKGROUND)
    return _frame_errors(frame, reference.render(values.double(), settings, BACKGROUND))


def _model_gradients(
    backend: Backend, projected: Projected, gradients: ProjectedGradients, with_camera: bool, in_halves: bool
) -> tuple[Tensor, CameraGradient | None]:
    """A step that is taken whole writes no gradients, but they can be read from a new model's move."""
    model = backend.model
    projector = backend.rasterizer.projector
    if in_halves:
        model_gradients, camera_gradient = projector.backward(model, projected, gradients, with_camera)
        return model.gradient_rows(model_gradients), camera_gradient
    before = model.read("values", 0, model.count)
    model.write("second_moments", 0, torch.full_like(before, _HUGE_MOMENT))
    camera_gradient = projector.backward_and_step(model, projected, gradients, _DESCENT, with_camera=with_camera)
    return (before - model.read("values", 0, model.count)) / _MOVE_PER_GRADIENT, camera_gradient


def measure(
    backend: Backend,
    values: Tensor | None = None,
    settings: RasterSettings | None = None,
    with_extras: bool = False,
    in_halves: bool = False,
) -> dict[str, float]:
    """The relative error of the render and of each gradient. This overwrites the back end's model.

    The extras are what a plain step does without: the depth, gradients for alpha and depth, and the camera's gradient.
    """
    fixed_values, camera = fixed_scene()
    values = fixed_values if values is None else values
    settings = replace(settings or RasterSettings(camera, sh_degree=3), for_training=True)
    size = (settings.camera.height, settings.camera.width)
    planes = torch.rand(5, *size, generator=torch.Generator().manual_seed(0)) - 0.3
    given = [planes[:3], planes[3], planes[4]] if with_extras else [planes[:3]]

    exact = values.double().requires_grad_()
    motion = reference.CameraMotion(*(torch.zeros(3, dtype=torch.float64, requires_grad=True) for _ in range(2)))
    right = reference.render(exact, settings, BACKGROUND, motion)
    outputs = [output for output in (right.colour, right.alpha, right.depth) if output is not None][: len(given)]
    # One sum, because giving autograd the outputs' gradients makes torch import SymPy, which takes most of a second.
    total = torch.stack([(output * plane).sum() for output, plane in zip(outputs, given, strict=True)]).sum()
    right_rows, *right_camera = torch.autograd.grad(total, [exact, *motion])

    model = backend.model
    projector = backend.rasterizer.projector
    blender = backend.rasterizer.blender
    model.load(values, degree_of(values.shape[1]))
    projected = projector.forward(model, settings)
    frame = blender.forward(projected, BACKGROUND, with_depth=with_extras)
    errors = _frame_errors(frame, right)
    frame_gradients = FrameGradients(*(plane.to(model.device) for plane in given))
    projected_gradients = blender.backward(frame, frame_gradients, torch.zeros(size, device=model.device))
    rows, camera_gradient = _model_gradients(backend, projected, projected_gradients, with_extras, in_halves)
    for name, columns in GROUPS.items():
        if right_rows[:, columns].any():
            errors[name] = distance(rows[:, columns], right_rows[:, columns])
    if camera_gradient is not None:
        errors["camera position gradient"] = distance(camera_gradient.position, right_camera[0])
        errors["camera rotation gradient"] = distance(camera_gradient.rotation, right_camera[1])
    return errors
