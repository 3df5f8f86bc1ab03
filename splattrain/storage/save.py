"""Saving a splat: its file, and beside it the record of its frame, its cameras and its run."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np

from splattrain.formats.cameras_json import to_entries
from splattrain.formats.rows import Rows
from splattrain.formats.splat import (
    USUAL_ENCODING,
    Encoding,
    ShowShare,
    check_format,
    is_splat_name,
    write_gaussians,
    write_rows,
)
from splattrain.geometry.camera import Camera, NamedCamera
from splattrain.geometry.gaussians import Gaussians
from splattrain.geometry.presentation import PLAIN_PRESENTATION, Presentation
from splattrain.geometry.world import Vector, as_vector
from splattrain.storage.anchors import candidates_in, choose_anchors
from splattrain.storage.overwrite import IsReplaceable, OutputFiles
from splattrain.storage.record import (
    Kind,
    Record,
    encode_record,
    fingerprint,
    readable_record,
    record_path,
    sha256,
)
from splattrain.storage.run import Run

_REPEATABLE_KINDS = ("edit", "export")  # made from another splat, and so replaced by the next of their kind


@dataclass(frozen=True, kw_only=True)
class SaveOptions:
    kind: Kind
    with_record: bool = True
    absolute: bool = False  # a PLY's positions include the offset
    encoding: Encoding = USUAL_ENCODING
    colour_cameras: Sequence[Camera] | None = None  # whose view of the colours a SOG keeps best; by default, all
    cameras_json: str | None = None  # the fingerprint of the cameras.json that is written with it
    progress: ShowShare = lambda _share: None
    replaces: Callable[[Record], bool] = lambda _record: False  # further splats that it may replace, by their record


def _is_replaceable_record(record: Record, options: SaveOptions) -> bool:
    is_repeated = options.kind in _REPEATABLE_KINDS and record.kind in ("export", options.kind)
    return is_repeated or options.replaces(record)


def _describes(record: Record, splat: Path) -> bool:
    return record.fingerprint == fingerprint(splat)


def _is_replaceable_splat(options: SaveOptions) -> IsReplaceable:
    @cache  # it is asked for the record's sake and for the splat's, and may read the whole file
    def is_replaceable(splat: Path) -> bool:
        record = readable_record(record_path(splat))
        if record is None or not _is_replaceable_record(record, options):
            return False
        return _describes(record, splat) and (record.sha256 is None or record.sha256 == sha256(splat))

    return is_replaceable


def _renamed_owner(record: Record, splat: Path) -> Path | None:
    """The splat that this record describes, if the user has renamed it and left the record its old name."""
    if splat.is_file() and _describes(record, splat):
        return None
    others = (path for path in splat.parent.iterdir() if is_splat_name(path.name) and path.is_file())
    return next((path for path in others if not record_path(path).exists() and _describes(record, path)), None)


def _make_room_for_record(files: OutputFiles, splat: Path, options: SaveOptions) -> None:
    """The record that is there now follows its splat: it is replaced, set aside or renamed with it."""
    path = record_path(splat)
    record = readable_record(path)
    if record is None:
        return  # whatever else is there is the user's, and is set aside only if a new record needs its name
    if owner := _renamed_owner(record, splat):
        files.rename(path, record_path(owner))
    elif splat.is_file() and not files.will_replace(splat):
        files.set_aside(splat, path)
    elif files.policy.overwrite or files.policy.has_written(path) or _is_replaceable_record(record, options):
        files.remove(path)
    else:
        files.set_aside(splat, path)


def _write_splat(
    files: OutputFiles, path: Path, source: Gaussians | Rows, cameras: Sequence[Camera], options: SaveOptions
) -> list[Vector]:
    """Gives the anchors."""
    samples = []

    def sampled_chunks(rows: Rows) -> Iterator[np.ndarray]:
        for chunk in rows.chunks:
            samples.append(candidates_in(chunk, rows.count))
            yield chunk

    with files.create(path, _is_replaceable_splat(options)) as file:
        if isinstance(source, Rows):
            write_rows(file, path, replace(source, chunks=sampled_chunks(source)), cameras, options.absolute)
        else:
            samples.append(candidates_in(source.table, len(source)))
            write_gaussians(file, path, source, cameras, options.encoding, options.progress)
    return choose_anchors(samples)


def save_record(files: OutputFiles, splat: Path, record: Record) -> None:
    path = record_path(splat)
    with files.create(path, lambda present: readable_record(present) is not None) as file:
        file.write(encode_record(record, path))


def record_splat(
    files: OutputFiles,
    path: Path,
    source: Gaussians | Rows,
    anchors: list[Vector],
    cameras: list[NamedCamera],
    run: Run | None,
    options: SaveOptions,
    presentation: Presentation,
) -> Record:
    """Adds the record of a splat that has just been created among the `files`."""
    record = Record(
        kind=options.kind,
        run=run,
        fingerprint=fingerprint(files.draft_of(path)),
        sha256=sha256(files.draft_of(path)) if options.kind in _REPEATABLE_KINDS else None,
        cameras_json=options.cameras_json,
        offset=as_vector(source.offset),
        world=source.world,
        antialiased=bool(source.antialiased),
        presentation=presentation,
        anchors=anchors,
        cameras=to_entries(cameras),
    )
    _make_room_for_record(files, path, options)
    if options.with_record:
        save_record(files, path, record)
    return record


def save_splat(
    files: OutputFiles,
    path: Path,
    source: Gaussians | Rows,
    cameras: list[NamedCamera],
    run: Run | None,
    options: SaveOptions,
    presentation: Presentation = PLAIN_PRESENTATION,
) -> Record:
    """Every caller saves a splat file with this. `Rows` are written as they come, so training needs no second copy."""
    check_format(path, options.encoding)
    colour_cameras = options.colour_cameras or [camera for _, camera in cameras]
    anchors = _write_splat(files, path, source, colour_cameras, options)
    return record_splat(files, path, source, anchors, cameras, run, options, presentation)
