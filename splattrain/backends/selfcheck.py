"""Holds a back end to the float64 reference on a small fixed scene.

A right image says nothing about the backward pass: HIP builds that assume the wrong lane width
render correctly and train to garbage. So every gradient is compared as well.
"""

import numpy as np
import torch
from torch import Tensor

from splattrain.backends import reference
from splattrain.backends.base import Backend
from splattrain.camera import Camera, look_at
from splattrain.gaussians import MEAN, OPACITY, ROTATION, SCALE, SH, Gaussians, column_count

# Relative L2 error. float32 reaches about 1e-5 and a reduction that loses lanes about 0.5; the room
# between is for fast math, atomic adds, and pixels that fall on the other side of a threshold.
TOLERANCE = 0.01
GROUPS = {
    "mean gradient": slice(MEAN, SCALE),
    "scale gradient": slice(SCALE, ROTATION),
    "rotation gradient": slice(ROTATION, OPACITY),
    "opacity gradient": slice(OPACITY, SH),
    "colour gradient": slice(SH, SH + 3),
    "SH gradient": slice(SH + 3, None),
}


def fixed_scene(count: int = 96, seed: int = 0) -> tuple[Tensor, Camera]:
    """Overlapping Gaussians that span several tiles, some off screen, in an odd-sized image."""
    random = np.random.default_rng(seed)
    scene = Gaussians(random.normal(0, 0.35, (count, column_count(3))).astype(np.float32))
    scene.means[:] = random.uniform(-1.6, 1.6, (count, 3))
    scene.log_scales[:] = np.log(random.uniform(0.03, 0.5, (count, 3)))
    scene.logit_opacities[:] = random.uniform(-3, 4, count)
    position = np.array([0.9, -0.7, -3.4])
    rotation = look_at(position, np.zeros(3), np.array([0.1, -1, 0]))
    return torch.from_numpy(scene.table), Camera(75, 53, 82.0, 76.0, 35.2, 28.9, rotation, position)


def _distance(found: Tensor, right: Tensor) -> float:
    return float((found.detach().cpu().double() - right.detach()).norm() / right.detach().norm())


def measure(backend: Backend, scene: tuple[Tensor, Camera] | None = None, sh_degree: int = 3) -> dict[str, float]:
    """The relative error of the image and of each gradient. This overwrites the back end's state."""
    values, camera = scene or fixed_scene()
    background = (0.2, 0.5, 0.8)
    slope = torch.rand(3, camera.height, camera.width, generator=torch.Generator().manual_seed(0)) - 0.3
    exact = values.double().requires_grad_()
    colour, alpha = reference.render(exact, camera, sh_degree, background)
    (right,) = torch.autograd.grad(colour, exact, slope.double())

    backend.load(values, 3)
    frame = backend.render(camera, sh_degree, background, train=True)
    errors = {"image": _distance(frame.colour, colour), "alpha": _distance(frame.alpha, alpha)}
    found = backend.gradient_rows(backend.gradients(slope.to(backend.device)))
    for name, columns in GROUPS.items():
        if right[:, columns].any():
            errors[name] = _distance(found[:, columns], right[:, columns])
    return errors


def faults(errors: dict[str, float]) -> list[str]:
    return [f"{name} is off by {error:.0%}" for name, error in errors.items() if not error <= TOLERANCE]
