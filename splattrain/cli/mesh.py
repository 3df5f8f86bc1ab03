"""`splattrain mesh`."""

from contextlib import closing
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from splattrain.cli import console, options
from splattrain.cli.flags import Given, takes_settings
from splattrain.settings.config import Config
from splattrain.support.system import size_text

Target = Annotated[
    Path,
    Argument(
        metavar="OUT",
        help="Its ending picks the format: .glb, .usdz or .obj with a texture, .ply with colours, or .stl to print.",
        readable=False,
    ),
]
Whole = Annotated[
    bool, Option("--whole", help="Mesh the whole room or site as an open surface, and not the subject as a solid.")
]
MaxFaces = Annotated[
    int | None,
    Option("--max-faces", metavar="N", help="Simplify to N triangles.  [default: 100000, or with --whole 500000]"),
]
TextureSize = Annotated[
    int | None,
    Option("--texture-size", metavar="N", help="The texture's side.  [default: as fine as the photos, up to 4096]"),
]
Size = Annotated[
    float | None,
    Option("--size", metavar="METRES", help="Scale its longest side to this.  [default: its true size, if known]"),
]
KeepFrame = Annotated[
    bool, Option("--keep-frame", help="Leave it in the splat's coordinates, and not upright on the origin.")
]


@takes_settings(["device"], with_files=False)
def mesh(
    settings: Given,
    source: options.Source,
    target: Target,
    whole: Whole = False,
    max_faces: MaxFaces = None,
    texture_size: TextureSize = None,
    size: Size = None,
    keep_frame: KeepFrame = False,
    scene: options.CameraScene = None,
    images: options.CameraImages = None,
    model: options.CameraModel = None,
    overwrite: options.OverwriteOutput = False,
) -> None:
    """Make a textured mesh of a splat, or a solid to print."""
    config = settings.over(Config())
    from splattrain.cli.cameras import open_with_cameras
    from splattrain.export.mesh import Placing, check_frame, check_output, describe_size, format_of, write_mesh
    from splattrain.meshing.build import MeshOptions, build_mesh
    from splattrain.meshing.pieces import pieces_of
    from splattrain.storage.overwrite import OverwritePolicy

    form = format_of(target)
    placing = Placing(keep_frame, size)
    mesh_options = MeshOptions(whole, max_faces, texture_size, form.colouring, closed=form.is_for_printing or not whole)
    check_output(OverwritePolicy(target, console.say, inputs=[source]))
    if texture_size is not None and form.colouring != "texture":
        console.warn(f"--texture-size has no effect: {target} has no texture")
    opened, _ = open_with_cameras(source, scene, images, model, prefers_own=True)
    check_frame(target, placing, opened.splat.gaussians.offset)
    policy = OverwritePolicy(target, console.say, inputs=opened.sources, overwrite=overwrite)
    if not opened.splat.cameras:
        console.warn(
            f"{source} has no cameras, so the mesh may be rough and lack thin parts. "
            "Give its scene with --scene, or first crop it to one object."
        )

    with closing(console.Meter()) as meter:
        made = build_mesh(opened.splat, mesh_options, config.device, console.warn, meter.show, source)
    _, *beside = write_mesh(made, policy, placing)
    console.say(f"Wrote {target}: {len(made.faces)} faces, {size_text(target.stat().st_size)}")
    console.say_written(beside)
    console.say(describe_size(made, target, placing))
    pieces = pieces_of(made).max() + 1
    if form.is_for_printing and pieces > 1:
        console.warn(f"{target} has {pieces} separate pieces, which will not hold together in a print")
