"""How much memory a run needs, and the photo size, budget of Gaussians and blocks that a device can afford."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from splattrain.backends.memory_use import CPU, FUSED_KERNELS, MemoryUse
from splattrain.scene.model import View
from splattrain.scene.scene import Scene
from splattrain.scene.site import Site, measure_site
from splattrain.settings.config import Config, size_is_automatic
from splattrain.support import limits
from splattrain.support.errors import SplatTrainError
from splattrain.support.system import size_text
from splattrain.training.schedule import SMALLEST_REDUCTION

BASE_BYTES = 400 * 2**20  # Python, torch and the compiled kernels
USABLE_SHARE = 0.85  # of the free memory; the rest is for fragmentation

# The longer sides to try, when memory is short at the automatic size.
SMALLER_SIDES = (1440, 1280, 1120, 960, 800, 640)
_LEAST_USEFUL_SHARE = 0.2  # of the budget that suits the photos
_PHOTOS_SHARE_ON_CPU = 0.25  # photos past this share of memory go to a scratch file before the budget suffers

_PHOTO_BYTES_PER_PIXEL = 3.125  # colour, and a bit of mask
# How many Gaussians' bounding boxes cover a pixel. The worst views of five trained scenes had 60 to 240.
_BOX_COVERAGE = 400

# The automatic budget is one Gaussian for each pixel of a photo, in a run of so many steps over so many views.
_BUDGET_STEPS = 6500
_BUDGET_STEPS_POWER = 0.25  # a short run gains more from further Gaussians than they cost it in time
_BUDGET_VIEWS = 250
_BUDGET_FEWEST_VIEWS = 25
_BUDGET_MOST_PIXELS = 3e6
_BUDGET_GPU_FACTOR = 1.5
_LEAST_GROWTH = 1.25  # over the scene's points
_SMALLEST_BUDGET = 2000
_LARGEST_BUDGET_ON_CPU = 3_000_000  # unless the site's area asks for more
_BUDGET_FOR_A_SURFACE_PIXEL = 0.07  # the least. By the rule above, a survey of a few hundred photos gets a little more

BLOCK_OVERHEAD = 1.55  # what a block holds over its share of the budget: its margin, and stand-ins for its neighbours
_NARROWEST_BLOCK = 2  # in photos' areas. With less, nearly every photo would belong to every block
_LEAST_SHARE_PER_BLOCK = 32  # Gaussians, times the number of blocks: the coarse run must have some in each
_SHARE_FOR_ONE_RUN = 2 / 3  # of the automatic budget. If so much fits, blocks are not worth their time


@dataclass(frozen=True)
class MemoryModel:
    """What a kind of device spends, in bytes."""

    on_gpu: bool
    tile_size: int
    use: MemoryUse


def memory_model(on_gpu: bool, tile_size: int, use: MemoryUse | None = None) -> MemoryModel:
    """Without `use`, it is that of the device's default back end."""
    return MemoryModel(on_gpu, tile_size, use or (FUSED_KERNELS if on_gpu else CPU))


@dataclass(frozen=True)
class Workload:
    sizes: np.ndarray  # [views, 2]: the width and height of each training view
    config: Config
    start_count: int  # the scene's points, or the Gaussians of `--init`
    processes: int = 1
    site: Site = field(default_factory=Site)

    @staticmethod
    def of(views: list[View], config: Config, start_count: int, processes: int = 1) -> "Workload":
        sizes = np.array([(view.camera.width, view.camera.height) for view in views], float)
        return Workload(sizes, config, start_count, processes)

    @staticmethod
    def of_scene(scene: Scene, config: Config, start_count: int, processes: int = 1) -> "Workload":
        views = scene.training_views
        site = measure_site([view.camera for view in views], scene.points.positions)
        return replace(Workload.of(views, config, start_count, processes), site=site)

    @property
    def surface_pixels(self) -> float:
        """The distinct pixels of surface that the photos show."""
        return self.site.photos * float(self.pixels.mean())

    @property
    def pixels(self) -> np.ndarray:
        return np.asarray(self.sizes.prod(1))

    @property
    def longest_side(self) -> int:
        return round(self.sizes.max())

    def capped(self, side: int) -> "Workload":
        scale = np.minimum(1, side / self.sizes.max(1, keepdims=True))
        site = replace(self.site, pixel_size=self.site.pixel_size / float(np.median(scale)))
        return replace(self, sizes=(self.sizes * scale).round(), site=site)


