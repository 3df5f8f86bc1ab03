"""A video's frames as a player shows them. FFmpeg's filters do the work."""

from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image

from splattrain.support.errors import SplatTrainError, import_extra, reason

_HDR_TRANSFERS = (16, 18)  # PQ and HLG, as ITU-T H.273 numbers them
_WIDE_PRIMARIES = (9, 11, 12)  # BT.2020 and the two P3s
# White stays white, and what is brighter is clipped. The perceptual intent would darken the whole picture by a third.
_TO_SRGB = "out_transfer=iec61966-2-1:out_primaries=bt709:intent=relative_colorimetric"
_EXACT = "flags=bicubic+accurate_rnd+full_chroma_int"


class _Filter:
    """A chain of filters, set up for frames like the first."""

    def __init__(self, first: Any, *filters: tuple[str, str]) -> None:
        import av

        self._graph = av.filter.Graph()
        source = self._graph.add_buffer(
            width=first.width, height=first.height, format=first.format, time_base=first.time_base
        )
        nodes = [self._graph.add(name, options) for name, options in filters]
        self._graph.link_nodes(source, *nodes, self._graph.add("buffersink")).configure()

    def outputs(self, frame: Any) -> Iterator[Any]:
        """None marks the end."""
        self._graph.push(frame)
        while True:
            try:
                yield self._graph.pull()
            except (BlockingIOError, EOFError):
                return


class Frame(NamedTuple):
    picture: Any  # PyAV's
    total: int  # an estimate of the video's frames
    pixel_aspect: float  # a pixel's width over its height


def _deinterlaced(pictures: Iterable[Any]) -> Iterator[Any]:
    remaining = iter(pictures)
    for picture in remaining:
        if picture.interlaced_frame:
            deinterlacer = _Filter(picture, ("bwdif", "mode=send_frame:deint=interlaced"))
            for each in chain([picture], remaining, [None]):
                yield from deinterlacer.outputs(each)
        else:
            yield picture


def decoded(path: Path) -> Iterator[Frame]:
    av = import_extra("av", "sfm", f"Reading the video {path}")
    try:
        # From an open file, so that FFmpeg takes no name for a URL and follows no playlist off the disk.
        with path.open("rb") as file, av.open(file, options={"protocol_whitelist": "none"}) as container:
            stream = container.streams.video[0]
            stream.thread_type = "AUTO"
            seconds = (container.duration or 0) / av.time_base
            total = stream.frames or int(seconds * (stream.average_rate or 0))
            for picture in _deinterlaced(container.decode(stream)):
                yield Frame(picture, total, float(stream.sample_aspect_ratio or 1))
    except (av.FFmpegError, IndexError, OSError) as error:
        cause = "it has no video stream" if isinstance(error, IndexError) else reason(error)
        raise SplatTrainError(
            f"Cannot read {path} as a video: {cause}. Give a video file, or a folder of photos."
        ) from error


def _to_screen(frame: Frame) -> _Filter:
    picture = frame.picture
    width = round(picture.width * max(1, frame.pixel_aspect))
    height = round(picture.height / min(1, frame.pixel_aspect))
    options = f"{width}:{height}:{_EXACT}"
    if picture.color_trc in _HDR_TRANSFERS or picture.color_primaries in _WIDE_PRIMARIES:
        options += f":{_TO_SRGB}"
    return _Filter(picture, ("scale", options), ("format", "rgb24"))


def as_shown(frames: Iterable[Frame]) -> Iterator[Image.Image]:
    """Upright, in sRGB, and with square pixels."""
    to_screen = None
    for frame in frames:
        to_screen = to_screen or _to_screen(frame)
        for picture in to_screen.outputs(frame.picture):
            yield picture.to_image().rotate(frame.picture.rotation, expand=True)
