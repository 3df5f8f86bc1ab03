"""One full-size CPU step on a bonsai model: beside the sketch, by thread count, and by model size.

python scripts/benchmark_step.py BONSAI.ply
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from benchmarking import SHARED, SPLATTRAIN, print_machine, require_shared, run, verdict

import splattrain
from splattrain.backends.base import Rates
from splattrain.backends.cpu.backend import CpuBackend
from splattrain.scene.decode import Decoder
from splattrain.training.morton import morton_order

SCENE = SHARED / "scenes/bonsai"
TINY = 1e-6  # a learning rate that does all the work and leaves the model as it is


def our_step(splat: splattrain.Gaussians, threads: int) -> tuple[Callable[..., None], CpuBackend]:
    backend, table = CpuBackend(threads=threads), torch.from_numpy(splat.table)
    backend.load(table[morton_order(table[:, :3])], 3)

    def step(camera: splattrain.Camera, photo: object) -> None:
        backend.render(camera, 3, (0, 0, 0), train=True)
        backend.update(backend.compare(photo, 0.2), Rates(*[TINY] * 6))

    return step, backend


def sketch_step(splat: splattrain.Gaussians) -> Callable[..., None]:
    sys.path.insert(0, str(SHARED / "sketch"))
    import train as sketch

    model = sketch.Model(splat.means.astype(float), splat.sh[:, 0], len(splat))
    model.rows[:, :11], model.rows[:, 16:] = splat.table[:, :11], splat.sh.transpose(0, 2, 1).reshape(-1, 48)

    def step(camera: splattrain.Camera, photo: object) -> None:
        lens = (camera.fx, camera.fy, camera.cx, camera.cy, camera.width, camera.height, 0, 0)
        numbers = np.array([*camera.rotation.ravel(), *-camera.rotation @ camera.position, *lens], np.float32)
        model.step(numbers, photo.pixels.numpy(), np.full(32, TINY, np.float32))

    return step


def milliseconds(steps: dict[str, Callable[..., None]], shots: list[tuple[object, object]]) -> dict[str, float]:
    """The contenders take turns, and each keeps its best round."""
    best = dict.fromkeys(steps, np.inf)
    for _ in range(5):
        for name, step in steps.items():
            started = time.perf_counter()
            for shot in shots:
                step(*shot)
            best[name] = min(best[name], 1000 * (time.perf_counter() - started) / len(shots))
    return best


def compare(splat: splattrain.Gaussians) -> None:
    views = splattrain.load_scene(SCENE).views[1::24]
    shots = [(view.camera, Decoder().read([view])[0]) for view in views]
    (one, alone), (two, _), (every, backend) = (our_step(splat, threads) for threads in (1, 2, 0))
    found = milliseconds({"sketch": sketch_step(splat), "ours": every, "one thread": one, "two threads": two}, shots)
    print(f"{len(splat)} gaussians; ms a step:", ", ".join(f"{name} {ms:.1f}" for name, ms in found.items()))
    verdict("speed over the sketch's", found["sketch"] / found["ours"], low=1.5)
    verdict("two threads over one", found["one thread"] / found["two threads"], low=1.8)

    for each, step in ((backend, every), (alone, one)):
        each.pool.seconds.clear()
        started = time.perf_counter()
        for shot in shots:
            step(*shot)
        elapsed = time.perf_counter() - started
    print("ms by kernel:", ", ".join(f"{name} {1000 * s / len(shots):.1f}" for name, s in backend.pool.seconds.items()))
    # On one thread, all that happens outside the shared kernels.
    verdict("serial share of a step, in percent", 100 * (1 - sum(alone.pool.seconds.values()) / elapsed), high=3)


def resampled(splat: splattrain.Gaussians, count: int) -> splattrain.Gaussians:
    """The model with `count` Gaussians, shrunk to cover about as much as before."""
    random = np.random.default_rng(0)
    larger = splattrain.Gaussians(splat.table[random.integers(len(splat), size=count)])
    larger.means[:] += random.normal(size=(count, 3)) * np.exp(np.median(larger.log_scales, 1, keepdims=True))
    larger.log_scales[:] += 0.5 * np.log(len(splat) / count)
    return larger


def scaling(splat: splattrain.Gaussians) -> None:
    """Whole runs, so that the peak includes refinements and writing the files."""
    counts, runs = (300_000, 3_000_000), []
    with tempfile.TemporaryDirectory() as folder:
        (config := Path(folder, "full-size.toml")).write_text("[recipe]\ncoarse_to_fine = []\n")
        for count in counts:
            splattrain.save_splat(resampled(splat, count * 9 // 10), start := Path(folder, "start.ply"))
            flags = (
                "--init",
                start,
                "--max-gaussians",
                count,
                "-n",
                60,
                "--config",
                config,
                "-o",
                Path(folder, "a.ply"),
            )
            runs.append(run(*SPLATTRAIN, "train", SCENE, *flags))
            reached = runs[-1].number(r"new count (\d+)")
            print(
                f"{reached:.0f} gaussians: {20 * runs[-1].training_seconds:.0f} ms a step, "
                f"peak {runs[-1].peak_bytes / 2**20:.0f} MiB"
            )
    verdict("time for ten times the gaussians", runs[1].training_seconds / runs[0].training_seconds, high=10)
    verdict(
        "bytes for each further gaussian",
        (runs[1].peak_bytes - runs[0].peak_bytes) / (counts[1] - counts[0]),
        high=1200,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", type=Path, help="a splat of bonsai, such as the sketch's 3,000-step result")
    splat = splattrain.load_splat(parser.parse_args().model)
    require_shared()
    print_machine()
    torch.set_num_threads(1)
    compare(splat)
    scaling(splat)


if __name__ == "__main__":
    main()
