"""`splattrain demo`."""

from pathlib import Path
from typing import Annotated

import typer

from splattrain.cli import console, options
from splattrain.cli.flags import Given, takes_settings
from splattrain.cli.train import run_training
from splattrain.settings.config import Config
from splattrain.support.errors import SplatTrainError

_BUDGET = 12_000


@takes_settings(["device", "rasterizer"], with_files=False)
def demo(
    settings: Given,
    output: Annotated[
        Path, typer.Option("-o", "--output", metavar="FOLDER", help="Where the scene, splat and picture go.")
    ] = Path("demo"),
    num_iters: Annotated[int, typer.Option("-n", "--num-iters", help="Steps.")] = 1500,
    overwrite: options.Overwrite = False,
) -> None:
    """Ray-trace a tiny scene, train on it, and picture a held-out photo beside its render."""
    config = Given(flags={**settings.flags, "num_iters": num_iters}).over(Config(eval=True, max_gaussians=_BUDGET))
    import numpy as np

    from splattrain.backends.select import usable_device
    from splattrain.rendering.renderer import Renderer
    from splattrain.scene.load import read_scene
    from splattrain.scene.photos.decode import Decoder
    from splattrain.scene.synthetic import MARK, write_demo_scene
    from splattrain.storage.overwrite import OverwritePolicy
    from splattrain.storage.pictures import save_picture
    from splattrain.training.run import Job

    splat = output if output.suffix == ".ply" else output / "splat.ply"
    scene_folder = splat.parent / "scene"
    if scene_folder.exists() and not (scene_folder / MARK).exists():
        raise SplatTrainError(f"{scene_folder} exists, and the demo did not make it. Choose another folder with -o.")
    config = config.replace(device=usable_device(config.device, console.warn, config.rasterizer))
    console.say(f"Ray tracing a scene into {scene_folder}")
    write_demo_scene(scene_folder)
    console.say("The first run on a machine also compiles the kernels")
    scene = read_scene(scene_folder, config)
    outcome = run_training(Job(scene, config, splat, overwrite=overwrite))

    view = scene.held_out_views[0]
    photo = Decoder().read([view])[0].pixels.permute(1, 2, 0).numpy()
    renderer = Renderer(outcome.read_gaussians(), config.device, console.warn, config.rasterizer)
    render = renderer.draw(view.camera, config.background)
    comparison = splat.parent / "comparison.png"
    with OverwritePolicy(comparison, console.say).writing() as files:
        save_picture(files, comparison, np.hstack([photo, render]))
    console.say(f"Wrote {comparison}: a held-out photo on the left, the splat on the right")
