"""How long a step takes on one of a GPU's paths, for `splattrain doctor`."""

import time

import torch

from splattrain.backends import selfcheck
from splattrain.backends.backend import Backend
from splattrain.backends.model import AdamSettings, LearningRates
from splattrain.backends.rasterizer import FrameGradients, RasterSettings

TIMED_SCENE = selfcheck.SyntheticScene(count=250_000, width=1200, height=800, pixels=4, opacity=0.3)
WARM_UP_STEPS = 20  # our blend waits for the device in its first frames
TIMED_STEPS = 20
_STANDING_STILL = AdamSettings(LearningRates(0, 0, 0, 0, 0, 0))


def milliseconds_per_step(backend: Backend) -> float:
    """Without the loss, which is the same on every path. This overwrites the model."""
    values, camera = TIMED_SCENE.scene()
    settings = RasterSettings(camera, sh_degree=3, for_training=True)
    model = backend.model
    projector = backend.rasterizer.projector
    blender = backend.rasterizer.blender

    def seconds_for(steps: int) -> float:
        started = time.perf_counter()
        for _ in range(steps):
            projected = projector.forward(model, settings)
            frame = blender.forward(projected, selfcheck.BACKGROUND)
            gradients = blender.backward(frame, FrameGradients(d_image), d_image[0])
            projector.backward_and_step(model, projected, gradients, _STANDING_STILL)
        model.read("steps", 0, 1).cpu()  # waits for the device
        return time.perf_counter() - started

    try:
        d_image = torch.ones(3, camera.height, camera.width, device=model.device)
        model.load(values, 3)
        seconds_for(WARM_UP_STEPS)
        return 1000 * seconds_for(TIMED_STEPS) / TIMED_STEPS
    finally:
        model.allocate(0, 0)
        backend.rasterizer.release()
