"""`splattrain export`, for a point cloud."""

from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from splattrain.cli import console
from splattrain.cli.cameras import open_with_cameras
from splattrain.export.cloud import CloudWriter
from splattrain.formats.rows import any_size
from splattrain.rendering.map_frame import local_frame, parse_crs_flag, survey_frame
from splattrain.storage import privacy
from splattrain.storage.overwrite import OverwritePolicy
from splattrain.support.system import size_text


@dataclass(frozen=True)
class CloudOptions:
    spacing: float | None
    crs: str | None
    keeps_location: bool
    device: str
    overwrite: bool


def export_cloud(
    source: Path, target: Path, scene_flags: tuple[Path | None, Path | None, Path | None], options: CloudOptions
) -> None:
    """`scene_flags` are --scene, --images and --model."""
    system = None if options.crs is None else parse_crs_flag(options.crs)
    OverwritePolicy(target, console.say, inputs=[source]).check(target)
    opened, _ = open_with_cameras(source, *scene_flags, accept=any_size)
    policy = OverwritePolicy(target, console.say, inputs=opened.sources, overwrite=options.overwrite)
    policy.check_allowed(target)
    splat = opened.splat
    has_location = privacy.has_location(splat)
    if options.keeps_location:
        frame = survey_frame(splat, source, system)
    else:
        splat = privacy.without_location(splat)
        frame = local_frame(splat)
    if not splat.cameras:
        console.warn("With no cameras, the cloud has only what shows from around and above. --scene gives cameras")
    with closing(console.Meter()) as meter:
        cloud = CloudWriter(policy, options.device, console.warn, meter.show).write(
            splat, source, frame, options.spacing
        )
    apart = f"{cloud.spacing:g} {frame.unit or 'units'} apart"
    console.say(f"Wrote {target}: {cloud.point_count} points, about {apart}, {size_text(target.stat().st_size)}")
    if frame.system is not None:
        console.say(f"It is in {frame.system}, so it tells the place on earth")
    elif not has_location:
        console.say("It has z up, and no place on earth; edit --gps or edit --gcp gives a splat one")
    elif options.keeps_location:
        console.say("It has the scene's own coordinates, which tell its place; --crs says which system they are in")
    else:
        console.say("It has z up, about a local origin. The place on earth is left out; --keep-location keeps it")
