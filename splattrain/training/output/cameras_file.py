"""Where a run's `cameras.json` goes. A folder has only one, which other splats or programs may need."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from splattrain.formats import cameras_json
from splattrain.formats.splat import is_splat_name
from splattrain.geometry.camera import NamedCamera
from splattrain.storage.record import fingerprint, record_path, records_in, splat_path
from splattrain.support.errors import SplatTrainError
from splattrain.training.output.paths import RunPaths


@dataclass(frozen=True)
class CamerasPlace:
    path: Path
    is_exclusive: bool  # false if splats without a record rely on the file too


def _same_poses(ones: list[NamedCamera], others: list[NamedCamera]) -> bool:
    return len(ones) == len(others) and all(
        np.allclose(one.rotation, other.rotation) and np.allclose(one.position, other.position)
        for (_, one), (_, other) in zip(ones, others, strict=True)
    )


class CamerasFile:
    def __init__(self, paths: RunPaths) -> None:
        self._paths = paths
        self._splats_by_fingerprint: dict[str, set[Path]] = {}
        self._read_records()  # now, since an earlier run's record may have moved by the time of the first result

    def _read_records(self) -> None:
        for path, record in records_in(self._paths.splat.parent):
            if record.cameras_json:
                self._splats_by_fingerprint.setdefault(record.cameras_json, set()).add(splat_path(path))

    def _others_rely_on_it(self) -> bool:
        splats = (path for path in self._paths.splat.parent.iterdir() if is_splat_name(path.name))
        return any(path != self._paths.splat and not record_path(path).exists() for path in splats)

    def belongs_to_this_output(self, path: Path) -> bool:
        return self._splats_by_fingerprint.get(fingerprint(path)) == {self._paths.splat}

    def place_for(self, cameras: list[NamedCamera]) -> CamerasPlace:
        """`cameras.json`, unless that is another program's file, or another scene's that some splat needs."""
        path = self._paths.cameras
        self._read_records()
        if not path.is_file() or fingerprint(path) in self._splats_by_fingerprint:
            return CamerasPlace(path, is_exclusive=True)
        try:
            present = cameras_json.read_cameras(path)
        except SplatTrainError:
            present = []
        is_relied_on = self._others_rely_on_it()
        if present and (not is_relied_on or _same_poses(present, cameras)):
            return CamerasPlace(path, is_exclusive=not is_relied_on)
        return CamerasPlace(path.with_name(f"{self._paths.stem}.{path.name}"), is_exclusive=False)
