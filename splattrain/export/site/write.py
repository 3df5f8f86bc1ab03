"""Writing a site's chunks, its index, its page and its record."""

import contextlib
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from splattrain.export.site.cells import Cells
from splattrain.export.site.levels import Chunk, Gatherer, Leaf, Shape, leaves_of
from splattrain.export.site.page import PAGE, Sky, write_site_page
from splattrain.formats.render_mode import SOG_ANTIALIASED
from splattrain.formats.rows import is_drawable, spans
from splattrain.formats.seal import BLANK_SEAL, fill_seal, is_sealed
from splattrain.formats.sightlines import visibilities
from splattrain.formats.sog import sog_files
from splattrain.formats.splat import ShowShare
from splattrain.formats.streamed_sog import VERSION, Index, Node, tree_over
from splattrain.geometry.camera import Camera, project
from splattrain.geometry.dome import is_dome
from splattrain.geometry.gaussians import Gaussians
from splattrain.geometry.splat import Splat, selected
from splattrain.photo import Colour
from splattrain.storage.anchors import candidates_in, choose_anchors
from splattrain.storage.overwrite import OutputFiles, OverwritePolicy
from splattrain.storage.run import Run
from splattrain.storage.save import SaveOptions, record_splat
from splattrain.storage.site import make_room_for_site, save_chunk
from splattrain.support.arrays import allowance
from splattrain.support.errors import SplatTrainError
from splattrain.support.files import naming_failures
from splattrain.support.sampling import spaced
from splattrain.support.system import thread_count
from splattrain.support.threads import in_order, one_torch_thread

_SAMPLES = 500_000  # means that shape the cells
_GAUSSIANS_AN_ENTRY = 4  # of a chunk's palette
_SMALLEST_PALETTE = 4096
_PROBES = 64  # of a chunk's means, which tell whether a camera sees it
_MOST_ONLOOKERS = 24  # of those cameras, which shape its palette
_BYTES_A_THREAD = 2**28  # each holds a cell with its levels, and a chunk
_MOST_THREADS = 4


class _Levels(NamedTuple):
    leaves: list[Leaf]
    filenames: list[str]


def _encoded(gaussians: Gaussians, cameras: Sequence[Camera]) -> dict[str, bytes]:
    probes = gaussians.means[spaced(len(gaussians), _PROBES)]
    onlookers = [camera for camera in cameras if project(camera, probes).in_view.any()]
    onlookers = [onlookers[index] for index in spaced(len(onlookers), _MOST_ONLOOKERS)]
    return sog_files(
        gaussians,
        onlookers,
        palette_size=max(_SMALLEST_PALETTE, len(gaussians) // _GAUSSIANS_AN_ENTRY),
        visibilities=visibilities(gaussians.means, onlookers) if onlookers else None,
    )


@contextlib.contextmanager
def _in_cells(gaussians: Gaussians, is_kept: np.ndarray, depth: int, path: Path) -> Iterator[Cells]:
    """The scratch file is beside the output, since the system's temporary folder may be in memory."""
    sample = np.unique(np.random.default_rng(0).integers(len(gaussians), size=_SAMPLES))
    with naming_failures(path), tempfile.TemporaryFile(dir=path.parent) as scratch:
        cells = Cells(gaussians.means[sample[is_kept[sample]]], depth, scratch)
        for span in spans(len(gaussians)):
            cells.add(gaussians.table[span][is_kept[span]])
        yield cells


def _write_levels(files: OutputFiles, path: Path, splat: Splat, is_kept: np.ndarray, progress: ShowShare) -> _Levels:
    count = int(is_kept.sum())
    shape = Shape.of(count)
    total = sum(count / 2**level for level in range(shape.level_count))
    threads = max(1, min(thread_count(), _MOST_THREADS, allowance() // _BYTES_A_THREAD))
    gatherer = Gatherer(shape.level_count)

    def encode(chunk: Chunk) -> tuple[Chunk, dict[str, bytes]]:
        return chunk, _encoded(Gaussians(chunk.table, antialiased=splat.mode.antialiased), splat.plain_cameras)

    filenames = []
    done = 0
    with _in_cells(splat.gaussians, is_kept, shape.cell_depth, path) as cells, one_torch_thread():
        merged = in_order(lambda cell: leaves_of(cell, shape), map(cells.read, range(len(cells))), threads)
        for chunk, contents in in_order(encode, gatherer.chunks(merged), threads):
            filenames.append(save_chunk(files, path, f"{chunk.level}_{chunk.number}", contents))
            done += len(chunk.table)
            progress(min(1, done / total))
    return _Levels(gatherer.leaves, filenames)


def _index(levels: _Levels, sky: Sky | None, antialiased: bool) -> Index:
    counts = np.sum([[run.count for run in leaf.runs] for leaf in levels.leaves], 0).tolist()
    nodes = [Node(leaf.bound, lods={str(level): run for level, run in enumerate(leaf.runs)}) for leaf in levels.leaves]
    return Index(
        version=VERSION,
        asset={"generator": BLANK_SEAL},
        count=sum(counts),
        counts=counts,
        lod_levels=len(counts),
        model=SOG_ANTIALIASED if antialiased else None,
        environment=None if sky is None else sky.filename,
        filenames=levels.filenames,
        tree=tree_over(nodes),
    )


def check_site(policy: OverwritePolicy) -> None:
    """Fail now if the site may not or cannot be written."""
    policy.check(policy.output)
    policy.check(policy.output.with_name(PAGE))


def write_site(
    files: OutputFiles, path: Path, splat: Splat, background: Colour, run: Run | None, options: SaveOptions
) -> None:
    """`path` is the index's. Besides a few bytes for each Gaussian, it holds only the sky and some cells in memory."""
    drawable = is_drawable(splat.gaussians.table)
    if not drawable.any():
        raise SplatTrainError(f"Cannot write {path}: the splat holds no usable Gaussians. Give another splat.")
    splat = splat if drawable.all() else selected(splat, drawable)
    gaussians = splat.gaussians
    check_site(files.policy)

    is_sky = is_dome(splat)
    levels = _write_levels(files, path, splat, ~is_sky, options.progress)
    sky = None
    if is_sky.any():
        dome = gaussians.select(is_sky)
        sky = Sky(save_chunk(files, path, "env", _encoded(dome, splat.plain_cameras)), len(dome))
    write_site_page(files, path.with_name(PAGE), splat, background, levels.leaves, levels.filenames, sky)
    with files.create(path, is_sealed) as file:
        file.write(msgspec.json.encode(_index(levels, sky, gaussians.antialiased)))
        fill_seal(file)
    make_room_for_site(files, path, path.with_name(PAGE))
    anchors = choose_anchors([candidates_in(gaussians.table, len(gaussians))])
    record_splat(files, path, gaussians, anchors, splat.cameras, run, options, splat.presentation)
