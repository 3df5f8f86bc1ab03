"""A video's frames as a player shows them. FFmpeg's filters do the work."""

import contextlib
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
_USUAL_RATE = 30  # frames a second, for a stream that does not say
_MICROSECONDS = 1e6  # in a second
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
    time: float  # in seconds, from the first frame


class Shown(NamedTuple):
    picture: Image.Image
    time: float
    turn: int  # the degrees by which it was turned upright


class Track(NamedTuple):
    """One video stream of a file."""

    path: Path
    number: int  # among the file's video streams, from 0
    size: tuple[int, int]

    def __str__(self) -> str:
        return f"track {self.number + 1} ({self.size[0]}x{self.size[1]})"


def _deinterlaced(pictures: Iterable[Any]) -> Iterator[Any]:
    remaining = iter(pictures)
    for picture in remaining:
        if picture.interlaced_frame:
            deinterlacer = _Filter(picture, ("bwdif", "mode=send_frame:deint=interlaced"))
            for each in chain([picture], remaining, [None]):
                yield from deinterlacer.outputs(each)
        else:
            yield picture


def _unreadable(path: Path, cause: str) -> SplatTrainError:
    return SplatTrainError(f"Cannot read {path} as a video: {cause}. Give a video file, or a folder of photos.")


@contextlib.contextmanager
def opened(path: Path) -> Iterator[Any]:
    """PyAV's container."""
    av = import_extra("av", "sfm", f"Reading the video {path}")
    try:
        # From an open file, so that FFmpeg takes no name for a URL and follows no playlist off the disk.
        options = {"protocol_whitelist": "none"}
        with path.open("rb") as file, av.open(file, options=options, metadata_errors="replace") as container:
            yield container
    except (av.FFmpegError, OSError) as error:
        raise _unreadable(path, reason(error)) from error


def video_tracks(path: Path) -> list[Track]:
    """The largest first. A thumbnail is no track."""
    with opened(path) as container:
        tracks = [
            Track(path, number, (stream.width, stream.height))
            for number, stream in enumerate(container.streams.video)
            if stream.codec_context and not stream.disposition & type(stream.disposition).attached_pic
        ]
    if not tracks:
        raise _unreadable(path, "it has no video stream")
    return sorted(tracks, key=lambda track: -track.size[0] * track.size[1])


def decoded(track: Track) -> Iterator[Frame]:
    with opened(track.path) as container:
        stream = container.streams.video[track.number]
        stream.thread_type = "AUTO"
        rate = float(stream.average_rate or _USUAL_RATE)
        total = stream.frames or int((container.duration or 0) / _MICROSECONDS * rate)
        start = float((stream.start_time or 0) * stream.time_base)
        for index, picture in enumerate(_deinterlaced(container.decode(stream))):
            time = index / rate if picture.time is None else picture.time - start
            yield Frame(picture, total, float(stream.sample_aspect_ratio or 1), time)


def _to_screen(frame: Frame) -> _Filter:
    picture = frame.picture
    width = round(picture.width * max(1, frame.pixel_aspect))
    height = round(picture.height / min(1, frame.pixel_aspect))
    options = f"{width}:{height}:{_EXACT}"
    if picture.color_trc in _HDR_TRANSFERS or picture.color_primaries in _WIDE_PRIMARIES:
        options += f":{_TO_SRGB}"
    return _Filter(picture, ("scale", options), ("format", "rgb24"))


def as_shown(frames: Iterable[Frame]) -> Iterator[Shown]:
    """Upright, in sRGB, and with square pixels."""
    to_screen = None
    for frame in frames:
        to_screen = to_screen or _to_screen(frame)
        for picture in to_screen.outputs(frame.picture):
            turn = frame.picture.rotation
            yield Shown(picture.to_image().rotate(turn, expand=True), frame.time, turn)
