"""`splattrain benchmark`."""

import gc
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from splattrain.cli import console, options
from splattrain.cli.flags import ALL_SETTINGS, Given, takes_settings
from splattrain.cli.train import run_training
from splattrain.settings.config import Config
from splattrain.support.errors import SplatTrainError, is_out_of_memory, reason
from splattrain.support.text import counted, first_few

if TYPE_CHECKING:
    from splattrain.experiments.table_files import TableFiles
    from splattrain.scene.scene import Scene
    from splattrain.training.run import Job

_OF_ONE_SCENE = ("init", "images", "model", "val", "val_image")


def _checked_config(settings: Given) -> Config:
    config = settings.over(Config(lpips=True))
    for name in _OF_ONE_SCENE:
        if getattr(config, name) != getattr(Config(), name):
            raise SplatTrainError(f"A benchmark cannot take the setting {name}. Leave it out, or use splattrain train.")
    return config


def _say_plan(name: str, scene: "Scene", job: "Job | None") -> None:
    from splattrain.experiments.standard_scenes import standard_scene

    standard = standard_scene(name, len(scene.training_views))
    source = standard.data_set if standard else "not a standard scene"
    camera = scene.training_views[0].camera
    views = counted(len(scene.held_out_views), "test view")
    status = "done"
    if job is not None:
        status = "to train" if job.resume is None else "to resume"
    console.say(f"{name} ({source}): {camera.width}x{camera.height}, {views}, {status}")


def _jobs(data: list[Path], output: Path, settings: Given, config: Config, loss: str | None) -> dict[str, "Job"]:
    """By scene, for those that are not done. Whatever can be refused is refused here, before any training."""
    from splattrain.experiments.protocol import find_scenes, load_by_protocol
    from splattrain.rendering.lpips.metric import open_lpips
    from splattrain.training.custom_loss import loss_from_file
    from splattrain.training.output.paths import DEFAULT_OUTPUT
    from splattrain.training.remaining import what_remains
    from splattrain.training.run import Job

    jobs = {}
    for name, path in find_scenes(data).items():
        scene = load_by_protocol(path, config, settings.names(), console.warn)
        custom_loss = None if loss is None else loss_from_file(loss)  # anew, so that no scene gets another's state
        job = what_remains(Job(scene, scene.config, output / name / DEFAULT_OUTPUT, custom_loss=custom_loss))
        _say_plan(name, scene, job)
        if job is not None:
            jobs[name] = job
    if first := next(iter(jobs.values()), None):
        open_lpips(first.scene, config, console.say)
    return jobs


def _train_each(jobs: dict[str, "Job"], tables: "TableFiles") -> list[str]:
    """Gives the scenes that failed. The others are trained all the same."""
    failed = []
    for number, (name, job) in enumerate(jobs.items(), 1):
        console.say()
        console.say(f"Scene {number} of {len(jobs)}: {name}")
        try:
            run_training(job, exits_after_signal=True)
        except typer.Exit:
            console.say("To go on with the benchmark, run the same command again")
            raise
        except Exception as error:
            if not isinstance(error, SplatTrainError) and not is_out_of_memory(error):
                raise
            console.warn(f"{name} failed: {reason(error)}")
            failed.append(name)
        finally:
            tables.write()
        gc.collect()  # so that this run's memory is not counted as the next one's
    return failed


@takes_settings(name for name in ALL_SETTINGS if name not in (*_OF_ONE_SCENE, "eval", "rank_timeout"))
def benchmark(
    settings: Given,
    data: Annotated[
        list[Path], typer.Argument(metavar="DATA...", help="Scenes, or folders of scenes.", readable=False)
    ],
    output: Annotated[
        Path, typer.Option("-o", "--output", metavar="FOLDER", help="Where the runs and the table go.")
    ] = Path("benchmark"),
    loss: options.Loss = None,
) -> None:
    """Train and score the standard scenes by the published protocol, and print the table."""
    config = _checked_config(settings)
    from splattrain.experiments.table_files import TableFiles
    from splattrain.training.parallel.join import launched_world_size

    if launched_world_size() > 1:
        raise SplatTrainError(
            "A benchmark trains each scene in one process. Without torchrun, start one for each --device, "
            "with scenes of its own and the same -o."
        )
    jobs = _jobs(data, output, settings, config, loss)
    tables = TableFiles(output, console.say)
    failed = _train_each(jobs, tables)
    if written := tables.write():
        console.say_lines(f"\n{written[tables.markdown]}\n")
        console.say_written(written)
    if failed:
        raise SplatTrainError(
            f"The table lacks {first_few(failed)}; the warnings say why. The same command tries again."
        )