def photo_bytes(workload: Workload) -> int:
    """Of one process's photos, with the largest of their reduced copies."""
    factors = [max(factor, SMALLEST_REDUCTION) for _, factor in workload.config.recipe.coarse_to_fine]
    reduced_share = min(factors, default=math.inf) ** -2
    return int(_PHOTO_BYTES_PER_PIXEL * workload.pixels.sum() * (1 + reduced_share) / workload.processes)


def tile_intersections(count: int, pixels: float, tile_size: int) -> float:
    """Each Gaussian lies in one tile, and in more by the side of its bounding box."""
    box_side = math.sqrt(_BOX_COVERAGE * pixels / max(1, count))
    return count * (1 + box_side / tile_size) ** 2


def training_bytes(workload: Workload, model: MemoryModel, count: int) -> int:
    """Everything but the photos, with `count` Gaussians."""
    pixels = float(workload.pixels.max())
    gaussians = count * model.use.per_gaussian(workload.config.sh_degree)
    intersections = tile_intersections(count, pixels, model.tile_size) * model.use.per_intersection
    return int(gaussians + intersections + pixels * model.use.per_pixel)


def rounded_up(count: float) -> int:
    """To two significant digits."""
    unit = int(10 ** (math.floor(math.log10(count)) - 1))
    return math.ceil(count / unit) * unit


def automatic_budget(workload: Workload, on_gpu: bool) -> int:
    """More pixels, more views, a larger site and more steps can each make use of more Gaussians."""
    config = workload.config
    pixels = min(float(workload.pixels.mean()), _BUDGET_MOST_PIXELS)
    views = max(len(workload.sizes), _BUDGET_FEWEST_VIEWS)
    for_length = (config.num_iters / _BUDGET_STEPS) ** _BUDGET_STEPS_POWER
    for_one_photo = config.recipe.budget_scale * pixels * for_length
    if on_gpu:
        for_one_photo *= _BUDGET_GPU_FACTOR
    growth = 1 if config.init else _LEAST_GROWTH * min(1, config.recipe.budget_scale)
    budget = max(for_one_photo * math.sqrt(views / _BUDGET_VIEWS), workload.start_count * growth, _SMALLEST_BUDGET)
    if not on_gpu:
        budget = min(budget, max(_LARGEST_BUDGET_ON_CPU, workload.start_count if config.init else 0))
    for_site = for_one_photo * workload.site.photos * _BUDGET_FOR_A_SURFACE_PIXEL
    return min(rounded_up(max(budget, for_site)), limits.GAUSSIANS)


def affordable_budget(workload: Workload, model: MemoryModel, free: int, wanted: int) -> int:
    """`wanted`, or the most below it that fits, which may be none. A GPU's photos can stay on the host."""
    if not model.on_gpu:
        free -= min(photo_bytes(workload), int(_PHOTOS_SHARE_ON_CPU * free))
    if training_bytes(workload, model, wanted) <= USABLE_SHARE * free:
        return wanted
    fits, too_many = 0, wanted
    while too_many - fits > 1:
        middle = (fits + too_many) // 2
        if training_bytes(workload, model, middle) <= USABLE_SHARE * free:
            fits = middle
        else:
            too_many = middle
    return fits - fits % 1000 if fits > 1000 else fits


def held_at_once(budget: int, blocks: int) -> int:
    """How many Gaussians a device holds while it trains one of so many blocks."""
    return min(budget, math.ceil(budget * BLOCK_OVERHEAD / blocks))


