"""Opening a splat file together with what belongs to it: its frame, its cameras, and how it was trained."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np

from splattrain.formats import cameras_json
from splattrain.formats.rows import Accept, any_size, only_what_fits
from splattrain.formats.splat import files_of, gaussians_in, holds_offset, main_file, read_rows
from splattrain.geometry.gaussians import Gaussians
from splattrain.geometry.scene_poses import with_scene_poses
from splattrain.geometry.splat import Splat, shifted
from splattrain.geometry.world import IDENTITY, UNKNOWN_WORLD, Similarity, World
from splattrain.scene.load import read_scene
from splattrain.scene.scene import Scene
from splattrain.settings.config import Config
from splattrain.settings.migrate import migrated
from splattrain.storage import anchors
from splattrain.storage.record import Record, find_record, read_record, record_path, records_in
from splattrain.storage.shared_cameras import cameras_json_for, read_shared_cameras
from splattrain.storage.splat_file import SplatFile
from splattrain.support.errors import SplatTrainError

Warn = Callable[[str], None]


def _completed(recorded: World, stated: World) -> World:
    """With what the splat file states and its record does not know."""
    return msgspec.structs.replace(
        recorded,
        up=recorded.up or stated.up,
        earth=recorded.earth or stated.earth,
        metres_per_unit=recorded.metres_per_unit if recorded.unit_in_metres else stated.metres_per_unit,
    )


def _with_record(opened: SplatFile, path: Path, record: Record, offset_was_dropped: bool, warn: Warn) -> SplatFile:
    gaussians = opened.splat.gaussians
    offset = np.array(record.offset)
    gaussians = replace(
        gaussians,
        offset=offset if offset_was_dropped else gaussians.offset,
        antialiased=record.antialiased,
        world=_completed(record.world, gaussians.world),
    )
    cameras = shifted(cameras_json.from_entries(record.cameras), offset - gaussians.offset)
    presentation = record.presentation.after(Similarity.of(translation=offset - gaussians.offset))
    run = record.run
    config = None if run is None else migrated(run.settings, run.settings_version, str(path), warn)
    return SplatFile(with_scene_poses(Splat(gaussians, cameras, presentation)), run, config, opened.sources)


def _with_record_of_original(opened: SplatFile, folder: Path, warn: Warn) -> SplatFile:
    """For a copy that another program converted, cropped or cleaned, and left in the same folder."""
    gaussians = opened.splat.gaussians
    records = [(path, record) for path, record in records_in(folder) if record.anchors and path not in opened.sources]
    if not records or len(gaussians) < anchors.NEIGHBOURS:
        return opened
    candidates = []
    positions = []
    for path, record in records:
        for offset_was_dropped in (False,) if gaussians.offset.any() else (False, True):
            translation = 0 if offset_was_dropped else np.array(record.offset) - gaussians.offset
            candidates.append((path, record, offset_was_dropped))
            positions.append(np.array(record.anchors) + translation)
    ends = np.cumsum([len(each) for each in positions])
    are_found = np.split(anchors.are_found(np.concatenate(positions), gaussians.means), ends[:-1])
    matches = []
    for (path, record, offset_was_dropped), found in zip(candidates, are_found, strict=True):
        if found.mean() > anchors.LEAST_SHARE_FOUND:
            rank = (bool(record.cameras), found.mean(), record.kind != "export")  # an export's record tells less
            matches.append((rank, path, record, offset_was_dropped))
    if not matches:
        return opened
    _, path, record, offset_was_dropped = max(matches, key=lambda match: match[0])
    return _with_record(opened, path, record, offset_was_dropped, warn)


def _with_shared_cameras(opened: SplatFile, path: Path, warn: Warn) -> SplatFile:
    place = cameras_json_for(path)
    if place is None or opened.splat.world.from_scene != IDENTITY:
        return opened
    try:
        cameras = read_shared_cameras(place, path, opened.splat.gaussians)
    except SplatTrainError as error:
        warn(str(error))
        return opened
    return replace(opened, splat=replace(opened.splat, cameras=cameras), sources=(*opened.sources, place))


def _warn_of_unreadable_record(path: Path, warn: Warn) -> None:
    if os.path.exists(path):
        try:
            read_record(path)
        except SplatTrainError as error:
            warn(str(error))


def _open(path: Path, warn: Warn, only_gaussians: bool, needs_cameras: bool, accept: Accept) -> SplatFile:
    path = main_file(path)
    rows = read_rows(path)
    accept(path, rows)
    opened = SplatFile(Splat(gaussians_in(path, rows)), sources=tuple(files_of(path)))
    for note in rows.notes:
        warn(note)
    if found := find_record(path):
        offset_was_dropped = not holds_offset(path)
        own_path, record = found
        opened = replace(opened, sources=(*opened.sources, own_path))
        opened = _with_record(opened, own_path, record, offset_was_dropped, warn)
    else:
        _warn_of_unreadable_record(record_path(path), warn)
    knows_frame = found is not None and opened.splat.world != UNKNOWN_WORLD
    if not opened.splat.cameras and not (only_gaussians and knows_frame):  # the search is slow for a large splat
        original = _with_record_of_original(opened, path.parent, warn)
        if not knows_frame or original.splat.world == opened.splat.world:
            opened = original
    if needs_cameras and not opened.splat.cameras:
        opened = _with_shared_cameras(opened, path, warn)
    if rows.antialiased is not None:  # what the file itself says outranks a record
        opened.splat.gaussians.antialiased = rows.antialiased
    return opened


def open_splat(path: Path, warn: Warn, needs_cameras: bool = True, accept: Accept = only_what_fits) -> SplatFile:
    """With its cameras and its run. The splat has no cameras if none can be trusted."""
    return _open(path, warn, only_gaussians=False, needs_cameras=needs_cameras, accept=accept)


def open_gaussians(path: Path, warn: Warn) -> Gaussians:
    """In their frame, for a caller that wants nothing else."""
    return _open(path, warn, only_gaussians=True, needs_cameras=False, accept=any_size).splat.gaussians


def recorded_scene(opened: SplatFile) -> Scene:
    """The scene that the splat's record names."""
    if opened.run is None or opened.run.scene is None or not os.path.exists(opened.run.scene):
        raise SplatTrainError("This splat's photos were not found. Give them with --scene.")
    return read_scene(Path(opened.run.scene), opened.config or Config())
