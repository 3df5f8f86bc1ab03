"""`splattrain train`."""

import contextlib
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from splattrain.cli import console, options, signals
from splattrain.cli.flags import ALL_SETTINGS, Given, takes_settings
from splattrain.cli.help import VIEWER
from splattrain.events import Control, Event, Listener, requests_of
from splattrain.settings.config import Config
from splattrain.support.shell import command_line

if TYPE_CHECKING:
    from splattrain.training.run import Job, Outcome
    from splattrain.viewer.live import LiveViewer

Output = Annotated[
    Path | None,
    typer.Option(
        "-o",
        "--output",
        readable=False,
        show_default=False,
        help="The splat: .ply, .compressed.ply, .spz, .sog, .splat, .glb or .usdz.  [default: splat.ply]",
    ),
]
Resume = Annotated[
    Path | None, typer.Option("--resume", metavar="FILE", help="Go on from a checkpoint, with its settings.")
]
Watch = Annotated[
    bool, typer.Option("--view", help="Show the splat in a browser as it trains.", rich_help_panel=VIEWER)
]


@takes_settings(ALL_SETTINGS)
def train(
    settings: Given,
    scene: options.Scene,
    output: Output = None,
    resume: Resume = None,
    overwrite: options.Overwrite = False,
    loss: options.Loss = None,
    view: Watch = False,
    host: options.Host = options.DEFAULT_HOST,
    port: options.Port = options.DEFAULT_PORT,
) -> None:
    """Train a splat from a scene."""
    config = settings.over(Config())
    from splattrain.scene.load import read_scene
    from splattrain.training.custom_loss import loss_from_file
    from splattrain.training.output.paths import DEFAULT_OUTPUT, output_for_resume
    from splattrain.training.parallel.join import join_group
    from splattrain.training.run import Job, shared_stored_config

    group = join_group(config.rank_timeout)
    try:
        if resume is not None:
            config = settings.over(shared_stored_config(resume, group))
        if output is None:
            output = Path(group.from_main_process(lambda: str(output_for_resume(resume) if resume else DEFAULT_OUTPUT)))
            if output != DEFAULT_OUTPUT and group.is_main_process:
                console.say(f"{DEFAULT_OUTPUT} is another run's, so this one writes {output}; -o chooses another")
        if not view and (host, port) != (options.DEFAULT_HOST, options.DEFAULT_PORT) and group.is_main_process:
            console.warn("--host and --port have no effect without --view")
        custom_loss = group.run_on_all_ranks(lambda: None if loss is None else loss_from_file(loss))
        loaded = group.run_on_all_ranks(lambda: read_scene(scene, config))
        run_training(Job(loaded, config, output, resume, overwrite, custom_loss), (host, port) if view else None)
    finally:
        group.leave()


def _say_nothing_was_written() -> None:
    console.say("Stopped before the first step; nothing was written")


def _open_viewer(
    job: "Job", control: Control, address: tuple[str, int], log: console.TrainingLog, cleanup: contextlib.ExitStack
) -> "LiveViewer":
    from splattrain.viewer.live import LiveViewer

    live = cleanup.enter_context(LiveViewer(job, control, address, console.is_terminal(), log.show_pause))
    console.say(f"Viewer at {live.viewer.url}")
    return live


def run_training(job: "Job", address: tuple[str, int] | None = None, exits_after_signal: bool = False) -> "Outcome":
    """Train with a log, signal handling and, given an address, a viewer. Exits if it is stopped.

    A signal that comes after the last step lets the run finish. With `exits_after_signal` the program then ends.
    """
    from splattrain.training.parallel.join import join_group
    from splattrain.training.run import run_job

    started = time.monotonic()
    config = job.config or job.scene.config
    control = Control()
    group = join_group(config.rank_timeout)
    with contextlib.ExitStack() as cleanup:
        log = cleanup.enter_context(contextlib.closing(console.TrainingLog()))
        listeners: list[Listener] = [log]
        live = group.run_on_all_ranks(
            lambda: _open_viewer(job, control, address, log, cleanup) if address and group.is_main_process else None
        )
        if live is not None:
            listeners.append(live)

        def tell(event: Event) -> None:
            for listener in listeners:
                listener(event)

        stop = signals.StopOnSignal(requests_of(control), group.world_size > 1, _say_nothing_was_written)
        outcome = run_job(job, tell, control)
        exit_code = 0 if outcome.finished and not exits_after_signal else max(group.gather(stop.exit_code))
        signals.exit_on_signals()
        if group.is_main_process:
            _conclude(job, config, outcome, time.monotonic() - started)
        if live is not None:
            stays_open = outcome.finished and console.is_terminal() and not stop.exit_code
            live.finish(outcome, stays_open)
            if stays_open:
                console.say("The viewer stays open until Ctrl-C")
                with contextlib.suppress(SystemExit):
                    live.viewer.wait()
            elif outcome.saved:
                console.say(f"The viewer closes. To see and edit the splat: {live.view_command}")
    if exit_code:
        raise typer.Exit(exit_code)
    return outcome


def _conclude(job: "Job", config: Config, outcome: "Outcome", seconds: float) -> None:
    from splattrain.training.output.paths import RunPaths, resume_command

    if not outcome.saved or job.output is None:
        _say_nothing_was_written()
        return
    if config.val or config.val_image is not None:
        for score, loss in zip(outcome.scores, outcome.losses, strict=True):
            console.say(f"{score.name} validation loss: {loss:.6f}")
            console.say(f"{score.name} validation PSNR: {score.psnr:.2f}")
    if outcome.finished:
        console.say(f"Finished {outcome.step} steps in {seconds:.1f} s")
    else:
        command = resume_command(job.scene.path, RunPaths(job.output))
        if job.custom_loss is not None:
            command += f" {command_line('--loss', job.custom_loss.source)}"
        console.say(f"Stopped at step {outcome.step}; to go on from there: {command}")
