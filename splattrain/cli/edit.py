"""`splattrain edit`."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Option

from splattrain.cli import console, options
from splattrain.cli.flags import Given, takes_settings
from splattrain.cli.numbers import read_ends, read_numbers, read_vector
from splattrain.settings.config import Config
from splattrain.support.errors import SplatTrainError

if TYPE_CHECKING:
    from splattrain.storage.splat_file import SplatFile

_REGION_NUMBERS = {"box": 6, "sphere": 4}
_REGIONS = "object, subject, box:X,Y,Z,X,Y,Z with two corners, or sphere:X,Y,Z,RADIUS"

Up = Annotated[
    str | None,
    Option("--up", metavar="DIRECTION", help="Say which way is up in the input: an axis such as -y or z, or X,Y,Z."),
]
Gps = Annotated[
    Path | None,
    Option("--gps", metavar="SCENE", help="Level it, in metres and north-aligned, by the GPS in this scene's photos."),
]
Gcp = Annotated[
    Path | None,
    Option("--gcp", metavar="FILE", help="The same, by the ground control points in OpenDroneMap's gcp_list.txt."),
]
Level = Annotated[bool, Option("--level", help="Stand it upright.")]
Clean = Annotated[bool, Option("--clean", help="Remove floaters, if the training photos do not need them.")]
NoSky = Annotated[bool, Option("--no-sky", help="Remove the far background.")]
Crop = Annotated[str | None, Option("--crop", metavar="REGION", help=f"Keep only this: {_REGIONS}.")]
MaskFolder = Annotated[
    Path | None,
    Option("--masks", metavar="FOLDER", help="For --crop object: masks of some or all photos, white on the object."),
]
InvertMasks = Annotated[bool, Option("--invert-masks", help="The masks are black on the object.")]
Length = Annotated[
    str | None,
    Option("--length", metavar="LENGTH", help="The true distance of --between, as in 42cm. It is scaled to metres."),
]
Scale = Annotated[float, Option("--scale", metavar="FACTOR", help="Scale it about the origin.", show_default=False)]
Rotate = Annotated[
    str, Option("--rotate", metavar="X,Y,Z", help="Rotate it by these degrees about x, y and z.", show_default=False)
]
Move = Annotated[str, Option("--move", metavar="X,Y,Z", help="Move it.", show_default=False)]
MaxGaussians = Annotated[int | None, Option("--max-gaussians", metavar="N", help="Keep the N that matter most.")]
ShDegree = Annotated[int | None, Option("--sh-degree", metavar="N", help="Lower the degree of the harmonics.")]


def _up(text: str) -> str | list[float]:
    try:
        return [float(word) for word in text.replace(",", " ").split()]
    except ValueError:
        return text


def _region(text: str) -> Literal["subject", "object"] | list[float]:
    if text == "object":
        return "object"
    if text == "subject":
        return "subject"
    shape, _, numbers = text.partition(":")
    return read_numbers("--crop", text, numbers, _REGION_NUMBERS.get(shape, -1), _REGIONS)


def _inputs(opened: "SplatFile", gps: Path | None, gcp: Path | None) -> Iterator[Path]:
    from splattrain.scene.load import read_scene

    yield from opened.sources
    if gcp is not None:
        yield gcp
    if gps is not None:
        yield from read_scene(gps, Config()).input_files()


@takes_settings(["background", "device"], with_files=False)
def edit(
    settings: Given,
    source: options.Source,
    target: options.Target,
    up: Up = None,
    gps: Gps = None,
    gcp: Gcp = None,
    level: Level = False,
    clean: Clean = False,
    no_sky: NoSky = False,
    crop: Crop = None,
    masks: MaskFolder = None,
    invert_masks: InvertMasks = False,
    between: options.Between = None,
    length: Length = None,
    scale: Scale = 1.0,
    rotate: Rotate = "0,0,0",
    move: Move = "0,0,0",
    max_gaussians: MaxGaussians = None,
    sh_degree: ShDegree = None,
    title: options.Title = None,
    free_camera: options.FreeCamera = False,
    scene: options.CameraScene = None,
    images: options.CameraImages = None,
    model: options.CameraModel = None,
    overwrite: options.OverwriteOutput = False,
) -> None:
    """Level, clean, crop, scale, move or shrink a splat. The edits are made in the order of their flags below."""
    config = settings.over(Config())
    from splattrain.cli.cameras import open_with_cameras
    from splattrain.cli.splat_output import write_and_report
    from splattrain.editing.cutout.masks import chosen_masks, own_masks
    from splattrain.editing.edits import Editor, Edits
    from splattrain.editing.evidence import training_photos
    from splattrain.editing.measuring import read_length
    from splattrain.export.presenting import presented
    from splattrain.export.write import check_output
    from splattrain.storage.overwrite import OverwritePolicy
    from splattrain.storage.save import SaveOptions

    edits = Edits(
        up=None if up is None else _up(up),
        gps=gps,
        gcp=gcp,
        level=level,
        clean=clean,
        no_sky=no_sky,
        crop=None if crop is None else _region(crop),
        between=None if between is None else read_ends(between),
        length=None if length is None else read_length(length),
        scale=scale,
        rotate=tuple(read_vector("--rotate", rotate)),
        move=tuple(read_vector("--move", move)),
        max_gaussians=max_gaussians,
        sh_degree=sh_degree,
    )
    if edits == Edits():
        raise SplatTrainError(
            f"No edit of {source} was asked for. Give one, such as --level, or use splattrain export."
        )
    if (masks is not None and crop != "object") or (invert_masks and masks is None):
        raise SplatTrainError("--masks shows the object to --crop object, and --invert-masks needs both. Give those.")
    check_output(OverwritePolicy(target, console.say, inputs=[source]))
    needs_photos = clean or crop == "object" or gcp is not None
    opened, loaded = open_with_cameras(source, scene, images, model, prefers_own=needs_photos)
    opened = replace(opened, splat=presented(opened.splat, title, settings.background(), free_camera))
    photos = training_photos(opened, loaded) if needs_photos else None
    object_masks = None
    if masks is not None:
        object_masks = chosen_masks(photos, masks, invert_masks)
    elif crop == "object":
        object_masks = own_masks(photos)
    policy = OverwritePolicy(target, console.say, inputs=_inputs(opened, gps, gcp), overwrite=overwrite)
    policy.check_allowed(target)
    with closing(console.Meter()) as meter:

        def say(text: str) -> None:
            meter.close()
            console.say(text)

        editor = Editor(config.device, say, console.warn, meter.show)
        edited = editor.apply(opened.splat, edits, source, photos, object_masks)
    write_and_report(replace(opened, splat=edited), policy, SaveOptions(kind="edit"))
