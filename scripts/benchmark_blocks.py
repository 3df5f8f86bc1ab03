"""Training in blocks against one run: quality, seams, memory, two processes, and a site of ten times the area.

    python scripts/benchmark_blocks.py quality village --seams seams.png -- -d 2 -n 1000
    python scripts/benchmark_blocks.py processes village -- -d 2 -n 1000
    python scripts/benchmark_blocks.py area

The flags after `--` are for `splattrain train`. Every process has one thread. It needs Linux.
"""

import contextlib
import filecmp
import math
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import numpy as np
import psutil
from benchmarking import (
    FITTED_PSNR,
    HELD_OUT_PSNR,
    ROOT,
    WARM_UP_STEPS,
    Run,
    new_parser,
    parse_with_train_flags,
    print_header,
    print_machine,
    print_row,
    run,
)
from PIL import Image

import splattrain
from splattrain.geometry.camera import Camera, look_at, unproject
from splattrain.geometry.cells import Cell
from splattrain.geometry.dome import is_dome
from splattrain.geometry.extent import subject_distance
from splattrain.geometry.vertical import stated_or_true_up
from splattrain.rendering.renderer import Renderer
from splattrain.scene.scene import Scene
from splattrain.storage.open import open_splat, recorded_scene
from splattrain.storage.record import read_record
from splattrain.training.output import checkpoint
from splattrain.training.output.block_checkpoint import read_any_header

sys.path.insert(0, str(ROOT))
from tests.support import field

BAND = 4  # pixels on each side of a cut
SEAM_VIEWS = ((20, 0), (35, 120), (60, 240))  # degrees above the horizon, and around up
SEAM_SIZE = (480, 300)
MEBIBYTE = 2**20

VILLAGE_AREA = 15.6  # in photos' areas, as `inspect` gives it
SITE_AREA = r"as much surface as (\S+)"
FIELD_OVERLAP = 0.65
FIELD_WIDTH = 96
FIELD_STEPS = 150
FIELD_BLOCKS = 4  # for village's area
FIELD_SHARE = 20_000  # Gaussians in a block


def train(
    scene: Path, output: Path, *flags: object, processes: int = 1, listen: Callable[[str], None] = lambda _line: None
) -> Run:
    launcher: list[object] = [sys.executable]
    if processes > 1:
        launcher += ["-m", "torch.distributed.run", "--nproc-per-node", processes, "--master-addr", "127.0.0.1"]
    return run(*launcher, "-m", "splattrain", "train", scene, *flags, "-o", output, listen=listen, OMP_NUM_THREADS="1")


def most_held(output: Path) -> int:
    """The most Gaussians that any part of the run ended with. It holds no more than that before."""
    parts = list(output.with_suffix(".blocks").glob("*.ckpt")) or [output.with_suffix(".ckpt")]
    return max(checkpoint.read_header(path).count for path in parts)


def renderer_of(output: Path) -> Renderer:
    return Renderer(splattrain.load_splat(output), "cpu", print)


def band_along_cuts(renderer: Renderer, camera: Camera, cells: list[Cell]) -> np.ndarray:
    """The pixels whose surface is within `BAND` pixels' widths of a cut."""
    depths = renderer.depth(camera).ravel()
    rows, columns = np.indices((camera.height, camera.width)).reshape(2, -1) + 0.5
    points = unproject(camera, columns, rows, depths)
    to_cut = np.min([np.abs(cell.distances(points)) for cell in cells], axis=0)
    return (to_cut < BAND * depths / camera.fx).reshape(camera.height, camera.width)


def band_psnr(renderer: Renderer, scene: Scene, bands: list[np.ndarray]) -> float:
    """Over the bands' pixels of all the held-out views together."""
    pairs = zip(renderer.compare(scene), bands, strict=True)
    errors = [(each.render - each.photo).square().mean(0).numpy()[band] for each, band in pairs]
    return -10 * math.log10(np.concatenate(errors).mean())


