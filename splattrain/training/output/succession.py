"""What becomes of the files that are already where a run writes. Without `overwrite`, none is ever destroyed."""

import os
import shlex
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from splattrain.events import Listener, Message
from splattrain.formats import cameras_json
from splattrain.formats.splat import ENDINGS, is_splat_name, split_name
from splattrain.geometry.camera import NamedCamera
from splattrain.storage.backup import EarlierFiles
from splattrain.storage.record import fingerprint, own_record, record_path, records_in
from splattrain.support.errors import SplatTrainError
from splattrain.support.text import first_few
from splattrain.training.output import checkpoint

DEFAULT_OUTPUT = Path("splat.ply")


@dataclass(frozen=True)
class RunPaths:
    splat: Path

    @property
    def stem(self) -> str:
        return split_name(self.splat)[0]

    @property
    def checkpoint(self) -> Path:
        return checkpoint.path_beside(self.splat)

    @property
    def cameras(self) -> Path:
        return self.splat.with_name(cameras_json.FILE_NAME)

    def snapshot(self, step: int) -> Path:
        stem, ending = split_name(self.splat)
        return self.splat.with_name(f"{stem}_{step}{ending}")


def is_same_file(one: Path, other: Path) -> bool:
    return os.path.exists(one) and os.path.exists(other) and os.path.samefile(one, other)


def output_for_resume(resume: Path) -> Path:
    """Where a resumed run writes when it is not told: beside its checkpoint, if another run has the default place."""
    default = RunPaths(DEFAULT_OUTPUT)
    if not (default.splat.exists() or default.checkpoint.exists()) or is_same_file(resume, default.checkpoint):
        return default.splat
    record = own_record(default.splat)
    if record and record.run and record.run.resumed_from == os.path.realpath(resume):
        return default.splat  # this very command has run before
    beside = [resume.with_name(resume.stem + ending) for ending in ENDINGS]
    results = [path for path in beside if (found := own_record(path)) and found.kind == "result"]
    return results[0] if results else resume.with_name(f"{resume.stem}.ply")


def resume_command(scene: str, checkpoint_path: Path, output: Path) -> str:
    return shlex.join(["splattrain", "train", scene, "--resume", str(checkpoint_path), "-o", str(output)])


def _same_poses(ones: list[NamedCamera], others: list[NamedCamera]) -> bool:
    return len(ones) == len(others) and all(
        np.allclose(one.rotation, other.rotation) and np.allclose(one.position, other.position)
        for (_, one), (_, other) in zip(ones, others, strict=True)
    )


@dataclass(frozen=True)
class _Unfinished:
    step: int
    total: int
    scene: str


@dataclass(frozen=True)
class CamerasPlace:
    path: Path
    exclusive: bool  # false if splats without a record rely on the file too


