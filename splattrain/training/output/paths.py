"""The names of a run's files."""

import os
from dataclasses import dataclass
from pathlib import Path

from splattrain.formats import cameras_json
from splattrain.formats.splat import ENDINGS, split_name
from splattrain.storage.record import own_record, record_path
from splattrain.support.files import is_same_file
from splattrain.support.shell import command_line

DEFAULT_OUTPUT = Path("splat.ply")


@dataclass(frozen=True)
class RunPaths:
    splat: Path

    @property
    def stem(self) -> str:
        return split_name(self.splat)[0]

    @property
    def record(self) -> Path:
        return record_path(self.splat)

    @property
    def checkpoint(self) -> Path:
        return self.splat.with_name(f"{self.stem}.ckpt")

    @property
    def lock(self) -> Path:
        """Named after the checkpoint, which splats of one name share whatever their format."""
        return self.splat.with_name(f".{self.checkpoint.name}.lock")

    @property
    def cameras(self) -> Path:
        return self.splat.with_name(cameras_json.FILE_NAME)

    def snapshot(self, step: int) -> Path:
        stem, ending = split_name(self.splat)
        return self.splat.with_name(f"{stem}_{step}{ending}")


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


def resume_command(scene: object, paths: RunPaths) -> str:
    scene_text = "SCENE" if scene is None else str(scene)
    return command_line("splattrain", "train", scene_text, "--resume", paths.checkpoint, "-o", paths.splat)
