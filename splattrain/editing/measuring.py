"""Distances in a splat, and its true size from one that is known."""

import math
import re
from collections.abc import Sequence

import msgspec
import numpy as np

from splattrain.geometry.motion import moved_in_place
from splattrain.geometry.splat import Splat
from splattrain.geometry.world import Similarity
from splattrain.support import limits
from splattrain.support.errors import SplatTrainError
from splattrain.support.text import excerpt

SCALES = (1e-6, 1e6)  # by which a splat may be scaled
_METRES_IN = {"": 1.0, "m": 1.0, "cm": 0.01, "mm": 0.001, "km": 1000.0, "in": 0.0254, "ft": 0.3048}
_LENGTH = re.compile(r"\s*(\d+\.?\d*|\.\d+)\s*([a-z]*)\s*")


def read_length(text: str) -> float:
    """In metres, which is also what a bare number counts."""
    match = _LENGTH.fullmatch(text.lower())
    if match is None or match[2] not in _METRES_IN or not float(match[1]) > 0:
        raise SplatTrainError(
            f"Cannot read the length {excerpt(text)}. Give a number above 0 and a unit, as in 0.42 m or 42 cm. "
            f"The units are {', '.join(filter(None, _METRES_IN))}."
        )
    return float(match[1]) * _METRES_IN[match[2]]


def distance_between(ends: Sequence[float]) -> float:
    """`ends` are two points, as six numbers."""
    if np.shape(ends) != (6,) or not all(abs(each) < limits.COORDINATE for each in ends):
        raise SplatTrainError(f"Cannot measure between {excerpt(ends)}. Give two points, as six numbers.")
    return math.dist(ends[:3], ends[3:])


def unit_from(distance: float, length: float) -> float:
    """The metres in a unit, if `distance` units are `length` metres."""
    if distance == 0:
        raise SplatTrainError("Cannot set the scale, since the two points are the same. Give two that are far apart.")
    if not SCALES[0] <= length / distance <= SCALES[1]:
        raise SplatTrainError(
            f"Cannot make {distance:g} units {length:g} m long. "
            f"Give a length that scales the splat by {SCALES[0]:g} to {SCALES[1]:g}."
        )
    return length / distance


def with_unit(splat: Splat, metres: float) -> Splat:
    """No Gaussian moves. A splat that is placed on the earth grows or shrinks there, about its own origin."""
    earth = splat.world.earth
    if earth is not None:
        growth = Similarity(metres / earth.to_metres.scale).about(splat.gaussians.offset)
        earth = msgspec.structs.replace(earth, to_metres=growth.then(earth.to_metres))
    return splat.with_world(msgspec.structs.replace(splat.world, earth=earth, metres_per_unit=metres))


def in_metres(splat: Splat, unit: float) -> Splat:
    """`unit` is the metres in one of its present units."""
    return moved_in_place(with_unit(splat, unit), Similarity(unit))


def describe_scaling(splat: Splat, unit: float) -> str:
    """Where a phone or GPS has measured the splat, a large change tells of a wrong point or unit."""
    text = f"Scaled by {unit:.6g}, so that it is in metres"
    before = splat.world.unit_in_metres
    return text if before is None else f"{text}. That is {unit / before:.1%} of the size that it was known to have"
