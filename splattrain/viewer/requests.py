"""The bodies of the page's requests."""

from typing import Annotated, Literal

import msgspec
import numpy as np

from splattrain.geometry.camera import Camera
from splattrain.geometry.presentation import Presentation, Viewpoints
from splattrain.geometry.regions import Box
from splattrain.geometry.world import Vector

_Positive = Annotated[float, msgspec.Meta(gt=0)]
_Side = Annotated[int, msgspec.Meta(ge=1, le=2**14)]


class CameraRequest(msgspec.Struct):
    width: _Side
    height: _Side
    fx: _Positive
    fy: _Positive
    cx: float
    cy: float
    rotation: tuple[Vector, Vector, Vector]
    position: Vector
    near: _Positive

    def camera(self) -> Camera:
        lens = (self.width, self.height, self.fx, self.fy, self.cx, self.cy)
        return Camera(*lens, np.array(self.rotation), np.array(self.position), self.near)


KeyframesRequest = Annotated[list[CameraRequest], msgspec.Meta(min_length=1)]


class PictureRequest(msgspec.Struct):
    index: Annotated[int, msgspec.Meta(ge=0)]
    kind: Literal["photo", "error"] = "photo"


class EditRequest(msgspec.Struct):
    action: Literal["level", "clean", "no-sky", "object", "undo", "redo"]


class UpRequest(msgspec.Struct):
    direction: Vector

    def __post_init__(self) -> None:
        if not np.isclose(np.linalg.norm(self.direction), 1, atol=1e-3):
            raise ValueError("up is no unit vector")


class CropRequest(msgspec.Struct):
    low: Vector
    high: Vector
    axes: tuple[Vector, Vector, Vector]

    def box(self) -> Box:
        return Box(np.array(self.low), np.array(self.high), np.array(self.axes))


class ScaleRequest(msgspec.Struct):
    distance: Annotated[float, msgspec.Meta(ge=0)]  # in the splat's units
    length: str  # as it was typed


class SaveRequest(msgspec.Struct):
    name: str


class RunRequest(msgspec.Struct):
    action: Literal["pause", "resume", "save"]


class Work(msgspec.Struct, frozen=True):
    """What the owner has set up in the page. The server keeps it, so that it outlasts a reload."""

    presentation: Presentation
    keyframes: Viewpoints = ()
    revision: int = 0
