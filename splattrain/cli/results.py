"""The commands that take a finished splat: `eval`, `render`, `export` and `view`."""

import json
import os
import statistics
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import splattrain
from splattrain.cli import console, options
from splattrain.cli.options import flag
from splattrain.config import Config
from splattrain.errors import SplatTrainError, import_extra
from splattrain.files import atomic_write, check_writable
from splattrain.gaussians import turned_about_x

if TYPE_CHECKING:
    import numpy as np

CameraScene = Annotated[
    Path | None, flag("--scene", help="Take the cameras from this scene, not from the cameras.json beside the splat.")
]


def evaluate(
    scene: options.Scene,
    file: options.Splat,
    output: Annotated[
        Path, typer.Option("-o", "--output", metavar="FOLDER", help="Where scores.json and the pictures go.")
    ] = Path("eval"),
    config_file: options.ConfigFile = None,
    downscale_factor: options.Downscale = None,
    resolution: options.Resolution = None,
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
    device: options.Device = None,
    cpu: options.Cpu = None,
) -> None:
    """Score any tool's splat on the held-out photos: every 8th, or the data set's own test split."""
    config = options.settle(dict(locals())).replace(eval=True)
    from splattrain.api import comparisons
    from splattrain.formats.pictures import file_name, save_picture, with_error
    from splattrain.training.evaluate import to_bytes

    loaded, splat, views = splattrain.load_scene(scene, config), splattrain.load_splat(file), []
    for warning in loaded.warnings:
        console.warn(warning)
    check_writable(output / "scores.json")
    width = max(len(view.label) for view in loaded.held_out_views)
    console.say(f"{'photo':<{width}}   PSNR    SSIM")
    for index, each in enumerate(comparisons(loaded, splat, config.device, console.warn)):
        picture = file_name(index, each.score.name)
        save_picture(output / picture, with_error(to_bytes(each.photo), to_bytes(each.render)))
        views.append({"name": each.score.name, "psnr": each.score.psnr, "ssim": each.score.ssim, "picture": picture})
        console.say(f"{each.score.name:<{width}}  {each.score.psnr:5.2f}  {each.score.ssim:.4f}")
    if not views:
        raise SplatTrainError(f"None of the held-out photos of {scene} can be read. Replace them.")
    psnr, ssim = (statistics.fmean(view[key] for view in views) for key in ("psnr", "ssim"))  # type: ignore[misc]
    console.say(f"{'mean':<{width}}  {psnr:5.2f}  {ssim:.4f}")
    with atomic_write(output / "scores.json") as scores:
        scores.write(
            json.dumps(
                {"version": 1, "psnr": psnr, "ssim": ssim, "gaussians": len(splat), "views": views}, indent=1
            ).encode()
        )
    console.say(f"Wrote {output / 'scores.json'}, and beside it pictures of photo, render and error")


def _splat_and_cameras(
    file: Path, scene: Path | None
) -> tuple["splattrain.Gaussians", list[tuple[str, "splattrain.Camera"]]]:
    from splattrain.viewer.paths import cameras_for

    return cameras_for(file, splattrain.load_splat(file), None if scene is None else splattrain.load_scene(scene))


def render(
    file: options.Splat,
    output: Annotated[
        Path,
        typer.Option(
            "-o",
            "--output",
            help="A folder for a still from each camera, a .png or .jpg for one, or a fly-through: .mp4, .webm, .gif.",
        ),
    ] = Path("renders"),
    scene: CameraScene = None,
    seconds: Annotated[float, typer.Option(min=0.01, max=3600, help="The video's length.")] = 10,
    fps: Annotated[int, typer.Option(min=1, max=240, help="The video's frames a second.")] = 30,
    width: Annotated[
        int | None, typer.Option(min=2, help="In pixels.  [default: the cameras']", show_default=False)
    ] = None,
    background: options.Background = None,
    white: options.White = None,
    device: options.Device = None,
    cpu: options.Cpu = None,
) -> None:
    """Write stills, or a smooth fly-through along the cameras."""
    config = options.settle(dict(locals()), Config())
    from splattrain.formats.pictures import STILLS, file_name, save_picture
    from splattrain.formats.video import ENDINGS, check_video, write_video
    from splattrain.viewer.fly_through import fly_through

    ending = output.suffix.lower()
    if ending in ENDINGS:
        check_video(output)
    check_writable(output if ending in (*ENDINGS, *STILLS) else output / "0.png")
    splat, named = _splat_and_cameras(file, scene)
    if width is not None:
        named = [
            (name, camera.resized(width, max(1, round(width * camera.height / camera.width)))) for name, camera in named
        ]
    renderer = splattrain.Renderer(splat, device=config.device)
    cameras = [camera for _, camera in named]
    cameras = (
        fly_through(cameras, max(2, round(seconds * fps)))
        if ending in ENDINGS
        else cameras[: 1 if ending in STILLS else None]
    )
    with closing(console.Meter()) as meter:

        def draw(index: int) -> "np.ndarray":
            picture = renderer.render(cameras[index], background=config.background)
            meter.show("Rendering", index + 1, len(cameras), "frame")
            return picture

        if ending in ENDINGS:
            write_video(output, map(draw, range(len(cameras))), fps)
        else:
            for index in range(len(cameras)):
                save_picture(output if ending in STILLS else output / file_name(index, named[index][0]), draw(index))
    console.say(f"Wrote {output}")


def export(
    source: Annotated[Path, typer.Argument(metavar="IN", help="A splat in any format.", readable=False)],
    target: Annotated[
        Path,
        typer.Argument(
            metavar="OUT",
            help="Its ending picks the format: .spz, .sog, .compressed.ply, .splat or .ply.",
            readable=False,
        ),
    ],
    y_up: Annotated[
        bool, flag("--y-up", help="Turn the splat half a turn about x, for viewers that expect y up.")
    ] = False,
) -> None:
    """Convert a splat to a smaller format for sharing."""
    from splattrain.formats.splat import check_format, save_splat
    from splattrain.system import size_text
    from splattrain.viewer.paths import cameras_beside

    check_format(target)
    if os.path.exists(source) and os.path.exists(target) and os.path.samefile(source, target):
        raise SplatTrainError(f"{target} is the input itself. Give another name for the output.")
    splat = splattrain.load_splat(source)
    cameras = [camera for _, camera in cameras_beside(source, splat)]
    if y_up:
        turn = (1, -1, -1)
        cameras = [replace(each, rotation=each.rotation * turn, position=each.position * turn) for each in cameras]
    save_splat(turned_about_x(splat) if y_up else splat, target, cameras=cameras)
    if splat.offset.any() and "comment offset" not in target.read_bytes()[:200].decode("latin-1"):
        console.warn(
            f"{target} cannot record the georeferenced origin, {' '.join(map(str, splat.offset))}; keep {source} too"
        )
    console.say(f"Wrote {target}: {len(splat)} gaussians, {size_text(target.stat().st_size)}")


def view(
    file: options.Splat, scene: CameraScene = None, host: options.Host = "127.0.0.1", port: options.Port = 8080
) -> None:
    """Show a splat in the browser, until Ctrl-C."""
    import_extra("viser", "view", "The viewer")
    from splattrain.viewer.stage import Stage

    splat, named = _splat_and_cameras(file, scene)
    with closing(Stage([camera for _, camera in named], splat.means, host, port)) as stage, suppress(SystemExit):
        stage.show(splat)
        console.say(f"Viewer at {stage.url}")
        stage.wait()
