"""`export`, `eval`, `render` and `--map` on a splat that is larger than the memory that they are allowed.

    python scripts/benchmark_short_memory.py SCENE SPLAT.ply --gaussians 6000000 --limit 1

The splat is made by breaking each Gaussian of a trained one into many small ones. Each command runs freely and under
`ulimit -d`, and the files of the two runs are compared. That limit does not count the system's cache of files, so the
times leave out what a machine with so little memory would wait for its disk. It needs Linux.
"""

import math
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from benchmarking import SPLATTRAIN, new_parser, print_header, print_machine, print_row, run
from scipy.spatial.transform import Rotation

from splattrain.export.write import write_output
from splattrain.storage.open import open_splat
from splattrain.storage.overwrite import OverwritePolicy
from splattrain.storage.record import sha256
from splattrain.storage.save import SaveOptions
from splattrain.support.sampling import spaced
from splattrain.support.system import size_text

COMMANDS = (
    "export {splat} {out}/a.ply --y-up",
    "export {splat} {out}/a.spz",
    "export {splat} {out}/a.glb",
    "eval {scene} {splat} -o {out}",
    "render {splat} --orbit --depth -o {out}/a.png",
    "render {splat} --map --depth --width 1024 -o {out}/a.png",
)
CAMERAS = 50  # that the splat keeps, since a map draws a depth map from each


def write_large(source: Path, count: int, path: Path) -> None:
    opened = open_splat(source, print)
    splat = opened.splat
    parents = splat.gaussians
    children = math.ceil(count / len(parents))
    large = replace(parents, table=np.repeat(parents.table, children, axis=0))
    axes = Rotation.from_quat(np.roll(parents.quaternions, -1, 1)).as_matrix() * np.exp(parents.log_scales)[:, None]
    draws = np.random.default_rng(0).standard_normal((len(parents), children, 3))
    large.means[:] += (draws @ axes.transpose(0, 2, 1)).reshape(-1, 3)
    large.log_scales[:] -= math.log(children) / 2
    cameras = [splat.cameras[index] for index in spaced(len(splat.cameras), CAMERAS)]
    opened = replace(opened, splat=replace(splat, gaussians=large, cameras=cameras))
    write_output(opened, OverwritePolicy(path, print), SaveOptions(kind="edit"))
    print(f"{len(large)} Gaussians, whose table has {size_text(large.table.nbytes)}\n")


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("scene", type=Path)
    parser.add_argument("splat", type=Path, help="one that was trained on the scene")
    parser.add_argument("--gaussians", type=int, default=6_000_000, help="default: %(default)s")
    parser.add_argument("--limit", type=float, default=1, help="in GiB; default: %(default)s")
    parser.add_argument("--only", default="", help="run only the commands that contain this text")
    arguments = parser.parse_args()

    print_machine()
    with tempfile.TemporaryDirectory() as folder:
        large = Path(folder, "large.ply")
        output = Path(folder, "out")
        write_large(arguments.splat, arguments.gaussians, large)
        limited = ["prlimit", f"--data={int(arguments.limit * 2**30)}"]
        print_header(["Command", "Freely", "Its peak memory", f"Within {arguments.limit:g} GiB", "Same files"])
        for command in (each for each in COMMANDS if arguments.only in each):
            words = [word.format(scene=arguments.scene, splat=large, out=output) for word in command.split()]
            runs = []
            files = []
            for prefix in ([], limited):
                runs.append(run(*prefix, *SPLATTRAIN, *words))
                files.append({path.name: sha256(path) for path in output.iterdir()})
                shutil.rmtree(output)
            free, short = runs
            times = [f"{each.processor_seconds:.0f} s" for each in (free, short)]
            is_same = "yes" if files[0] == files[1] else "no"
            shown = command.format(scene="scene", splat="large.ply", out="out")
            print_row(f"`{shown}`", times[0], size_text(free.peak_bytes), times[1], is_same)


if __name__ == "__main__":
    main()
