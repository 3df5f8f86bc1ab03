"""How far off the estimate of up is, when a scene's photos are stored sideways or upside down with no EXIF.

    python scripts/benchmark_up.py SCENE_OR_SPLAT[=X,Y,Z] ...

X,Y,Z is the true up. Without it, the estimate for the photos as they are stored stands in for the truth.
"""

from pathlib import Path

import numpy as np
from benchmarking import new_parser, print_header, print_row

import splattrain
from splattrain.geometry.bounds import surface_points
from splattrain.geometry.camera import Camera, rolled
from splattrain.geometry.vertical import true_up
from splattrain.storage.open import open_splat

COLUMNS = ("Scene", "As stored", "Sideways, as a phone stores them", "Upside down", "Sideways, the other way")


def cameras_and_points(path: Path) -> tuple[list[Camera], np.ndarray]:
    if path.suffix == ".ply":
        splat = open_splat(path, print).splat
        return splat.plain_cameras, surface_points(splat)
    scene = splattrain.load_scene(path)
    return [view.camera for view in scene.views], scene.points.positions


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("scenes", nargs="+")
    arguments = parser.parse_args()
    print_header(COLUMNS)
    for text in arguments.scenes:
        path, _, given_up = text.partition("=")
        cameras, points = cameras_and_points(Path(path))
        ups = np.array([true_up([rolled(camera, -turns) for camera in cameras], points) for turns in range(4)])
        truth = np.array(given_up.split(","), float) if given_up else ups[0]
        errors = np.degrees(np.arccos(np.clip(ups @ truth / np.linalg.norm(truth), -1, 1)))
        cells = [f"{error:.1f}°" for error in errors]
        print_row(path, cells[0] if given_up else "", *cells[1:])


if __name__ == "__main__":
    main()
