"""A folder's `cameras.json`, for a splat that has no cameras of its own. It may belong to another splat there."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np

from splattrain.formats import cameras_json
from splattrain.geometry import extent
from splattrain.geometry.camera import NamedCamera, near_plane, project
from splattrain.geometry.gaussians import Gaussians
from splattrain.geometry.splat import shifted
from splattrain.storage.record import fingerprint, records_in
from splattrain.support.errors import SplatTrainError
from splattrain.support.sampling import spaced

_MOST_MEANS = 5000
_MOST_CAMERAS = 200
_LEAST_SHARE_FACING = 0.25


def cameras_json_for(splat: Path) -> Path | None:
    folders = [splat.parent]
    if splat.name == "point_cloud.ply":  # Inria's MODEL/point_cloud/iteration_N/point_cloud.ply
        folders += splat.absolute().parents[2:3]
    places = (folder / cameras_json.FILE_NAME for folder in folders)
    return next((place for place in places if os.path.isfile(place)), None)


def _face(cameras: list[NamedCamera], means: np.ndarray) -> bool:
    sample = means[spaced(len(means), _MOST_MEANS)]
    sees = [project(cameras[index].camera, sample).in_view.any() for index in spaced(len(cameras), _MOST_CAMERAS)]
    return bool(np.mean(sees) >= _LEAST_SHARE_FACING)


def read_shared_cameras(place: Path, splat: Path, gaussians: Gaussians) -> list[NamedCamera]:
    """Raises if there are signs that the file at `place` is not this splat's."""
    cameras = cameras_json.read_cameras(place)
    if not cameras:
        return []
    first_position = cameras[0].camera.position
    if np.linalg.norm(first_position - gaussians.offset) < np.linalg.norm(first_position) / 2:  # --keep-crs
        cameras = shifted(cameras, -gaussians.offset)
    is_claimed = fingerprint(place) in {record.cameras_json for _, record in records_in(place.parent)}
    if is_claimed or not _face(cameras, gaussians.means):
        raise SplatTrainError(f"{place} belongs to another splat than {splat}, and is not used. --scene gives cameras.")
    near = near_plane(extent.viewing_distance([camera for _, camera in cameras], gaussians.means) or 1)
    return [NamedCamera(name, replace(camera, near=min(near, camera.near))) for name, camera in cameras]
