"""Drawing Gaussians, in two halves that meet at the projected Gaussians.

A *projector* takes Gaussians to the screen, and a *blender* composites them. Each has a backward pass. A device
may pass its own packed layout from one half to the other, but any blender also works with any projector, through
the plain forms `ScreenGaussians` and `ScreenGradients`.

What a half returns may be a view of its working memory. It is then valid until that half's next forward pass, and
must not be changed in place. A backward pass raises RuntimeError if either rule was broken.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from torch import Tensor

from splattrain.backends.flag import Flag
from splattrain.backends.model import AdamSettings, Gradients, Model, Parameters
from splattrain.geometry.camera import Camera
from splattrain.geometry.splat import RenderMode
from splattrain.photo import Colour

# The rules of rasterizing, which are gsplat's.
BLUR = 0.3  # square pixels that are added to each projected covariance
SMALLEST_ALPHA = 1 / 255  # a Gaussian is left out of a pixel where it is fainter
LARGEST_ALPHA = 0.999
SMALLEST_TRANSMITTANCE = 1e-4  # a pixel ends before the Gaussian that would take it to this
JACOBIAN_MARGIN = 0.15  # of the image's size: farther outside it, the projection's Jacobian stops changing


@dataclass(frozen=True)
class RasterSettings:
    """The camera of one render, and how to draw it."""

    camera: Camera
    sh_degree: int  # of the spherical harmonics to use, up to the parameters' own
    mode: RenderMode = field(default_factory=RenderMode)
    for_training: bool = False  # keep what the backward passes need
    # `[count]`, on the device: added to the opacities' logits. The gradients take the factor by which
    # that changes an opacity as a constant.
    opacity_noise: Tensor | None = None
    # To save time, the backward pass may leave a Gaussian out of a pixel where no more than this share of its light
    # would reach the camera, and the render may leave it out where no more than the square of this share would.
    hidden_transmittance: float = 0.0
    with_statistics: bool = True  # if not, the backward passes may leave out the growth statistics
    blur: float = BLUR  # less for a picture that stands for a larger one
    readout: np.ndarray | None = None  # the camera's motion under a rolling shutter; see `splattrain.backends.motion`


class ScreenGaussians(NamedTuple):
    """Projected Gaussians in plain float32 tensors, with a row for each Gaussian. A culled row holds zeros."""

    centres: Tensor  # [N, 2], in pixels
    conics: Tensor  # [N, 3]: xx, xy and yy of the inverse of the covariance
    opacities: Tensor  # [N]
    colours: Tensor  # [N, 3]
    depths: Tensor  # [N], along the camera's axis
    radii: Tensor  # int32 [N, 2]: half the sides of a box, in pixels, outside which it adds nothing


class ScreenGradients(NamedTuple):
    """The gradients of `ScreenGaussians`, and two sums for the growth statistics."""

    centres: Tensor
    conics: Tensor  # the one of xy counts both entries of the matrix
    opacities: Tensor
    colours: Tensor
    depths: Tensor
    absolute_centres: Tensor  # [N, 2]: each pixel's share of `centres`, summed without its sign
    errors: Tensor  # [N]: each pixel's error times the Gaussian's blend weight there, summed


class Projected(ABC):
    """What a projector gives to a blender."""

    settings: RasterSettings

    @abstractmethod
    def plain(self) -> ScreenGaussians: ...


class ProjectedGradients(ABC):
    """What a blender's backward pass gives to a projector's."""

    @abstractmethod
    def plain(self) -> ScreenGradients: ...


@dataclass(frozen=True, eq=False)
class Frame:
    """A render. A blender gives a subclass, which also holds what its backward pass needs."""

    colour: Tensor  # [3, H, W], over the background, not clamped
    alpha: Tensor  # [H, W]
    depth: Tensor | None  # [H, W]: the depths times their blend weights. Divide by alpha for the expected depth


class FrameGradients(NamedTuple):
    """None stands for zeros. Only a frame that has a depth takes a gradient for it."""

    colour: Tensor
    alpha: Tensor | None = None
    depth: Tensor | None = None


class CameraGradient(NamedTuple):
    """Both are `[3]`, in world axes."""

    position: Tensor
    rotation: Tensor  # by the rotation vector of a small turn of the camera about its own centre


class Projector(ABC):
    @abstractmethod
    def upload(self, values: Tensor, sh_degree: int) -> Parameters:
        """Gaussians for drawing only, with no gradients or optimizer state."""

    @abstractmethod
    def forward(self, parameters: Parameters, settings: RasterSettings) -> Projected: ...

    @abstractmethod
    def backward(
        self, model: Model, projected: Projected, gradients: ProjectedGradients, with_camera: bool = False
    ) -> tuple[Gradients, CameraGradient | None]:
        """The gradients of the model's values, and of the camera on request. Adds to the model's statistics."""

    def backward_and_step(
        self,
        model: Model,
        projected: Projected,
        gradients: ProjectedGradients,
        adam: AdamSettings,
        only_if: Flag | None = None,
        with_camera: bool = False,
    ) -> CameraGradient | None:
        """`backward`, then the model's `step`. A device may fuse the two."""
        model_gradients, camera_gradient = self.backward(model, projected, gradients, with_camera)
        model.step(model_gradients, adam, only_if)
        return camera_gradient

    @abstractmethod
    def release(self) -> None:
        """Give back the working memory."""


class Blender(ABC):
    tile_size: int  # pixels along a side

    @abstractmethod
    def forward(self, projected: Projected, background: Colour, with_depth: bool = False) -> Frame: ...

    @abstractmethod
    def backward(self, frame: Frame, gradients: FrameGradients, error: Tensor) -> ProjectedGradients:
        """`error`, `[H, W]`, is each pixel's. It is no gradient: it only tells where more Gaussians are needed."""

    def take_overflows(self) -> int:
        """The training frames since the last call that outgrew their memory. Those came out as NaN."""
        return 0

    @abstractmethod
    def release(self) -> None:
        """Give back the working memory."""


@dataclass(frozen=True)
class Rasterizer:
    projector: Projector
    blender: Blender

    def draw(
        self, parameters: Parameters, settings: RasterSettings, background: Colour, with_depth: bool = False
    ) -> Frame:
        return self.blender.forward(self.projector.forward(parameters, settings), background, with_depth)

    def release(self) -> None:
        self.blender.release()
        self.projector.release()
