"""`splattrain export`, for a splat, a page or a site."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from splattrain.cli import console
from splattrain.cli.cameras import open_with_cameras
from splattrain.cli.splat_output import write_and_report
from splattrain.export.presenting import presented
from splattrain.export.site.write import check_site
from splattrain.export.write import check_output, check_size, is_page
from splattrain.formats.splat import Encoding, is_site, main_file
from splattrain.photo import Colour
from splattrain.storage import privacy
from splattrain.storage.overwrite import OverwritePolicy
from splattrain.storage.save import SaveOptions


@dataclass(frozen=True, kw_only=True)
class SplatOptions:
    title: str | None
    background: Colour | None
    free_camera: bool
    y_up: bool | None
    spz_version: int | None
    keeps_location: bool
    full_record: bool
    with_record: bool
    overwrite: bool


def _warn_of_idle_flags(target: Path, options: SplatOptions) -> None:
    if options.spz_version and target.suffix.lower() != ".spz":
        console.warn(f"--spz-version has no effect: {target} is not an .spz")
    if is_page(target) and options.keeps_location:
        console.warn("--keep-location and --full-record have no effect: a page has no record")


def export_splat(
    source: Path, target: Path, scene_flags: tuple[Path | None, Path | None, Path | None], options: SplatOptions
) -> None:
    """`scene_flags` are --scene, --images and --model."""
    encoding = Encoding(y_up=options.y_up, spz_version=options.spz_version)
    first_policy = OverwritePolicy(target, console.say, inputs=[main_file(source)])
    if is_site(target):
        check_site(first_policy)
    else:
        check_output(first_policy, encoding)
    _warn_of_idle_flags(target, options)
    opened, _ = open_with_cameras(source, *scene_flags, accept=partial(check_size, target))
    opened = replace(opened, splat=presented(opened.splat, options.title, options.background, options.free_camera))
    policy = OverwritePolicy(target, console.say, inputs=opened.sources, overwrite=options.overwrite)
    drops_location = privacy.has_location(opened.splat) and not options.keeps_location
    if drops_location:
        opened = replace(opened, splat=privacy.without_location(opened.splat))
    if not options.full_record:
        opened = privacy.anonymous(opened)
    write_and_report(opened, policy, SaveOptions(kind="export", encoding=encoding, with_record=options.with_record))
    if drops_location and not is_page(target):
        console.say(
            "The place on earth is left out, so positions are relative to a local origin; --keep-location keeps it"
        )
