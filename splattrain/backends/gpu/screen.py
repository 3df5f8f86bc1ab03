"""What the GPU's projectors and blenders share."""

from dataclasses import dataclass
from typing import Generic, TypeVar

import torch
from torch import Tensor

from splattrain.backends.flag import upload
from splattrain.backends.rasterizer import Frame, FrameGradients, Projected, RasterSettings, ScreenGaussians
from splattrain.geometry.camera import Camera
from splattrain.photo import Colour

TRITON_TILE_SIZE = 16  # pixels along a side
Saved = TypeVar("Saved")


def in_view(radii: Tensor) -> Tensor:
    return (radii > 0).all(1)


def zero_unless(keep: Tensor, rows: Tensor) -> Tensor:
    """Multiplying by zero would keep a NaN."""
    return torch.where(keep.view(-1, *[1] * (rows.dim() - 1)), rows, 0)


@dataclass(eq=False)
class GpuProjected(Projected):
    settings: RasterSettings
    unmasked: ScreenGaussians  # a culled row has radii of zero, and uninitialised memory elsewhere

    def plain(self) -> ScreenGaussians:
        is_in_view = in_view(self.unmasked.radii)
        return ScreenGaussians(*(zero_unless(is_in_view, field) for field in self.unmasked))


def unmasked(projected: Projected) -> ScreenGaussians:
    """Contiguous, for kernels that never read a culled row."""
    screen = projected.unmasked if isinstance(projected, GpuProjected) else projected.plain()
    return ScreenGaussians(*(field.contiguous() for field in screen))


def empty_screen(count: int, device: torch.device) -> ScreenGaussians:
    return ScreenGaussians(
        centres=torch.empty(count, 2, device=device),
        conics=torch.empty(count, 3, device=device),
        opacities=torch.empty(count, device=device),
        colours=torch.empty(count, 3, device=device),
        depths=torch.empty(count, device=device),
        radii=torch.empty(count, 2, dtype=torch.int32, device=device),
    )


def blank_frame(camera: Camera, background: Colour, with_depth: bool, device: torch.device) -> Frame:
    alpha = torch.zeros(camera.height, camera.width, device=device)
    colour = alpha + upload(background, device)[:, None, None]
    return Frame(colour, alpha, torch.zeros_like(alpha) if with_depth else None)


def _versions(frame: Frame) -> list[int]:
    """torch counts the changes that are made in place to a tensor or to any view of it."""
    return [plane._version for plane in (frame.colour, frame.alpha, frame.depth) if plane is not None]


class FrameRecord(Generic[Saved]):
    """What a blender saves for the backward pass of its latest frame."""

    def __init__(self) -> None:
        self._latest: tuple[Frame, list[int], Saved] | None = None

    def keep(self, frame: Frame, saved: Saved) -> None:
        self._latest = (frame, _versions(frame), saved)

    def clear(self) -> None:
        self._latest = None

    def take(self, frame: Frame, gradients: FrameGradients) -> Saved:
        if gradients.depth is not None and frame.depth is None:
            raise ValueError("a frame without a depth takes no gradient for it")
        if self._latest is None or self._latest[0] is not frame:
            raise RuntimeError("a backward pass needs the latest frame, drawn for training and not yet used")
        _, versions, saved = self._latest
        if versions != _versions(frame):
            raise RuntimeError("the frame was changed in place before its backward pass")
        self._latest = None
        return saved


class ProjectionRecord(Generic[Saved]):
    """What a projector saves for the backward pass of its latest projection."""

    def __init__(self) -> None:
        self._latest: tuple[Projected, object, Saved] | None = None

    def keep(self, projected: Projected, values: object, saved: Saved) -> None:
        """`values` is what holds the model's values until its rows are next added or removed."""
        self._latest = (projected, values, saved)

    def clear(self) -> None:
        self._latest = None

    def take(self, projected: Projected, values: object) -> Saved:
        if self._latest is None or self._latest[0] is not projected:
            raise RuntimeError("a backward pass needs the latest projection, made for training and not yet used")
        _, projected_values, saved = self._latest
        if projected_values is not values:
            raise RuntimeError("the model's rows are not the ones that were projected")
        self._latest = None
        return saved
