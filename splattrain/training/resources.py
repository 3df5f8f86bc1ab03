"""How much memory a run needs, where its photos go, and how many Gaussians it can afford."""

import math
from dataclasses import dataclass

import numpy as np

from splattrain.config import Config
from splattrain.gaussians import column_count
from splattrain.scene.model import Scene, View

BASE_BYTES = 400 * 2**20  # Python, torch and the compiled kernels
_LARGEST_ON_CPU = 3_000_000


@dataclass(frozen=True)
class Needs:
    """Estimates, in bytes."""

    photos: int  # with their reduced copies
    per_gaussian: int
    workspace: int  # the image-sized buffers of one step


def estimate(views: list[View], config: Config, on_gpu: bool) -> Needs:
    pixels = [view.camera.width * view.camera.height for view in views]
    smallest_factor = min((max(factor, 1.5) for _, factor in config.recipe.coarse_to_fine), default=math.inf)
    table = 4 * column_count(config.sh_degree)
    # Values and two moments. On a GPU also gradients, and a second copy of all during a refinement.
    per_gaussian = 7 * table + 400 if on_gpu else 3 * table + 400
    return Needs(
        int(3.125 * sum(pixels) * (1 + smallest_factor**-2)), per_gaussian, max(pixels) * (400 if on_gpu else 100)
    )


def wanted_gaussians(scene: Scene, config: Config, on_gpu: bool, start: int) -> int:
    """More pixels, more views and more steps can each make use of more Gaussians."""
    views = scene.training_views
    pixels = min(float(np.mean([view.camera.width * view.camera.height for view in views])), 3e6)
    wanted = config.recipe.budget_scale * pixels * math.sqrt(config.num_iters / 14_000 * max(len(views), 25) / 250)
    wanted = max(
        wanted * (1.5 if on_gpu else 1),
        start * (1 if config.init else min(1.25, 1.25 * config.recipe.budget_scale)),
        2000,
    )
    return _rounded_up(wanted if on_gpu else min(wanted, max(_LARGEST_ON_CPU, start if config.init else 0)))


def affordable_gaussians(needs: Needs, free: int) -> int:
    return max(1000, int((0.85 * free - needs.workspace) / needs.per_gaussian) // 1000 * 1000)


def _rounded_up(count: float) -> int:
    unit = int(10 ** (math.floor(math.log10(count)) - 1))
    return math.ceil(count / unit) * unit
