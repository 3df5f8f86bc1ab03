"""Whether a photo is a frame of a video, and which way its camera read it."""

import re
from typing import Literal, NamedTuple

from PIL import ExifTags, Image

from splattrain.scene.orientation import Size, exif_tag

_NOTE = "splattrain: a frame of a video, turned by {} degrees"
_NOTE_PATTERN = re.compile(_NOTE.format(r"(\d{1,3})"))
_VIDEO_SHAPE = 16 / 9
_SHAPE_TOLERANCE = 0.02  # undistorting and resizing change a frame's shape a little

Direction = Literal["across", "down", "unknown"]


class Provenance(NamedTuple):
    """What a photo's tags say of where it is from."""

    video_turn: int | None = None  # the degrees by which `prepare` has turned a video's frame upright
    names_camera: bool = False  # as a still does, and a frame that FFmpeg has extracted does not

    def is_video_frame(self, size: Size) -> bool:
        has_video_shape = abs(max(size) / min(size) / _VIDEO_SHAPE - 1) < _SHAPE_TOLERANCE
        return self.video_turn is not None or (has_video_shape and not self.names_camera)

    def readout_direction(self, size: Size) -> Direction:
        """A sensor's rows lie along its longer side. But a portrait picture may also have been cut from a wide one."""
        if (self.video_turn or 0) % 180 == 90:
            return "across"
        width, height = size
        return "down" if width >= height else "unknown"


UNTAGGED = Provenance()


def note_video_frame(exif: Image.Exif, turn: int) -> None:
    exif[ExifTags.Base.ImageDescription] = _NOTE.format(turn % 360)


def read_provenance(image: Image.Image) -> Provenance:
    note = _NOTE_PATTERN.fullmatch(str(exif_tag(image, ExifTags.Base.ImageDescription)))
    return Provenance(int(note[1]) if note else None, names_camera=bool(exif_tag(image, ExifTags.Base.Model)))
