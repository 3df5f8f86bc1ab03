"""Arguments that several commands share."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from splattrain.cli.help import VIEWER
from splattrain.support import limits
from splattrain.support.errors import SplatTrainError

DEFAULT_HOST = "127.0.0.1"
DEFAULT_PORT = 8080

_TARGETS = (".spz, .sog, .compressed.ply, .splat, .ply, .glb, .usdz, .usdc, .usda", ".html for a page to send")


def target_argument(*further_targets: str) -> Any:
    *others, last = (*_TARGETS, *further_targets)
    return Argument(metavar="OUT", help=f"Its ending picks the format: {', '.join(others)}, or {last}.", readable=False)


Scene = Annotated[Path, Argument(metavar="SCENE", help="A COLMAP or transforms.json scene.", readable=False)]
Splat = Annotated[
    Path,
    Argument(
        metavar="FILE",
        help="A splat: .ply, .compressed.ply, .spz, .sog, .splat, .ksplat, .glb, USD, or a SOG's or site's folder.",
        readable=False,
    ),
]
Source = Annotated[Path, Argument(metavar="IN", help="A splat in any format.", readable=False)]
Target = Annotated[Path, target_argument()]
OverwriteOutput = Annotated[
    bool,
    Option(
        "--overwrite", help="Replace OUT even if it is not an earlier output. Without it, that moves to earlier-runs/."
    ),
]
Title = Annotated[
    str | None,
    Option("--title", metavar="TEXT", help="The title of a page.  [default: its file's name]", show_default=False),
]
Between = Annotated[
    str | None,
    Option("--between", metavar="X,Y,Z,X,Y,Z", help="Two points to measure. The viewer's ruler gives them."),
]
FreeCamera = Annotated[
    bool, Option("--free-camera", help="Let a page's visitors go anywhere, and not only near the photos.")
]
Crs = Annotated[
    str | None,
    Option(
        "--crs",
        metavar="SYSTEM",
        help="A coordinate system, such as EPSG:27700.  [default: the survey's own, or its UTM zone]",
        show_default=False,
    ),
]
CameraScene = Annotated[
    Path | None, Option("--scene", help="Take the cameras from this scene, not from the splat's record.")
]
CameraImages = Annotated[Path | None, Option("--images", metavar="FOLDER", help="The folder of photos of --scene.")]
CameraModel = Annotated[Path | None, Option("--model", help="The COLMAP model or JSON file of --scene.")]
Overwrite = Annotated[
    bool, Option("--overwrite", help="Replace an earlier run's files. Without it they move to earlier-runs/.")
]
Loss = Annotated[
    str | None,
    Option(
        "--loss",
        metavar="FILE.py:NAME",
        help="Run this Python file, and add the loss that its function NAME computes in each step.",
        show_default=False,
    ),
]
Host = Annotated[str, Option("--host", help="The address that the viewer listens on.", rich_help_panel=VIEWER)]
Port = Annotated[
    int, Option("--port", min=0, max=65535, help="The viewer's port, or the next free one.", rich_help_panel=VIEWER)
]


def check_length(flag: str, length: float) -> None:
    if not 0 < length < limits.COORDINATE:
        raise SplatTrainError(f"Cannot use {flag} {length:g}. Give a length above zero.")
