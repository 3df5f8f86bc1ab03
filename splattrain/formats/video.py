"""Video files: PyAV, or Pillow for a GIF."""

from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
from PIL import Image

from splattrain.formats.seal import BLANK_SEAL, fill_seal
from splattrain.support.errors import SplatTrainError, import_extra, reason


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
_FASTEST_GIF = 50  # frames a second. Browsers slow a faster GIF down to 10
_GIF_TICK = 10  # milliseconds, of which a GIF's delays are multiples


def check_video(path: Path) -> None:
    if path.suffix.lower() != ".gif":
        import_extra("av", "video", f"Writing {path}")


def playable_fps(path: Path, fps: int) -> int:
    return min(fps, _FASTEST_GIF) if path.suffix.lower() == ".gif" else fps


def _write_gif(file: BinaryIO, frames: Iterator[np.ndarray], count: int, fps: int) -> None:
    """The frames' times are rounded, and not their delays, so that the whole has the right length."""
    times = _GIF_TICK * np.rint(np.arange(count + 1) * 1000 / fps / _GIF_TICK).astype(int)
    pictures = (Image.fromarray(frame) for frame in frames)
    first = next(pictures)
    delays = np.diff(times).tolist()
    first.save(file, "GIF", save_all=True, append_images=pictures, duration=delays, loop=0, comment=BLANK_SEAL)


def _with_even_sides(frame: np.ndarray) -> np.ndarray:
    """4:2:0 video has one colour sample for 2x2 pixels."""
    height, width, _ = frame.shape
    return np.pad(frame, ((0, height % 2), (0, width % 2), (0, 0)), "edge")


def _encode(file: BinaryIO, path: Path, frames: Iterator[np.ndarray], fps: int) -> None:
    av = import_extra("av", "video", f"Writing {path}")
    encoding = _ENCODINGS[path.suffix.lower()]
    try:
        # Matroska's checksums would not survive the filling of the seal.
        options = {"write_crc32": "0"} if encoding.container == "matroska" else {}
        with av.open(file, "w", format=encoding.container, container_options=options) as container:
            container.metadata["comment"] = BLANK_SEAL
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


def write_video(file: BinaryIO, path: Path, frames: Iterator[np.ndarray], count: int, fps: int) -> None:
    """In the format of `path`, sealed."""
    if path.suffix.lower() == ".gif":
        _write_gif(file, frames, count, fps)
    else:
        _encode(file, path, frames, fps)
    fill_seal(file)
