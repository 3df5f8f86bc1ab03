"""InitialView a splat file together with what belongs to it: its frame, its cameras, and how it was trained."""

import contextlib
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree

from splattrain.formats import cameras_json
from splattrain.formats.splat import gaussians_in, holds_offset, is_splat_name, read_rows
from splattrain.geometry import extent
from splattrain.geometry.camera import NamedCamera, near_plane, project
from splattrain.geometry.gaussians import Gaussians
from splattrain.geometry.splat import Splat, shifted
from splattrain.geometry.world import World
from splattrain.settings.config import Config, from_table
from splattrain.storage.record import Record, Run, fingerprint, own_record, read_record, record_path, records_in
from splattrain.support.errors import SplatTrainError
from splattrain.support.sampling import spaced

Warn = Callable[[str], None]

# An anchor is found if some Gaussian is this much nearer to it than the fourth nearest is.
# In an unrelated splat that happens to about 3% of them.
_ANCHOR_NEARNESS = 0.1
_ANCHOR_NEIGHBOURS = 4
_ANCHORS_FOUND = 0.25  # the share of a record's anchors that its splat's converted or cropped copy has


@dataclass(frozen=True)
class Training:
    """What is known of how a splat was trained."""

    source: str  # where that is recorded, for messages
    config: Config
    trained_on: list[str]


@dataclass(frozen=True)
class SplatFile:
    splat: Splat
    run: Run | None = None
    training: Training | None = None


def _from_record(gaussians: Gaussians, record: Record, source: str, offset_was_dropped: bool) -> SplatFile:
    offset = np.array(record.offset)
    if offset_was_dropped:
        gaussians = replace(gaussians, offset=offset)
    if record.antialiased:  # a .splat, or another program's copy, may not say so itself
        gaussians = replace(gaussians, antialiased=True)
    cameras = shifted(cameras_json.from_entries(record.cameras), offset - gaussians.offset)
    training = None
    if record.run is not None:
        with contextlib.suppress(SplatTrainError):  # a later release's settings
            training = Training(source, from_table(record.run.settings), record.run.trained_on)
    return SplatFile(Splat(gaussians, cameras, record.world), record.run, training)


def _from_record_of_original(path: Path, gaussians: Gaussians) -> SplatFile | None:
    """For a copy that another program converted, cropped or cleaned, and left in the same folder."""
    records = [(splat, record) for splat, record in records_in(path.parent) if record.anchors]
    if not records or len(gaussians) < _ANCHOR_NEIGHBOURS:
        return None
    tree = KDTree(gaussians.means, balanced_tree=False)
    best_share = _ANCHORS_FOUND
    best = None
    for splat, record in records:
        for offset_was_dropped in (False,) if gaussians.offset.any() else (False, True):
            shift = 0 if offset_was_dropped else np.array(record.offset) - gaussians.offset
            nearest, farther = tree.query(np.array(record.anchors) + shift, [1, _ANCHOR_NEIGHBOURS])[0].T
            share = float(np.mean(nearest < _ANCHOR_NEARNESS * farther))
            if share > best_share:
                best_share = share
                best = _from_record(gaussians, record, str(record_path(splat)), offset_was_dropped)
    return best


def _mostly_face(cameras: list[NamedCamera], means: np.ndarray) -> bool:
    sample = means[spaced(len(means), 5000)]
    sees = [project(cameras[index].camera, sample).in_view.any() for index in spaced(len(cameras), 200)]
    return bool(np.mean(sees) >= 0.25)


def _cameras_json_for(path: Path) -> Path | None:
    folders = [path.parent]
    if path.name == "point_cloud.ply":  # Inria's MODEL/point_cloud/iteration_N/point_cloud.ply
        folders += path.absolute().parents[2:3]
    places = (folder / cameras_json.FILE_NAME for folder in folders)
    return next((place for place in places if os.path.isfile(place)), None)


def _shared_cameras(path: Path, gaussians: Gaussians) -> list[NamedCamera]:
    """Those of the folder's cameras.json. Raises if there are signs that it is not this splat's."""
    place = _cameras_json_for(path)
    if place is None:
        return []
    cameras = cameras_json.read_cameras(place)
    if not cameras:
        return []
    first_position = cameras[0].camera.position
    if np.linalg.norm(first_position - gaussians.offset) < np.linalg.norm(first_position) / 2:  # --keep-crs
        cameras = shifted(cameras, -gaussians.offset)
    belongs = fingerprint(place) not in {record.cameras_json for _, record in records_in(place.parent)}
    if not belongs or not _mostly_face(cameras, gaussians.means):
        raise SplatTrainError(f"{place} belongs to another splat than {path}, and is not used. --scene gives cameras.")
    near = near_plane(extent.viewing_distance([camera for _, camera in cameras], gaussians.means) or 1)
    return [NamedCamera(name, replace(camera, near=min(near, camera.near))) for name, camera in cameras]


def open_splat(path: Path, warn: Warn, needs_cameras: bool = True) -> SplatFile:
    """The splat has no cameras if none can be trusted."""
    rows = read_rows(path)
    gaussians = gaussians_in(path, rows)
    for note in rows.notes:
        warn(note)
    if record := own_record(path):
        return _from_record(
            gaussians, record, "its record", offset_was_dropped=not (is_splat_name(path.name) and holds_offset(path))
        )
    if os.path.exists(record_path(path)):
        try:
            read_record(record_path(path))
        except SplatTrainError as error:
            warn(str(error))
    if opened := _from_record_of_original(path, gaussians):
        return opened

    try:
        cameras = _shared_cameras(path, gaussians) if needs_cameras else []
    except SplatTrainError as error:
        warn(str(error))
        cameras = []
    return SplatFile(Splat(gaussians, cameras, World(rows.up)))
