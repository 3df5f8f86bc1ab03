"""`splattrain train`."""

import contextlib
import time
from pathlib import Path
from typing import Annotated, Any

import typer

import splattrain
from splattrain.cli import console, options, signals
from splattrain.cli.options import flag
from splattrain.config import Config
from splattrain.errors import import_extra
from splattrain.events import Control, Event


def train(
    scene: options.Scene,
    num_iters: options.NumIters = None,
    output: Annotated[
        Path,
        typer.Option("-o", "--output", readable=False, help="The splat: .ply, .compressed.ply, .spz, .sog or .splat."),
    ] = Path("splat.ply"),
    config_file: options.ConfigFile = None,
    downscale_factor: options.Downscale = None,
    resolution: options.Resolution = None,
    max_gaussians: options.MaxGaussians = None,
    sh_degree: options.ShDegree = None,
    ssim_weight: Annotated[
        float | None, flag("--ssim-weight", help="SSIM's share of the loss.  [default: 0.2]")
    ] = None,
    seed: Annotated[int | None, flag("--seed", help="[default: 0]")] = None,
    eval: options.Eval = None,
    val: Annotated[bool | None, flag("--val", help="Hold out one photo, and report on it.")] = None,
    val_image: Annotated[
        str | None, flag("--val-image", metavar="NAME", help="The photo for --val.  [default: random]")
    ] = None,
    save_every: Annotated[
        int | None, flag("-s", "--save-every", help="Also write splat_STEP.ply every so many steps.")
    ] = None,
    checkpoint_every: Annotated[
        float | None, flag("--checkpoint-every", metavar="SECONDS", help="0: only at the end.  [default: 300]")
    ] = None,
    resume: Annotated[
        Path | None, flag("--resume", metavar="FILE", help="Go on from a checkpoint, with its settings.")
    ] = None,
    init: Annotated[Path | None, flag("--init", metavar="FILE", help="Start from any tool's splat.")] = None,
    keep_crs: Annotated[
        bool | None, flag("--keep-crs", help="Write even a georeferenced scene in its own coordinates.")
    ] = None,
    device: options.Device = None,
    cpu: options.Cpu = None,
    data_device: Annotated[
        str | None,
        flag(
            "--data-device",
            "--data_device",
            metavar="auto|cpu|cuda",
            help="Where photos are kept. auto: on the GPU if they fit.",
        ),
    ] = None,
    image_memory: Annotated[
        float | None, flag("--image-memory", metavar="GIB", help="Memory for photos; the rest go to a scratch file.")
    ] = None,
    optimizer: Annotated[
        str | None,
        flag(
            "--optimizer",
            metavar="auto|apex|torch|dense|visible",
            help="auto: Apex, else torch's fused Adam; on the CPU, visible.",
        ),
    ] = None,
    rank_timeout: Annotated[
        float | None,
        flag(
            "--rank-timeout", metavar="SECONDS", help="Under torchrun, how long to wait for a process.  [default: 300]"
        ),
    ] = None,
    images: options.Images = None,
    model: options.Model = None,
    exif: options.Exif = None,
    masks: options.Masks = None,
    no_masks: options.NoMasks = None,
    mask_mode: options.MaskMode = None,
    alpha_mode: options.AlphaMode = None,
    invert_masks: options.InvertMasks = None,
    background: options.Background = None,
    white: options.White = None,
    view: Annotated[bool, flag("--view", help="Show the splat in a browser as it trains.")] = False,
    host: options.Host = "127.0.0.1",
    port: options.Port = 8080,
) -> None:
    """Train a splat from a scene."""
    arguments = dict(locals())
    config = options.settle(arguments)
    from splattrain.api import shared_checkpoint_config
    from splattrain.training.team import join_team

    team = join_team(config.rank_timeout)
    try:
        if resume is not None:
            config = options.settle(arguments, shared_checkpoint_config(resume, config.rank_timeout))
        team.together(lambda: view and team.leads and import_extra("viser", "view", "--view"))
        loaded = team.together(lambda: splattrain.load_scene(scene, config))
        run_training(loaded, config, output, resume, (host, port) if view else None)
    finally:
        team.leave()


def run_training(
    scene: "splattrain.Scene",
    config: Config,
    output: Path,
    resume: Path | None = None,
    address: tuple[str, int] | None = None,
) -> "splattrain.Result":
    """Train with a log, signal handling and, given an address, a viewer. Exits if it is stopped."""
    from splattrain.training.team import join_team

    control, team, started = Control(), join_team(config.rank_timeout), time.monotonic()
    with contextlib.ExitStack() as stack:
        listeners: list[Any] = [stack.enter_context(contextlib.closing(console.TrainingLog()))]

        def open_viewer() -> None:
            if address is not None and team.leads:
                from splattrain.viewer.live import LiveViewer

                listeners.append(stack.enter_context(contextlib.closing(LiveViewer(scene, control, *address))))
                console.say(f"Viewer at {listeners[-1].url}")

        def tell(event: Event) -> None:
            for listener in listeners:
                listener(event)

        team.together(open_viewer)
        stop = signals.StopOnSignal(control, team.size > 1)
        result = splattrain.train(scene, config, output=output, resume=resume, on_event=tell, control=control)
        exit_code = max(team.gather(stop.exit_code)) if not result.finished else 0
        signals.exit_on_signals()
        if team.leads:
            _conclude(result, config, time.monotonic() - started)
        if address is not None and team.leads and result.finished:
            listeners[-1].finish(result.gaussians)
            if console.is_terminal() and not stop.exit_code:
                console.say("The viewer stays open until Ctrl-C")
                with contextlib.suppress(SystemExit):
                    listeners[-1].wait()
    if exit_code:
        raise typer.Exit(exit_code)
    return result


def _conclude(result: "splattrain.Result", config: Config, seconds: float) -> None:
    if config.val or config.val_image is not None:
        for score, loss in zip(result.scores, result._losses, strict=True):
            console.say(f"{score.name} validation loss: {loss:.6f}")
            console.say(f"{score.name} validation PSNR: {score.psnr:.2f}")
    if result.finished:
        console.say(f"Finished {result.step} steps in {seconds:.1f} s")
    else:
        console.say(
            f"Stopped at step {result.step}" + "; --resume with the checkpoint goes on from there" * (result.step > 0)
        )
