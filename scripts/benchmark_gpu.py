"""splattrain's step on each GPU path, beside the loop of gsplat's example trainer: time, stages, memory and ratios.

    python scripts/benchmark_gpu.py
    python scripts/benchmark_gpu.py --stand-ins    # no GPU: a tiny run that only shows that the script works

splattrain's step is the trainer's own, with the default recipe, halfway through a run.
The example's loop does what gsplat 1.5.3's does by default: it uploads a float photo, calls `gsplat.rasterization` and
`fused_ssim`, reads the loss, steps a torch Adam for each tensor, and keeps `DefaultStrategy`'s statistics. Where
fused_ssim is not installed, our own fused loss takes its place, so that the example is never slowed by SSIM in torch.
Both draw the same Gaussians at full size, with spherical harmonics of degree 3, and neither densifies.
"""

import argparse
import contextlib
import dataclasses
import gc
import importlib.util
import itertools
import math
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch import Tensor

import splattrain
from splattrain import Camera, Config, SplatTrainError
from splattrain.backends import select
from splattrain.backends.backend import Backend, BackendOptions
from splattrain.backends.gpu import devices, trial
from splattrain.backends.gpu.paths import GpuPath
from splattrain.backends.model import ADAM_EPSILON
from splattrain.backends.photometric import LossFunction, LossWeights, torch_loss
from splattrain.geometry.gaussians import MEAN, OPACITY, ROTATION, SCALE, SH, column_count
from splattrain.geometry.morton import morton_order
from splattrain.photo import Photo
from splattrain.scene.synthetic import ring_of_cameras, write_demo_scene
from splattrain.settings.recipe import Recipe
from splattrain.training.loop import Loop

ROOT = Path(__file__).resolve().parents[1]
SH_DEGREE = 3
VIEWS = 8
PARAMETERS = ("means", "scales", "quats", "opacities", "sh0", "shN")  # by gsplat's names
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
    new_backend: Callable[[GpuPath], Backend]
    fused_loss: LossFunction
    has_gsplat: bool
    width: int
    height: int
    warm_up_steps: int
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
        for _ in range(self._bench.warm_up_steps):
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


def camera_matrices(camera: Camera) -> tuple[Tensor, Tensor]:
    """Camera to world, and the intrinsics, each as a batch of one."""
    view = np.eye(4)
    view[:3, :3] = camera.rotation.T
    view[:3, 3] = camera.position
    intrinsics = np.array([[camera.fx, 0, camera.cx], [0, camera.fy, camera.cy], [0, 0, 1]])
    return torch.from_numpy(view).float()[None], torch.from_numpy(intrinsics).float()[None]


def has_fused_ssim() -> bool:
    return importlib.util.find_spec("fused_ssim") is not None


def example_loss(bench: Bench, image: Tensor, target: Tensor, photo: Photo) -> tuple[Tensor, Tensor, Tensor | None]:
    """Its value; and the tensor and the gradient that the backward pass starts from. Images are `[1, H, W, 3]`."""
    ssim_weight = Config().ssim_weight
    planes = image.permute(0, 3, 1, 2)
    if not has_fused_ssim():
        loss = bench.fused_loss(planes[0].detach(), photo, (0, 0, 0), LossWeights(ssim_weight))
        return loss.value, planes[0], loss.gradient
    from fused_ssim import fused_ssim

    ssim = fused_ssim(planes, target.permute(0, 3, 1, 2), padding="valid")
    value = torch.lerp(torch.nn.functional.l1_loss(image, target), 1 - ssim, ssim_weight)
    return value, value, None


def time_example(bench: Bench, table: Tensor, stopwatch: Stopwatch) -> None:
    import gsplat

    device = bench.device
    count = len(table)
    columns = table.tensor_split([SCALE, ROTATION, OPACITY, SH, SH + 3], 1)
    tensors = [part.to(device).contiguous().requires_grad_() for part in columns]
    means, log_scales, quaternions, logit_opacities, base_colours, sh = tensors
    parameters = dict(zip(PARAMETERS, tensors, strict=True))
    optimizers = {name: torch.optim.Adam([each], LEARNING_RATE, eps=ADAM_EPSILON) for name, each in parameters.items()}
    strategy = gsplat.DefaultStrategy()
    statistics = strategy.initialize_state()
    matrices = itertools.cycle(map(camera_matrices, ring_of_cameras(VIEWS, bench.width, bench.height)))
    photo = Photo(torch.randint(0, 256, (3, bench.height, bench.width), dtype=torch.uint8, device=device))
    on_host = photo.pixels.permute(1, 2, 0)[None].float().cpu().contiguous()
    if device.type == "cuda":
        on_host = on_host.pin_memory()

    def step() -> None:
        pose, intrinsics = (matrix.to(device) for matrix in next(matrices))
        target = on_host.to(device) / 255
        stopwatch.end_stage("upload")
        image, _, meta = gsplat.rasterization(
            means,
            quaternions,
            log_scales.exp(),
            logit_opacities[:, 0].sigmoid(),
            torch.cat([base_colours.view(count, 1, 3), sh.view(count, -1, 3)], 1),
            torch.linalg.inv(pose),
            intrinsics,
            bench.width,
            bench.height,
            sh_degree=SH_DEGREE,
            packed=False,
        )
        strategy.step_pre_backward(parameters, optimizers, statistics, 1, meta)
        stopwatch.end_stage("render")
        value, output, gradient = example_loss(bench, image, target, photo)
        stopwatch.end_stage("loss")
        output.backward(gradient)
        value.item()  # for its progress bar
        stopwatch.end_stage("backward")
        for optimizer in optimizers.values():
            optimizer.step()
            optimizer.zero_grad()
        strategy.step_post_backward(parameters, optimizers, statistics, 1, meta)
        stopwatch.end_stage("Adam and statistics")

    stopwatch.measure(step)


