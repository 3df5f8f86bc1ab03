"""A drone's positions, from the subtitles that it writes beside its video or inside it."""

import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from splattrain.scene.gps import Fix, checked_fix
from splattrain.scene.names import entries, folded
from splattrain.sfm.request import Reporter
from splattrain.sfm.video import opened
from splattrain.support import limits
from splattrain.support.errors import SplatTrainError

_NUMBER = r"([-+]?\d+(?:\.\d+)?)"
_LATITUDE = re.compile(rf"\blatitude ?: ?{_NUMBER}", re.IGNORECASE)
_LONGITUDE = re.compile(rf"\blongt?itude ?: ?{_NUMBER}", re.IGNORECASE)  # some drones misspell it
# Longitude, latitude and a count of satellites. A Matrice 300 writes latitude, longitude and a number with an M.
_TRIPLE = re.compile(rf"\b(?:GPS|RTK) ?\( ?{_NUMBER}, ?{_NUMBER}(?:, ?{_NUMBER}(M?))?")
_ABOVE_SEA = re.compile(rf"\b(?:abs_alt|altitude) ?: ?{_NUMBER}", re.IGNORECASE)
_ABOVE_TAKE_OFF = re.compile(rf"\b(?:rel_alt ?: ?|BAROMETER ?[:(] ?|Hb:|H ){_NUMBER}")
_LONGEST_GAP = 2.5  # seconds between two positions, across which the path is taken to be straight


class _Cue(NamedTuple):
    start: float  # seconds into the video
    end: float
    text: str


def read_position(text: str) -> Fix | None:
    """Its altitude is above the sea if the text gives that, and otherwise above the place of take-off."""
    named = _LATITUDE.search(text), _LONGITUDE.search(text)
    if named[0] and named[1]:
        latitude, longitude = float(named[0][1]), float(named[1][1])
    elif triple := _TRIPLE.search(text):
        longitude, latitude = float(triple[1]), float(triple[2])
        if abs(longitude) <= 90 and (triple[4] or abs(latitude) > 90):
            latitude, longitude = longitude, latitude
    else:
        return None
    height = _ABOVE_SEA.search(text) or _ABOVE_TAKE_OFF.search(text)
    return checked_fix(latitude, longitude, float(height[1]) if height else math.nan)


class Flight:
    """Where the camera was, at each time that has a position."""

    def __init__(self, cues: list[_Cue]) -> None:
        located = sorted((cue, fix) for cue in cues if (fix := read_position(cue.text)))
        self._starts = np.array([cue.start for cue, _ in located])
        self._ends = np.array([cue.end for cue, _ in located])
        self._fixes = np.reshape([fix for _, fix in located], (-1, 3))
        self.is_above_sea = any(_ABOVE_SEA.search(cue.text) for cue, _ in located)

    def __len__(self) -> int:
        return len(self._starts)

    def at(self, time: float) -> Fix | None:
        before = int(np.searchsorted(self._starts, time + 1e-3, "right")) - 1  # subtitles are timed in milliseconds
        if before < 0:
            return None
        gap = self._starts[before + 1] - self._starts[before] if before + 1 < len(self) else math.inf
        if gap > _LONGEST_GAP:
            return Fix(*self._fixes[before].tolist()) if time < self._ends[before] else None
        ends = self._fixes[before : before + 2].copy()
        ends[:, 1] = np.unwrap(ends[:, 1], period=360)
        latitude, longitude, altitude = (ends[0] + (time - self._starts[before]) / gap * (ends[1] - ends[0])).tolist()
        return Fix(latitude, (longitude + 180) % 360 - 180, altitude)


def _cues(container: Any, stream: Any) -> Iterator[_Cue]:
    videos = container.streams.video
    zero = float((videos[0].start_time or 0) * videos[0].time_base) if videos else 0
    for packet in container.demux(stream):
        if packet.pts is not None:
            start = float(packet.pts * packet.time_base) - zero
            seconds = float((packet.duration or 0) * packet.time_base)
            yield _Cue(start, start + seconds, bytes(packet).decode(errors="replace"))


def _flights_in(path: Path) -> Iterator[Flight]:
    """One for each of its subtitle tracks."""
    with opened(path) as container:
        indices = [stream.index for stream in container.streams.subtitles]
    for index in indices:
        with opened(path) as container:
            yield Flight(list(_cues(container, container.streams[index])))


def _flight_beside(video: Path, report: Reporter) -> tuple[Flight, Path] | None:
    for path in (
        video.with_name(name) for name in entries(video.parent) if folded(name) == folded(f"{video.stem}.srt")
    ):
        try:
            limits.checked_size(path, limits.JSON_BYTES, "Move it away.")
            if flight := next(_flights_in(path), None):
                return flight, path
        except SplatTrainError:
            report.warn(f"{path} cannot be read as subtitles, so it gives no GPS")
        else:
            report.warn(f"{path} holds no GPS position that splattrain can read")
    return None


def find_flight(video: Path, report: Reporter) -> Flight | None:
    """From the .SRT file beside the video, or else from the first of its subtitle tracks that has positions."""
    if beside := _flight_beside(video, report):
        flight, source = beside[0], str(beside[1])
    else:
        tracks = [(number, flight) for number, flight in enumerate(_flights_in(video), 1) if flight]
        if not tracks:
            return None
        flight, source = tracks[0][1], f"subtitle track {tracks[0][0]} of {video}"
    heights = "" if flight.is_above_sea else "; its heights are not above the sea"
    report.say(f"GPS is taken from {source}{heights}")
    return flight
