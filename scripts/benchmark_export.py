"""The size and held-out PSNR of a splat in each format, as PlayCanvas's splat-transform reads it back.

    python scripts/benchmark_export.py SCENE SPLAT.ply -d 2

splat-transform must be on PATH: npm install --global @playcanvas/splat-transform
"""

import statistics
import tempfile
from pathlib import Path

from benchmarking import new_parser, print_header, print_row, run

import splattrain

ENDINGS = (".ply", ".compressed.ply", ".spz", ".sog", ".splat", ".glb")
COLUMNS = ("Format", "Size", "Size over the PLY's", "Fitted PSNR")
MEGABYTE = 1e6


def psnr_as_read_back(scene: splattrain.Scene, path: Path) -> float:
    converted = path.with_name("converted.ply")
    run("splat-transform", "--overwrite", path, converted)
    scores = splattrain.evaluate(scene, splattrain.load_splat(converted))
    return statistics.fmean(score.fitted_psnr for score in scores)


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("scene", type=Path)
    parser.add_argument("splat", type=Path, help="trained with --eval")
    parser.add_argument("-d", "--downscale-factor", type=float, default=1, help="score at this reduction")
    parser.add_argument("--no-cameras", action="store_true", help="export as if the training cameras were unknown")
    arguments = parser.parse_args()

    config = splattrain.Config(eval=True, downscale_factor=arguments.downscale_factor)
    scene = splattrain.load_scene(arguments.scene, config)
    splat = splattrain.load_splat(arguments.splat)
    cameras = [] if arguments.no_cameras else [view.camera for view in scene.training_views]

    print_header(COLUMNS)
    sizes = {}
    with tempfile.TemporaryDirectory() as folder:
        for ending in ENDINGS:
            path = Path(folder, f"splat{ending}")
            y_up = False if ending == ".spz" else None  # as splat-transform expects
            splattrain.save_splat(splat, path, cameras=cameras, y_up=y_up)
            sizes[ending] = path.stat().st_size
            print_row(
                f"`{ending}`",
                f"{sizes[ending] / MEGABYTE:.2f} MB",
                f"{sizes[ending] / sizes['.ply']:.3f}",
                f"{psnr_as_read_back(scene, path):.2f} dB",
            )


if __name__ == "__main__":
    main()
