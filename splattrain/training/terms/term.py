"""What a term may add to training. It overrides only the hooks that it needs."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from splattrain.backends.backend import Backend
from splattrain.backends.exposure import ExposureModel
from splattrain.backends.motion import MotionKernels
from splattrain.backends.rasterizer import CameraGradient, Frame, FrameGradients, Projected, ScreenGradients
from splattrain.geometry.camera import Camera
from splattrain.geometry.gaussians import Gaussians
from splattrain.geometry.world import World
from splattrain.photo import Colour, Photo
from splattrain.scene.model import View
from splattrain.scene.photos.store import ImageStore
from splattrain.scene.scene import Scene
from splattrain.settings.config import Config
from splattrain.training.custom_loss import CustomLoss
from splattrain.training.parallel.process_group import ProcessGroup


@dataclass(frozen=True)
class Context:
    """What a term is made from."""

    config: Config
    scene: Scene
    store: ImageStore  # this process's share of the training photos
    device: torch.device
    group: ProcessGroup
    say: Callable[[str], None]
    warn: Callable[[str], None]
    exposure: type[ExposureModel] = ExposureModel  # the back end's
    custom_loss: CustomLoss | None = None
    motion: MotionKernels = field(default_factory=MotionKernels)  # the back end's


@dataclass(frozen=True)
class Sample:
    """What one step trains on."""

    step: int
    progress: float  # through the run, from 0 to 1
    view: View
    camera: Camera  # the view's, at the photo's present size
    photo: Photo
    background: Colour
    stride: int = 1  # between the photo's pixels that it has


def add_gradient(so_far: Tensor | None, gradient: Tensor) -> Tensor:
    return gradient if so_far is None else so_far + gradient


class Term:
    """The hooks are in the order of their calls.

    A step that runs out of memory is repeated, so of its hooks only `step` may change what `state` holds.
    No hook of a step may wait for the device.
    """

    name: str
    needs_camera_gradient = False
    frozen_rows: Tensor | None = None  # Gaussians that `adjust_start` puts first, and that stay there unchanged

    @classmethod
    def create(cls, context: Context) -> "Term | None":
        """None if the run does without this term. Every process must decide alike."""
        raise NotImplementedError

    @classmethod
    def constrains(cls, config: Config) -> bool:
        """Whether `constrain` must go on being called after densifying has ended."""
        return False

    @classmethod
    def adds_gaussian_gradients(cls, config: Config) -> bool:
        """Whether `gaussian_gradients` may give any. A GPU then checks the kernels of such a step too."""
        return False

    def state(self) -> dict[str, Tensor]:
        """The tensors themselves, equal in every process. A checkpoint holds them, and resuming overwrites them."""
        return {}

    def adjust_start(self, start: Gaussians, budget: int) -> Gaussians:
        """The first Gaussians of a new run. Only the main process is asked."""
        return start

    def needs_every_pixel(self, view: View, progress: float) -> bool:
        """Whether a step on this view must not be strided."""
        return False

    def adjust_camera(self, view: View, camera: Camera) -> Camera:
        return camera

    def readout(self, sample: Sample) -> np.ndarray | None:
        """The camera's motion under a rolling shutter, for `RasterSettings`."""
        return None

    def screen_gradients(self, backend: Backend, projected: Projected, sample: Sample) -> ScreenGradients | None:
        """Those of a loss on extra channels. The term may use the blender for it, as the frame is not yet drawn."""
        return None

    def needs_depth(self, sample: Sample) -> bool:
        return False

    def correct(self, image: Tensor, sample: Sample) -> Tensor:
        """The render as the photo would show it. `image` must not be changed in place."""
        return image

    def pixel_weights(self, image: Tensor, sample: Sample) -> Tensor | None:
        """`[H, W]`: how much each pixel of the corrected image counts."""
        return None

    def gaussian_gradients(self, backend: Backend, projected: Projected, frame: Frame, sample: Sample) -> Tensor | None:
        """The gradient of the term's own loss by the model's first columns, as far as it does not go through `frame`.

        It has a row for each Gaussian. Such a step is slower, since Adam cannot be fused into its backward pass.
        """
        return None

    def backward(self, gradients: FrameGradients, frame: Frame, sample: Sample) -> FrameGradients:
        """Carry the colour's gradient back through `correct`, and add those of the term's own loss."""
        return gradients

    def step(self, sample: Sample, camera_gradient: CameraGradient | None) -> None:
        """Update the term's own parameters."""

    def between_steps(self, step: int) -> None:
        """Occasional work on the term's own parameters, once so many steps are done. Every process is asked."""

    def constrain(self, geometry: Tensor, step: int) -> None:
        """Change the Gaussians' geometry in place, at the interval of densifying. Only the main process is asked."""

    def to_cull(self, geometry: Tensor, step: int) -> Tensor | None:
        """Which Gaussians to remove when densifying. Only the main process is asked."""
        return None

    def limit_growth(self, geometry: Tensor, statistics: Tensor, budget: int) -> int:
        """Clear the statistics of Gaussians that may not split, and give the budget for this round of densifying."""
        return budget

    def adjust_world(self, world: World) -> World:
        """What a saved splat's record says of it."""
        return world
