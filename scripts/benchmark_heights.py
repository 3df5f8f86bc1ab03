"""How far the heights of a splat's map lie from its scene's own points.

    python scripts/benchmark_heights.py SCENE SPLAT.ply

The splat must be in metres, as after `edit --gps`, and have its record beside it. A point where the map has no height
counts as missed, and one outside the map does not count.
"""

import tempfile
from pathlib import Path

import numpy as np
from benchmarking import SPLATTRAIN, new_parser, print_header, print_row, run
from PIL import Image

import splattrain
from splattrain.rendering.map_frame import local_frame
from splattrain.storage.open import open_splat

COLUMNS = ("Points", "Missed by over 1 m", "Without a height", "Median error", "90% of the errors", "Map with heights")
TOLERANCE = 1.0  # metres


def points_on_map(scene_path: Path, splat_path: Path) -> np.ndarray:
    """`[N, 3]`: east, north and height."""
    scene = splattrain.load_scene(scene_path)
    splat = open_splat(splat_path, print).splat
    return local_frame(splat).coordinates(splat.world.from_scene.apply(scene.points.positions + scene.offset))


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("scene", type=Path)
    parser.add_argument("splat", type=Path)
    parser.add_argument("--width", type=int, default=1000)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        flags = ("--map", "--depth", "--width", arguments.width, "-o", Path(folder, "map.png"))
        run(*SPLATTRAIN, "render", arguments.splat, *flags)
        with Image.open(Path(folder, "map.height.tif")) as picture:
            heights = np.array(picture)
        step_east, _, _, step_north, left, top = np.loadtxt(Path(folder, "map.height.tfw"))

    east, north, true_heights = points_on_map(arguments.scene, arguments.splat).T
    rows = np.round((north - top) / step_north).astype(int)
    columns = np.round((east - left) / step_east).astype(int)
    is_inside = (rows >= 0) & (rows < heights.shape[0]) & (columns >= 0) & (columns < heights.shape[1])
    errors = heights[rows[is_inside], columns[is_inside]] - true_heights[is_inside]
    low, median, high = np.nanquantile(errors, [0.05, 0.5, 0.95])
    print_header(COLUMNS)
    print_row(
        f"{len(errors):,}",
        f"{1 - np.mean(np.abs(errors) <= TOLERANCE):.1%}",
        f"{np.isnan(errors).mean():.1%}",
        f"{median:+.2f} m",
        f"{low:+.2f} to {high:+.2f} m",
        f"{np.isfinite(heights).mean():.0%}",
    )


if __name__ == "__main__":
    main()
