"""splattrain's GPU step beside a plain gsplat loop: time in all and by stage, peak memory, and ratios.

    python scripts/benchmark_gpu.py
    python scripts/benchmark_gpu.py --stand-ins    # no GPU: a tiny run that only shows that the script works

splattrain's step is the trainer's own, with the default recipe's opacity noise, RMS term and learning rate by size.
The plain loop has none of those. It uses `gsplat.rasterization`, SSIM in torch, and a torch Adam for each tensor.
Both draw the same Gaussians at full size, with spherical harmonics of degree 3, and neither densifies.
"""

import argparse
import contextlib
import dataclasses
import gc
import itertools
import math
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch import Tensor

import splattrain
from splattrain import Camera, Config, SplatTrainError
from splattrain.backends import select
from splattrain.backends.backend import Backend
from splattrain.backends.model import ADAM_EPSILON
from splattrain.backends.photometric import LossWeights, loss_terms
from splattrain.gaussians import MEAN, OPACITY, ROTATION, SCALE, SH, column_count
from splattrain.photo import Photo
from splattrain.recipe import Recipe
from splattrain.scene.synthetic import ring_of_cameras, write_demo_scene
from splattrain.training.loop import Loop
from splattrain.training.morton import morton_order

ROOT = Path(__file__).resolve().parents[1]
SH_DEGREE = 3
VIEWS = 8
LEARNING_RATE = 1e-5  # so small that the Gaussians, and with them the work of a step, stay as they are
RECIPE = Recipe(
    coarse_to_fine=(),
    sh_interval=0,
    mean_rate=LEARNING_RATE,
    mean_rate_end=LEARNING_RATE,
    scale_rate=LEARNING_RATE,
    rotation_rate=LEARNING_RATE,
    opacity_rate=LEARNING_RATE,
    colour_rate=LEARNING_RATE,
    sh_rate=LEARNING_RATE,
)


@dataclasses.dataclass(frozen=True)
class Bench:
    device: torch.device
    new_backend: Callable[[str], Backend]  # from the name of an optimizer
    width: int
    height: int
    steps: int  # to time