class Succession:
    """An earlier run's files stay in place until this run has a whole file of its own to put there."""

    def __init__(self, paths: RunPaths, overwrite: bool, emit: Listener) -> None:
        self._paths = paths
        self._overwrite = overwrite
        self._emit = emit
        self._kept = EarlierFiles(paths.splat.parent, paths.stem)
        self._continued_run: str | None = None
        self._written: set[Path] = set()
        self._earlier: list[Path] = []
        self._unfinished: _Unfinished | None = None
        self._recorded_cameras = self._cameras_named_by_records()

    def begin(self, continued_run: str | None) -> None:
        """Find the earlier files, and say what will happen. `continued_run` is the run that goes on in this place."""
        self._continued_run = continued_run
        paths = self._paths
        splats = [paths.splat] if continued_run else [paths.splat, *self._earlier_snapshots()]
        self._earlier = [path for splat in splats for path in self._with_record(splat)]
        if continued_run is None and paths.checkpoint.exists():
            self._earlier.append(paths.checkpoint)
            self._unfinished = self._read_unfinished()
        if not self._earlier:
            return
        names = first_few([path.name for path in self._earlier])
        if self._overwrite:
            self._emit(Message(f"Files of an earlier run will be replaced: {names}"))
        else:
            self._emit(
                Message(f"Files of an earlier run will move to {self._kept.parent} when this one saves: {names}")
            )
        if unfinished := self._unfinished:
            command = resume_command(unfinished.scene, paths.checkpoint, paths.splat)
            text = (
                f"{paths.checkpoint} is an unfinished run, at step {unfinished.step} of {unfinished.total}. "
                f"This run does not go on with it; this does: {command}"
            )
            self._emit(Message(text, warning=True))

    def _earlier_snapshots(self) -> list[Path]:
        return [
            splat
            for splat, record in records_in(self._paths.splat.parent)
            if record.kind == "snapshot" and record.run and record.run.output == self._paths.splat.name
        ]

    def _read_unfinished(self) -> _Unfinished | None:
        try:
            header = checkpoint.read_header(self._paths.checkpoint)
        except SplatTrainError:
            return None
        if header.step >= header.config.num_iters:
            return None
        record = own_record(self._paths.splat)
        return _Unfinished(header.step, header.config.num_iters, record.run.scene if record and record.run else "SCENE")

    def _with_record(self, splat: Path) -> list[Path]:
        """Whichever of a splat and its record exist, unless they are an earlier state of this same run."""
        if splat in self._written:
            return []
        record = own_record(splat) if self._continued_run else None
        if record and record.run and record.kind != "export" and record.run.id == self._continued_run:
            return []
        return [path for path in (splat, record_path(splat)) if path.is_file()]

    def _set_aside(self, paths: list[Path]) -> Path | None:
        """Gives the folder that they went to."""
        moved = [self._kept.move(path) for path in paths if path.is_file()]
        if not moved:
            return None
        self._emit(Message(f"Moved the earlier {first_few([path.name for path in moved])} to {moved[0].parent}"))
        return moved[0].parent

    def make_room(self) -> None:
        """Call this before any file of the run takes its place."""
        earlier, self._earlier = self._earlier, []
        if self._overwrite or not earlier:
            return
        try:
            folder = self._set_aside(earlier)
        except OSError:
            self._earlier = earlier  # the write fails, and the next one must not replace them either
            raise
        if folder is None:
            return
        if self._paths.cameras.is_file():
            self._kept.copy(self._paths.cameras)
        if self._unfinished:
            moved = RunPaths(folder / self._paths.splat.name)
            command = resume_command(self._unfinished.scene, moved.checkpoint, moved.splat)
            self._emit(Message(f"To go on with that unfinished run: {command}"))

    def make_room_for_splat(self, splat: Path) -> None:
        self.make_room()
        if not self._overwrite:
            self._set_aside(self._with_record(splat))
        self._written.add(splat)

    def _cameras_named_by_records(self) -> dict[str, set[Path]]:
        """For the fingerprint of each cameras.json that a record names: the splats that it was written with."""
        named: dict[str, set[Path]] = {}
        for splat, record in records_in(self._paths.splat.parent):
            if record.cameras_json:
                named.setdefault(record.cameras_json, set()).add(splat)
        return named

    def _others_rely_on_cameras_json(self) -> bool:
        splats = (path for path in self._paths.splat.parent.iterdir() if is_splat_name(path.name))
        return any(path != self._paths.splat and not record_path(path).exists() for path in splats)

    def place_for_cameras(self, cameras: list[NamedCamera]) -> CamerasPlace:
        """`cameras.json`, unless that is another program's file, or another scene's that some splat needs."""
        path = self._paths.cameras
        if not path.is_file():
            return CamerasPlace(path, exclusive=True)
        for digest, splats in self._cameras_named_by_records().items():
            self._recorded_cameras.setdefault(digest, set()).update(splats)
        if fingerprint(path) in self._recorded_cameras:
            return CamerasPlace(path, exclusive=True)
        try:
            present = cameras_json.read_cameras(path)
        except SplatTrainError:
            present = []
        relied_on = self._others_rely_on_cameras_json()
        if present and (not relied_on or _same_poses(present, cameras)):
            return CamerasPlace(path, exclusive=not relied_on)
        own = path.with_name(f"{self._paths.stem}.{path.name}")
        if own not in self._written:
            self._emit(Message(f"{path} is not this scene's, and is left alone. The cameras go to {own}", warning=True))
        return CamerasPlace(own, exclusive=False)

    def make_room_for_cameras(self, path: Path, content: bytes) -> None:
        self._written.add(path)
        if not path.is_file() or path.read_bytes() == content:
            return
        is_this_outputs = self._recorded_cameras.get(fingerprint(path)) == {self._paths.splat}
        if not (self._overwrite and is_this_outputs):
            self._set_aside([path])
