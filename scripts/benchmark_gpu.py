"""Our GPU step beside a plain gsplat loop: ratios, time by stage, and peak memory.

    python scripts/benchmark_gpu.py
    python scripts/benchmark_gpu.py --stand-ins    # no GPU: a tiny run that only shows the script works

The plain loop is what gsplat's example trainer does: a torch Adam for each tensor, unfused; the
colour coefficients concatenated in each step; SSIM in torch; growth statistics by indexing.
"""

import argparse
import contextlib
import gc
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator

import gsplat
import numpy as np
import torch
from benchmarking import ROOT, verdict

from splattrain import Camera, SplatTrainError
from splattrain.backends import select
from splattrain.backends.base import Backend, Rates
from splattrain.backends.photometric import photometric_loss
from splattrain.photo import Photo
from splattrain.scene.synthetic import ring_of_cameras
from splattrain.training.morton import morton_order

RATE = 1e-5  # small, so that every contender keeps the same workload
Step = Callable[[int], Iterator[str]]  # takes one step, and yields the name of each stage as it ends


def model(count: int) -> torch.Tensor:
    """Small Gaussians on and above a wide floor, so that a view sees part of them, as in a real scene."""
    random = torch.Generator().manual_seed(0)
    table = 0.1 * torch.randn(count, 59, generator=random)
    table[:, :3] = torch.randn(count, 3, generator=random) * torch.tensor([2.5, 0.3, 2.5])
    table[:, 3:6] = 7 * table[:, 3:6] + np.log(7 / count**0.5)
    table[:, 10] *= 20
    return table[morton_order(table[:, :3])]


def plain_loop(table: torch.Tensor, cameras: list[Camera], photo: Photo, fused: bool) -> Step:
    device, count = photo.pixels.device, len(table)
    parts = [part.to(device).contiguous().clone().requires_grad_() for part in table.split([3, 3, 4, 1, 3, 45], 1)]
    means, scales, quaternions, opacities, base, rest = parts
    adams = [torch.optim.Adam([part], RATE, eps=1e-15) for part in parts]
    if fused:
        adams = [torch.optim.Adam([{"params": [part]} for part in parts], RATE, eps=1e-15, fused=True)]
    views = [np.block([[c.rotation, (-c.rotation @ c.position)[:, None]], [0, 0, 0, 1]]) for c in cameras]
    lens, views = cameras[0], torch.tensor(np.array(views), dtype=torch.float32, device=device)
    intrinsics = views.new_tensor([[[lens.fx, 0, lens.cx], [0, lens.fy, lens.cy], [0, 0, 1]]])
    growth = torch.zeros(2, count, device=device)

    def step(index: int) -> Iterator[str]:
        colours = torch.cat([base.view(count, 1, 3), rest.view(count, 15, 3)], 1)
        image, _, meta = gsplat.rasterization(
            means, quaternions, scales.exp(), opacities[:, 0].sigmoid(), colours, views[index % len(views)][None],
            intrinsics, lens.width, lens.height, sh_degree=3, packed=False,
        )  # fmt: skip
        meta["means2d"].retain_grad()
        yield "render"
        loss = photometric_loss(image[0].permute(2, 0, 1), photo.pixels / 255, None, photo.counted, 0.2)
        yield "loss"
        loss.backward()
        seen = (meta["radii"][0] > 0).all(-1)
        growth[0, seen] += meta["means2d"].grad[0, seen].norm(dim=-1)
        growth[1, seen] += 1
        yield "backward"
        for adam in adams:
            adam.step()
            adam.zero_grad()
        yield "Adam"

    return step


def our_loop(table: torch.Tensor, cameras: list[Camera], photo: Photo, backend: Backend) -> Step:
    backend.load(table, 3)
    print(f"    ({backend.optimizer_name})")

    def step(index: int) -> Iterator[str]:
        backend.render(cameras[index % len(cameras)], 3, (0, 0, 0), train=True)
        yield "render"
        slope = backend.compare(photo, 0.2)
        yield "loss"
        gradients = backend.gradients(slope)
        yield "backward"
        backend.apply(gradients, Rates(*[RATE] * 6))
        yield "Adam"

    return step


def measure(name: str, step: Step, steps: int, on_gpu: bool) -> float:
    """Milliseconds a step, running freely. The stages are timed in a second pass, which waits after each."""

    def now() -> float:
        if on_gpu:
            torch.cuda.synchronize()
        return 1000 * time.perf_counter()

    for count in (1 + steps // 5, steps):  # the first round warms up
        started = now()
        for index in range(count):
            list(step(index))
        whole = (now() - started) / count
    stages, before = Counter(), now()
    for index in range(steps):
        for stage in step(index):
            stages[stage] += ((after := now()) - before) / steps
            before = after
    peak = f", peak {torch.cuda.max_memory_allocated() / 2**30:.2f} GiB" if on_gpu else ""
    print(f"  {name}: {whole:.2f} ms ({', '.join(f'{stage} {ms:.2f}' for stage, ms in stages.items())}){peak}")
    return whole


def compare(
    count: int, size: tuple[int, int], steps: int, device: torch.device, new_backend: Callable[[str], Backend]
) -> None:
    table, cameras, on_gpu = model(count), ring_of_cameras(16, *size), device.type == "cuda"
    photo = Photo(torch.randint(0, 256, (3, size[1], size[0]), dtype=torch.uint8, device=device))
    contenders = {
        "plain": lambda: plain_loop(table, cameras, photo, fused=False),
        "plain with fused Adam": lambda: plain_loop(table, cameras, photo, fused=True),
        "splattrain": lambda: our_loop(table, cameras, photo, new_backend("auto")),
        "splattrain, visible-only Adam": lambda: our_loop(table, cameras, photo, new_backend("visible")),
    }
    print(f"{count} gaussians at {size[0]}x{size[1]}")
    found = {}
    for name, make in contenders.items():
        gc.collect()
        if on_gpu:
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats()
        try:
            found[name] = measure(name, make(), steps, on_gpu)
        except torch.OutOfMemoryError:
            found[name] = float("nan")
            print(f"  {name}: out of memory")
    for name, target in zip(list(contenders)[1:], (1.33, 2.5, 2.5), strict=True):
        verdict(f"  {name} over plain", found["plain"] / found[name], low=target)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--stand-ins", action="store_true")
    parser.add_argument("--counts", type=int, nargs="+", default=[1_000_000, 3_000_000, 5_000_000])
    arguments = parser.parse_args()
    with contextlib.ExitStack() as stack:
        if arguments.stand_ins:
            sys.path.insert(0, str(ROOT))
            from tests.support import standins

            torch.set_num_threads(1)
            stack.enter_context(standins.installed())
            print("CPU stand-ins: these figures say nothing about a GPU")
            return compare(100, (40, 26), 2, torch.device("cpu"), standins.backend)
        device = select.parse_device("cuda", "--device")
        print(select.open_backend(device, "auto", print).description, "with torch", torch.__version__)
        for count in arguments.counts:
            compare(count, (1297, 840), 50, device, lambda optimizer: select.gpu_backend(device, optimizer, print))


if __name__ == "__main__":
    try:
        main()
    except SplatTrainError as error:
        sys.exit(f"Error: {error}")
