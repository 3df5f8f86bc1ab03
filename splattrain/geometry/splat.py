"""A splat as a document: its Gaussians, their frame, the cameras that they were trained from, and how to draw them."""

import math
from dataclasses import dataclass, field, replace

import msgspec
import numpy as np

from splattrain.geometry.camera import Camera, NamedCamera
from splattrain.geometry.gaussians import Gaussians, turned_about_x
from splattrain.geometry.presentation import PLAIN_PRESENTATION, Presentation
from splattrain.geometry.world import LEVEL_UP, Similarity, World

_HALF_TURN_ABOUT_X = Similarity(rotation_vector=(math.pi, 0, 0))


@dataclass(frozen=True)
class RenderMode:
    """A splat looks right only when it is drawn the way that it was trained."""

    antialiased: bool = False  # opacities make up for the blur of projection, as in Mip-Splatting's 2D filter


def mode_of(gaussians: Gaussians) -> RenderMode:
    return RenderMode(gaussians.antialiased)


@dataclass(frozen=True, eq=False)
class Splat:
    """The positions of the cameras and the viewpoints are relative to `gaussians.offset`, as the means are."""

    gaussians: Gaussians
    cameras: list[NamedCamera] = field(default_factory=list)
    presentation: Presentation = PLAIN_PRESENTATION

    @property
    def world(self) -> World:
        return self.gaussians.world

    def with_world(self, world: World) -> "Splat":
        return replace(self, gaussians=replace(self.gaussians, world=world))

    @property
    def plain_cameras(self) -> list[Camera]:
        return [camera for _, camera in self.cameras]

    @property
    def mode(self) -> RenderMode:
        return mode_of(self.gaussians)


def selected(splat: Splat, rows: np.ndarray) -> Splat:
    """Only these Gaussians, given as a mask or as indices."""
    return replace(splat, gaussians=splat.gaussians.select(rows))


def thinned(splat: Splat, most: int) -> Splat:
    """An even sample of up to `most` Gaussians, which is a view of the same table."""
    stride = max(1, math.ceil(len(splat.gaussians) / most))
    return replace(splat, gaussians=replace(splat.gaussians, table=splat.gaussians.table[::stride]))


def shifted(cameras: list[NamedCamera], shift: np.ndarray) -> list[NamedCamera]:
    return [NamedCamera(name, replace(camera, position=camera.position + shift)) for name, camera in cameras]


def turned_y_up(splat: Splat) -> Splat:
    """Half a turn about x. The cameras turn too, so each sees the same picture as before."""
    signs = np.array([1, -1, -1])
    cameras = [
        NamedCamera(name, replace(camera, rotation=camera.rotation * signs, position=camera.position * signs))
        for name, camera in splat.cameras
    ]
    world = splat.world
    if not cameras and world.up is None:  # nothing else would tell that it has turned
        world = msgspec.structs.replace(world, up=LEVEL_UP)
    presentation = splat.presentation.after(_HALF_TURN_ABOUT_X)
    return Splat(turned_about_x(splat.gaussians), cameras, presentation).with_world(world.after(_HALF_TURN_ABOUT_X))
