"""`splattrain export`."""

import os
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from splattrain.cli import console
from splattrain.storage.backup import EarlierFiles
from splattrain.support.errors import SplatTrainError
from splattrain.support.files import check_writable
from splattrain.support.system import size_text

if TYPE_CHECKING:
    from splattrain.geometry.splat import Splat
    from splattrain.storage.record import Run

_SLOW_COUNT = 200_000  # Gaussians, from which writing shows its progress

Source = Annotated[Path, typer.Argument(metavar="IN", help="A splat in any format.", readable=False)]
Target = Annotated[
    Path,
    typer.Argument(
        metavar="OUT",
        help="Its ending picks the format: .spz, .sog, .compressed.ply, .splat, .ply, or .html for a page to send.",
        readable=False,
    ),
]
YUp = Annotated[bool, typer.Option("--y-up", help="Turn the splat half a turn about x, for viewers that expect y up.")]


def _keep_trained_splat(path: Path) -> None:
    """An export may replace an earlier export, but not what a run wrote."""
    from splattrain.formats.splat import split_name
    from splattrain.storage.record import own_record, record_path

    record = own_record(path)
    if record is None or record.kind == "export":
        return
    kept = EarlierFiles(path.parent, split_name(path)[0])
    moved = [kept.move(each) for each in (path, record_path(path)) if each.is_file()]
    console.say(f"Moved the trained {path.name} to {moved[0].parent}")


def check_target(source: Path, target: Path) -> None:
    from splattrain.export.sharing import check_output

    check_output(target)
    if os.path.exists(source) and os.path.exists(target) and os.path.samefile(source, target):
        raise SplatTrainError(f"{target} is the input itself. Give another name for the output.")
    check_writable(target)


def write_output(splat: "Splat", target: Path, run: "Run | None", y_up: bool = False) -> None:
    from splattrain.export.sharing import write_shared
    from splattrain.formats.splat import holds_axes

    with closing(console.Meter()) as meter:

        def show_progress(share: float) -> None:
            if len(splat.gaussians) >= _SLOW_COUNT:
                meter.show(f"Writing {target.name}", int(100 * share), 100, "%")

        write_shared(splat, target, run, console.warn, lambda: _keep_trained_splat(target), y_up, show_progress)
    console.say(f"Wrote {target}: {len(splat.gaussians)} gaussians, {size_text(target.stat().st_size)}")
    if holds_axes(target) and not y_up:
        console.say(
            "It has y down, as SuperSplat expects, and says so. If a viewer shows it upside down, export with --y-up"
        )


def export(source: Source, target: Target, y_up: YUp = False) -> None:
    """Convert a splat to a smaller format, or to a page that any browser opens."""
    from splattrain.storage.open import open_splat

    check_target(source, target)
    opened = open_splat(source, console.warn)
    write_output(opened.splat, target, opened.run, y_up)
