"""The size and held-out PSNR of a splat in each format, as PlayCanvas's splat-transform reads it back.

python scripts/benchmark_export.py SCENE SPLAT.ply [-d 2]
"""

import argparse
import statistics
import tempfile
from pathlib import Path

from benchmarking import run

import splattrain


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("scene", type=Path)
    parser.add_argument("splat", type=Path, help="trained with --eval")
    parser.add_argument("-d", type=float, default=1, help="score at this reduction")
    parser.add_argument("--no-cameras", action="store_true", help="export as if there were no cameras.json")
    arguments = parser.parse_args()
    scene = splattrain.load_scene(arguments.scene, splattrain.Config(eval=True, downscale_factor=arguments.d))
    splat = splattrain.load_splat(arguments.splat)
    cameras = [] if arguments.no_cameras else [view.camera for view in scene.training_views]
    with tempfile.TemporaryDirectory() as folder:
        for ending in ("ply", "compressed.ply", "spz", "sog", "splat"):
            splattrain.save_splat(splat, path := Path(folder, f"a.{ending}"), cameras=cameras)
            run("splat-transform", "--overwrite", path, back := Path(folder, "back.ply"))
            psnr = statistics.fmean(score.psnr for score in splattrain.evaluate(scene, splattrain.load_splat(back)))
            print(f".{ending}: {path.stat().st_size / 1e6:.1f} MB, {psnr:.2f} dB", flush=True)


if __name__ == "__main__":
    main()
