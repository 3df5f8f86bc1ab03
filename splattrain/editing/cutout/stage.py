"""The coordinates that the object is looked for in, and the views that show it."""

import math
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from splattrain.geometry.camera import Camera, project
from splattrain.geometry.splat import Splat
from splattrain.geometry.world import Similarity
from splattrain.rendering.navigation.capture import capture_of

_FEWEST_CAMERAS = 3
_LEAST_SHARE_AIMED = 0.6  # of the photos, that must show the point where the cameras' axes meet


class NoObjectError(Exception):
    """The message is the cause, as a clause."""

    def __init__(self, cause: str, masks_may_help: bool = False) -> None:
        super().__init__(cause)
        self.masks_may_help = masks_may_help


class Sight(NamedTuple):
    camera: Camera
    mask: np.ndarray | None = None  # bool, of any size: the user's, true on the object


def stage_of(splat: Splat) -> Similarity:
    """From the splat's coordinates, without its offset, to the stage's."""
    capture = capture_of(splat)
    if len(capture.cameras) < _FEWEST_CAMERAS:
        raise NoObjectError(f"fewer than {_FEWEST_CAMERAS} of its cameras show it")
    focus = capture.focus
    if focus is None or np.mean([shows(each, focus) for each in capture.cameras]) < _LEAST_SHARE_AIMED:
        raise NoObjectError("its photos are not aimed at one thing from several sides")
    distance = float(np.median(np.linalg.norm(capture.positions - focus, axis=1)))
    unit = distance * math.sqrt(capture.frame.across * capture.frame.upward)
    return Similarity.of(1 / unit, Rotation.from_matrix(capture.axes), -focus / unit)


def shows(camera: Camera, point: np.ndarray) -> bool:
    return bool(project(camera, point[None]).in_view[0])
