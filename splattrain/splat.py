"""A splat as a document: its Gaussians, their frame, the cameras that they were trained from, and how to draw them."""

from dataclasses import dataclass, field, replace

import numpy as np

from splattrain.camera import NamedCamera
from splattrain.gaussians import Gaussians, turned_about_x


@dataclass(frozen=True)
class RenderMode:
    """A splat looks right only when it is drawn the way that it was trained."""

    antialiased: bool = False  # opacities make up for the blur of projection, as in Mip-Splatting's 2D filter


def mode_of(gaussians: Gaussians) -> RenderMode:
    return RenderMode(gaussians.antialiased)


@dataclass(frozen=True, eq=False)
class Splat:
    """The frame is `gaussians.offset`. The cameras' positions are relative to it, as the means are."""

    gaussians: Gaussians
    cameras: list[NamedCamera] = field(default_factory=list)

    @property
    def mode(self) -> RenderMode:
        return mode_of(self.gaussians)


def shifted(cameras: list[NamedCamera], shift: np.ndarray) -> list[NamedCamera]:
    return [NamedCamera(name, replace(camera, position=camera.position + shift)) for name, camera in cameras]


def turned_y_up(splat: Splat) -> Splat:
    """Half a turn about x. The cameras turn too, so each sees the same picture as before."""
    signs = np.array([1, -1, -1])
    cameras = [
        NamedCamera(name, replace(camera, rotation=camera.rotation * signs, position=camera.position * signs))
        for name, camera in splat.cameras
    ]
    return replace(splat, gaussians=turned_about_x(splat.gaussians), cameras=cameras)
