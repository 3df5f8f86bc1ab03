"""Times a full-size CPU step on a trained splat: by thread count, by kernel, and by the number of Gaussians.

python scripts/benchmark_step.py SCENE SPLAT.ply [--counts 300000 3000000]
"""

import argparse
import math
import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from benchmarking import SPLATTRAIN, Run, new_parser, print_machine, run

import splattrain
from splattrain.backends.cpu.backend import cpu_backend
from splattrain.backends.cpu.pool import Pool
from splattrain.geometry.morton import morton_order
from splattrain.training.loop import Loop

LEARNING_RATE = 1e-6  # it does all the work, and leaves the splat as it is
RATES = ("mean_rate", "mean_rate_end", "scale_rate", "rotation_rate", "opacity_rate", "colour_rate", "sh_rate")
RECIPE = {"coarse_to_fine": (), "sh_interval": 0, **dict.fromkeys(RATES, LEARNING_RATE)}
STEPS = 12  # in a round
ROUNDS = 5
SCALING_STEPS = 60
TIMED_SCALING_STEPS = 50  # between the first report and the last


def time_steps(scene: Path, splat: splattrain.Gaussians, threads: int) -> tuple[float, dict[str, float]]:
    """The best round's milliseconds for the trainer's own step, and those of each kernel in that round."""
    backend = cpu_backend(threads=threads)
    pool: Pool = backend.model.pool
    rounds = []

    def run_rounds(loop: Loop) -> bool:
        table = torch.from_numpy(splat.table)
        backend.model.load(table[morton_order(table[:, :3])], splat.sh_degree)
        for _ in range(ROUNDS):
            pool.seconds.clear()
            started = time.perf_counter()
            for step in range(STEPS):
                loop.state.step = loop.config.num_iters // 2 + step
                loop.train_step()
            by_kernel = {name: 1000 * seconds / STEPS for name, seconds in pool.seconds.items()}
            rounds.append((1000 * (time.perf_counter() - started) / STEPS, by_kernel))
        return False  # there are no results to write

    config = splattrain.Config(device="cpu", sh_degree=splat.sh_degree).replace(recipe=RECIPE)
    use_backend = mock.patch("splattrain.training.start.setup.open_backend", return_value=backend)
    with use_backend, mock.patch.object(Loop, "run", run_rounds):
        splattrain.train(splattrain.load_scene(scene, config), config)
    return min(rounds, key=lambda timed: timed[0])


def by_threads(scene: Path, splat: splattrain.Gaussians) -> None:
    alone, kernels_alone = time_steps(scene, splat, threads=1)
    together, kernels = time_steps(scene, splat, threads=2)
    print(f"{len(splat)} gaussians: {alone:.1f} ms a step on one thread, {together:.1f} on two")
    print(f"Two threads over one: {alone / together:.2f}")
    print(f"Outside the kernels, on one thread: {1 - sum(kernels_alone.values()) / alone:.1%}")
    print("On two threads:", ", ".join(f"{name} {ms / together:.0%}" for name, ms in kernels.items()))


def resampled(splat: splattrain.Gaussians, count: int) -> splattrain.Gaussians:
    """The splat with `count` Gaussians, shrunk to cover about as much as before."""
    random = np.random.default_rng(0)
    larger = splattrain.Gaussians(splat.table[random.integers(len(splat), size=count)])
    larger.means[:] += random.normal(size=(count, 3)) * np.exp(np.median(larger.log_scales, 1, keepdims=True))
    larger.log_scales[:] += 0.5 * math.log(len(splat) / count)
    return larger


def run_with(scene: Path, splat: splattrain.Gaussians, count: int) -> Run:
    with tempfile.TemporaryDirectory() as folder:
        start = Path(folder, "start.ply")
        splattrain.save_splat(resampled(splat, count * 9 // 10), start)
        flags = ("--cpu", "--init", start, "--max-gaussians", count, "--set", "recipe.coarse_to_fine=[]")
        return run(*SPLATTRAIN, "train", scene, *flags, "-n", SCALING_STEPS, "-o", Path(folder, "a.ply"))


def by_count(scene: Path, splat: splattrain.Gaussians, few: int, many: int) -> None:
    small = run_with(scene, splat, few)
    large = run_with(scene, splat, many)
    for count, timed in ((few, small), (many, large)):
        milliseconds = 1000 * timed.training_seconds / TIMED_SCALING_STEPS
        print(f"{count} gaussians: {milliseconds:.0f} ms a step")
    print(f"Time for {many / few:g} times the gaussians: {large.training_seconds / small.training_seconds:.1f} times")


def parse_arguments() -> argparse.Namespace:
    parser = new_parser(__doc__)
    parser.add_argument("scene", type=Path)
    parser.add_argument("splat", type=Path, help="trained on that scene")
    parser.add_argument("--counts", type=int, nargs=2, default=(300_000, 3_000_000))
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    splat = splattrain.load_splat(arguments.splat)
    print_machine()
    by_threads(arguments.scene, splat)
    by_count(arguments.scene, splat, *arguments.counts)


if __name__ == "__main__":
    main()