class Stopwatch:
    """Times a step, and its stages if the step calls `end_stage`."""

    def __init__(self, bench: Bench) -> None:
        self._bench = bench
        self._stage_started: float | None = None
        self.step_ms = math.nan
        self.stage_ms: dict[str, float] = defaultdict(float)

    def _now_ms(self) -> float:
        if self._bench.device.type == "cuda":
            torch.cuda.synchronize()
        return 1000 * time.perf_counter()

    def end_stage(self, name: str) -> None:
        if self._stage_started is not None:
            now = self._now_ms()
            self.stage_ms[name] += (now - self._stage_started) / self._bench.steps
            self._stage_started = now

    def ending_stage(self, name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            result = function(*args, **kwargs)
            self.end_stage(name)
            return result

        return call

    def measure(self, step: Callable[[], None]) -> None:
        """The whole step runs freely. The stages are timed in a second pass, which waits after each."""
        steps = self._bench.steps
        for _ in range(VIEWS):  # to warm up
            step()
        started = self._now_ms()
        for _ in range(steps):
            step()
        self._stage_started = self._now_ms()
        self.step_ms = (self._stage_started - started) / steps
        for _ in range(steps):
            step()


def scattered_gaussians(count: int) -> Tensor:
    """Small Gaussians on and above a wide floor, so that a view sees part of them, as in a real scene."""
    noise = torch.randn(count, column_count(SH_DEGREE), generator=torch.Generator().manual_seed(0))
    table = 0.1 * noise
    table[:, MEAN:SCALE] = noise[:, MEAN:SCALE] * torch.tensor([2.5, 0.3, 2.5])
    table[:, SCALE:ROTATION] = 0.7 * noise[:, SCALE:ROTATION] + math.log(7 / math.sqrt(count))
    table[:, OPACITY] = 2 * noise[:, OPACITY]
    return table[morton_order(table[:, MEAN:SCALE])]


def camera_matrices(camera: Camera, device: torch.device) -> tuple[Tensor, Tensor]:
    """World to camera, and the intrinsics, each as a batch of one."""
    view = np.eye(4)
    view[:3, :3] = camera.rotation
    view[:3, 3] = -camera.rotation @ camera.position
    intrinsics = np.array([[camera.fx, 0, camera.cx], [0, camera.fy, camera.cy], [0, 0, 1]])
    return torch.from_numpy(view).float()[None].to(device), torch.from_numpy(intrinsics).float()[None].to(device)


def time_plain_loop(bench: Bench, table: Tensor, stopwatch: Stopwatch, fused: bool) -> None:
    import gsplat

    device = bench.device
    count = len(table)
    columns = table.tensor_split([SCALE, ROTATION, OPACITY, SH, SH + 3], 1)
    parameters = [part.to(device).contiguous().requires_grad_() for part in columns]
    means, log_scales, quaternions, logit_opacities, base_colours, sh = parameters
    if fused:
        groups = [{"params": [parameter]} for parameter in parameters]
        optimizers = [torch.optim.Adam(groups, LEARNING_RATE, eps=ADAM_EPSILON, fused=True)]
    else:
        optimizers = [torch.optim.Adam([parameter], LEARNING_RATE, eps=ADAM_EPSILON) for parameter in parameters]
    cameras = ring_of_cameras(VIEWS, bench.width, bench.height)
    matrices = itertools.cycle([camera_matrices(camera, device) for camera in cameras])
    photo = Photo(torch.randint(0, 256, (3, bench.height, bench.width), dtype=torch.uint8, device=device))
    weights = LossWeights(Config().ssim_weight)
    gradient_sums = torch.zeros(count, device=device)
    sightings = torch.zeros(count, device=device)

    def step() -> None:
        view, intrinsics = next(matrices)
        image, _, meta = gsplat.rasterization(
            means,
            quaternions,
            log_scales.exp(),
            logit_opacities[:, 0].sigmoid(),
            torch.cat([base_colours.view(count, 1, 3), sh.view(count, -1, 3)], 1),
            view,
            intrinsics,
            bench.width,
            bench.height,
            sh_degree=SH_DEGREE,
            packed=False,
        )
        meta["means2d"].retain_grad()
        stopwatch.end_stage("render")
        loss = loss_terms(image[0].permute(2, 0, 1), photo, (0, 0, 0)).reported(weights)
        stopwatch.end_stage("loss")
        loss.backward()
        seen = (meta["radii"][0] > 0).all(-1)
        gradient_sums[seen] += meta["means2d"].grad[0, seen].norm(dim=-1)
        sightings[seen] += 1
        stopwatch.end_stage("backward")
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
        stopwatch.end_stage("Adam")

    stopwatch.measure(step)


def with_stages(backend: Backend, stopwatch: Stopwatch) -> Backend:
    blender = backend.rasterizer.blender
    projector = backend.rasterizer.projector
    blender.forward = stopwatch.ending_stage("render", blender.forward)
    projector.backward = stopwatch.ending_stage("backward", projector.backward)
    backend.model.step = stopwatch.ending_stage("Adam", backend.model.step)
    return dataclasses.replace(backend, loss=stopwatch.ending_stage("loss", backend.loss))


def time_trainer(bench: Bench, table: Tensor, stopwatch: Stopwatch, optimizer: str, scene_folder: Path) -> None:
    """The trainer sets a run up as usual. Its loop then gets our Gaussians, and takes steps and nothing else."""
    backend = with_stages(bench.new_backend(optimizer), stopwatch)
    print(f"    ({backend.model.optimizer_name})")

    def run(loop: Loop) -> bool:
        def step() -> None:
            loop.train_step()
            loop.state.step += 1

        backend.model.load(table, SH_DEGREE)
        stopwatch.measure(step)
        return False  # there are no results to write

    config = Config(device=str(bench.device), downscale_factor=1, max_gaussians=2000, recipe=RECIPE)
    with mock.patch("splattrain.training.setup.open_backend", lambda *_: backend), mock.patch.object(Loop, "run", run):
        splattrain.train(splattrain.load_scene(scene_folder, config), config)


def report(name: str, bench: Bench, contender: Callable[[Stopwatch], None]) -> float:
    """Gives the milliseconds of a step, or NaN if memory ran out."""
    on_gpu = bench.device.type == "cuda"
    gc.collect()
    if on_gpu:
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
    stopwatch = Stopwatch(bench)
    try:
        contender(stopwatch)
    except torch.cuda.OutOfMemoryError:
        print(f"  {name}: out of memory")
        return math.nan
    stages = ", ".join(f"{stage} {ms:.2f}" for stage, ms in stopwatch.stage_ms.items())
    line = f"  {name}: {stopwatch.step_ms:.2f} ms ({stages})"
    if on_gpu:
        line += f", peak {torch.cuda.max_memory_allocated() / 2**30:.2f} GiB"
    print(line)
    return stopwatch.step_ms


def compare(bench: Bench, count: int, scene_folder: Path) -> None:
    print(f"{count} gaussians at {bench.width}x{bench.height}")
    table = scattered_gaussians(count)
    plain_ms = report("plain", bench, lambda watch: time_plain_loop(bench, table, watch, fused=False))
    contenders = {
        "plain with fused Adam": lambda watch: time_plain_loop(bench, table, watch, fused=True),
        "splattrain": lambda watch: time_trainer(bench, table, watch, "auto", scene_folder),
        "splattrain, visible-only Adam": lambda watch: time_trainer(bench, table, watch, "visible", scene_folder),
    }
    times = {name: report(name, bench, contender) for name, contender in contenders.items()}
    for name, step_ms in times.items():
        print(f"  speed of {name} over plain: {plain_ms / step_ms:.2f}")


def stand_in_bench(cleanup: contextlib.ExitStack) -> Bench:
    sys.path.insert(0, str(ROOT))
    from tests.support import standins

    torch.set_num_threads(1)
    cleanup.enter_context(standins.installed())
    print("CPU stand-ins: these figures say nothing about a GPU")
    return Bench(torch.device("cpu"), standins.backend, width=40, height=26, steps=2)


def gpu_bench() -> Bench:
    device = select.parse_device("cuda", "--device")
    print(select.checked_gpu_backend(device, "auto", print).description, "with torch", torch.__version__)
    return Bench(device, lambda optimizer: select.gpu_backend(device, optimizer, print), 1297, 840, steps=48)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--stand-ins", action="store_true", help="run on the CPU, with the tests' stand-ins for gsplat")
    parser.add_argument("--counts", type=int, nargs="+", help="numbers of Gaussians; by default 1, 3 and 5 million")
    arguments = parser.parse_args()
    with contextlib.ExitStack() as cleanup:
        if arguments.stand_ins:
            bench = stand_in_bench(cleanup)
            default_counts = [100]
        else:
            bench = gpu_bench()
            default_counts = [1_000_000, 3_000_000, 5_000_000]
        scene_folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        write_demo_scene(scene_folder, VIEWS, bench.width, bench.height)
        for count in arguments.counts or default_counts:
            compare(bench, count, scene_folder)


if __name__ == "__main__":
    try:
        main()
    except SplatTrainError as error:
        sys.exit(f"Error: {error}")
