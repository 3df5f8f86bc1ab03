"""`splattrain render`."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from splattrain.cli import console, options
from splattrain.cli.flags import Given, takes_settings
from splattrain.settings.config import Config
from splattrain.support import limits
from splattrain.support.errors import SplatTrainError
from splattrain.support.files import check_writable

if TYPE_CHECKING:
    from splattrain.geometry.camera import NamedCamera
    from splattrain.geometry.splat import Splat
    from splattrain.rendering.orbit import OrbitShape
    from splattrain.storage.splat_file import SplatFile

_SECONDS = 10
_FPS = 30
_ORBIT_STILLS = 24
_FILE_ENDING = re.compile(r"\.(\d?[a-z]{2}[a-z0-9]{0,2}|[a-z]\d[a-z0-9]{1,2})")  # .avi, .3gp or .m4v; not .v2 or .5

Output = Annotated[
    str | None,
    typer.Option(
        "-o",
        "--output",
        metavar="PATH",
        help="A folder for a still from each camera, a .png or .jpg for one, or a video: .mp4, .webm, .gif. "
        "A map may also be a GeoTIFF, .tif.  [default: renders, or map.png]",
        show_default=False,
    ),
]
Width = Annotated[
    int | None,
    typer.Option(min=2, max=limits.IMAGE_SIDE, help="In pixels.  [default: the cameras']", show_default=False),
]
Orbit = Annotated[bool, typer.Option("--orbit", help="Circle the subject, as far round as the photos go.")]
Elevation = Annotated[
    float | None,
    typer.Option(
        metavar="DEGREES", help="The orbit's height, above the horizon.  [default: the photos']", show_default=False
    ),
]
Distance = Annotated[float, typer.Option(metavar="FACTOR", help="The orbit's distance, over that of the photos.")]
Arc = Annotated[
    float | None,
    typer.Option(metavar="DEGREES", help="How far round it goes.  [default: as the photos do]", show_default=False),
]
Keyframes = Annotated[
    Path | None, typer.Option("--path", metavar="FILE", help="Go through the keyframes that the viewer saved here.")
]
AsMap = Annotated[bool, typer.Option("--map", help="One picture from straight above, which a GIS can place.")]
PixelSize = Annotated[
    float | None, typer.Option("--pixel-size", metavar="LENGTH", help="Of a map, in its units: metres, as a rule.")
]
Depth = Annotated[bool, typer.Option("--depth", help="Also write depth, or a map's heights.")]
Alpha = Annotated[bool, typer.Option("--alpha", help="Also write how much of each pixel is covered.")]


def _check_is_folder_name(output: str, known_endings: tuple[str, ...]) -> None:
    ending = Path(output).suffix.lower()
    if _FILE_ENDING.fullmatch(ending) and not os.path.isdir(output) and not output.endswith(("/", os.sep)):
        raise SplatTrainError(
            f"Cannot write {output}: render does not know the ending {ending}. "
            f"Give one of {', '.join(known_endings)}; or for a folder of that name, {output}/"
        )


def _check_map_flags(
    as_map: bool, is_geotiff: bool, width: int | None, pixel_size: float | None, crs: str | None
) -> None:
    if crs is not None and not is_geotiff:
        raise SplatTrainError("--crs is for a GeoTIFF. Give --map, and -o a name that ends in .tif.")
    if pixel_size is None:
        return
    if not as_map:
        raise SplatTrainError("--pixel-size is for a map. Give --map, or use --width.")
    if width is not None:
        raise SplatTrainError("--pixel-size and --width each set a map's size. Give only one of them.")
    options.check_length("--pixel-size", pixel_size)


def _inputs(opened: "SplatFile", keyframes: Path | None) -> Iterator[Path]:
    """The photos that the splat was trained on count too, since a render in the place of one would spoil the scene."""
    from splattrain.scene.archive import is_archive
    from splattrain.storage.open import recorded_scene

    yield from opened.sources
    if keyframes is not None:
        yield keyframes
    scene = opened.run.scene if opened.run else None
    if scene is not None and not is_archive(Path(scene)):
        with contextlib.suppress(SplatTrainError):
            yield from recorded_scene(opened).input_files()


def _stops(
    splat: "Splat", shape: "OrbitShape | None", keyframes: Path | None, frames: int | None, is_one_still: bool
) -> list["NamedCamera"]:
    """The cameras of the stills, or with `frames`, those of a video."""
    from splattrain.formats.keyframes import read_keyframes
    from splattrain.geometry.bounds import up_of
    from splattrain.geometry.camera import NamedCamera, upright_together
    from splattrain.rendering.fly_through import fly_through
    from splattrain.rendering.keyframe_path import path_through
    from splattrain.rendering.orbit import USUAL_ORBIT
    from splattrain.rendering.orbit import orbit as ring

    if keyframes is not None:
        keys = read_keyframes(keyframes, splat)
        return [NamedCamera("keyframe", camera) for camera in (path_through(keys, frames) if frames else keys)]
    if shape is not None or not splat.cameras:
        cameras = ring(
            splat, frames or _ORBIT_STILLS, returns=frames is not None or is_one_still, shape=shape or USUAL_ORBIT
        )
        return [NamedCamera("orbit", camera) for camera in cameras]
    if frames:
        cameras = upright_together(splat.plain_cameras, up_of(splat))
        return [NamedCamera("frame", camera) for camera in fly_through(cameras, frames)]
    return splat.cameras


@takes_settings(["background", "device", "rasterizer"], with_files=False)
def render(
    settings: Given,
    file: options.Splat,
    output: Output = None,
    scene: options.CameraScene = None,
    images: options.CameraImages = None,
    model: options.CameraModel = None,
    seconds: Annotated[float, typer.Option(min=0.01, max=3600, help="The video's length.")] = _SECONDS,
    fps: Annotated[int, typer.Option(min=1, max=240, help="The video's frames a second.")] = _FPS,
    width: Width = None,
    orbit: Orbit = False,
    elevation: Elevation = None,
    distance: Distance = 1.0,
    arc: Arc = None,
    keyframes: Keyframes = None,
    as_map: AsMap = False,
    pixel_size: PixelSize = None,
    crs: options.Crs = None,
    depth: Depth = False,
    alpha: Alpha = False,
) -> None:
    """Write stills or a video, along the cameras, an orbit or keyframes; or a map."""
    config = settings.over(Config())
    if orbit + as_map + (keyframes is not None) > 1:
        raise SplatTrainError("--orbit, --path and --map each choose the cameras. Give only one of them.")
    if not orbit and (elevation, distance, arc) != (None, 1, None):
        raise SplatTrainError("--elevation, --distance and --arc describe an orbit. Give --orbit too.")
    from splattrain.cli.cameras import open_with_cameras
    from splattrain.cli.render_outputs import Outputs
    from splattrain.formats.pictures import GEOTIFFS, STILLS, file_name
    from splattrain.formats.rows import any_size
    from splattrain.formats.video import VIDEOS, check_video, playable_fps
    from splattrain.rendering.map import MapSize, plan_map
    from splattrain.rendering.map_frame import local_frame, parse_crs_flag, survey_frame
    from splattrain.rendering.orbit import OrbitShape
    from splattrain.rendering.renderer import Renderer
    from splattrain.storage.overwrite import OverwritePolicy

    shape = OrbitShape(elevation=elevation, distance=distance, arc=arc) if orbit else None
    if output is None:
        output = "map.png" if as_map else "renders"
    path = Path(output)
    is_video = path.suffix.lower() in VIDEOS
    is_geotiff = as_map and path.suffix.lower() in GEOTIFFS
    is_still = is_geotiff or path.suffix.lower() in STILLS
    if as_map and not is_still:
        raise SplatTrainError(f"Cannot write a map to {output}. Give -o a name that ends in .tif, .png or .jpg.")
    _check_map_flags(as_map, is_geotiff, width, pixel_size, crs)
    system = None if crs is None else parse_crs_flag(crs)
    if is_video:
        check_video(path)
    elif not is_still:
        _check_is_folder_name(output, (*STILLS, *VIDEOS))
    if not is_video and (seconds, fps) != (_SECONDS, _FPS):
        console.warn(f"--seconds and --fps have no effect: {path} is not a video")
    if playable_fps(path, fps) != fps:
        fps = playable_fps(path, fps)
        console.warn(f"{path} gets {fps} frames a second, the most that a GIF plays at")
    is_folder = not (is_video or is_still)
    named = path / "stills.png" if is_folder else path
    check_writable(named)
    opened, _ = open_with_cameras(file, scene, images, model, accept=any_size)
    policy = OverwritePolicy(named, console.say, inputs=_inputs(opened, keyframes))
    policy.check_allowed(named)
    background = settings.background() or opened.splat.presentation.background or config.background

    def outputs_of(splat: "Splat") -> Outputs:
        renderer = Renderer(splat.gaussians, config.device, console.warn, config.rasterizer)
        return Outputs(renderer, policy, background, depth, alpha)

    splat = opened.splat
    if as_map:
        frame = survey_frame(splat, file, system) if is_geotiff else local_frame(splat)
        plan = plan_map(splat, MapSize(width, pixel_size, follows_photos=is_geotiff), frame)
        outputs_of(plan.splat).write_map(path, plan)
        return
    stops = _stops(splat, shape, keyframes, max(2, round(seconds * fps)) if is_video else None, is_still)
    cameras = [camera for _, camera in stops]
    if width is not None:
        cameras = [camera.resized(width, max(1, round(width * camera.height / camera.width))) for camera in cameras]
    outputs = outputs_of(splat)
    if is_video:
        outputs.write_videos(path, cameras, fps)
    elif is_still:
        outputs.write_stills([path], cameras[:1], fills_folder=False)
    else:
        paths = [path / file_name(index, name) for index, (name, _) in enumerate(stops)]
        outputs.write_stills(paths, cameras, fills_folder=True)
