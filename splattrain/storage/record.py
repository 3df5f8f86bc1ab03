"""The record beside a splat file: `splat.ply.json` for `splat.ply`.

It holds what the splat formats have no room for: the frame, the cameras, and the run that made the splat.
docs/formats.md describes the fields.
"""

import contextlib
import hashlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np

from splattrain.formats.cameras_json import CameraEntry, from_entries
from splattrain.formats.splat import is_splat_name
from splattrain.geometry.presentation import PLAIN_PRESENTATION, Presentation
from splattrain.geometry.world import UNKNOWN_WORLD, Vector, World
from splattrain.storage.run import Run, with_absolute_paths, with_relative_paths
from splattrain.support.documents import DocumentFormat
from splattrain.support.errors import SplatTrainError
from splattrain.support.files import drafts_of

FORMAT = "splattrain record"
VERSION = 4
_ENDING = ".json"
_FINGERPRINT_BYTES = 2**20

Kind = Literal["result", "snapshot", "edit", "export"]


class Record(msgspec.Struct, kw_only=True):
    """Earlier versions lack only fields that have a default."""

    format: str = FORMAT
    version: int = VERSION
    kind: Kind
    run: Run | None
    fingerprint: str  # of the splat file
    sha256: str | None = None  # of the whole file, for the kinds that a later command may replace
    cameras_json: str | None = None  # the fingerprint of the cameras.json that was written with it
    offset: Vector
    world: World = UNKNOWN_WORLD
    antialiased: bool = False
    presentation: Presentation = PLAIN_PRESENTATION
    anchors: list[Vector]  # some Gaussians' means, by which a converted or cropped copy is known
    cameras: list[CameraEntry]

    def __post_init__(self) -> None:
        from_entries(self.cameras)
        if not np.isfinite([self.offset, *self.anchors]).all():
            raise ValueError("it holds a position that is not finite")


_FORMAT = DocumentFormat(name=FORMAT, version=VERSION, struct=Record, remedy="Remove it, or restore it from a copy.")


def record_path(splat: Path) -> Path:
    return splat.with_name(splat.name + _ENDING)


def splat_path(record: Path) -> Path:
    return record.with_name(record.name.removesuffix(_ENDING))


def fingerprint(path: Path) -> str:
    """Tells files apart by their size, start and end, so that it is quick for the largest."""
    size = path.stat().st_size
    with path.open("rb") as file:
        digest = hashlib.sha256(file.read(_FINGERPRINT_BYTES))
        file.seek(max(0, size - _FINGERPRINT_BYTES))
        digest.update(file.read(_FINGERPRINT_BYTES))
    return f"{size}-{digest.hexdigest()[:24]}"


def sha256(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(_FINGERPRINT_BYTES):
            digest.update(block)
    return digest.hexdigest()


def _json_text(value: Any, depth: int = 0) -> str:
    """A key on each line and a list on one, so that the lists of numbers do not bury the rest."""
    if not isinstance(value, dict) or not value:
        return json.dumps(value)
    indent = " " * depth
    lines = [f"{indent} {json.dumps(key)}: {_json_text(entry, depth + 1)}" for key, entry in value.items()]
    return "{\n" + ",\n".join(lines) + f"\n{indent}}}"


def encode_record(record: Record, path: Path) -> bytes:
    """`path` is where it will lie, which its paths are relative to."""
    document = msgspec.to_builtins(record)
    if record.run is not None:
        document["run"] = msgspec.to_builtins(with_relative_paths(record.run, path))
    return f"{_json_text(document)}\n".encode()


def read_record(path: Path) -> Record:
    """Its paths come back absolute."""
    record = _FORMAT.read(path)
    if record.run is not None:
        record.run = with_absolute_paths(record.run, path)
    return record


def readable_record(path: Path) -> Record | None:
    with contextlib.suppress(SplatTrainError):
        return read_record(path)
    return None


def records_in(folder: Path) -> Iterator[tuple[Path, Record]]:
    """Each readable record, with its own path."""
    for path in sorted(folder.glob(f"*{_ENDING}")):
        if is_splat_name(splat_path(path).name) and (record := readable_record(path)):
            yield path, record


def _candidates(splat: Path) -> Iterator[tuple[Path, Record]]:
    # A process that was killed between renaming a splat and renaming its record has left that as a draft.
    for path in (record_path(splat), *drafts_of(record_path(splat))):
        if record := readable_record(path):
            yield path, record
    for folder in dict.fromkeys([splat.parent.resolve(), splat.resolve().parent]):
        yield from records_in(folder)


def find_record(splat: Path) -> tuple[Path, Record] | None:
    """The record that was written for this very file, under whatever name the file now has, and its path."""
    if not os.path.isfile(splat):
        return None
    wanted = fingerprint(splat)
    return next(((path, record) for path, record in _candidates(splat) if record.fingerprint == wanted), None)


def own_record(splat: Path) -> Record | None:
    found = find_record(splat)
    return found[1] if found else None
