"""`splattrain prepare`."""

from contextlib import closing
from enum import Enum
from pathlib import Path
from typing import Annotated

import typer

from splattrain.cli import console
from splattrain.sfm.request import DEFAULT_FRAMES, Reporter, Request
from splattrain.support.shell import command_line


class _Lens(str, Enum):
    AUTO = "auto"
    PERSPECTIVE = "perspective"
    FISHEYE = "fisheye"
    DUAL_FISHEYE = "dual-fisheye"
    PANORAMA = "360"


def prepare(
    sources: Annotated[
        list[Path],
        typer.Argument(metavar="PHOTOS_OR_VIDEO", help="Folders or zips of photos, and videos.", readable=False),
    ],
    output: Annotated[
        Path, typer.Option("-o", "--output", metavar="SCENE", help="A new folder for the scene.", readable=False)
    ],
    frames: Annotated[
        int | None,
        typer.Option(min=3, max=100_000, help=f"The most frames from each video; {DEFAULT_FRAMES} by default."),
    ] = None,
    max_size: Annotated[
        int | None,
        typer.Option(min=0, help="Shrink photos to this longer side: 1600 by default, 3200 for 360°. 0 keeps it."),
    ] = None,
    lens: Annotated[_Lens, typer.Option(help="The kind of lens; auto tells it from the photos.")] = _Lens.AUTO,
    masks: Annotated[
        Path | None, typer.Option(help="A folder of masks, or one for all photos. White is kept.", readable=False)
    ] = None,
    invert_masks: Annotated[bool, typer.Option("--invert-masks", help="Keep black, and not white.")] = False,
) -> None:
    """Work out camera poses from photos or videos, and write a COLMAP scene."""
    from splattrain.sfm.prepare import PLAN_NAME, prepare_scene

    request = Request(list(dict.fromkeys(sources)), frames, max_size, lens.value, masks, invert_masks)
    with closing(console.Meter()) as meter:
        prepare_scene(request, output, Reporter(console.say, console.warn, meter.show))
    console.say(f"Check the cameras' path in {output / PLAN_NAME}")
    console.say(f"Wrote {output}. Next: {command_line('splattrain', 'train', output, '--config', 'fast')}")
