"""Video files: PyAV, or Pillow for a GIF."""

from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
from PIL import Image

from splattrain.support.errors import SplatTrainError, import_extra, reason
from splattrain.support.files import atomic_write


class _Encoding(NamedTuple):
    container: str
    codec: str


_ENCODINGS = {
    ".mp4": _Encoding("mp4", "libx264"),
    ".mov": _Encoding("mov", "libx264"),
    ".mkv": _Encoding("matroska", "libx264"),
    ".webm": _Encoding("webm", "libvpx-vp9"),
}
VIDEOS = (*_ENCODINGS, ".gif")


def check_video(path: Path) -> None:
    if path.suffix.lower() != ".gif":
        import_extra("av", "video", f"Writing {path}")


def _write_gif(file: BinaryIO, frames: Iterator[np.ndarray], fps: int) -> None:
    pictures = (Image.fromarray(frame) for frame in frames)
    first = next(pictures)
    first.save(file, "GIF", save_all=True, append_images=pictures, duration=1000 / fps, loop=0)


def _with_even_sides(frame: np.ndarray) -> np.ndarray:
    """4:2:0 video has one colour sample for 2x2 pixels."""
    height, width, _ = frame.shape
    return np.pad(frame, ((0, height % 2), (0, width % 2), (0, 0)), "edge")


def _encode(file: BinaryIO, path: Path, frames: Iterator[np.ndarray], fps: int) -> None:
    av = import_extra("av", "video", f"Writing {path}")
    encoding = _ENCODINGS[path.suffix.lower()]
    try:
        with av.open(file, "w", format=encoding.container) as container:
            stream = container.add_stream(encoding.codec, fps, options={"crf": "20"})
            for index, frame in enumerate(map(_with_even_sides, frames)):
                if index == 0:
                    stream.height, stream.width = frame.shape[:2]
                    stream.pix_fmt = "yuv420p"
                container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
            container.mux(stream.encode())  # flushes the encoder
    except (av.FFmpegError, ValueError) as error:
        raise SplatTrainError(
            f"Cannot encode {path}: {reason(error)}. Try a smaller --width, or another ending."
        ) from error


def write_video(path: Path, frames: Iterator[np.ndarray], fps: int) -> None:
    with atomic_write(path) as file:
        if path.suffix.lower() == ".gif":
            _write_gif(file, frames, fps)
        else:
            _encode(file, path, frames, fps)