def with_stages(backend: Backend, stopwatch: Stopwatch) -> Backend:
    blender = backend.rasterizer.blender
    projector = backend.rasterizer.projector
    projector.forward = stopwatch.ending_stage("project", projector.forward)
    blender.forward = stopwatch.ending_stage("sort and blend", blender.forward)
    blender.backward = stopwatch.ending_stage("blend backward", blender.backward)
    projector.backward_and_step = stopwatch.ending_stage("backward and Adam", projector.backward_and_step)
    return dataclasses.replace(backend, loss=stopwatch.ending_stage("loss", backend.loss))


def time_trainer(bench: Bench, table: Tensor, path: GpuPath, scene_folder: Path, stopwatch: Stopwatch) -> None:
    """The trainer sets a run up as usual. Its loop then gets our Gaussians, and takes steps and nothing else."""
    backend = with_stages(bench.new_backend(path), stopwatch)

    def run(loop: Loop) -> bool:
        def step() -> None:
            loop.train_step()
            loop.state.step += 1

        backend.model.load(table, SH_DEGREE)
        loop.state.step = loop.config.num_iters // 2
        stopwatch.measure(step)
        if overflows := backend.rasterizer.blender.take_overflows():
            print(f"  {overflows} of the next line's frames overflowed, so its time is too short")
        return False  # there are no results to write

    config = Config(device=str(bench.device), downscale_factor=1, max_gaussians=2000, recipe=RECIPE)
    with (
        mock.patch("splattrain.training.start.setup.open_backend", lambda *_: backend),
        mock.patch.object(Loop, "run", run),
    ):
        splattrain.train(splattrain.load_scene(scene_folder, config), config)


def report(name: str, bench: Bench, contender: Callable[[Stopwatch], None]) -> float:
    """Gives the milliseconds of a step, or NaN if it failed."""
    on_gpu = bench.device.type == "cuda"
    gc.collect()
    if on_gpu:
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
    stopwatch = Stopwatch(bench)
    try:
        contender(stopwatch)
    except (torch.cuda.OutOfMemoryError, SplatTrainError) as error:
        print(f"  {name}: failed: {str(error).splitlines()[0]}")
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
    paths = [path for path in GpuPath if bench.has_gsplat or not path.needs_gsplat]
    times = {path: report(path.value, bench, partial(time_trainer, bench, table, path, scene_folder)) for path in paths}
    if not bench.has_gsplat:
        return
    example_ms = report("gsplat's example", bench, partial(time_example, bench, table))
    for path, step_ms in times.items():
        print(f"  speed over the example's, {path.value}: {example_ms / step_ms:.2f}")


def stand_in_bench(cleanup: contextlib.ExitStack) -> Bench:
    sys.path.insert(0, str(ROOT))
    from tests.support import gpu_paths, ptx, standins

    torch.set_num_threads(1)
    cleanup.enter_context(standins.installed())
    cleanup.enter_context(ptx.running())
    print("CPU stand-ins: these figures say nothing about a GPU")
    return Bench(
        torch.device("cpu"), gpu_paths.backend, torch_loss, True, width=32, height=16, warm_up_steps=0, steps=1
    )


def gpu_bench() -> Bench:
    factory = select.gpu_factory(select.parse_device("cuda", "--device"))
    print(f"{factory.gpu.name}, {factory.gpu.architecture}, with torch {torch.__version__}")
    if hindrance := devices.why_gsplat_is_not_ready(factory.gpu):
        print(f"Only Triton is timed, since {hindrance}")
    elif not has_fused_ssim():
        print("fused_ssim is not installed, so the example has our fused loss")
    new_backend = partial(trial.checked_backend, factory, options=BackendOptions(with_exposure=True), warn=print)
    loss = new_backend(GpuPath.TRITON).loss
    return Bench(factory.device, new_backend, loss, not hindrance, width=1297, height=840, warm_up_steps=24, steps=48)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--stand-ins", action="store_true", help="run on the CPU, with the tests' stand-ins")
    parser.add_argument("--counts", type=int, nargs="+", help="numbers of Gaussians; by default 1, 2 and 5 million")
    arguments = parser.parse_args()
    with contextlib.ExitStack() as cleanup:
        if arguments.stand_ins:
            bench = stand_in_bench(cleanup)
            default_counts = [100]
        else:
            bench = gpu_bench()
            default_counts = [1_000_000, 2_000_000, 5_000_000]
        scene_folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        write_demo_scene(scene_folder, VIEWS, bench.width, bench.height)
        for count in arguments.counts or default_counts:
            compare(bench, count, scene_folder)


if __name__ == "__main__":
    try:
        main()
    except SplatTrainError as error:
        sys.exit(f"Error: {error}")