@dataclass(frozen=True)
class Plan:
    max_size: int | None  # a cap on the longer side, if the present size is too large
    wanted: int
    budget: int  # of the whole splat
    blocks: int = 1


def _plan_at(
    workload: Workload, model: MemoryModel, free: int, wanted: int | None, side: int | None, blocks: int = 1
) -> Plan:
    sized = workload if side is None else workload.capped(side)
    wanted = wanted or automatic_budget(sized, model.on_gpu)
    needed = held_at_once(wanted, blocks)
    room = affordable_budget(sized, model, free, needed)
    return Plan(side, wanted, wanted * room // needed, blocks)


def _largest_size_that_fits(
    workload: Workload, model: MemoryModel, free: int, wanted: int | None, blocks: int = 1
) -> Plan:
    """If no size does, the smallest."""
    for side in (None, *(side for side in SMALLER_SIDES if side < workload.longest_side)):
        plan = _plan_at(workload, model, free, wanted, side, blocks)
        if plan.budget == plan.wanted:
            break
    return plan


def automatic_blocks(workload: Workload, model: MemoryModel, free: int, wanted: int | None) -> int:
    """The fewest blocks in which the budget fits, as far as the site is wide enough to be cut."""
    whole = _plan_at(workload, model, free, wanted, None)
    enough = whole.wanted if wanted else _SHARE_FOR_ONE_RUN * whole.wanted
    if whole.budget >= enough or not whole.budget:
        return 1
    needed = math.ceil(whole.wanted * BLOCK_OVERHEAD / whole.budget)
    return max(1, min(needed, int(workload.site.photos / _NARROWEST_BLOCK)))


def check_blocks(workload: Workload, plan: Plan) -> None:
    most = max(1, min(len(workload.sizes), math.isqrt(plan.budget // _LEAST_SHARE_PER_BLOCK)))
    if plan.blocks > most:
        raise SplatTrainError(
            f"{len(workload.sizes)} views and {plan.budget} gaussians are too few for {plan.blocks} blocks. "
            f"Give --blocks {most} or fewer, or raise --max-gaussians."
        )


def remedy_for_short_memory(workload: Workload, model: MemoryModel, free: int) -> str:
    plan = _largest_size_that_fits(workload, model, free, None)
    if plan.max_size is not None and plan.budget >= _LEAST_USEFUL_SHARE * plan.wanted:
        return f"Use smaller photos, with a larger -d or with --max-size {plan.max_size}"
    other_device = ", or use --device cpu" if model.on_gpu else ""
    return f"Stop other programs, lower --sh-degree, raise -d{other_device}"


def plan_memory(workload: Workload, model: MemoryModel, free: int, wanted: int | None, blocks: int = 1) -> Plan:
    """Resolution is given up before Gaussians, unless the user chose the size. `wanted` is a budget that was set."""
    if size_is_automatic(workload.config):
        plan = _largest_size_that_fits(workload, model, free, wanted, blocks)
        if wanted is not None and plan.budget < wanted:
            # No size makes room for that many, so a smaller one than the automatic budget needs would be a waste.
            side = _largest_size_that_fits(workload, model, free, None, blocks).max_size
            plan = _plan_at(workload, model, free, wanted, side, blocks)
    else:
        plan = _plan_at(workload, model, free, wanted, None, blocks)
    sized = workload if plan.max_size is None else workload.capped(plan.max_size)
    suitable = min(plan.wanted, automatic_budget(sized, model.on_gpu))
    if plan.budget < _LEAST_USEFUL_SHARE * suitable:
        raise SplatTrainError(
            f"Too little memory on the {'GPU' if model.on_gpu else 'host'}: with photos {sized.longest_side} pixels "
            f"across, its free {size_text(free)} has room for {plan.budget} gaussians, and {suitable} are needed. "
            f"{remedy_for_short_memory(workload, model, free)}."
        )
    return plan
