"""How long a mesh takes beside its splat's training, and how like the test photos three.js draws it.

    python scripts/benchmark_mesh.py SCENE FOLDER

SCENE is one of NeRF's synthetic scenes. FOLDER gets splat.ply and mesh.glb, which is in the scene's coordinates.
What is there already is not made again, and is not timed.
"""

from pathlib import Path

import numpy as np
from benchmarking import SPLATTRAIN, new_parser, print_header, print_machine, print_row, run
from PIL import Image
from three_drawing import drawing

import splattrain

COLUMNS = ("Training", "Meshing", "Ratio", "Meshing's memory", "PSNR in three.js")
STEPS = 3000


def over_white(path: Path) -> np.ndarray:
    photo = Image.open(path).convert("RGBA")
    return np.asarray(Image.alpha_composite(Image.new("RGBA", photo.size, "white"), photo).convert("RGB"), float)


def mean_psnr(scene_path: Path, mesh: Path) -> float:
    psnrs = []
    with drawing(mesh) as draw:
        for view in splattrain.load_scene(scene_path, splattrain.Config(eval=True)).held_out_views:
            errors = draw(view.camera) - over_white((scene_path / view.name).with_suffix(".png"))
            psnrs.append(10 * np.log10(255**2 / np.mean(errors**2)))
    return float(np.mean(psnrs))


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("scene", type=Path)
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    splat, mesh = arguments.folder / "splat.ply", arguments.folder / "mesh.glb"
    print_machine()
    training = None if splat.exists() else run(*SPLATTRAIN, "train", arguments.scene, "-n", STEPS, "-w", "-o", splat)
    meshing = None if mesh.exists() else run(*SPLATTRAIN, "mesh", splat, mesh, "--keep-frame")
    print_header(COLUMNS)
    print_row(
        f"{training.seconds:.0f} s" if training else "",
        f"{meshing.seconds:.0f} s" if meshing else "",
        f"{meshing.seconds / training.seconds:.2f}" if training and meshing else "",
        f"{meshing.peak_bytes / 1e9:.1f} GB" if meshing else "",
        f"{mean_psnr(arguments.scene, mesh):.2f} dB",
    )


if __name__ == "__main__":
    main()
