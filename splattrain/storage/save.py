"""Saving a whole splat: its file, and beside it the record of its frame and cameras."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from splattrain.formats.cameras_json import to_entries
from splattrain.formats.splat import ShowShare, check_format, holds_mode, holds_offset, write_gaussians
from splattrain.geometry.camera import Camera, NamedCamera
from splattrain.geometry.gaussians import Gaussians
from splattrain.geometry.splat import Splat
from splattrain.geometry.world import UNKNOWN_WORLD
from splattrain.storage.record import Record, Run, choose_anchors, encode_record, fingerprint, record_path
from splattrain.support.files import atomic_write


def export_splat(
    splat: Splat,
    path: Path,
    run: Run | None = None,
    make_room: Callable[[], None] = lambda: None,
    y_up: bool = False,
    progress: ShowShare = lambda _share: None,
) -> None:
    """The record is left out if it would have nothing to tell. `y_up` is for a format that holds its axes."""
    check_format(path)
    gaussians = splat.gaussians
    with atomic_write(path, make_room) as file:
        write_gaussians(file, path, gaussians, splat.plain_cameras, y_up, progress)
    loses_offset = gaussians.offset.any() and not holds_offset(path)
    loses_mode = gaussians.antialiased and not holds_mode(path)
    if not (splat.cameras or run or loses_offset or loses_mode or splat.world != UNKNOWN_WORLD):
        return
    record = Record(
        kind="export",
        run=run,
        fingerprint=fingerprint(path),
        offset=gaussians.offset.tolist(),
        world=splat.world,
        antialiased=gaussians.antialiased,
        anchors=choose_anchors([gaussians.table], len(gaussians)),
        cameras=to_entries(splat.cameras),
    )
    with atomic_write(record_path(path)) as file:
        file.write(encode_record(record))


def save_splat(gaussians: Gaussians, path: str | os.PathLike[str], *, cameras: Sequence[Camera] = ()) -> None:
    """Write `.ply`, `.compressed.ply`, `.spz`, `.sog` or `.splat`, atomically. Non-finite rows are left out.

    The `cameras` that it was trained from go into a record beside the file, where `view` and `render`
    find them. With them a large `.sog` also keeps its colours better.
    """
    export_splat(Splat(gaussians, [NamedCamera("view", camera) for camera in cameras]), Path(path))
