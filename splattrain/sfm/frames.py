"""Picking sharp, well-spaced frames from a video."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy.ndimage import laplace

from splattrain.events import ShowProgress
from splattrain.sfm.video import Shown, Track, as_shown, decoded

_SHORTEST_WINDOW = 4  # frames to choose each pick from, where the video has enough
_SIDE = 480  # sharpness is judged at this size
_MOTION_SIZE = (32, 32)  # and motion at this
_FEWEST_PICKS = 20  # even if their windows are then shorter
_MOST_MOTION = 3  # times the mean: a cut or a jerk counts for no more
_LEAST_MOTION = 0.1  # times the mean, added to every frame so that a still stretch has some length
_MIDDLE = 0.35  # how far the middle of a stretch reaches each way, as a share of the stretch
_EDGE_MERIT = 0.5  # what a frame's sharpness counts for outside the middle


class Picks(NamedTuple):
    indices: list[int]
    mean: Image.Image  # of all the frames: small, grey and upright. It shows the shape of the lens


def choose(sharpness: np.ndarray, motion: np.ndarray, most: int) -> list[int]:
    """The sharpest frame from the middle of each stretch. Stretches are equal in motion, not in time."""
    frame_count = len(motion)
    count = max(frame_count // _SHORTEST_WINDOW, min(frame_count, _FEWEST_PICKS))
    count = min(count, most)
    if count == frame_count:
        return list(range(frame_count))
    lengths = np.minimum(motion, _MOST_MOTION * motion.mean()) + _LEAST_MOTION * motion.mean() + 1e-9
    # The whole part of a frame's place is its stretch, and the fraction is how far into that it lies.
    place = (np.cumsum(lengths) - lengths / 2) / lengths.sum() * count
    in_middle = np.abs(place % 1 - 0.5) < _MIDDLE
    merit = sharpness * np.where(in_middle, 1, _EDGE_MERIT)
    stretches = (np.flatnonzero(place.astype(int) == index) for index in range(count))
    return [int(stretch[merit[stretch].argmax()]) for stretch in stretches if len(stretch)]


def pick_frames(track: Track, most: int, progress: ShowProgress) -> Picks:
    """A frame's sharpness is the variance of its Laplacian, and its motion is its difference from the one before."""
    sharpness = []
    motion = []
    previous = None
    for index, (frame, total, pixel_aspect, _) in enumerate(decoded(track)):
        if index == 0:
            scale = min(1, _SIDE / max(frame.width * pixel_aspect, frame.height))
            width = max(1, round(frame.width * pixel_aspect * scale))
            height = max(1, round(frame.height * scale))
            rotation = frame.rotation
            summed = np.zeros((height, width))
        grey = frame.reformat(width, height, "gray", interpolation="AREA").to_ndarray().astype(np.float32)
        coarse = np.asarray(Image.fromarray(grey).resize(_MOTION_SIZE, Image.Resampling.BOX))
        sharpness.append(laplace(grey).var())
        motion.append(0 if previous is None else np.abs(coarse - previous).mean())
        summed += grey
        previous = coarse
        progress("Scoring frames", index + 1, max(total, index + 1), "frame")
    if not motion:
        return Picks([], Image.new("L", (1, 1)))
    mean = Image.fromarray((summed / len(motion)).astype(np.uint8)).rotate(rotation, expand=True)
    return Picks(choose(np.array(sharpness), np.array(motion, float), most), mean)


def picked_frames(track: Track, picks: Picks) -> Iterator[Shown]:
    """In order. The video is decoded a second time, so that no frame need be kept."""
    chosen = set(picks.indices)
    return as_shown(frame for index, frame in enumerate(decoded(track)) if index in chosen)