def seam_cameras(scene: Scene, means: np.ndarray, cells: list[Cell]) -> list[Camera]:
    """Off the cameras' path. They look at the Gaussians that are nearest to where three cells meet."""
    cameras = [view.camera for view in scene.training_views]
    up = stated_or_true_up(scene.world, cameras, scene.points.positions)
    to_third_cell = np.sort([np.abs(cell.distances(means)) for cell in cells], axis=0)[min(2, len(cells) - 1)]
    target = np.median(means[to_third_cell <= np.quantile(to_third_cell, 0.01)], axis=0)
    distance = subject_distance(cameras, scene.points.positions)
    width, height = SEAM_SIZE
    across, along = np.array(cells[0].axes)
    views = []
    for elevation, bearing in np.radians(SEAM_VIEWS):
        level = np.cos(bearing) * across + np.sin(bearing) * along
        position = target + 1.3 * distance * (np.cos(elevation) * level + np.sin(elevation) * up)
        views.append(
            Camera(width, height, width, width, width / 2, height / 2, look_at(position, target, up), position)
        )
    return views


def save_seams(path: Path, outputs: list[Path], scene: Scene, cells: list[Cell]) -> None:
    """A row for each splat, and a last one in which the cuts are marked."""
    cameras = seam_cameras(scene, splattrain.load_splat(outputs[0]).means, cells)
    renderers = [renderer_of(output) for output in outputs]
    rows = [[renderer.draw(camera, (0, 0, 0)) for camera in cameras] for renderer in renderers]
    bands = [band_along_cuts(renderers[0], camera, cells)[..., None] for camera in cameras]
    rows.append([np.where(band, np.uint8([255, 0, 0]), picture) for band, picture in zip(bands, rows[-1], strict=True)])
    Image.fromarray(np.vstack([np.hstack(row) for row in rows])).save(path)


def quality(scene_path: Path, folder: Path, blocks: int, flags: list[str], seams: Path | None) -> None:
    whole, in_blocks, small = (folder / f"{name}.ply" for name in ("whole", "blocks", "small"))
    runs = {whole: train(scene_path, whole, "--eval", *flags, "--blocks", 1)}
    runs[in_blocks] = train(scene_path, in_blocks, "--eval", *flags, "--blocks", blocks)
    runs[small] = train(scene_path, small, "--eval", *flags, "--blocks", 1, "--max-gaussians", most_held(in_blocks))
    titles = ("One run", f"{blocks} blocks", "One run in the blocks' memory")

    scene = recorded_scene(open_splat(whole, print))
    cells = [block.cell for block in read_any_header(in_blocks.with_suffix(".ckpt")).document.blocks]
    surfaces = renderer_of(whole)
    bands = [band_along_cuts(surfaces, view.camera, cells) for view in scene.held_out_views]
    print(f"The band along the cuts has {np.mean([band.mean() for band in bands]):.1%} of the held-out pixels.\n")
    print_header(("Run", "Gaussians", "On the dome", "Held at once", "PSNR", "Fitted", "In the band", "Processor time"))
    for title, (output, done) in zip(titles, runs.items(), strict=True):
        splat = open_splat(output, print).splat
        print_row(
            title,
            f"{len(splat.gaussians):,}",
            f"{np.count_nonzero(is_dome(splat)):,}",
            f"{most_held(output) / most_held(whole):.0%}",
            f"{done.number(HELD_OUT_PSNR):.2f}",
            f"{done.number(FITTED_PSNR):.2f}",
            f"{band_psnr(renderer_of(output), scene, bands):.2f}",
            f"{done.processor_seconds / runs[whole].processor_seconds:.1f}x",
        )
    if seams is not None:
        save_seams(seams, [whole, in_blocks], scene, cells)


