"""What is left of a job, by the files at its output."""

from dataclasses import replace
from pathlib import Path

from splattrain.geometry.scene_poses import as_poses
from splattrain.settings.config import Config, wants_lpips
from splattrain.settings.differences import differences
from splattrain.settings.migrate import migrated
from splattrain.storage.record import Record, readable_record
from splattrain.support.errors import SplatTrainError
from splattrain.support.text import first_few
from splattrain.training.output import checkpoint
from splattrain.training.output.block_checkpoint import read_any_header
from splattrain.training.output.paths import RunPaths
from splattrain.training.run import Job


def _check_same_run(job: Job, folder: Path, stored: Config, stored_loss: str | None) -> None:
    found = differences(stored, job.config or job.scene.config)
    if stored_loss != (job.custom_loss.name if job.custom_loss else None):
        found.insert(0, f"loss={stored_loss}")
    if found:
        raise SplatTrainError(
            f"{folder} holds a run with other settings: {first_few(found)}. "
            "Give those again, choose another -o, or remove that folder."
        )


def _is_scored(job: Job, record: Record) -> bool:
    run = record.run
    if run is None or not run.scores or list(record.world.scene_poses) != list(as_poses(job.scene.pose_fingerprint)):
        return False
    return not wants_lpips(job.config or job.scene.config) or all(score.lpips is not None for score in run.scores)


def what_remains(job: Job) -> Job | None:
    """None if it is trained and scored, and otherwise the job from its checkpoint on. Another run there is refused.

    A finished run needs only its record, so its splat and its checkpoint may have been removed.
    """
    assert job.output is not None
    paths = RunPaths(job.output)
    record = readable_record(paths.record)
    if record and record.run:
        stored = migrated(record.run.settings, record.run.settings_version, str(paths.record), lambda _text: None)
        _check_same_run(job, paths.splat.parent, stored, record.run.custom_loss)
        if _is_scored(job, record):
            return None
    if not paths.checkpoint.exists():
        return job
    header = read_any_header(paths.checkpoint)
    _check_same_run(job, paths.splat.parent, header.config, header.custom_loss)
    checkpoint.check_fits(paths.checkpoint, header, job.scene, job.config or job.scene.config)
    return replace(job, resume=paths.checkpoint)
