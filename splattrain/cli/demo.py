"""`splattrain demo`."""

from pathlib import Path
from typing import Annotated

import typer

import splattrain
from splattrain.cli import console, options
from splattrain.cli.train import run_training
from splattrain.config import Config
from splattrain.errors import SplatTrainError


def demo(
    output: Annotated[
        Path, typer.Option("-o", "--output", metavar="FOLDER", help="Where the scene, splat and picture go.")
    ] = Path("demo"),
    num_iters: Annotated[int, typer.Option("-n", "--num-iters", help="Steps.")] = 1500,
    device: options.Device = None,
    cpu: options.Cpu = None,
) -> None:
    """Ray-trace a tiny scene, train on it, and picture a held-out photo beside its render."""
    config = options.settle(dict(locals()), Config(eval=True, max_gaussians=12_000))
    import numpy as np

    from splattrain.formats.pictures import save_picture
    from splattrain.scene.decode import Decoder
    from splattrain.scene.synthetic import MARK, write_demo_scene

    folder, splat = (output.parent, output) if output.suffix == ".ply" else (output, output / "splat.ply")
    if (folder / "scene").exists() and not (folder / "scene" / MARK).exists():
        raise SplatTrainError(
            f"{folder / 'scene'} exists, and the demo did not make it. Choose another folder with -o."
        )
    console.say(f"Ray tracing a scene into {folder / 'scene'}")
    write_demo_scene(folder / "scene")
    console.say("The first run on a machine also compiles the kernels")
    scene = splattrain.load_scene(folder / "scene", config)
    result, view = run_training(scene, config, splat), scene.held_out_views[0]
    photo = Decoder().read([view])[0].pixels.permute(1, 2, 0).numpy()
    render = splattrain.Renderer(result.gaussians, device=config.device).render(view.camera)
    save_picture(folder / "comparison.png", np.hstack([photo, render]))
    console.say(f"Wrote {folder / 'comparison.png'}: a held-out photo on the left, the splat on the right")