class BlocksTimer:
    """Times a run from the start of its first block until its splat is written. Call it with each line."""

    def __init__(self) -> None:
        self._clocks: list[float] = []
        self._processor_clocks: dict[int, list[float]] = defaultdict(list)

    def __call__(self, line: str) -> None:
        if line.startswith("Block ") or (self._clocks and line.startswith("Wrote ")):
            self._clocks.append(time.perf_counter())
            for child in psutil.Process().children(recursive=True):
                with contextlib.suppress(psutil.NoSuchProcess):
                    self._processor_clocks[child.pid].append(sum(child.cpu_times()[:2]))

    def seconds(self) -> np.ndarray:
        """By the clock, and of the busiest process's processor time."""
        return np.array([np.ptp(self._clocks), max(map(np.ptp, self._processor_clocks.values()))])


def processes(scene: Path, folder: Path, blocks: int, flags: list[str]) -> None:
    """The time by the clock needs two idle cores."""
    print_header(("Processes", "By the clock", "Speed", "Processor time of the busiest", "Speed", "The same bytes"))
    seconds = {}
    for count in (1, 2):
        timer = BlocksTimer()
        train(scene, folder / f"{count}.ply", *flags, "--blocks", blocks, processes=count, listen=timer)
        clock, processor = seconds[count] = timer.seconds()
        by_clock, by_processor = seconds[1] / seconds[count]
        is_same = filecmp.cmp(folder / "1.ply", folder / f"{count}.ply", shallow=False)
        print_row(count, f"{clock:.1f} s", f"{by_clock:.2f}", f"{processor:.1f} s", f"{by_processor:.2f}", is_same)


def area(folder: Path, factors: list[int]) -> None:
    print_header(("Area", "Photos", "Blocks", "Gaussians", "Splat", "Processor time", "Peak memory"))
    first = None
    for factor in factors:
        side = round((math.sqrt(factor * VILLAGE_AREA) - 1) / (1 - FIELD_OVERLAP)) + 1
        scene = field.Field(side, side, FIELD_WIDTH, FIELD_OVERLAP).write(folder / f"field-{factor}")
        blocks = factor * FIELD_BLOCKS
        output = scene / "splat.ply"
        done = train(scene, output, "-n", FIELD_STEPS, "--blocks", blocks, "--max-gaussians", blocks * FIELD_SHARE)
        first = first or done
        print_row(
            f"{done.number(SITE_AREA) / VILLAGE_AREA:.1f}x",
            side**2,
            blocks,
            f"{read_record(output.with_suffix('.ply.json')).run.sizes.gaussians:,}",
            f"{output.stat().st_size / MEBIBYTE:.0f} MiB",
            f"{done.processor_seconds:.0f} s, {done.processor_seconds / first.processor_seconds:.1f}x",
            f"{done.peak_bytes / MEBIBYTE:.0f} MiB, {done.peak_bytes / first.peak_bytes:.2f}x",
        )


def warm_up(folder: Path) -> None:
    scene = field.Field(4, 4, FIELD_WIDTH).write(folder / "warm-up")
    train(scene, scene / "splat.ply", "-n", WARM_UP_STEPS, "--eval")


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("measure", choices=("quality", "processes", "area"))
    parser.add_argument("scene", type=Path, nargs="?")
    parser.add_argument("--blocks", type=int, default=4, help="default: %(default)s")
    parser.add_argument("--seams", type=Path, help="a PNG for views of the cuts, from off the cameras' path")
    parser.add_argument("--areas", type=int, nargs="+", default=[1, 10], help="times village's; default: 1 10")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="for the runs' files")
    arguments, flags = parse_with_train_flags(parser)
    if arguments.scene is None and arguments.measure != "area":
        parser.error(f"{arguments.measure} needs a scene")

    print_machine()
    with tempfile.TemporaryDirectory() as temporary:
        warm_up(Path(temporary))
        folder = arguments.keep or Path(temporary)
        if arguments.measure == "quality":
            quality(arguments.scene, folder, arguments.blocks, flags, arguments.seams)
        elif arguments.measure == "processes":
            processes(arguments.scene, folder, arguments.blocks, flags)
        else:
            area(folder, arguments.areas)


if __name__ == "__main__":
    main()
