"""`splattrain export`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from splattrain.cli import options
from splattrain.cli.flags import Given, takes_settings
from splattrain.settings.config import Config
from splattrain.support.errors import SplatTrainError

_LAS_ENDINGS = (".las", ".laz")

Target = Annotated[
    Path, options.target_argument("FOLDER/lod-meta.json for a streamed site", ".las or .laz for a point cloud")
]
Points = Annotated[bool, Option("--points", help="Make a .ply a dense cloud of coloured points, as a .las is.")]
Spacing = Annotated[
    float | None,
    Option(
        "--spacing",
        metavar="LENGTH",
        help="Between a cloud's points, in its units.  [default: a photo's pixel]",
        show_default=False,
    ),
]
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


def _is_cloud(target: Path, points: bool) -> bool:
    ending = target.suffix.lower()
    if points and (ending not in (".ply", *_LAS_ENDINGS) or target.name.lower().endswith(".compressed.ply")):
        raise SplatTrainError(f"Cannot write a point cloud to {target}. Give a name that ends in .las, .laz or .ply.")
    return points or ending in _LAS_ENDINGS


def _refuse(flags: dict[str, object], cause: str) -> None:
    if given := [flag for flag, value in flags.items() if value is not None]:
        raise SplatTrainError(f"{given[0]} is {cause}")


@takes_settings(["background", "device"], with_files=False)
def export(
    settings: Given,
    source: options.Source,
    target: Target,
    title: options.Title = None,
    free_camera: options.FreeCamera = False,
    y_up: YUp = None,
    spz_version: SpzVersion = None,
    keep_location: KeepLocation = False,
    full_record: FullRecord = False,
    no_record: NoRecord = False,
    points: Points = False,
    spacing: Spacing = None,
    crs: options.Crs = None,
    scene: options.CameraScene = None,
    images: options.CameraImages = None,
    model: options.CameraModel = None,
    overwrite: options.OverwriteOutput = False,
) -> None:
    """Convert a splat to another format, to a page or a site that any browser opens, or to a point cloud."""
    if full_record and no_record:
        raise SplatTrainError("--full-record contradicts --no-record. Give only one of them.")
    scene_flags = (scene, images, model)
    keeps_location = keep_location or full_record
    if _is_cloud(target, points):
        _refuse(
            {"--y-up": y_up, "--spz-version": spz_version, "--title": title}, "not for a point cloud. Leave it out."
        )
        if spacing is not None:
            options.check_length("--spacing", spacing)
        from splattrain.cli.export_cloud import CloudOptions, export_cloud

        keeps_location = keeps_location or crs is not None or target.suffix.lower() in _LAS_ENDINGS
        cloud = CloudOptions(spacing, crs, keeps_location, settings.over(Config()).device, overwrite)
        export_cloud(source, target, scene_flags, cloud)
    else:
        _refuse({"--spacing": spacing, "--crs": crs}, "for a point cloud. Write a .las or .laz, or give --points.")
        background = settings.background()
        from splattrain.cli.export_splat import SplatOptions, export_splat

        splat = SplatOptions(
            title=title,
            background=background,
            free_camera=free_camera,
            y_up=y_up,
            spz_version=spz_version,
            keeps_location=keeps_location,
            full_record=full_record,
            with_record=not no_record,
            overwrite=overwrite,
        )
        export_splat(source, target, scene_flags, splat)
