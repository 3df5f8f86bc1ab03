"""What a scene says of each photo's motion before any training."""

from typing import NamedTuple

import numpy as np

from splattrain.backends.motion import READOUT_COLUMNS
from splattrain.geometry import extent
from splattrain.geometry.camera import KEEP_FACING, Camera
from splattrain.scene.model import GivenMotion
from splattrain.scene.scene import Scene

_POSSIBLE_WAYS = {"across": (True, False), "down": (False, True), "unknown": (True, True)}
_AT_REST = GivenMotion(readout=np.zeros(6), exposure=np.zeros(6))


class Start(NamedTuple):
    """Each field has a row for each photo."""

    travels: np.ndarray  # the motion of one unit of travel
    readouts: np.ndarray  # a turn, and an amount of travel
    possible_ways: np.ndarray  # whether it may have been read across, and down
    blurs: np.ndarray


def _headings(cameras: list[Camera]) -> np.ndarray:
    """Along the cameras' path, in the order of their photos' names. In world axes, and of any length."""
    positions = np.pad([camera.position for camera in cameras], [(1, 1), (0, 0)], mode="edge")
    return np.asarray(positions[2:] - positions[:-2])


def _unit(vector: np.ndarray) -> np.ndarray:
    return np.asarray(vector / (np.linalg.norm(vector) or 1))


def _own_turn(motion: np.ndarray, distance: float) -> np.ndarray:
    """What moves the spot that the camera faces: its turn, less the one that would make up for its move."""
    turn, move = np.split(motion, 2)
    return np.asarray(turn - KEEP_FACING @ move / distance)


def start_of(scene: Scene) -> Start:
    count = scene.photo_count
    start = Start(
        travels=np.zeros((count, 6), np.float32),
        readouts=np.zeros((count, READOUT_COLUMNS)),
        possible_ways=np.ones((count, 2), bool),
        blurs=np.zeros((count, 3)),
    )
    views = [view for view in scene.training_views if view.is_whole_photo]
    if not views:
        return start
    cameras = [view.camera for view in views]
    points = scene.points.positions
    usual_distance = extent.subject_distance(cameras, points)
    for view, path_heading in zip(views, _headings(cameras), strict=True):
        given = scene.posed_photos[view.photo_id].motion or _AT_REST
        distance = extent.viewing_distance([view.camera], points) or usual_distance
        _, move = np.split(given.readout, 2)
        heading = _unit(move if move.any() else view.camera.rotation @ path_heading)
        start.travels[view.photo_id] = [*KEEP_FACING @ heading, *distance * heading]
        start.readouts[view.photo_id] = [*_own_turn(given.readout, distance), np.linalg.norm(move) / distance]
        direction = "down" if given.readout.any() else view.source.provenance.readout_direction(view.source.size)
        start.possible_ways[view.photo_id] = _POSSIBLE_WAYS[direction]
        start.blurs[view.photo_id] = _own_turn(given.exposure, distance)
    return start
