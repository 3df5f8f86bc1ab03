"""The rows of a table: one for each run's record or `scores.json`, and the means of those."""

import contextlib
import os
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from splattrain.events import mean_score
from splattrain.experiments.protocol import name_of
from splattrain.experiments.standard_scenes import DATA_SETS, scene_count, standard_scene
from splattrain.formats import scores_json
from splattrain.formats.splat import is_splat_name, split_name
from splattrain.settings.config import Config
from splattrain.settings.migrate import migrated
from splattrain.storage import backup
from splattrain.storage.record import Record, find_record, read_record, record_path, records_in, splat_path
from splattrain.storage.run import Run
from splattrain.support.errors import SplatTrainError

Warn = Callable[[str], None]

OTHER_SCENES = "Other scenes"
_USUAL_STEM = "splat"


@dataclass(frozen=True, kw_only=True)
class Row:
    """None stands for what is not known."""

    run: str
    scene: str = ""
    data_set: str = OTHER_SCENES
    is_mean: bool = False
    size: tuple[int, int] | None = None
    views: int | None = None
    steps: int | None = None
    psnr: float
    ssim: float
    lpips: float | None
    gaussians: int
    seconds: float | None = None
    memory: float | None = None  # bytes
    device: str | None = None
    config: Config | None = None
    custom_loss: str | None = None
    departures: list[str] = field(default_factory=list)  # from the published protocol


def _run_name(splat: Path, scene: str) -> str:
    """Its path, less what every run's has: `fast/garden/splat.ply` and `garden/fast/splat.ply` are both `fast`."""
    stem = split_name(splat)[0]
    backwards = list(reversed(splat.parent.parts))
    if stem != _USUAL_STEM:
        backwards.insert(0, stem)
    if scene in backwards:
        backwards.remove(scene)
    return Path(*reversed(backwards)).as_posix()


def _seconds(run: Run) -> float | None:
    if run.cost is not None:
        return run.cost.seconds
    if run.times is not None and run.times.first_step == 0:  # an earlier record has only those of the last launch
        return run.times.setup_seconds + run.times.training_seconds
    return None


def _device(run: Run) -> str | None:
    device = run.device
    if device is None:
        return None
    processes = f" in each of {device.processes} processes" if device.processes > 1 else ""
    return f"{device.name} ({device.description}){processes}"


def _row_of_run(path: Path, run: Run, warn: Warn) -> Row:
    scene = name_of(Path(run.scene)) if run.scene else ""
    sizes = run.sizes
    config = migrated(run.settings, run.settings_version, str(path), warn)
    standard = standard_scene(scene, sizes.training_views)
    mean = mean_score(run.scores)
    return Row(
        run=_run_name(splat_path(path), scene),
        scene=scene,
        data_set=standard.data_set if standard else OTHER_SCENES,
        size=(sizes.width, sizes.height),
        views=len(run.scores),
        steps=run.step,
        psnr=mean.psnr,
        ssim=mean.ssim,
        lpips=mean.lpips,
        gaussians=sizes.gaussians,
        seconds=_seconds(run),
        memory=run.cost.memory if run.cost and run.cost.memory else None,
        device=_device(run),
        config=config,
        custom_loss=run.custom_loss,
        departures=standard.departures(sizes.width, sizes.height, len(run.scores), config.background)
        if standard
        else [],
    )


def _row_of_record(path: Path, record: Record, warn: Warn) -> Row:
    splat = splat_path(path)
    if record.run is None or record.kind != "result":  # an edit's record has the scores from before the edit
        raise SplatTrainError(
            f"{splat} is not a run's result. Score it with splattrain eval, and give its scores.json."
        )
    if not record.run.finished:
        raise SplatTrainError(f"{splat} was stopped at step {record.run.step}, so it has no scores. Resume it.")
    if not record.run.scores:
        raise SplatTrainError(f"{splat} has no scores. Train with --eval.")
    return _row_of_run(path, record.run, warn)


def _row_of_scores(path: Path) -> Row:
    scores = scores_json.read_scores(path)
    return Row(
        run=(path.parent if path.name == scores_json.FILE_NAME else path).as_posix(),
        views=len(scores.views),
        psnr=scores.psnr,
        ssim=scores.ssim,
        lpips=scores.lpips,
        gaussians=scores.gaussians,
    )


def _row_of_file(path: Path, warn: Warn) -> Row:
    if not os.path.isfile(path):
        raise SplatTrainError(f"There is no {path}. Give a run's folder, its splat or a scores.json.")
    if path.suffix == ".json":
        is_record = is_splat_name(splat_path(path).name)
        return _row_of_record(path, read_record(path), warn) if is_record else _row_of_scores(path)
    if found := find_record(path):
        return _row_of_record(record_path(path), found[1], warn)
    raise SplatTrainError(f"{path} has no record. Score it with splattrain eval, and give its scores.json.")


def _rows_in(top: Path, warn: Warn) -> Iterator[Row]:
    for folder, subfolders, names in os.walk(top):
        subfolders[:] = sorted(name for name in subfolders if name != backup.FOLDER and not name.startswith("."))
        for path, record in records_in(Path(folder)):
            if record.kind == "result":
                try:
                    yield _row_of_record(path, record, warn)
                except SplatTrainError as error:
                    warn(f"Left out: {error}")
        if scores_json.FILE_NAME in names:
            with contextlib.suppress(SplatTrainError):  # it is another program's
                yield _row_of_scores(Path(folder, scores_json.FILE_NAME))


def read_rows(paths: list[Path], warn: Warn) -> list[Row]:
    """A folder is searched to any depth. What is given twice counts once."""
    rows: list[Row] = []
    for path in paths:
        found = list(_rows_in(path, warn)) if os.path.isdir(path) else [_row_of_file(path, warn)]
        if not found:
            warn(f"{path} holds no scored run")
        rows += [row for row in found if row not in rows]
    return rows


def _mean_if_all_known(values: list[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return statistics.fmean(known) if len(known) == len(values) else None


def _mean_row(rows: list[Row]) -> Row:
    data_set = rows[0].data_set
    out_of = "" if data_set == OTHER_SCENES else f" of {scene_count(data_set)}"
    return Row(
        run=rows[0].run,
        scene=f"{data_set}, {len(rows)}{out_of}",
        data_set=data_set,
        is_mean=True,
        psnr=statistics.fmean(row.psnr for row in rows),
        ssim=statistics.fmean(row.ssim for row in rows),
        lpips=_mean_if_all_known([row.lpips for row in rows]),
        gaussians=round(statistics.fmean(row.gaussians for row in rows)),
        seconds=_mean_if_all_known([row.seconds for row in rows]),
        memory=_mean_if_all_known([row.memory for row in rows]),
        departures=[departure for row in rows for departure in row.departures],
    )


def groups_to_average(rows: list[Row], data_set: str) -> list[list[Row]]:
    """One for each run that has several of the data set's scenes."""
    by_run = defaultdict(list)
    for row in rows:
        if row.data_set == data_set and row.scene:
            by_run[row.run].append(row)
    return [group for group in by_run.values() if len(group) > 1]


def with_means(rows: list[Row]) -> list[Row]:
    """By data set and scene, with the runs in the order given. After each data set come its runs' means."""
    ordered: list[Row] = []
    for data_set in (*DATA_SETS, OTHER_SCENES):
        ordered += sorted((row for row in rows if row.data_set == data_set), key=lambda row: row.scene)
        ordered += map(_mean_row, groups_to_average(rows, data_set))
    return ordered
