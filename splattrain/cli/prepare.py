"""`splattrain prepare`."""

import shlex
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from splattrain.cli import console


def prepare(
    source: Annotated[
        Path, typer.Argument(metavar="PHOTOS_OR_VIDEO", help="A folder of photos, or a video.", readable=False)
    ],
    output: Annotated[
        Path, typer.Option("-o", "--output", metavar="SCENE", help="A new folder for the scene.", readable=False)
    ],
    frames: Annotated[int, typer.Option(min=3, max=100_000, help="The most frames to take from a video.")] = 150,
    max_size: Annotated[int, typer.Option(min=0, help="Shrink photos to this longer side; 0 keeps their size.")] = 1600,
) -> None:
    """Work out camera poses from photos or a video, and write a COLMAP scene."""
    from splattrain.sfm.prepare import Reporter, prepare_scene

    with closing(console.Meter()) as meter:
        prepare_scene(source, output, frames, max_size, Reporter(console.say, console.warn, meter.show))
    console.say(f"Wrote {output}. Next: splattrain train {shlex.quote(str(output))} --config fast")
