"""How a splat's owner presents it: its title, its background, and the views that a visitor is led to."""

from typing import Annotated

import msgspec
import numpy as np

from splattrain.geometry.world import Similarity, Vector, as_vector

LONGEST_TEXT = 200
MOST_VIEWPOINTS = 1000

_Text = Annotated[str, msgspec.Meta(max_length=LONGEST_TEXT)]
_Fraction = Annotated[float, msgspec.Meta(ge=0, le=1)]
_Tangent = Annotated[float, msgspec.Meta(gt=0, le=100)]


class Viewpoint(msgspec.Struct, frozen=True, kw_only=True):
    """A level view. It has a frame and no size, so it suits a picture of any shape."""

    name: _Text = ""
    position: Vector
    target: Vector  # what it looks at, and turns about
    across: _Tangent  # of half of the frame's angles
    upward: _Tangent

    def __post_init__(self) -> None:
        if not np.isfinite([self.position, self.target]).all() or self.position == self.target:
            raise ValueError("it holds a viewpoint that looks nowhere")

    def after(self, motion: Similarity) -> "Viewpoint":
        position, target = motion.apply(np.array([self.position, self.target]))
        return msgspec.structs.replace(self, position=as_vector(position), target=as_vector(target))


Viewpoints = Annotated[tuple[Viewpoint, ...], msgspec.Meta(max_length=MOST_VIEWPOINTS)]


class Presentation(msgspec.Struct, frozen=True, kw_only=True):
    """What is None is chosen by splattrain."""

    title: _Text | None = None
    background: tuple[_Fraction, _Fraction, _Fraction] | None = None
    opening: Viewpoint | None = None
    viewpoints: Viewpoints = ()
    free_camera: bool = False  # visitors are not kept near the photos

    def after(self, motion: Similarity) -> "Presentation":
        return msgspec.structs.replace(
            self,
            opening=None if self.opening is None else self.opening.after(motion),
            viewpoints=tuple(viewpoint.after(motion) for viewpoint in self.viewpoints),
        )


PLAIN_PRESENTATION = Presentation()
