"""`splattrain export`."""

from dataclasses import replace
from typing import Annotated

from typer import Option

from splattrain.cli import console, options
from splattrain.cli.flags import Given, takes_settings
from splattrain.support.errors import SplatTrainError

YUp = Annotated[
    bool | None,
    Option(
        "--y-up/--y-down",
        help="Rotate the splat 180° about x, or keep the PLY's axes. By default .spz, .glb and USD have y up.",
        show_default=False,
    ),
]
SpzVersion = Annotated[
    int | None,
    Option("--spz-version", min=2, max=3, metavar="N", help="2, which the most programs read, or 3.  [default: 2]"),
]
KeepLocation = Annotated[
    bool, Option("--keep-location", help="Keep the place on earth: the GPS origin, and map coordinates such as UTM.")
]
FullRecord = Annotated[
    bool, Option("--full-record", help="Keep the place on earth, the photos' names and the path to the scene.")
]
NoRecord = Annotated[bool, Option("--no-record", help="Write the splat alone, with no record beside it.")]


@takes_settings(["background"], with_files=False)
def export(
    settings: Given,
    source: options.Source,
    target: options.Target,
    title: options.Title = None,
    free_camera: options.FreeCamera = False,
    y_up: YUp = None,
    spz_version: SpzVersion = None,
    keep_location: KeepLocation = False,
    full_record: FullRecord = False,
    no_record: NoRecord = False,
    overwrite: options.OverwriteOutput = False,
) -> None:
    """Convert a splat to another format, or to a page that any browser opens."""
    if full_record and no_record:
        raise SplatTrainError("--full-record contradicts --no-record. Give only one of them.")
    background = settings.background()
    from splattrain.cli.splat_output import write_and_report
    from splattrain.export.presenting import presented
    from splattrain.export.write import check_output, is_page
    from splattrain.formats.splat import Encoding
    from splattrain.storage import privacy
    from splattrain.storage.open import open_splat
    from splattrain.storage.overwrite import OverwritePolicy
    from splattrain.storage.save import SaveOptions

    encoding = Encoding(y_up=y_up, spz_version=spz_version)
    check_output(OverwritePolicy(target, console.say, inputs=[source]), encoding)
    if spz_version and target.suffix.lower() != ".spz":
        console.warn(f"--spz-version has no effect: {target} is not an .spz")
    if is_page(target) and (keep_location or full_record):
        console.warn("--keep-location and --full-record have no effect: a page has no record")
    opened = open_splat(source, console.warn)
    opened = replace(opened, splat=presented(opened.splat, title, background, free_camera))
    policy = OverwritePolicy(target, console.say, inputs=opened.sources, overwrite=overwrite)
    drops_location = privacy.has_location(opened.splat) and not (keep_location or full_record)
    if drops_location:
        opened = replace(opened, splat=privacy.without_location(opened.splat))
    if not full_record:
        opened = privacy.anonymous(opened)
    write_and_report(opened, policy, SaveOptions(kind="export", encoding=encoding, with_record=not no_record))
    if drops_location and not is_page(target):
        console.say(
            "The place on earth is left out, so positions are relative to a local origin; --keep-location keeps it"
        )
