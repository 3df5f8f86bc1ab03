"""The peak bytes for each further Gaussian, on the CPU and on a pretend GPU.

    git worktree add ../baseline 06f25dc
    python scripts/benchmark_memory.py SCENE SPLAT.ply --baseline ../baseline

- On the CPU, two short runs at full size densify up to two budgets, sort and save. Each starts from the splat, with its
  Gaussians multiplied to nine tenths of the budget. The figure is the difference of the runs' peak resident memory
  over that of their counts. It needs Linux. A baseline is measured in the same way, and the times are compared.
- On a GPU's paths, the tensors are counted in tiny runs on the pretend device of the tests. That needs the `dev` extra.
"""

import resource
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from benchmark_step import resampled
from benchmarking import ROOT, SPLATTRAIN, new_parser, print_header, print_machine, print_row, run

import splattrain
from splattrain.backends import memory_use

STEPS = 24  # four rounds of densifying, of which the last sorts
STARTING_SHARE = 0.9  # of the budget
SETTINGS = ("refine_spacing=0.01", "refine_until=1", "coarse_to_fine=[]")
WARM_UP_BUDGET = 2000
SH_DEGREE = 3
GPU_PATHS = {
    "Triton": (("--rasterizer", "triton"), memory_use.FUSED_KERNELS),
    "gsplat's blend with fused kernels": (("--rasterizer", "gsplat"), memory_use.FUSED_KERNELS),
    "gsplat alone": (("--optimizer", "torch"), memory_use.GSPLAT_ALONE),
}


class Cost(NamedTuple):
    count: int
    peak_bytes: int
    processor_seconds: float


def processor_seconds_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def train(checkout: Path, scene: Path, splat: splattrain.Gaussians, budget: int) -> Cost:
    with tempfile.TemporaryDirectory() as folder:
        start = Path(folder, "start.ply")
        result = Path(folder, "result.ply")
        splattrain.save_splat(resampled(splat, int(STARTING_SHARE * budget)), start)
        start.with_suffix(".ply.json").unlink()  # an older checkout may not read today's record
        flags = ["--cpu", "--init", start, "-n", STEPS, "--max-gaussians", budget, "-o", result]
        flags += [word for each in SETTINGS for word in ("--set", f"recipe.{each}")]
        started = processor_seconds_of_children()
        done = run(*SPLATTRAIN, "train", scene, *flags, PYTHONPATH=str(checkout), PYTHONSAFEPATH="1")
        seconds = processor_seconds_of_children() - started
        return Cost(len(splattrain.load_splat(result)), done.peak_bytes, seconds)


def measure_cpu(checkout: Path, scene: Path, splat: splattrain.Gaussians, budgets: list[int]) -> tuple[float, float]:
    """Gives the bytes for each further Gaussian, and the seconds of the larger run."""
    train(checkout, scene, splat, WARM_UP_BUDGET)  # compiling takes memory too
    small, large = (train(checkout, scene, splat, budget) for budget in budgets)
    slope = (large.peak_bytes - small.peak_bytes) / (large.count - small.count)
    peaks = [f"{cost.count:,} in {cost.peak_bytes / 2**20:,.0f} MiB" for cost in (small, large)]
    title = "This checkout" if checkout == ROOT else "Baseline"
    print_row(title, *peaks, f"{slope:.0f}", f"{large.processor_seconds:.0f} s")
    return slope, large.processor_seconds


def measure_gpu_paths() -> None:
    print_header(("Pretend GPU", "Bytes for each further Gaussian", "Planned, without tile intersections"))
    for path, (flags, use) in GPU_PATHS.items():
        done = run(sys.executable, "-m", "tests.support.strict_device.bytes_per_gaussian", *flags, PYTHONPATH=str(ROOT))
        print_row(path, f"{done.number(r'Gaussian: ([0-9]+)'):.0f}", use.per_gaussian(SH_DEGREE))


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("scene", type=Path)
    parser.add_argument("splat", type=Path, help="trained on that scene")
    parser.add_argument("--budgets", type=int, nargs=2, default=[300_000, 3_000_000], help="default: %(default)s")
    parser.add_argument("--baseline", type=Path, help="an older checkout to compare with")
    parser.add_argument("--cpu-only", action="store_true", help="leave out the pretend GPU")
    arguments = parser.parse_args()
    runs = (arguments.scene, splattrain.load_splat(arguments.splat), arguments.budgets)

    print_machine()
    print_header(("CPU", "Smaller run", "Larger run", "Bytes for each further Gaussian", "Larger run's processor time"))
    size, seconds = measure_cpu(ROOT, *runs)
    if arguments.baseline:
        old_size, old_seconds = measure_cpu(arguments.baseline.absolute(), *runs)
        print_row("Ratio", "", "", f"{size / old_size:.2f}", f"{seconds / old_seconds:.2f}")
    print(f"\nPlanned, without tile intersections: {memory_use.CPU.per_gaussian(SH_DEGREE)} bytes\n")
    if not arguments.cpu_only:
        measure_gpu_paths()


if __name__ == "__main__":
    main()
