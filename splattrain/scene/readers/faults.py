"""A bad or missing field costs only the photos that it describes. Every reader keeps to that through this module."""

import contextlib
import csv
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import ParseError

import msgspec

from splattrain.scene.model import PosedPhoto, Report
from splattrain.support import limits
from splattrain.support.errors import SplatTrainError, reason
from splattrain.support.text import excerpt, first_few

READ_ERRORS = (OSError, ValueError, ArithmeticError, RecursionError, msgspec.MsgspecError, ParseError, csv.Error)
FEWEST_PHOTOS = 2
_NAME_SHOWN = 200  # characters


@contextlib.contextmanager
def skipped_if_bad(name: str, report: Report, where: str | None = None) -> Iterator[None]:
    """For the block that reads one photo. If that fails, the report names the photo and the cause."""
    try:
        yield
    except READ_ERRORS as error:
        report.skipped.append((name[:_NAME_SHOWN], f"{where}: {reason(error)}" if where else reason(error)))


def with_sound_names(photos: list[PosedPhoto], report: Report) -> list[PosedPhoto]:
    """Of several poses for one name, none is known to be the right one."""
    counts = Counter(photo.name for photo in photos)
    sound = []
    for photo in photos:
        with skipped_if_bad(photo.name or "a photo", report):
            if not 0 < len(photo.name) <= limits.NAME_BYTES or "\0" in photo.name:
                raise ValueError(f"{excerpt(photo.name)} is not the name of a photo")
            if counts[photo.name] > 1:
                raise ValueError(f"{counts[photo.name]} cameras have this name: give the photos unique names")
            sound.append(photo)
    return sound


def check_some_are_left(photos: list[PosedPhoto], model: str | Path, report: Report) -> None:
    """Call it before the photos' files are looked for, so that all that was skipped is the model's fault."""
    if len(photos) < FEWEST_PHOTOS and report.skipped:
        faults = first_few([f"{name} ({why})" for name, why in report.skipped])
        raise SplatTrainError(
            f"Cannot read {model}: it has fewer than two usable cameras. Unusable are {faults}. "
            "Correct it, or export it again."
        )
