"""Video files: PyAV, or Pillow for a GIF."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from splattrain.errors import SplatTrainError, import_extra, reason
from splattrain.files import atomic_write

_CONTAINERS = {
    ".mp4": ("mp4", "libx264"),
    ".mov": ("mov", "libx264"),
    ".mkv": ("matroska", "libx264"),
    ".webm": ("webm", "libvpx-vp9"),
}
VIDEOS = (*_CONTAINERS, ".gif")


def check_video(path: Path) -> None:
    if path.suffix.lower() != ".gif":
        import_extra("av", "video", f"Writing {path}")


def write_video(path: Path, frames: Iterator[np.ndarray], fps: int) -> None:
    with atomic_write(path) as file:
        if path.suffix.lower() == ".gif":
            pictures = (Image.fromarray(frame) for frame in frames)
            return next(pictures).save(file, "GIF", save_all=True, append_images=pictures, duration=1000 / fps, loop=0)
        av = import_extra("av", "video", f"Writing {path}")
        kind, codec = _CONTAINERS[path.suffix.lower()]
        try:
            with av.open(file, "w", format=kind) as container:
                stream = container.add_stream(codec, fps, options={"crf": "20"})
                for index, frame in enumerate(frames):
                    even = np.pad(frame, ((0, frame.shape[0] % 2), (0, frame.shape[1] % 2), (0, 0)), "edge")
                    if index == 0:
                        stream.height, stream.width, stream.pix_fmt = *even.shape[:2], "yuv420p"
                    container.mux(stream.encode(av.VideoFrame.from_ndarray(even, "rgb24")))
                container.mux(stream.encode())
        except (av.FFmpegError, ValueError) as error:
            raise SplatTrainError(
                f"Cannot encode {path}: {reason(error)}. Try a smaller --width, or another ending."
            ) from error
