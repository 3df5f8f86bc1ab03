"""Picking sharp, well-spaced frames from a video."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from scipy.ndimage import laplace

from splattrain.errors import SplatTrainError, import_extra, reason
from splattrain.sfm.attempt import ShowProgress

_SHORTEST_WINDOW = 4  # frames to choose each pick from, where the video has enough
_SIDE = 480  # sharpness is judged at this size


def _decoded(path: Path) -> Iterator[tuple[Any, int]]:
    """Each frame, with an estimate of how many there are."""
    av = import_extra("av", "sfm", f"Reading the video {path}")
    try:
        # From an open file, so that FFmpeg takes no name for a URL and follows no playlist off the disk.
        with path.open("rb") as file, av.open(file, options={"protocol_whitelist": "none"}) as container:
            stream = container.streams.video[0]
            stream.thread_type = "AUTO"
            total = stream.frames or int((container.duration or 0) / av.time_base * (stream.average_rate or 0))
            for frame in container.decode(stream):
                yield frame, total
    except (av.FFmpegError, IndexError, OSError) as error:
        cause = "it has no video stream" if isinstance(error, IndexError) else reason(error)
        raise SplatTrainError(
            f"Cannot read {path} as a video: {cause}. Give a video file, or a folder of photos."
        ) from error


def choose(sharpness: np.ndarray, motion: np.ndarray, most: int) -> list[int]:
    """The sharpest frame from the middle of each stretch. Stretches are equal in motion, not in time."""
    count = min(most, max(len(motion) // _SHORTEST_WINDOW, min(len(motion), 20)))
    pace = np.minimum(motion, 3 * motion.mean()) + 0.1 * motion.mean() + 1e-9
    place = (np.cumsum(pace) - pace / 2) / pace.sum() * count
    merit = sharpness * np.where(np.abs(place % 1 - 0.5) < 0.35, 1, 0.5)
    stretches = (np.flatnonzero(place.astype(int) == index) for index in range(count))
    return [int(stretch[merit[stretch].argmax()]) for stretch in stretches if len(stretch)]


def pick_frames(path: Path, most: int, progress: ShowProgress) -> Iterator[Image.Image]:
    """Upright frames in order. The video is decoded twice, so that none need be kept."""
    sharpness, motion, before = [], [], None
    for index, (frame, total) in enumerate(_decoded(path)):
        if index == 0:
            scale = min(1, _SIDE / max(frame.width, frame.height))
            size = max(1, round(frame.width * scale)), max(1, round(frame.height * scale))
        grey = frame.reformat(*size, "gray", interpolation="AREA").to_ndarray().astype(np.float32)
        coarse = np.asarray(Image.fromarray(grey).resize((32, 32), Image.Resampling.BOX))
        sharpness.append(laplace(grey).var())
        motion.append(0 if before is None else np.abs(coarse - before).mean())
        before = coarse
        progress("Scoring frames", index + 1, max(total, index + 1), "frame")
    chosen = set(choose(np.array(sharpness), np.array(motion, float), most)) if motion else set()
    for done, frame in enumerate((frame for index, (frame, _) in enumerate(_decoded(path)) if index in chosen), 1):
        yield frame.to_image().rotate(frame.rotation, expand=True)
        progress("Extracting frames", done, len(chosen), "frame")
