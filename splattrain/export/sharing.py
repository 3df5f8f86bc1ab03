"""Writing a splat as a file of any format, or as a page."""

from collections.abc import Callable
from pathlib import Path

from splattrain.export.export_loss import loss_warning
from splattrain.export.page import write_page
from splattrain.formats.splat import ENDINGS, ShowShare, holds_axes, is_splat_name, split_name
from splattrain.geometry.splat import Splat, turned_y_up
from splattrain.photo import Colour
from splattrain.settings.config import Config, from_table
from splattrain.storage.ranges import offset_warning
from splattrain.storage.record import Run
from splattrain.storage.save import export_splat
from splattrain.support.errors import SplatTrainError

_PAGE_ENDINGS = (".html", ".htm")


def _is_page(path: Path) -> bool:
    return path.suffix.lower() in _PAGE_ENDINGS


def _background_of(run: Run | None) -> Colour:
    try:
        return from_table(run.settings if run else {}).background
    except SplatTrainError:  # a later release's settings
        return Config().background


def check_output(path: Path) -> None:
    """Fail now if this kind of file cannot be written."""
    if not is_splat_name(path.name) and not _is_page(path):
        raise SplatTrainError(
            f"{path} is not the name of a splat file. Give a file name that ends in {', '.join(ENDINGS)} or .html."
        )


def write_shared(
    splat: Splat,
    path: Path,
    run: Run | None,
    warn: Callable[[str], None],
    make_room: Callable[[], None],
    y_up: bool = False,
    progress: ShowShare = lambda _share: None,
) -> None:
    """`make_room` is called just before the file takes its name."""
    if y_up and not holds_axes(path):
        splat = turned_y_up(splat)
    if _is_page(path):
        write_page(splat, path, make_room, _background_of(run))
        return
    if warning := offset_warning(path, splat.gaussians.offset):
        warn(warning)
    export_splat(splat, path, run, make_room, y_up, progress)
    is_lossless = split_name(path)[1].lower() == ".ply"
    if not is_lossless and (warning := loss_warning(splat, path, run)):
        warn(warning)
