"""Finding the photos that only decoding shows to be unusable, without decoding them all."""

import os
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

import numpy as np

from splattrain.scene.model import View
from splattrain.scene.photos.decode import Decoder
from splattrain.scene.photos.photo_files import UnreadablePhotoError, pixels_to_decode
from splattrain.scene.photos.store import EMPTY_MASK
from splattrain.support.threads import in_order

_QUICK_PIXELS = 150e6  # of sound photos that a quick check decodes, which takes a few seconds
_JPEG_END = b"\xff\xd9"
_ENDINGS = {".jpg": _JPEG_END, ".jpeg": _JPEG_END, ".png": b"IEND\xaeB`\x82"}
_TAIL_BYTES = 4096

Faults = list[tuple[str, str]]  # a view's label, and why it is unusable


def _suspicion(path: Path | None) -> float:
    """Zero for a file that ends as its format does. Otherwise it is cut short, or has a trailer such as a phone's
    video. The smaller it is, the more likely the first.
    """
    if path is None or path.suffix.lower() not in _ENDINGS:
        return 0
    try:
        with path.open("rb") as file:
            size = file.seek(0, os.SEEK_END)
            file.seek(max(0, size - _TAIL_BYTES))
            tail = file.read()
    except OSError:
        return 1
    return 0 if tail.rstrip(b"\0").endswith(_ENDINGS[path.suffix.lower()]) else 1 / (1 + size)


def _most_suspect_first(photos: list[list[View]]) -> list[list[View]]:
    """The rest are shuffled, so that any number of them is a fair sample."""
    shuffled = [photos[index] for index in np.random.default_rng(0).permutation(len(photos))]
    return sorted(shuffled, key=lambda views: -max(_suspicion(views[0].source.path), _suspicion(views[0].source.mask)))


def by_photo(views: list[View]) -> list[list[View]]:
    return [list(group) for _, group in groupby(views, lambda view: view.source)]


def decode_photos(views: list[View], threads: int, quickly: bool) -> Iterator[Faults]:
    """The faults of each photo that is decoded.

    A quick check ends once it has spent its time on sound photos, so it lists any number of files that are cut short.
    """
    decoder = Decoder()

    def check(photo: list[View]) -> tuple[Faults, int]:
        try:
            decoded = decoder.read(photo)
        except UnreadablePhotoError as error:
            return [(view.label, str(error)) for view in photo], 0
        faults = [(view.label, EMPTY_MASK) for view, each in zip(photo, decoded, strict=True) if each.kept == 0]
        return faults, pixels_to_decode(photo[0].source)

    spent = 0
    for faults, pixels in in_order(check, _most_suspect_first(by_photo(views)), threads):
        yield faults
        spent += pixels
        if quickly and spent > _QUICK_PIXELS:
            return
