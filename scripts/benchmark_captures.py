"""Puts each fault of a casual capture into a ray-traced street, and trains without and with its remedy.

    python scripts/benchmark_captures.py [--pictures docs/images]

Scores are against the ray tracer, from cameras that were not trained on. Each picture shows the two results side by
side, and then the truth.
"""

import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from benchmarking import ROOT, new_parser, print_header, print_row
from PIL import Image

from splattrain.geometry.camera import Camera

sys.path.insert(0, str(ROOT))
from tests.support import shaky, street

WIDTH = 256
RUN = {"num_iters": 2000, "max_gaussians": 25_000}
PHOTOS = 32
FEW_PHOTOS = 9  # with fewer, no two share enough of the sky to find it
POSE_ERROR_DEGREES = 0.5
TREMOR_DEGREES = 0.8  # during a photo's readout, and during its exposure
GAP = 4  # pixels between two panels


@dataclass(frozen=True)
class Case:
    name: str
    scene: Path
    cameras: list[Camera]  # for the score; the picture is from the first
    without: dict[str, bool]
    remedied: dict[str, bool]


def write_cases(folder: Path) -> list[Case]:
    cameras = street.walk_around(PHOTOS, WIDTH)
    photos = [street.photograph(camera) for camera in cameras]
    exposed = [photo * gain for photo, gain in zip(photos, street.exposure_gains(PHOTOS), strict=True)]
    clean = street.write_scene(folder / "clean", cameras, photos)
    flickering = street.write_scene(folder / "exposure", cameras, exposed)
    misplaced = street.write_scene(folder / "poses", cameras, photos, street.misplaced(cameras, POSE_ERROR_DEGREES))
    moving = shaky.write_scene(folder / "motion", cameras, TREMOR_DEGREES, TREMOR_DEGREES)
    busy = street.write_scene(folder / "passers-by", cameras, street.with_passers_by(photos))
    few_cameras = street.walk_around(FEW_PHOTOS, WIDTH)
    sparse = street.write_scene(folder / "depth", few_cameras, points=300)
    street.write_depth_maps(sparse, few_cameras)

    held_out = cameras[::8]
    small = [camera.resized(camera.width // 4, camera.height // 4) for camera in held_out]
    return [
        Case("sky", clean, street.walk_above(WIDTH), {"sky": False}, {}),
        Case("exposure", flickering, held_out, {"exposure": False}, {}),
        Case("poses", misplaced, held_out, {}, {"refine_poses": True}),
        Case("motion", moving, held_out, {}, {"camera_motion": True}),
        Case("passers-by", busy, held_out, {}, {"ignore_passers_by": True}),
        Case("antialias", clean, small, {}, {"antialias": True}),
        Case("depth", sparse, street.walk_between(FEW_PHOTOS, WIDTH), {"no_depths": True}, {}),
    ]


def save_side_by_side(path: Path, panels: list[np.ndarray]) -> None:
    zoom = WIDTH // panels[0].shape[1]
    enlarged = [panel.repeat(zoom, 0).repeat(zoom, 1) for panel in panels]
    spaced = [np.pad(panel, ((0, 0), (0, GAP), (0, 0)), constant_values=1) for panel in enlarged]
    Image.fromarray(street.to_bytes(np.hstack(spaced)[:, :-GAP])).save(path, quality=90)


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("--pictures", type=Path, help="a folder for the pictures")
    pictures = parser.parse_args().pictures
    print_header(("Case", "Without the remedy", "With it"))
    with tempfile.TemporaryDirectory() as folder:
        for case in write_cases(Path(folder)):
            splats = [street.train(case.scene, **RUN, **each)[0].gaussians for each in (case.without, case.remedied)]
            print_row(case.name, *(f"{street.psnr_against_truth(splat, case.cameras):.1f} dB" for splat in splats))
            if pictures:
                camera = case.cameras[0]
                panels = [*(street.render(splat, camera) for splat in splats), street.photograph(camera)]
                save_side_by_side(pictures / f"capture-{case.name}.jpg", panels)


if __name__ == "__main__":
    main()
