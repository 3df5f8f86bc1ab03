"""The size and held-out PSNR of each level of a streamed site, as PlayCanvas's splat-transform reads it back.

    python scripts/benchmark_streaming.py SCENE SPLAT.ply -d 2

Level 0 is drawn at the given reduction, and each coarser level at half the size of the one before. The full splat is
drawn at the same sizes, and both are scored against the held-out photos at that size.
splat-transform must be on PATH: npm install --global @playcanvas/splat-transform
"""

import json
import statistics
import tempfile
from pathlib import Path

import numpy as np
from benchmarking import SPLATTRAIN, new_parser, print_header, print_row, run

import splattrain

COLUMNS = ("Level", "Gaussians", "Size", "Picture", "Fitted PSNR", "Against the full splat", "At level 0's size")
MEGABYTE = 1e6
SMALLEST_SIDE = 16  # pixels. A smaller picture is not scored


def psnr(scene: splattrain.Scene, splat: splattrain.Gaussians) -> float:
    return statistics.fmean(score.fitted_psnr for score in splattrain.evaluate(scene, splat))


def read_back(index: Path, level: int, converted: Path, full: splattrain.Gaussians) -> splattrain.Gaussians:
    """With the sky, which splat-transform leaves out of a level, and in the full splat's frame."""
    run("splat-transform", "--overwrite", "-g", "cpu", index, "-L", level, converted)
    paths = [converted, *index.parent.glob("env-*")]
    table = np.concatenate([splattrain.load_splat(path).table for path in paths])
    return splattrain.Gaussians(table, full.offset, full.antialiased, full.world)


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("scene", type=Path)
    parser.add_argument("splat", type=Path, help="trained with --eval")
    parser.add_argument("-d", "--downscale-factor", type=float, default=1, help="the reduction for level 0")
    arguments = parser.parse_args()

    def scene_for(level: int) -> splattrain.Scene:
        config = splattrain.Config(eval=True, downscale_factor=arguments.downscale_factor * 2**level)
        return splattrain.load_scene(arguments.scene, config)

    full = splattrain.load_splat(arguments.splat)
    largest = scene_for(0)
    print_header(COLUMNS)
    with tempfile.TemporaryDirectory() as folder:
        index = Path(folder, "site/lod-meta.json")
        run(*SPLATTRAIN, "export", arguments.splat, index)
        for level in range(json.loads(index.read_text())["lodLevels"]):
            splat = read_back(index, level, Path(folder, "level.ply"), full)
            size = sum(path.stat().st_size for path in index.parent.glob(f"{level}_*/*"))
            scene = scene_for(level)
            camera = scene.held_out_views[0].camera
            scores = ["", ""]
            if min(camera.width, camera.height) >= SMALLEST_SIDE:
                score = psnr(scene, splat)
                scores = [f"{score:.2f} dB", f"{score - psnr(scene, full):+.2f} dB"]
            sizes = (f"{len(splat):,}", f"{size / MEGABYTE:.2f} MB", f"{camera.width}x{camera.height}")
            print_row(level, *sizes, *scores, f"{psnr(largest, splat):.2f} dB")


if __name__ == "__main__":
    main()
