"""`splattrain prepare`."""

import shlex
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from splattrain.cli import console

_DEFAULT_FRAMES = 150


def prepare(
    source: Annotated[
        Path, typer.Argument(metavar="PHOTOS_OR_VIDEO", help="A folder of photos, or a video.", readable=False)
    ],
    output: Annotated[
        Path, typer.Option("-o", "--output", metavar="SCENE", help="A new folder for the scene.", readable=False)
    ],
    frames: Annotated[
        int | None,
        typer.Option(min=3, max=100_000, help=f"The most frames to take from a video; {_DEFAULT_FRAMES} by default."),
    ] = None,
    max_size: Annotated[int, typer.Option(min=0, help="Shrink photos to this longer side; 0 keeps their size.")] = 1600,
) -> None:
    """Work out camera poses from photos or a video, and write a COLMAP scene."""
    from splattrain.sfm.prepare import Reporter, prepare_scene

    if frames is None:
        frames = _DEFAULT_FRAMES
    elif source.is_dir():
        console.warn(f"--frames applies only to a video. {source} is a folder, so all of its photos are used.")
    with closing(console.Meter()) as meter:
        prepare_scene(source, output, frames, max_size, Reporter(console.say, console.warn, meter.show))
    console.say(f"Wrote {output}. Next: splattrain train {shlex.quote(str(output))} --config fast")
