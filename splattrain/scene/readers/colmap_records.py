"""The records of a COLMAP model, as its binary and text readers both give them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

NO_POINTS = np.zeros(0, np.int64)


class CameraRecord(NamedTuple):
    where: str  # such as "line 3" or "byte 8"
    camera_id: int
    model: str
    width: int
    height: int
    parameters: Sequence[float]


class DamagedRecord(NamedTuple):
    """A line of text that cannot be read."""

    key: str  # a camera's id or a photo's name, as far as that can be told
    fault: str


class ImageRecord(NamedTuple):
    where: str
    image_id: int
    quaternion: Sequence[float]  # wxyz, world to camera
    translation: Sequence[float]  # world to camera
    camera_id: int
    name: str
    point_ids: np.ndarray = NO_POINTS  # only if they were asked for


class PointRecords(NamedTuple):
    positions: np.ndarray  # float64 [N, 3]
    colours: np.ndarray  # uint8 [N, 3]
    track_length: float  # the photos in which a typical point was found
