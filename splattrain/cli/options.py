"""Flags that several commands share, and how flags become a `Config`.

A flag that was not given is None, so that a config file or checkpoint can supply the value.
"""

import dataclasses
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from splattrain.config import Config, apply_file
from splattrain.errors import SplatTrainError


def flag(*names: str, help: str, metavar: str | None = None) -> Any:
    return Option(*names, help=help, metavar=metavar, show_default=False)


Scene = Annotated[Path, Argument(metavar="SCENE", help="A COLMAP or transforms.json scene.", readable=False)]
Splat = Annotated[
    Path, Argument(metavar="FILE", help="A splat: .ply, .compressed.ply, .spz, .sog or .splat.", readable=False)
]
ConfigFile = Annotated[
    str | None,
    flag("--config", metavar="FILE|NAME", help="A TOML file, or a preset: fast, default, quality, classic. Flags win."),
]
NumIters = Annotated[
    int | None, flag("-n", "--num-iters", "--iterations", help="Steps, one view each.  [default: 30000]")
]
MaxGaussians = Annotated[
    int | None, flag("--max-gaussians", help="The budget.  [default: from the scene and the device]")
]
ShDegree = Annotated[int | None, flag("--sh-degree", "--sh_degree", help="Spherical harmonics, 0 to 3.  [default: 3]")]
Downscale = Annotated[
    float | None, flag("-d", "--downscale-factor", help="Divide the photos' size by this.  [default: 1]")
]
Resolution = Annotated[
    int | None,
    flag("-r", "--resolution", help="1, 2, 4 or 8 divide the size; -1 caps the width at 1600; else the width."),
]
Images = Annotated[
    Path | None, flag("--images", metavar="FOLDER", help="The folder of photos, within the scene or elsewhere.")
]
Model = Annotated[Path | None, flag("--model", help="The COLMAP model or JSON file to use, such as sparse/1.")]
Exif = Annotated[
    str | None,
    flag("--exif", metavar="auto|apply|ignore", help="EXIF orientation. auto applies it only if the size requires."),
]
Masks = Annotated[Path | None, flag("--masks", help="A folder of masks, or one mask for all photos.")]
NoMasks = Annotated[bool | None, flag("--no-masks", help="Use no mask files.")]
MaskMode = Annotated[
    str | None, flag("--mask-mode", metavar="ignore|empty", help="What black in a mask means.  [default: ignore]")
]
AlphaMode = Annotated[
    str | None, flag("--alpha-mode", metavar="ignore|empty", help="What transparency means.  [default: empty]")
]
InvertMasks = Annotated[bool | None, flag("--invert-masks", help="Keep the black of masks, not the white.")]
Eval = Annotated[bool | None, flag("--eval/--no-eval", help="Hold out every 8th photo, and report PSNR and SSIM.")]
Background = Annotated[
    str | None,
    flag("--background", metavar="COLOUR", help="black, white, #rrggbb or R,G,B from 0 to 1.  [default: black]"),
]
White = Annotated[
    bool | None, flag("-w", "--white-background", "--white_background", help="The same as --background white.")
]
Device = Annotated[
    str | None, flag("--device", metavar="auto|cpu|cuda[:N]", help="AMD GPUs are cuda too.  [default: auto]")
]
Cpu = Annotated[bool | None, flag("--cpu", help="The same as --device cpu.")]
Host = Annotated[str, Option("--host", help="The address that the viewer listens on. It has no password.")]
Port = Annotated[int, Option("--port", min=0, max=65535, help="The viewer's port, or the next free one.")]

_SHORTHANDS = {"cpu": ("device", "cpu"), "white": ("background", "white")}


def settle(arguments: dict[str, Any], base: Config | None = None) -> Config:
    """`base`, then the config file, then those of a command's arguments that are settings."""
    config = base or Config()
    if arguments.get("config_file") is not None:
        config = apply_file(config, arguments["config_file"])
    given = {
        each.name: arguments[each.name] for each in dataclasses.fields(Config) if arguments.get(each.name) is not None
    }
    for shorthand, (name, value) in _SHORTHANDS.items():
        if arguments.get(shorthand) and given.setdefault(name, value) != value:
            raise SplatTrainError(f"--{name} {given[name]} contradicts the flag for {value}. Give only one of them.")
    if given.get("max_gaussians") == 0:  # OpenSplat's "no cap"
        given["max_gaussians"] = None
    try:
        return config.replace(**given)
    except SplatTrainError as error:
        name, _, rest = str(error).partition(" ")
        raise SplatTrainError(f"--{name.replace('_', '-')} {rest}") from None
