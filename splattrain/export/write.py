"""Writing a finished splat, as a file, a page or a site. The commands, the API and the viewer all use this."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from splattrain.export.export_loss import loss_warning
from splattrain.export.page import write_page
from splattrain.export.site.write import write_site
from splattrain.formats.rows import Rows
from splattrain.formats.splat import (
    BINARY_USD,
    ENDINGS,
    USUAL_ENCODING,
    Encoding,
    check_capacity,
    check_format,
    holds_axes,
    is_lossless,
    is_site,
    is_splat_name,
)
from splattrain.formats.streamed_sog import INDEX
from splattrain.geometry.gaussians import row_bytes
from splattrain.geometry.scene_poses import with_scene_poses
from splattrain.geometry.splat import Splat, turned_y_up
from splattrain.storage.overwrite import OverwritePolicy
from splattrain.storage.ranges import offset_warning
from splattrain.storage.save import SaveOptions, save_splat
from splattrain.storage.splat_file import SplatFile
from splattrain.support import arrays
from splattrain.support.errors import SplatTrainError
from splattrain.support.system import available_memory, size_text

_PAGE_ENDINGS = (".html", ".htm")


class _Held(NamedTuple):
    """The memory that a writer takes: so many times the table's size, and more bytes for each Gaussian."""

    tables: float
    bytes_each: int


# These sort all the Gaussians, or hand them all to a library. The figures are measured peaks.
_HELD_WHOLE = {
    (".compressed.ply",): _Held(0.2, 130),
    (".sog",): _Held(0.8, 50),
    BINARY_USD: _Held(2.3, 0),
    _PAGE_ENDINGS: _Held(1.4, 130),
}


def is_page(path: Path) -> bool:
    return path.suffix.lower() in _PAGE_ENDINGS


def check_output(policy: OverwritePolicy, encoding: Encoding = USUAL_ENCODING) -> None:
    """Fail now if the output is no kind of file that can be written, or may not be written."""
    path = policy.output
    if is_site(path):  # its folder is for publishing, and only the record of an export is fit for that
        raise SplatTrainError(f"Only splattrain export writes a site such as {path}. Write a .ply, and export that.")
    if not is_splat_name(path.name) and not is_page(path):
        raise SplatTrainError(
            f"{path} is not the name of a splat file. Give a file name that ends in {', '.join(ENDINGS)} or .html. "
            f"For a streamed site, export to FOLDER/{INDEX}."
        )
    if not is_page(path):
        check_format(path, encoding)
    policy.check(path)


def check_size(output: Path, source: Path, rows: Rows) -> None:
    """Fail before the source's Gaussians are read, if there are too many for this kind of output."""
    if is_splat_name(output.name):
        check_capacity(output, rows.count, rows.sh_degree)
    held = next((held for endings, held in _HELD_WHOLE.items() if output.name.lower().endswith(endings)), None)
    if held is None:
        return
    table_bytes = rows.count * row_bytes(rows.sh_degree)
    needed = held.tables * table_bytes + held.bytes_each * rows.count
    if table_bytes <= arrays.allowance():  # a larger one is not kept in memory
        needed += table_bytes
    if needed > available_memory():
        raise SplatTrainError(
            f"Cannot write {output}: that format is made whole in memory, and the {rows.count} Gaussians of {source} "
            f"need about {size_text(needed)}, more than is free. "
            "Write a .spz or a .ply, or for the web a lod-meta.json. Those are written piece by piece."
        )


def _as_written(splat: Splat, path: Path, options: SaveOptions) -> Splat:
    """A format that holds its axes does the turning itself."""
    return turned_y_up(splat) if options.encoding.y_up and not holds_axes(path) else splat


def write_output(opened: SplatFile, policy: OverwritePolicy, options: SaveOptions) -> list[Path]:
    """Write to `policy.output`. Gives the files that were written."""
    path = policy.output
    splat = _as_written(with_scene_poses(opened.splat), path, options)
    with policy.writing() as files:
        if is_page(path):
            write_page(files, path, splat, opened.background)
        elif is_site(path):
            write_site(files, path, splat, opened.background, opened.run, options)
        else:
            save_splat(files, path, splat.gaussians, splat.cameras, opened.run, options, splat.presentation)
    return files.written


def warn_of_losses(opened: SplatFile, path: Path, options: SaveOptions, warn: Callable[[str], None]) -> None:
    """Of what the format of the written file has lost."""
    if is_page(path):
        return
    splat = _as_written(opened.splat, path, options)
    for warning in (
        offset_warning(path, splat.gaussians.offset, options.with_record),
        None if is_lossless(path) else loss_warning(splat, path, opened.run),
    ):
        if warning:
            warn(warning)
