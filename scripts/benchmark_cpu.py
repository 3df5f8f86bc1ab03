"""The time of whole commands on the CPU, in this checkout and in an older one, on the same cores.

    git worktree add ../baseline 06f25dc
    python scripts/benchmark_cpu.py bonsai courthouse --baseline ../baseline

- The baseline trains each scene with `-n 3000`, and this checkout with `--config fast`. This checkout scores both.
- The baseline's splat of the first scene is used to time a full-size step, and `edit --max-gaussians` to half.
- `demo` runs with an empty cache of kernels. For the other commands the kernels are compiled already.
"""

import os
import statistics
import sys
import tempfile
from pathlib import Path

from benchmarking import ROOT, SPLATTRAIN, Run, new_parser, print_header, print_machine, print_row, run

import splattrain

STEPS = 70
TIMED_STEPS = 60  # between the first report and the last
RATES = ("mean_rate", "mean_rate_end", "scale_rate", "rotation_rate", "opacity_rate", "colour_rate", "sh_rate")
STANDING_STILL = ("coarse_to_fine=[]", "refine_spacing=1000", *(f"{rate}=1e-6" for rate in RATES))
COLUMNS = ("Command", "Baseline", "Raw, fitted PSNR", "This checkout", "Raw, fitted PSNR", "Times as fast")


class Checkout:
    def __init__(self, root: Path, work: Path) -> None:
        self._root = root
        self._work = work
        self._cache = tempfile.mkdtemp(dir=work)

    def run(self, *arguments: object) -> Run:
        return run(*SPLATTRAIN, *arguments, PYTHONPATH=str(self._root), NUMBA_CACHE_DIR=self._cache)

    def new_splat(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self._work), "splat.ply")

    def demo(self) -> float:
        return self.run("demo", "--device", "cpu", "-o", self.new_splat()).seconds

    def train(self, scene: Path, *flags: object) -> tuple[Path, Run]:
        splat = self.new_splat()
        return splat, self.run("train", scene, "--device", "cpu", "--eval", "-o", splat, *flags)

    def step_milliseconds(self, scene: Path, splat: Path) -> float:
        settings = [word for each in STANDING_STILL for word in ("--set", f"recipe.{each}")]
        _, done = self.train(scene, "--init", splat, "-n", STEPS, *settings)
        return 1000 * done.training_seconds / TIMED_STEPS

    def halve(self, splat: Path) -> tuple[Path, Run]:
        half = self.new_splat()
        count = len(splattrain.load_splat(splat)) // 2
        return half, self.run("edit", splat, half, "--max-gaussians", count, "--device", "cpu")


def print_scored(command: str, scene: Path, before: tuple[Path, Run], now: tuple[Path, Run]) -> None:
    loaded = splattrain.load_scene(scene, splattrain.Config(eval=True))
    cells = []
    for splat, done in (before, now):
        scores = splattrain.evaluate(loaded, splattrain.load_splat(splat))
        raw = statistics.fmean(score.psnr for score in scores)
        fitted = statistics.fmean(score.fitted_psnr for score in scores)
        cells += [f"{done.seconds:.0f} s", f"{raw:.2f}, {fitted:.2f} dB"]
    print_row(command, *cells, f"{before[1].seconds / now[1].seconds:.2f}")


def print_times(command: str, unit: str, before: float, now: float) -> None:
    print_row(command, f"{before:.0f} {unit}", "", f"{now:.0f} {unit}", "", f"{before / now:.2f}")


def measure(baseline: Checkout, current: Checkout, scenes: list[Path]) -> None:
    print_header(COLUMNS)
    print_times("`demo`, with its compile", "s", baseline.demo(), current.demo())
    for scene in scenes:
        before = baseline.train(scene, "-n", 3000)
        print_scored(f"Training {scene.name}", scene, before, current.train(scene, "--config", "fast"))
        if scene == scenes[0]:
            splat, _ = before
            steps = [checkout.step_milliseconds(scene, splat) for checkout in (baseline, current)]
            print_times(f"A step on {scene.name}", "ms", *steps)
            print_scored(f"Halving {scene.name}", scene, baseline.halve(splat), current.halve(splat))


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("scenes", nargs="+", type=Path, metavar="SCENE")
    parser.add_argument("--baseline", type=Path, required=True, help="a checkout of 06f25dc or of a later commit")
    arguments = parser.parse_args()
    baseline = arguments.baseline.resolve()
    if not (baseline / "splattrain").is_dir():
        sys.exit(f"Error: {arguments.baseline} is no checkout of splattrain. Make one with git worktree add.")
    scenes = [scene.resolve() for scene in arguments.scenes]
    print_machine()
    with tempfile.TemporaryDirectory() as work:
        os.chdir(work)  # Python would take the package from the current folder, if that is a checkout
        measure(Checkout(baseline, Path(work)), Checkout(ROOT, Path(work)), scenes)
        os.chdir(ROOT)


if __name__ == "__main__":
    main()
