"""Single steps on a back end, for tests that look inside one."""

import torch

from splattrain.backends.model import AdamSettings, LearningRates
from splattrain.backends.photometric import LossWeights
from splattrain.backends.rasterizer import FrameGradients, RasterSettings
from splattrain.photo import Photo

BLACK = (0.0, 0.0, 0.0)
ADAM = AdamSettings(LearningRates(1e-3, 2e-3, 3e-3, 4e-3, 5e-3, 6e-4), betas=(0.85, 0.99))


def random_photo(camera, alpha=False, mask=False, device="cpu"):
    random = torch.Generator().manual_seed(1)
    planes = torch.randint(0, 256, (5, camera.height, camera.width), generator=random, dtype=torch.uint8).to(device)
    keep = (planes[4] > 60).byte() if mask else None
    return Photo(planes[:3], planes[3] if alpha else None, keep, int(keep.sum()) if mask else None)


def table(backend, name):
    return backend.model.read(name, 0, backend.model.count).cpu()


def up_to_the_projector(backend, camera, sh_degree=3, background=BLACK):
    """Gives the projected Gaussians, their gradients, and the loss against a random photo."""
    projected = backend.rasterizer.projector.forward(
        backend.model, RasterSettings(camera, sh_degree, for_training=True)
    )
    frame = backend.rasterizer.blender.forward(projected, background)
    loss = backend.loss(frame.colour, random_photo(camera, device=backend.device), background, LossWeights(0.2))
    return projected, backend.rasterizer.blender.backward(frame, FrameGradients(loss.gradient), loss.error), loss


def gradients_of(backend, camera, sh_degree=3):
    projected, gradients, _ = up_to_the_projector(backend, camera, sh_degree)
    return backend.rasterizer.projector.backward(backend.model, projected, gradients)[0]


def step(backend, camera, adam=ADAM, background=BLACK, in_halves=False):
    projected, gradients, loss = up_to_the_projector(backend, camera, 3, background)
    projector, model = backend.rasterizer.projector, backend.model
    if in_halves:
        model.step(projector.backward(model, projected, gradients)[0], adam, loss.is_finite)
    else:
        projector.backward_and_step(model, projected, gradients, adam, loss.is_finite)
    return loss
